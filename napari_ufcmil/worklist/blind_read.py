"""What the reader may see of a worklist, and the record of what has been seen.

Widgets get a `Disclosure` and its views in place of entries and cases. No property holds a model's
or a colleague's answer. Only the `show_*` methods and the exports do: they leave it out during a
blind read, and otherwise record that it was seen, so they are called when it goes on screen.
Recording changes only memory; a worker thread writes it to disk.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.errors import SlideError
from ..base.files import unused_path
from ..base.progress import Progress
from ..base.settings import Classes
from ..reports.cases import signing
from ..reports.cases.report import case_page
from ..reports.cases.review_export import report_name
from ..reports.cases.worklist_export import write_training_set, write_worklist
from ..results.case_verdict import CaseVerdict
from ..results.result import Result, SlideScores
from ..results.ruling import Outcome
from ..reviews.agreement import Agreement, Difference, agreements, differences
from ..reviews.audit import Alarm, Audit, AuditSummary, audit
from ..reviews.case import Case
from ..reviews.case_read import CaseRead
from ..reviews.entry import Entry, EntryState
from ..reviews.lazy_result import RowSummary
from ..reviews.reads import CONSENSUS, UNNAMED, Read, edits_in_order
from ..reviews.review import Change, Edit, Review
from ..reviews.storage.log import ReviewLog
from .reviewed_folder import export_reviews
from .sorting import BLIND_FILTERS, BY_NAME, DISPUTED, FILTERS, ORDERS, in_order
from .worklist import Worklist


class SlideRow(NamedTuple):
    """What a slide's row says of the model and of colleagues. It is empty in a blind read."""

    scores: SlideScores | None = None
    standing: RowSummary | None = None
    other_reads: int = 0
    has_consensus: bool = False


class ShownAnswer(NamedTuple):
    """The model's answer for a case. `largest_focus_um` loads results, so a worker calls it."""

    answer: CaseVerdict
    outcome: Outcome | None
    largest_focus_um: Callable[[], float]


