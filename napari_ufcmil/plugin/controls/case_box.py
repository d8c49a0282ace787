"""The open slide's case: what the model says of the patient, and what the reader does."""

from functools import partial

from qtpy.QtWidgets import QPlainTextEdit, QWidget

from ...base.errors import some_of
from ...reports.cases.report import local_time
from ...reports.cases.signing import describe_opinion
from ...reports.wording.words import in_her_words
from ...reviews.case import Case
from ..casework import Casework
from ..job import Lane
from ..session import Session
from ..widgets import SMALL_PRINT, WARNING_STYLE, Text, banner, button, stack, text_field
from .dialogs import Dialog
from .row_words import state_of_case


class CaseBox(QWidget):
    def __init__(self, session: Session, casework: Casework) -> None:
        super().__init__()
        self._session, self._casework, self.lane = session, casework, Lane()
        self._described: Case | None = None
        self.verdict, self.absent = Text(), Text(WARNING_STYLE + SMALL_PRINT)
        self.opinion, self.promise, self.own = (Text(SMALL_PRINT) for _ in range(3))
        self.sign = button("Sign out…", self._ask_to_sign, "Sign out this slide's whole case")
        stack(self, self.verdict, self.opinion, self.promise, self.absent, self.own)
        casework.updated.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        case = self._casework.case
        self.setVisible(bool(case and case.patient))
        if case and case.own.last_sign_out:
            self.sign.setText("Signed out ✓" if case.own.signed else "Amend…")
        else:
            self.sign.setText("Sign out…")
        if not (case and case.patient):
            return
        state, colours = state_of_case(case, self._session)
        self.verdict.restyle(banner(*colours) + "font-weight: bold;")
        self.verdict.say(f"Case {case.patient} · {state}")
        self.absent.say(f"Not in the worklist: {some_of(case.absent)}." * bool(case.absent))
        when = f" {local_time(case.own.signed.at)}" if case.own.signed else ""
        self.own.say(f"Yours: {_summary(case)}; {case.own.standing}{when}.")
        self._describe(None if self._session.worklist.blind else case)

    def _describe(self, case: Case | None) -> None:
        """Give the model's opinion. Its largest focus follows, as that takes reading results."""
        if case is self._described:
            return
        before, self._described = self._described, case
        answer = case.answer if case else None
        self.lane.stop()
        if not (case and answer and answer.card.calibration):
            self.opinion.say("")
            self.promise.say("")
            return
        case.note_sighting()
        self.promise.say(in_her_words(answer.promise))
        # While she only edits her review, the line would flicker.
        if not (answer.positives and before and before.entries == case.entries):
            self.opinion.say(describe_opinion(answer, 0))
        if answer.positives and not self._session.background.finished:
            self.lane.start(
                lambda _: [describe_opinion(answer, case.largest_focus_um)],
                self.opinion.say,
                lambda _: self.opinion.say(describe_opinion(answer, 0)),
            )

    def _ask_to_sign(self) -> None:
        with self._session.reporting():
            case, reader = self._casework.case_to_sign(), self._session.worklist.reader
            text, warning = Text("font-weight: bold;"), Text(WARNING_STYLE)
            text.say(f"{case.name}, by {reader}: {_summary(case)}.")
            warning.say(_doubts(case))
            last = case.own.last_sign_out
            comment = text_field("A comment for the report", lines=5)
            comment.setPlainText(last.comment if last else "")
            title = "Sign amendment" if last else "Sign out"
            dialog = Dialog(self.window(), title, text, warning, comment, accept=title)
            dialog.accepted.connect(partial(self._sign, case, comment))
            dialog.ask(480)

    def _sign(self, case: Case, comment: QPlainTextEdit) -> None:
        self._casework.sign_out(case, comment.toPlainText())


def _summary(case: Case) -> str:
    own = case.own
    diagnosis = f"“{own.diagnosis}”" if own.diagnosis else "no diagnosis yet"
    return f"{diagnosis}; {own.counts or 'all read'}"


def _doubts(case: Case) -> str:
    own = case.own
    doubts = {
        f"This amends your signed report: {'; '.join(own.unsigned_changes)}.": own.unsigned_changes,
        f"Slides of this case are missing: {some_of(case.absent)}.": case.absent,
        "No focus is measured: draw a ruler on a positive slide.": (
            own.positives and own.classes.negative is not None and not own.largest_focus_um
        ),
        "A slide that you call negative has lesion outlined.": any(
            review.contradicts_itself for review in own.reviews
        ),
    }
    return "\n".join(text for text, holds in doubts.items() if holds)
