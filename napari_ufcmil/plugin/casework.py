"""What a reader does with whole cases: grouping, signing out, settling a difference."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qtpy.QtCore import QObject, QTimer, Signal

from ..base.errors import UfcmilError, number_of, some_of
from ..reports.cases import signing
from ..reviews.audit import Audits, audit
from ..reviews.case import Case
from ..reviews.entry import Entry
from ..reviews.review import Review
from ..reviews.storage.log import ReviewLog
from .colleagues import Colleagues
from .session import Session

# A large folder reports its slides far faster than they can be grouped and sorted. The wait
# between two updates grows by so many times what one takes.
_UPDATE_MS, _REST, _LONGEST_MS = 150, 10, 1000


class Casework(QObject):
    updated = Signal()  # soon after anything in the list has changed; at once for another slide

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.colleagues = Colleagues(session)
        self.cases: list[Case] = []
        self.case: Case | None = None
        self._audited: tuple[object, Audits] | None = None
        self._seen_as: tuple[Entry | None, bool] = (None, False)
        self._last_ms = 0
        self._soon = QTimer(self, singleShot=True, timeout=self.update)
        session.listed.connect(self._update_soon)

    @property
    def audits(self) -> Audits:
        """A blind reader's is of her own reads alone."""
        worklist = self._session.worklist
        key = (self.cases, worklist.blind)
        if self._audited is None or self._audited[0] != key:
            self._audited = key, audit(self.cases, worklist.card, worklist.blind)
        return self._audited[1]

    @property
    def busy(self) -> bool:
        """Whether the cases are still being put together."""
        session = self._session
        waiting = session.worklist.entries and session.worklist.unlisted is None
        return bool(waiting) and not session.background.finished

    def update(self) -> None:
        self._soon.stop()
        worklist, start = self._session.worklist, time.perf_counter()
        self.cases, self.case = worklist.cases(), worklist.open_case
        self._seen_as = (worklist.current, worklist.blind)
        self.updated.emit()
        self._last_ms = round(1000 * (time.perf_counter() - start))

    def load_table(self, table: Path) -> None:
        session = self._session
        with session.reporting():
            if not session.worklist.entries:
                raise UfcmilError("Open the folder of slides first, and then its table of cases.")
            warnings = session.worklist.group_by(table)
            self.update()
            if typed := [e.name for e in session.worklist.entries if e.patient != e.given_patient]:
                warnings.append(f"The ids that you typed go first, for {some_of(typed, 4)}.")
            count = number_of(sum(bool(case.patient) for case in self.cases), "case")
            session.message = "\n".join([f"The slides are grouped into {count}.", *warnings])

    def group(self, entries: Sequence[Entry], patient: str) -> None:
        """Give slides a patient in her reviews. An empty id clears the assignment."""
        self._session.typing_ended.emit()
        self._session.edit_reviews(entries, lambda review: replace(review, patient=patient.strip()))
        self.update()

    def case_to_sign(self) -> Case:
        """The open case as it is now. Raises if it cannot be signed out."""
        self._session.typing_ended.emit()
        self._session.notice_new_files()
        self.update()
        if self.case is None:
            raise UfcmilError("Open a slide of the case that you want to sign out.")
        signing.require_signable(self.case)
        return self.case

    def sign_out(self, case: Case, comment: str) -> None:
        with self._session.reporting():
            signing.sign_out(case, comment.strip())
        self.update()

    def settle(self, entry: Entry, answer: str, note: str) -> None:
        """Record a slide's consensus, in a review of its own. No answer takes it back."""
        session, classes = self._session, self._session.classes

        def settled(review: Review) -> Review:
            return replace(review.answering(answer), note=note.strip(), classes=classes)

        with session.reporting():
            worklist = session.worklist
            ReviewLog(worklist.store, entry.path, worklist.reader, consensus=True).update(settled)
            entry.read_review()
        self.update()

    def _update_soon(self) -> None:
        worklist = self._session.worklist
        if (worklist.current, worklist.blind) != self._seen_as:
            self.update()
        elif not self._soon.isActive():
            self._soon.start(min(_UPDATE_MS + _REST * self._last_ms, _LONGEST_MS))