class Disclosure:
    """Hands out a worklist's slides, cases, statistics and exports, as the reader may see them."""

    def __init__(self, worklist: Worklist) -> None:
        self._worklist = worklist
        self._blind = self._undecided = False
        self._views: dict[int, SlideView] = {}
        self._audited: tuple[object, AuditSummary] | None = None
        self.order, self.filter, self.search = next(iter(ORDERS)), next(iter(FILTERS)), ""

    @property
    def blind(self) -> bool:
        return self._blind

    @property
    def undecided(self) -> bool:
        """Whether answers are hidden only until a second reader says whether to read blind."""
        return self._undecided

    def set_blind(self, blind: bool) -> None:
        self._blind, self._undecided = blind, False

    def hide_if_second_read(self) -> None:
        """Hide the answers of a folder that only colleagues have read, until `set_blind`."""
        if self._undecided or not self.blind:
            self._blind = self._undecided = self._worklist.is_second_read

    @property
    def reader(self) -> str:
        return self._worklist.reader

    @property
    def classes(self) -> Classes:
        return self._worklist.classes

    @property
    def settled(self) -> bool:
        """Whether every slide's reviews and result have been looked up."""
        return self._worklist.settled

    @property
    def problem(self) -> str:
        """Why a folder of reviews or a list of patients cannot be read."""
        return self._worklist.problem

    @property
    def orders(self) -> tuple[str, ...]:
        """The orders to offer. A blind read is always in the order of names."""
        return () if self.blind else tuple(ORDERS)

    @property
    def filters(self) -> tuple[str, ...]:
        return BLIND_FILTERS if self.blind else tuple(FILTERS)

    @property
    def slides(self) -> list["SlideView"]:
        return [self._view(entry) for entry in self._worklist.entries]

    @property
    def current(self) -> "SlideView | None":
        return self._view(entry) if (entry := self._worklist.current) else None

    @property
    def open_case(self) -> "CaseView | None":
        """The open slide's case, as of the last call of `cases` or `rows`."""
        return CaseView(self, case) if (case := self._worklist.open_case) else None

    def slide(self, entry_id: int) -> "SlideView | None":
        return self._view(entry) if (entry := self._worklist.entry(entry_id)) else None

    def cases(self) -> list["CaseView"]:
        return [CaseView(self, case) for case in self._worklist.cases()]

    def rows(self) -> list[tuple["CaseView", list["SlideView"]]]:
        """The cases and slides that pass the filter and the search, and the open slide."""
        wanted = FILTERS[self.filter if self.filter in self.filters else "All"]
        text, rows = self.search.casefold(), []
        for case, entries in self._in_order():
            named = text in case.patient.casefold()
            if kept := [
                self._view(entry)
                for entry in entries
                if entry is self._worklist.current
                or ((named or text in entry.name.casefold()) and wanted(case, entry))
            ]:
                rows.append((CaseView(self, case), kept))
        return rows

    def neighbour(self, step: int) -> "SlideView | None":
        """The slide so many rows on. It wraps around, since rows move as results come in."""
        slides, current = [each for _, own in self.rows() for each in own], self.current
        if current is None or current not in slides:
            return next(iter(slides), None)
        return slides[(slides.index(current) + step) % len(slides)]

    def show_comparison(self) -> tuple[list[Agreement], list[Difference]] | None:
        """How well readers and the model agree, and the slides on which they differ."""
        if self.blind:
            return None
        cases = self._worklist.cases() if self.settled else []
        found = differences(cases)
        differing = {each.entry_id for each in found}
        # A diagnosed slide that is not among the differences tells that everyone agrees.
        entries = (entry for case in cases for entry in case.entries)
        _record(entry for entry in entries if entry.id in differing or entry.review.answer)
        return agreements(cases), found

    def show_audit(self) -> AuditSummary:
        """The audit. In a blind read, it counts only cases that this reader has finished."""
        audits = self._audits()
        self._record_audits(audits.each)
        return audits

    def show_alarm(self) -> Alarm:
        """The audit's highest alarm. Only an alarm tells anything of the cases behind it."""
        audits = self._audits()
        self._record_audits(each for each in audits.each if each.alarm)
        return audits.alarm

    def take_over_unnamed(self) -> None:
        """Copy all reviews that have no reader's name into the reader's own."""
        for entry in () if self.blind else self._worklist.entries:
            if entry.review_log and (earlier := entry.review_log.unnamed_review):
                entry.edit_review(partial(Review.taking_over, earlier=earlier))

    # An export takes its snapshot at once, and returns the function for a worker to run.

    def case_export(self) -> tuple[str, Callable[[Path], None]] | None:
        """The file name, without ending, and the writer of the open case's report."""
        if (current := self._worklist.current) is None:
            return None
        worklist, blind = self._worklist.copy(), self.blind
        cases = worklist.cases()
        case = next(case for case in cases if current.id in (each.id for each in case.entries))

        def write(path: Path) -> None:
            case_page(case, case.own, None if blind else audit(cases, worklist.card)).write(path)
            _record_reports([] if blind else [case])

        return report_name(case), write

    def table_export(self) -> Callable[[Path], None] | None:
        """The writer of the worklist as a table, which a blind reader cannot have."""
        if self.blind:
            return None
        entries = [entry.copy() for _, own in self._in_order() for entry in own]

        def write(path: Path) -> None:
            write_worklist(path, entries)
            _record(entry for entry in entries if entry.result)

        return write

    def reviews_export(self) -> Callable[[Path, Progress], str] | None:
        """The writer of all readers' tables and reports, which a blind reader cannot have."""
        if self.blind:
            return None
        worklist = self._worklist.copy()

        def write(parent: Path, progress: Progress) -> str:
            folder = unused_path(parent, f"readers-{datetime.now():%Y-%m-%d}")
            written = export_reviews(worklist, folder, None, progress)
            _record_reports(case for case in worklist.cases() if case.reads)
            return " ".join([written.summary[-1], *written.problems])

        return write

    def training_export(self) -> Callable[[Path], str]:
        """The writer of the reader's own labels and outlines."""
        entries = [entry.copy() for entry in self._worklist.entries]
        return lambda parent: " ".join(write_training_set(parent, entries)[1])

    def _view(self, entry: Entry) -> "SlideView":
        if entry.id not in self._views:
            if len(self._views) > len(self._worklist.entries):  # another folder was opened
                self._views = {n: e for n, e in self._views.items() if self._worklist.entry(n)}
            self._views[entry.id] = SlideView(self, self._worklist, entry)
        return self._views[entry.id]

    def _in_order(self) -> Iterable[tuple[Case, list[Entry]]]:
        return in_order(self._worklist.cases(), ORDERS[BY_NAME if self.blind else self.order])

    def _record_audits(self, audits: Iterable[Audit]) -> None:
        entries = (self._worklist.entry(each) for audit in audits for each in audit.entry_ids)
        _record(filter(None, entries))

    def _audits(self) -> AuditSummary:
        if not self.settled:  # the cases that load first are not the first that were read
            return AuditSummary([], Counter())
        key = (cases := self._worklist.cases(), self.blind)
        if self._audited is None or self._audited[0] != key:
            self._audited = key, audit(cases, self._worklist.card, only_own=self.blind)
        return self._audited[1]


