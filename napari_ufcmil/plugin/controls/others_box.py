"""The open slide's other reviews, its consensus and its history. A blind reader sees none."""

from functools import partial

from qtpy.QtWidgets import QLineEdit, QWidget

from ...base.errors import number_of
from ...reports.cases.report import local_time
from ...reviews.entry import Entry
from ...reviews.history import describe_edit
from ...reviews.reads import CONSENSUS, NAMELESS, Read, edits_in_order
from ...reviews.review import UNSURE, Review, ruler_length
from ..casework import Casework
from ..session import Session
from ..widgets import ERROR_STYLE, MESSAGE_STYLE, SMALL_PRINT, Choice, Text, button, stack
from .dialogs import Dialog, Sheet

_NONE = "No consensus"


class OthersBox(QWidget):
    def __init__(self, session: Session, casework: Casework) -> None:
        super().__init__()
        self._session, self._casework = session, casework
        self.text, self.error = Text(MESSAGE_STYLE + SMALL_PRINT), Text(ERROR_STYLE + SMALL_PRINT)
        self.mine = button(
            "These reviews are mine",
            session.take_over_nameless,
            "Copy all unnamed reviews in the worklist into your own. Their files stay as they are.",
        )
        self.settle = button("Consensus…", self._ask_to_settle, "What the readers have settled on")
        self.history = button("History…", self._show_history, "Who changed what, and when")
        stack(self, self.text, self.mine, self.error)
        session.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        entry, blind = self._session.entry, self._session.worklist.blind
        file = entry.review_log if entry and not blind else None
        others = [e for e in file.others if e.owner or file.nameless] if file else []
        lines = [self._describe(each, entry) for each in others if entry]
        if entry and any(each.review.has_findings for each in others):
            entry.note_sighting()
        self.text.say("\n".join(filter(None, lines)))
        self.error.say("\n".join(file.others_problems) if file else "")
        self.mine.setVisible(bool(file and file.nameless))
        self.setVisible(bool(self.text.text() or self.error.text()))
        self.settle.setEnabled(bool(file and file.reads))
        self.history.setEnabled(bool(entry and entry.review_log))

    def _describe(self, read: Read, entry: Entry) -> str:
        review = read.review
        if not (review.has_findings or read.owner == NAMELESS):
            return ""
        parts = (
            review.answer_among(self._session.classes) or "no verdict",
            review.blind and "read blind",
            read.owner == NAMELESS and review.patient and f"patient {review.patient}",
            read.owner == CONSENSUS and f"recorded by {review.reader}",
            ", ".join(ruler_length(each, entry.scale_for(review)) for each in review.rulers),
            review.mpp not in (None, entry.scale) and f"at {review.mpp:g} µm/px",
            review.conflicts and f"two windows differ in the {' and '.join(review.conflicts)}",
            review.regions and f"{number_of(len(review.regions), 'region')} decided",
            review.strokes and f"{len(review.strokes)} outlines",
            review.note and f"“{review.note}”",
        )
        who = {NAMELESS: "Unnamed, from an earlier release", CONSENSUS: "Consensus"}
        return f"{who.get(read.owner, read.title)}: {'; '.join(str(e) for e in parts if e)}"

    def _ask_to_settle(self) -> None:
        if (entry := self._session.entry) is None:
            return
        self._session.typing_ended.emit()
        entry.note_sighting()
        before = next((e.review for e in entry.reads if e.owner == CONSENSUS), Review())
        answers = [*self._session.classes.names, UNSURE, ""]
        given = before.answer_among(self._session.classes)
        text, choice = Text(), Choice()
        lines = filter(None, (self._describe(read, entry) for read in entry.reads))
        text.say("\n".join([entry.name, *lines, "", "Each reader's own review stays as it is."]))
        choice.offer([*answers[:-1], _NONE], answers.index(given if given in answers else ""))
        note = QLineEdit(before.note, placeholderText="Why, and who took part")
        dialog = Dialog(self.window(), "Consensus", text, choice, note, accept="Record")
        dialog.accepted.connect(partial(self._record, entry, answers, choice, note))
        dialog.ask(480)

    def _record(self, entry: Entry, answers: list[str], choice: Choice, note: QLineEdit) -> None:
        self._casework.settle(entry, answers[choice.currentIndex()], note.text())

    def _show_history(self) -> None:
        self._session.typing_ended.emit()
        entry, sheet = self._session.entry, Sheet()
        if entry is None or (file := entry.review_log) is None:
            return
        reads = [e for e in file.reads if e.owner == file.owner or not self._session.worklist.blind]
        if any(read.owner != file.owner and read.review.history for read in reads):
            entry.note_sighting()
        rows = [
            (local_time(edit.at), reads[n].title, edit.by, edit.account, describe_edit(edit))
            for edit, n in reversed(edits_in_order(reads))
        ]
        sheet.fill(("When", "Review", "By", "Login", "Change"), rows)
        Dialog(self.window(), f"History of {entry.name}", sheet).ask(820, 440)
