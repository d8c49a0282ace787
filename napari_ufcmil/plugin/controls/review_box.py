"""The pathologist's own verdict and note."""

from dataclasses import replace
from functools import partial

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QGridLayout, QLineEdit, QPushButton, QWidget

from ...base.locations import REVIEWS
from ...base.settings import Classes
from ...reviews.history import describe_conflicts
from ...reviews.review import UNSURE, Review
from ...reviews.storage.log import ReviewLog
from ..drawing import Drawing
from ..keys import VERDICT_KEYS
from ..session import Session
from ..widgets import (
    ERROR_STYLE,
    SMALL_PRINT,
    WARNING_STYLE,
    Text,
    button,
    heading,
    row,
    stack,
    text_field,
    tip,
)

# Typing is saved this soon after a key, and at once on leaving the slide.
_SAVE_MS = 200
_LETTERS_PER_LINE = 39
_ONLY_HERE = (
    "The slide's folder cannot be written, so this review is saved only on this computer. "
    "It goes beside the slide as soon as it can."
)
_NOT_BLIND = "An answer for this slide has been on this screen, so yours does not count as blind."


class ReviewBox(QWidget):
    def __init__(self, session: Session, drawing: Drawing) -> None:
        super().__init__()
        self._session, self._drawing = session, drawing
        self._log: ReviewLog | None = None
        self.verdicts: dict[str, QPushButton] = {}
        self.unsure = button(UNSURE, self._be_unsure, "No verdict: left out of training", True)
        self.patient = QLineEdit()
        self.patient.setToolTip("Slides with the same patient id are one case")
        self.note = text_field("Note (Esc returns to the slide)", lines=2)
        self.saved = Text(SMALL_PRINT)
        self.warning, self.error = Text(WARNING_STYLE + SMALL_PRINT), Text(ERROR_STYLE)
        self.keep = button("Keep what is shown", self._settle, "The other stays in the history")
        choices = QWidget()
        self._choices = QGridLayout(choices)
        self._choices.setContentsMargins(0, 0, 0, 0)
        self._choices.setSpacing(3)
        self._inputs = (choices, self.patient, self.note)
        title = heading("Your diagnosis")
        stack(
            self,
            row(None, title, self.patient, stretch=title),
            choices,
            self.note,
            self.saved,
            self.warning,
            self.keep,
            self.error,
        )
        self._typed = QTimer(self, singleShot=True, interval=_SAVE_MS, timeout=self._save_text)
        self.note.textChanged.connect(self._save_soon)
        self.patient.textEdited.connect(self._save_soon)
        session.typing_ended.connect(self._save_now)
        session.changed.connect(self._refresh)
        session.saving.saved.connect(self._say_where)
        session.listed.connect(self._say_where)
        self._refresh()

    def record_and_go_on(self, place: int) -> None:
        """Record the choice at a place, and open the next slide."""
        choices = (*self.verdicts.values(), self.unsure)
        if self._log and self._session.entry and place < len(choices):
            self._save_now()
            if not choices[place].isChecked():
                choices[place].click()
            self._session.step(1)

    def _refresh(self) -> None:
        entry = self._session.entry
        self.setVisible(entry is not None)
        if entry is None:
            return
        file, review = entry.review_log, entry.review
        for each in self._inputs:
            each.setEnabled(file is not None)
        self._offer(self._session.classes, review)
        if file is not self._log or not self._typed.isActive():
            self._show_text(review, afresh=file is not self._log)
        self._log = file
        self.patient.setPlaceholderText(entry.given_patient or "Patient id (optional)")
        self.error.say(entry.review_problem if entry.path.exists() or file else "")
        self._say_where()

    def _show_text(self, review: Review, afresh: bool) -> None:
        """Show the review's texts. Setting one empties its undo history, as a new slide needs."""
        if afresh or self.note.toPlainText() != review.note:
            self.note.setPlainText(review.note)
        if afresh or self.patient.text() != review.patient:
            self.patient.setText(review.patient)
        self._typed.stop()

    def _offer(self, classes: Classes, review: Review) -> None:
        """Offer the classes as verdicts, with one of another model's only if it is none of them."""
        given = review.verdict_among(classes)
        names = tuple(dict.fromkeys((*classes.names, *([given] if given else []))))
        if names != tuple(self.verdicts):
            for old in self.verdicts.values():
                self._choices.removeWidget(old)
                old.hide()
                old.deleteLater()
            columns = min(3, max(1, _LETTERS_PER_LINE // (max(map(len, names)) + 1)))
            self.verdicts = {
                name: button(name, partial(self._decide, name), name, True) for name in names
            }
            for place, each in enumerate((*self.verdicts.values(), self.unsure)):
                each.setMinimumWidth(40)
                self._choices.addWidget(each, *divmod(place, columns))
                each.show()
        for name, each in self.verdicts.items():
            each.setChecked(name == given)
        self.unsure.setChecked(review.unsure)

    def _say_where(self) -> None:
        log, review = self._log, self._session.review
        warnings = describe_conflicts(review)
        if log and log.only_here:
            warnings.append(_ONLY_HERE)
        if log and self._session.worklist.blind and log.sighted and not review.blind:
            warnings.append(_NOT_BLIND)
        if log and any(each.slide == log.slide for each in self._session.worklist.unlisted or ()):
            warnings.append("An earlier scan of this name has a review, which is not shown.")
        self.warning.say("\n".join(warnings))
        self.keep.setVisible(bool(review.conflicts))
        keys = f"Ctrl+1 to {min(len(self.verdicts) + 1, len(VERDICT_KEYS))}"
        self.saved.say(
            "Saved beside the slide. " * bool(log and log.shared) + f"{keys}: diagnose, go on."
        )
        self.saved.setToolTip(tip(str(log.slide.with_name(REVIEWS))) if log and log.shared else "")

    def _decide(self, name: str, checked: bool) -> None:
        verdict, classes = name if checked else None, self._session.classes
        self._drawing.do(
            lambda review: replace(review, verdict=verdict, classes=classes, unsure=False)
        )

    def _be_unsure(self, checked: bool) -> None:
        self._drawing.do(lambda review: replace(review, verdict=None, unsure=checked))

    def _settle(self) -> None:
        self._session.edit_review(lambda review: replace(review, conflicts={}))

    def _save_soon(self) -> None:
        if not self._typed.isActive():
            self._typed.start()

    def _save_now(self) -> None:
        if self._typed.isActive():
            self._typed.stop()
            self._save_text()

    def _save_text(self) -> None:
        """Save only what was changed here, so that another window's other changes stay."""
        entry = self._session.entry
        if entry and entry.review_log is self._log:
            typed = {"note": self.note.toPlainText(), "patient": self.patient.text()}
            if new := {
                name: text for name, text in typed.items() if text != getattr(entry.review, name)
            }:
                self._session.edit_review(lambda review: replace(review, **new))