class SlideView:
    """A slide as the reader may see it. It follows its entry, and the blind read's on and off."""

    def __init__(self, disclosure: Disclosure, worklist: Worklist, entry: Entry) -> None:
        self._disclosure, self._worklist, self._entry = disclosure, worklist, entry
        self.id, self.path = entry.id, entry.path

    @property
    def name(self) -> str:
        return self._entry.name

    @property
    def patient(self) -> str:
        return self._entry.patient

    @property
    def given_patient(self) -> str:
        return self._entry.given_patient

    @property
    def thumbnail(self) -> np.ndarray | None:
        return self._entry.thumbnail

    @property
    def is_loading(self) -> bool:
        """Whether its stored result and review are still to be looked up."""
        return self._entry.state == EntryState.NEW

    @property
    def is_waiting(self) -> bool:
        """Whether it is looked up, and has neither a result nor an error."""
        return self._entry.state == EntryState.WAITING

    @property
    def error(self) -> SlideError | None:
        return self._entry.error

    @property
    def notice(self) -> str:
        return self._entry.notice

    @property
    def scale(self) -> float | None:
        return self._entry.scale

    @property
    def given_mpp(self) -> float | None:
        return self._entry.given_mpp

    @property
    def has_result(self) -> bool:
        return self._entry.result is not None

    @property
    def is_outdated(self) -> bool:
        """Whether its result is that of another model than the chosen one."""
        return self._worklist.is_outdated(self._entry)

    @property
    def is_analysed(self) -> bool:
        """Whether it has a result that "Analyse" would keep."""
        return self.has_result and not self._worklist.would_redo(self._entry)

    @property
    def review(self) -> Review:
        """The reader's own review. That of the open slide counts as being on screen."""
        if self._entry is self._worklist.current:
            _record_own([self._entry])
        return self._entry.review.without_opinions

    @property
    def review_id(self) -> int | None:
        """A number that changes with the reader or the scan; None if the review is not open."""
        return self._log.id if self._log else None

    @property
    def review_problem(self) -> str:
        return self._entry.review_problem

    @property
    def review_unsaved(self) -> bool:
        return bool(self._log and self._log.unsaved)

    @property
    def review_only_here(self) -> bool:
        return bool(self._log and self._log.only_here)

    @property
    def review_shared(self) -> bool:
        return bool(self._log and self._log.shared)

    @property
    def sighted(self) -> bool:
        """Whether the reader has been shown a model's or a colleague's answer for the slide."""
        return bool(self._log and self._log.sighted)

    @property
    def cannot_be_blind(self) -> bool:
        """Whether the reader has seen another answer before giving one."""
        return self.sighted and not self._entry.review.answer

    @property
    def has_unnamed_review(self) -> bool:
        return bool(self._log and self._log.unnamed_review)

    @property
    def has_earlier_scan(self) -> bool:
        """Whether another scan of this name has a review."""
        unlisted = self._worklist.unlisted or ()
        return bool(self._log) and any(each.slide == self.path for each in unlisted)

    @property
    def can_record_consensus(self) -> bool:
        """Whether a consensus can be recorded."""
        return bool(self._entry.reads) and not self._disclosure.blind

    @property
    def others_problems(self) -> tuple[str, ...]:
        """Why colleagues' reviews cannot be read. These messages may quote a verdict."""
        return self._log.others_problems if self._log and not self._disclosure.blind else ()

    def scale_for(self, review: Review) -> float | None:
        return self._entry.scale_for(review)

    def edit(self, change: Change) -> bool:
        """Change the reader's review. Returns False if it cannot be opened."""
        if self._log is None:
            self._entry.read_review()
        self._entry.edit_review(change)
        _record_own([self._entry])
        return self._log is not None

    def record_consensus(self, answer: str, note: str, classes: Classes) -> None:
        """Record the slide's consensus, in a review of its own. An empty answer clears it."""
        log = ReviewLog(self._worklist.store, self.path, self._worklist.reader, consensus=True)
        log.update(lambda old: replace(old.answering(answer), note=note.strip(), classes=classes))
        self._entry.read_review()

    def show_row(self) -> SlideRow:
        entry = self._entry
        _record_own([entry])
        if self._disclosure.blind:
            return SlideRow()
        others = self._log.others if self._log else ()
        answered = [each.owner for each in others if each.review.answer and each.owner != UNNAMED]
        # A row does not say what colleagues answered, unless it is listed because they differ.
        if entry.result or (answered and self._disclosure.filter == DISPUTED):
            _record([entry])
        standing = entry.result.summary if entry.result else None
        return SlideRow(entry.scores, standing, len(answered), CONSENSUS in answered)

    def show(self, result: Result | None) -> Result | None:
        """Pass on a provisional or taught result of this slide, if the reader may see it."""
        return result if result and self._reveal() else None

    def show_scores(self) -> SlideScores | None:
        return self._entry.scores if self._entry.result and self._reveal() else None

    def show_result(self) -> Result | None:
        """The stored result with its patches, which are loaded from disk."""
        held = self._entry.result
        return held.load() if held and self._reveal() else None

    def show_other_reads(self) -> list[Read]:
        """Colleagues' reviews, the consensus, and an unnamed review that was not taken over."""
        if self._disclosure.blind or not (log := self._log):
            return []
        others = [each for each in log.others if each.owner != UNNAMED or log.unnamed_review]
        if any(each.review.has_findings for each in others):
            _record([self._entry])
        return others

    def show_all_reads(self) -> list[Read]:
        return list(self._entry.reads) if self._reveal() else []

    def show_history(self) -> list[tuple[Edit, Read]]:
        """Each edit with its review, oldest first. In a blind read, only the reader's own."""
        if not (log := self._log):
            return []
        reads = [Read(log.owner, self._entry.review.without_opinions)]
        if any(each.review.history for each in log.others) and self._reveal():
            reads += log.others
        return [(edit, reads[n]) for edit, n in edits_in_order(reads)]

    @property
    def _log(self) -> ReviewLog | None:
        return self._entry.review_log

    def _reveal(self) -> bool:
        """Record a sighting and return True, unless the read is blind."""
        if not self._disclosure.blind:
            _record([self._entry])
        return not self._disclosure.blind


