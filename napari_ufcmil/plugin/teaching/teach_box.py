"""The switch for teaching, how well the teaching does, and the button that saves it as a model."""

from dataclasses import replace
from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QFileDialog, QWidget

from ...base.errors import count_with_noun
from ..canvas.controller import CanvasController
from ..common import recent
from ..common.widgets import (
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    ProgressView,
    button,
    column,
    row,
    tooltip,
)
from ..review.drawing import DrawingController
from ..review.editor import ReviewEditor
from ..worklist.controller import WorklistController
from .controller import TeachingController


class TeachBox(QWidget):
    """The state of the teaching. It appears once a tool is chosen, or any slide has outlines."""

    def __init__(
        self,
        teaching: TeachingController,
        worklist: WorklistController,
        editor: ReviewEditor,
        drawing: DrawingController,
        canvas: CanvasController,
    ) -> None:
        super().__init__()
        self._teaching, self._worklist = teaching, worklist
        self._drawing, self._canvas = drawing, canvas
        self._outlined = 0  # how many slides have outlines
        hint = tooltip("Those of every listed slide, and your decisions on regions")
        self.on = QCheckBox("Learn from my outlines", toolTip=hint)
        hint = tooltip("The rest then counts as not lesion. Else it is unknown.")
        self.exhaustive = QCheckBox("All lesion on this slide is outlined", toolTip=hint)
        self.save = button("Save as model…", self._save, "A model file with what you have taught")
        self.status, self.figures = Paragraph(SMALL_PRINT), Paragraph(SMALL_PRINT)
        self.problem, self.progress = Paragraph(WARNING_STYLE + SMALL_PRINT), ProgressView()
        top = row(self.on, self.save, stretch=self.on)
        column(self, top, self.status, self.progress, self.figures, self.problem, self.exhaustive)
        self.on.clicked.connect(teaching.set_on)
        self.exhaustive.clicked.connect(
            lambda on: editor.edit(lambda review: replace(review, exhaustive=on))
        )
        teaching.progressed.connect(self._show_progress)
        for signal in (teaching.changed, drawing.changed, worklist.slide_changed):
            signal.connect(self._refresh)
        canvas.result_changed.connect(self._refresh_taught)
        self._refresh()

    def _refresh(self) -> None:
        teaching, review = self._teaching, self._worklist.review
        self._outlined = sum(bool(s.review.all_strokes) for s in self._worklist.disclosure.slides)
        self.setVisible(bool(self._canvas.viewport and (self._outlined or self._drawing.tool)))
        self.on.setChecked(teaching.on)
        self.exhaustive.setVisible(bool(review.all_strokes))
        self.exhaustive.setChecked(review.exhaustive)
        self.figures.show_text(teaching.figures)
        self.problem.show_text(teaching.problem)
        if not teaching.updating:
            self.progress.hide()
        self._refresh_taught()

    def _refresh_taught(self) -> None:
        self.save.setVisible(self._canvas.taught is not None)
        self.status.show_text(self._status() if self._teaching.on else "")

    def _status(self) -> str:
        if self._worklist.disclosure.blind:
            return "The taught map is hidden while you read blind."
        if self._teaching.waits_for_analysis:
            return "The taught map follows once this slide is analysed."
        if self._teaching.lacking:
            return f"Outline {self._teaching.lacking}, and a map appears."
        if self._canvas.taught is None:
            return ""
        slides = count_with_noun(self._outlined, "slide")
        text = f"Taught on {slides}. The taught map promises nothing."
        if self._canvas.model_result:
            text += " The answer above is still the untaught model's."
        return text

    def _show_progress(self, stage: str, done: float, total: float) -> None:
        if self._teaching.updating:
            self.progress.report(stage, done, total)

    def _save(self) -> None:
        chosen, _ = QFileDialog.getSaveFileName(
            self,
            "Save the taught model",
            str(recent.exports_folder() / "taught.ufcmil"),
            "UFC-MIL models (*.ufcmil)",
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        if chosen:
            self._teaching.save(Path(f"{chosen.removesuffix('.ufcmil')}.ufcmil"))
