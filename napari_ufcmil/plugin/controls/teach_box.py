"""What the reader has taught, how well it does on other slides, and the way to keep it."""

from dataclasses import replace
from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QFileDialog, QWidget

from ...base.errors import number_of
from .. import recent
from ..drawing import Drawing
from ..session import Session
from ..teaching import Teaching
from ..widgets import SMALL_PRINT, WARNING_STYLE, ProgressView, Text, button, row, stack, tip


class TeachBox(QWidget):
    def __init__(self, session: Session, drawing: Drawing, teaching: Teaching) -> None:
        super().__init__()
        self._session, self._drawing, self._teaching = session, drawing, teaching
        self.on = QCheckBox("Learn from my outlines")
        self.on.setToolTip(tip("Those of every listed slide, and your decisions on regions"))
        self.exhaustive = QCheckBox("All lesion on this slide is outlined")
        self.exhaustive.setToolTip(tip("The rest then counts as not lesion. Else it is unknown."))
        self.save = button("Save as model…", self._save, "A model file with what you have taught")
        self.status, self.figures = Text(SMALL_PRINT), Text(SMALL_PRINT)
        self.problem, self.progress = Text(WARNING_STYLE + SMALL_PRINT), ProgressView()
        top = row(None, self.on, self.save, stretch=self.on)
        stack(self, top, self.status, self.progress, self.figures, self.problem, self.exhaustive)
        self.on.clicked.connect(teaching.turn)
        self.exhaustive.clicked.connect(
            lambda on: drawing.do(lambda review: replace(review, exhaustive=on))
        )
        teaching.progressed.connect(self._show_progress)
        for signal in (teaching.changed, drawing.changed, session.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        session, teaching = self._session, self._teaching
        outlined = sum(bool(each.review.all_strokes) for each in session.worklist.entries)
        self.setVisible(session.view is not None and bool(outlined or self._drawing.tool))
        self.on.setChecked(teaching.on)
        self.exhaustive.setVisible(bool(session.review.all_strokes))
        self.exhaustive.setChecked(session.review.exhaustive)
        self.save.setVisible(bool(session.viewed and session.viewed.taught))
        self.status.say(self._status(outlined) if teaching.on else "")
        self.figures.say(teaching.figures)
        self.problem.say(teaching.problem)
        if not teaching.mending:
            self.progress.hide()

    def _status(self, outlined: int) -> str:
        session, teaching = self._session, self._teaching
        if session.worklist.blind:
            return "The taught map is hidden while you read blind."
        if teaching.waits_for_analysis:
            return "The taught map follows once this slide is analysed."
        if teaching.lacking:
            return f"Outline {teaching.lacking}, and a map appears."
        if not (session.viewed and session.viewed.taught):
            return ""
        own = " The answer above is still the untaught model's." * bool(session.answer)
        slides = number_of(outlined, "slide")
        return f"Taught on {slides}. The taught map promises nothing.{own}"

    def _show_progress(self, stage: str, done: float, total: float) -> None:
        if self._teaching.mending:
            self.progress.report(stage, done, total)

    def _save(self) -> None:
        self._session.typing_ended.emit()
        chosen, _ = QFileDialog.getSaveFileName(
            self,
            "Save the taught model",
            str(recent.folder_for_exports() / "taught.ufcmil"),
            "UFC-MIL models (*.ufcmil)",
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        if chosen:
            self._teaching.save(Path(f"{chosen.removesuffix('.ufcmil')}.ufcmil"))