@dataclass(frozen=True)
class CaseView:
    """A case as the reader may see it. Two views are equal while the case has not changed."""

    _disclosure: Disclosure
    _case: Case

    @property
    def name(self) -> str:
        return self._case.name

    @property
    def patient(self) -> str:
        return self._case.patient

    @property
    def slides(self) -> tuple[SlideView, ...]:
        views = (self._disclosure.slide(entry.id) for entry in self._case.entries)
        return tuple(filter(None, views))

    @property
    def slide_count(self) -> int:
        return self._case.slide_count

    @property
    def absent(self) -> tuple[str, ...]:
        return self._case.absent

    @property
    def unsettled(self) -> bool:
        return self._case.unsettled

    @property
    def waiting(self) -> int:
        return self._case.waiting

    @property
    def has_answer(self) -> bool:
        return self._case.answer is not None

    @property
    def own(self) -> CaseRead:
        return self._case.own.without_opinions

    def require_signable(self) -> None:
        signing.require_signable(self._case)

    def sign_out(self, comment: str) -> None:
        signing.sign_out(self._case, comment)

    def show_answer(self) -> ShownAnswer | None:
        case = self._case
        _record_own(case.entries)
        if self._disclosure.blind or case.answer is None:
            return None
        _record(case.entries)
        return ShownAnswer(case.answer, case.outcome, lambda: case.largest_focus_um)


def _record(entries: Iterable[Entry]) -> None:
    """Record that a model's or a colleague's answers for these slides were shown."""
    for entry in entries:
        if entry.review_log:
            entry.review_log.note_sighting()


def _record_own(entries: Iterable[Entry]) -> None:
    """Record that the reader's own answers were shown: to the next reader, they are another's."""
    for entry in entries:
        if entry.review_log:
            entry.review_log.note_own_answer()


def _record_reports(cases: Iterable[Case]) -> None:
    for case in cases:
        if case.answer or any(read.owner != case.own.owner for read in case.reads):
            _record(case.entries)
