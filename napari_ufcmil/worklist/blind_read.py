"""What the reader may see of a worklist, and the record of what has been seen.

Widgets get a `Disclosure` and its views in place of the worklist, its entries and its cases. No
property holds a model's or a colleague's answer. Only the `reveal*` methods and the exports do:
they leave it out during a blind read, and otherwise record that it was seen.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..base.progress import Progress
from ..reports.cases.review_export import report_name
from ..reports.cases.worklist_export import write_training_set
from ..reviews.cases.agreement import Agreement, Difference, agreements, differences
from ..reviews.cases.audit import Alarm, Audit, AuditSummary, audit
from ..reviews.cases.case import Case
from ..reviews.entry import Entry
from ..reviews.review import Review
from . import exports
from .sorting import BLIND_FILTERS, BY_NAME, FILTERS, ORDERS, in_order
from .views import CaseView, SlideView, record_seen
from .worklist import Worklist


class Disclosure:
    """Hands out a worklist's slides, cases, statistics and exports, as the reader may see them."""

    def __init__(self, worklist: Worklist) -> None:
        self._worklist = worklist
        self.blind = False
        self.undecided = False  # blind only until a second reader says whether to read blind
        self._views: dict[int, SlideView] = {}
        self._audited: tuple[object, AuditSummary] | None = None
        self.order, self.filter, self.search = next(iter(ORDERS)), next(iter(FILTERS)), ""

    def set_blind(self, blind: bool) -> None:
        self.blind, self.undecided = blind, False

    def hide_if_second_read(self) -> None:
        """Hide the answers of a folder that only colleagues have read, until `set_blind`."""
        if self.undecided or not self.blind:
            self.blind = self.undecided = self._worklist.is_second_read

    @property
    def reader(self) -> str:
        return self._worklist.reader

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
    def slides(self) -> list[SlideView]:
        return [self._view(entry) for entry in self._worklist.entries]

    @property
    def current(self) -> SlideView | None:
        return self._view(entry) if (entry := self._worklist.current) else None

    @property
    def open_case(self) -> CaseView | None:
        """The open slide's case, as of the last call of `cases` or `rows`."""
        return CaseView(self, case) if (case := self._worklist.open_case) else None

    def slide(self, entry_id: int) -> SlideView | None:
        return self._view(entry) if (entry := self._worklist.entry(entry_id)) else None

    def cases(self) -> list[CaseView]:
        return [CaseView(self, case) for case in self._worklist.cases()]

    def rows(self) -> list[tuple[CaseView, list[SlideView]]]:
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

    def neighbour(self, step: int) -> SlideView | None:
        """The slide so many rows on. It wraps around, since rows move as results come in."""
        slides, current = [each for _, own in self.rows() for each in own], self.current
        if current is None or current not in slides:
            return next(iter(slides), None)
        return slides[(slides.index(current) + step) % len(slides)]

    def reveal_comparison(self) -> tuple[list[Agreement], list[Difference]] | None:
        """How well readers and the model agree, and the slides on which they differ."""
        if self.blind:
            return None
        cases = self._worklist.cases() if self.settled else []
        found = differences(cases)
        differing = {each.entry_id for each in found}
        # A diagnosed slide that is not among the differences tells that everyone agrees.
        entries = (entry for case in cases for entry in case.entries)
        record_seen(entry for entry in entries if entry.id in differing or entry.review.answer)
        return agreements(cases), found

    def reveal_audit(self) -> AuditSummary:
        """The audit. In a blind read, it counts only cases that this reader has finished."""
        audits = self._audits()
        self._record_audits(audits.each)
        return audits

    def reveal_alarm(self) -> Alarm:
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
        worklist = self._worklist.copy()
        cases = worklist.cases()
        case = next(case for case in cases if current.id in (each.id for each in case.entries))
        return report_name(case), partial(exports.write_case_report, worklist, case, self.blind)

    def findings_export(self) -> tuple[str, Callable[[Path], None]] | None:
        """The file name, without ending, and the writer of the open case's findings."""
        self._worklist.cases()
        if (case := self._worklist.open_case) is None:
            return None
        return report_name(case), partial(exports.write_findings_table, case.own)

    def table_export(self) -> Callable[[Path], None] | None:
        """The writer of the worklist as a table, which a blind reader cannot have."""
        entries = [entry.copy() for _, own in self._in_order() for entry in own]
        return None if self.blind else partial(exports.write_table, entries)

    def reviews_export(self) -> Callable[[Path, Progress], str] | None:
        """The writer of all readers' tables and reports, which a blind reader cannot have."""
        return None if self.blind else partial(exports.write_all_reviews, self._worklist.copy())

    def training_export(self) -> Callable[[Path, Progress], str]:
        """The writer of the reader's own labels and outlines."""
        entries = [entry.copy() for entry in self._worklist.entries]
        return lambda parent, _: " ".join(write_training_set(parent, entries)[1])

    def _view(self, entry: Entry) -> SlideView:
        if entry.id not in self._views:
            if len(self._views) > len(self._worklist.entries):  # another folder was opened
                self._views = {n: e for n, e in self._views.items() if self._worklist.entry(n)}
            self._views[entry.id] = SlideView(self, self._worklist, entry)
        return self._views[entry.id]

    def _in_order(self) -> Iterable[tuple[Case, list[Entry]]]:
        return in_order(self._worklist.cases(), ORDERS[BY_NAME if self.blind else self.order])

    def _record_audits(self, audits: Iterable[Audit]) -> None:
        entries = (self._worklist.entry(each) for audit in audits for each in audit.entry_ids)
        record_seen(filter(None, entries))

    def _audits(self) -> AuditSummary:
        if not self.settled:  # the cases that load first are not the first that were read
            return AuditSummary([], Counter())
        key = (cases := self._worklist.cases(), self.blind)
        if self._audited is None or self._audited[0] != key:
            self._audited = key, audit(cases, self._worklist.card, only_own=self.blind)
        return self._audited[1]
