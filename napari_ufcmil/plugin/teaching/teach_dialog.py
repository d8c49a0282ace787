"""The dialog about teaching: what it has learned from, how well it does, and saving it."""

from dataclasses import replace
from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QFileDialog, QWidget

from ...base.errors import count_with_noun
from ..canvas.controller import CanvasController
from ..common import recent
from ..common.dialogs import Dialog
from ..common.widgets import WARNING_STYLE, Paragraph, ProgressView, button, tooltip
from ..review.editor import ReviewEditor
from ..worklist.controller import WorklistController
from .controller import TeachingController


class TeachDialog(Dialog):
    """The state of the teaching, which it follows while it is open."""

    def __init__(
        self,
        parent: QWidget,
        teaching: TeachingController,
        worklist: WorklistController,
        editor: ReviewEditor,
        canvas: CanvasController,
    ) -> None:
        hint = tooltip("The rest then counts as not lesion. Else it is unknown.")
        self.exhaustive = QCheckBox("All lesion on this slide is outlined", toolTip=hint)
        self.save = button("Save as model…", self._save, "A model file with what you have taught")
        self.status, self.figures = Paragraph(), Paragraph()
        self.problem, self.progress = Paragraph(WARNING_STYLE), ProgressView()
        parts = (self.status, self.progress, self.figures, self.problem, self.exhaustive, self.save)
        super().__init__(parent, "What the model has learned from you", *parts)
        self._teaching, self._worklist, self._canvas = teaching, worklist, canvas
        self.save.setAutoDefault(False)
        self.resize(460, 240)
        self.exhaustive.clicked.connect(
            lambda on: editor.edit(lambda review: replace(review, exhaustive=on))
        )
        teaching.progressed.connect(self._show_progress)
        for signal in (teaching.changed, worklist.slide_changed):
            signal.connect(self._refresh)

    def bring_up(self) -> None:
        super().bring_up()
        self._refresh()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        teaching, review = self._teaching, self._worklist.review
        self.exhaustive.setVisible(bool(review.all_strokes))
        self.exhaustive.setChecked(review.exhaustive)
        self.figures.show_text(teaching.figures)
        self.problem.show_text(teaching.problem)
        if not teaching.updating:
            self.progress.hide()
        self.save.setEnabled(self._canvas.taught is not None)
        self.status.show_text(self._status())

    def _status(self) -> str:
        teaching, disclosure = self._teaching, self._worklist.disclosure
        if not teaching.on:
            return "Model > Learn from my marks is turned off."
        if disclosure.blind:
            return "What it has learned is hidden while you read blind."
        if teaching.waits_for_analysis:
            return "Your marks apply once this slide is analysed."
        if teaching.lacking:
            return f"Outline {teaching.lacking}, and a map appears."
        if (taught := self._canvas.taught) is None:
            return "" if teaching.updating else "Confirm or reject a place, or draw an outline."
        slides = count_with_noun(taught.card.taught[-1].slides, "slide")
        text = f"Taught on {slides}. What your marks change promises nothing."
        if self._canvas.model_result:
            text += " The verdict, and what is suspicious or ruled out, stay the untaught model's."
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
