"""The orders and filters of a worklist. A case's slides always stay together."""

from collections.abc import Callable, Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..results.ruling import WITHOUT_VERDICT, Outcome
from ..reviews.cases.case import Case
from ..reviews.entry import Entry
from ..reviews.review import ReviewState

Key = tuple[float, ...]
BY_NAME, BLIND_FILTERS = "By name", ("All", "Not reviewed", "Reviewed", "Not signed out")
DISPUTED = "Readers differ"
_OUTCOMES = (Outcome.POSITIVE, Outcome.NEEDS_REVIEW, Outcome.NOT_CALIBRATED, Outcome.NEGATIVE, None)


class SortKeys(NamedTuple):
    """The sort key of a slide, and that of a case from its outcome and its first slide's key."""

    of_slide: Callable[[Entry], Key]
    of_case: Callable[[Outcome, Key], Key]


# A case's sort key, and its slides in order
_SortedCase = tuple[tuple[Key, str], list[Entry]]
# A case never changes, and thousands are sorted whenever one result arrives.
_SORTED: WeakKeyDictionary[Case, dict[SortKeys, _SortedCase]] = WeakKeyDictionary()


def _outcome_of(entry: Entry) -> Outcome | None:
    return entry.result.summary.outcome if entry.result else None


def _evidence_key(entry: Entry) -> float:
    """A key that puts the most suspicious first, among slides of a model without thresholds."""
    return -entry.scores.evidence.score if entry.scores and entry.scores.evidence else 0


def _doubt_key(entry: Entry) -> Key:
    """Sort needs review, failed, unfamiliar, the rest; within each, the least confident first."""
    if entry.result is None:
        return (1 if entry.error else 4, 0)
    summary = entry.result.summary
    group = 0 if summary.outcome in WITHOUT_VERDICT else 2 if summary.unfamiliar else 3
    return group, _evidence_key(entry) if summary.confidence is None else summary.confidence


ORDERS = {
    "Doubtful first": SortKeys(
        _doubt_key,
        lambda outcome, first: (0 if outcome in WITHOUT_VERDICT else max(first[0], 1), first[1]),
    ),
    "Positive first": SortKeys(
        lambda entry: (_OUTCOMES.index(_outcome_of(entry)), _evidence_key(entry)),
        lambda outcome, first: (_OUTCOMES.index(outcome), first[1]),
    ),
    BY_NAME: SortKeys(lambda entry: (), lambda *_: ()),
}
FILTERS: dict[str, Callable[[Case, Entry], bool]] = {
    "All": lambda *_: True,
    "Needs review": lambda case, entry: (
        _outcome_of(entry) in WITHOUT_VERDICT or case.outcome == Outcome.NEEDS_REVIEW
    ),
    "Positive": lambda case, entry: (
        _outcome_of(entry) == Outcome.POSITIVE
        or (case.outcome == Outcome.POSITIVE and not (case.answer and case.answer.positives))
    ),
    "Negative": lambda _, entry: _outcome_of(entry) == Outcome.NEGATIVE,
    "No result": lambda _, entry: entry.scores is None,
    "Not reviewed": lambda _, entry: entry.review.state != ReviewState.REVIEWED,
    "Reviewed": lambda _, entry: entry.review.state == ReviewState.REVIEWED,
    "Not signed out": lambda case, _: not case.own.signed,
    DISPUTED: lambda case, entry: entry in case.disputed,
}


def in_order(cases: Iterable[Case], order: SortKeys) -> list[tuple[Case, list[Entry]]]:
    """The cases in that order, each with its slides in that order."""
    keyed = ((*_sorted_case(case, order), case) for case in cases)
    return [(case, entries) for _, entries, case in sorted(keyed, key=lambda each: each[0])]


def _sorted_case(case: Case, order: SortKeys) -> _SortedCase:
    cached = _SORTED.setdefault(case, {})
    if order not in cached:
        entries = sorted(case.entries, key=lambda e: (order.of_slide(e), e.name.casefold()))
        key = order.of_slide(entries[0])
        if outcome := case.outcome:
            key = order.of_case(outcome, key)
        cached[order] = (key, case.name.casefold()), entries
    return cached[order]
