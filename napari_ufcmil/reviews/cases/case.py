"""A case is one patient's slides, with the model's answer and each reader's read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from ...base.settings import Classes
from ...base.text import normalise_name
from ...results.case_verdict import CaseVerdict, judge_case
from ...results.ruling import Outcome
from ..entry import Entry, EntryState
from ..reads import CONSENSUS, UNNAMED, Read, owner_of, title_of
from ..review import Review
from ..storage.store import UnlistedReviews
from .case_read import CaseRead, MeasuredSlide

_key_of = lru_cache(maxsize=2**14)(normalise_name)


@dataclass(frozen=True, eq=False)
class Case:
    """A snapshot of one patient's slides. A slide without a patient is a case of its own.

    `absent` names the patient's slides that are not in the worklist, as known from a table or from
    reviews. While the case is `unsettled`, reviews are still loading and may add slides to it.
    """

    patient: str
    entries: tuple[Entry, ...]
    absent: tuple[str, ...]
    unsettled: bool
    classes: Classes
    model_sha256: str | None

    @property
    def name(self) -> str:
        return self.patient or self.entries[0].name

    @property
    def slide_count(self) -> int:
        return len(self.entries) + len(self.absent)

    @cached_property
    def absent_stains(self) -> list[str]:
        """The `absent` slides that a table says are not H&E."""
        others = {name for e in self.entries if e.assigned for name in e.assigned.missing_stains}
        return [name for name in self.absent if name in others]

    @cached_property
    def scored(self) -> "Case":
        """The case as the model sees it. One of H&E sees no other stain, and so maybe no slide."""
        cards = (entry.stored.scores.card for entry in self.entries if entry.stored)
        of_h_and_e = any(entry.for_h_and_e for entry in self.entries) or (
            self.model_sha256 is None and any(card.h_and_e for card in cards)
        )
        if not of_h_and_e:
            return self
        entries = tuple(entry for entry in self.entries if entry.result or not entry.stain)
        absent = tuple(name for name in self.absent if name not in self.absent_stains)
        same = (entries, absent) == (self.entries, self.absent)
        return self if same else replace(self, entries=entries, absent=absent)

    @property
    def other_stains(self) -> int:
        """The number of slides that the model leaves out for their stain."""
        return self.slide_count - self.scored.slide_count

    @cached_property
    def answer(self) -> CaseVerdict | None:
        """The model's verdict. Its indices are those of the slides of `scored`."""
        if self.unsettled:
            return None
        scores = [None if entry.error else entry.scores for entry in self.scored.entries]
        scores += [None] * len(self.scored.absent)
        return judge_case(scores, self.model_sha256, bool(self.patient))

    @cached_property
    def slide_verdicts(self) -> list[str]:
        """The name of the model's verdict on each entry, or an empty string."""
        answer, indices = self.answer, {entry: n for n, entry in enumerate(self.scored.entries)}
        return [
            answer.slide_verdict(indices[entry]) if answer and entry in indices else ""
            for entry in self.entries
        ]

    @cached_property
    def outcome(self) -> Outcome | None:
        """The patient's outcome. While slides are waiting, only a positive one is given."""
        if not (self.patient and self.answer):
            return None
        outcome = self.answer.outcome
        return None if self.waiting and outcome != Outcome.POSITIVE else outcome

    @cached_property
    def largest_focus_um(self) -> float:
        """The size of the largest flagged region on the positive slides. It loads their results."""
        positives = self.answer.positives if self.answer else ()
        lazy = (self.scored.entries[n].result for n in positives)
        return max((each.largest_focus_um for each in lazy if each), default=0.0)

    @cached_property
    def waiting(self) -> int:
        """The number of slides that are still to be analysed."""
        scored = self.scored
        lacking = self.answer.slides_without_result if self.answer else scored.slide_count
        failed = sum(entry.error is not None for entry in scored.entries)
        return lacking - failed - len(scored.absent)

    @cached_property
    def own(self) -> CaseRead:
        """The read of the window's reader."""
        reader = self.entries[0].reader
        reviews = [entry.review for entry in self.entries]
        return self._read(owner_of(reader), title_of(reader), reviews)

    @cached_property
    def reads(self) -> list[CaseRead]:
        """The read of everyone who has reviewed one of the slides, without the consensus."""
        titles = {read.owner: read.title for slide in self._by_owner for read in slide.values()}
        return [
            self._read(owner, title, self._reviews_of(owner))
            for owner, title in sorted(titles.items(), key=lambda each: normalise_name(each[1]))
            if owner != CONSENSUS
        ]

    @cached_property
    def consensus(self) -> CaseRead | None:
        """The consensus, if any is recorded. Slides on which all readers agree are filled in."""
        reviews = self._reviews_of(CONSENSUS)
        if not any(review.answer for review in reviews):
            return None
        for n, review in enumerate(reviews):
            given = [read for read in self.reads if read.answers[n]]
            if not review.answer and given[1:] and self.entries[n] not in self.disputed:
                agreed = given[0].reviews[n]
                reviews[n] = Review(agreed.verdict, agreed.classes, agreed.unsure)
        return self._read(CONSENSUS, Read(CONSENSUS, Review()).title, reviews)

    @cached_property
    def disputed(self) -> set[Entry]:
        """The slides on which readers' current answers, counts or size classes differ."""
        return {
            entry
            for n, entry in enumerate(self.entries)
            if len({read.answers[n] for read in self.reads} - {""}) > 1
            or (self.reads[1:] and len({read.tallies[n] for read in self.reads} - {""}) > 1)
        }

    @cached_property
    def _by_owner(self) -> list[dict[str, Read]]:
        """Each slide's reviews by owner, without an unnamed one that a reader has taken over."""
        slides = [{read.owner: read for read in entry.reads} for entry in self.entries]
        for reads in slides:
            if any(read.review.taken_over for read in reads.values()):
                reads.pop(UNNAMED, None)
        return slides

    def _reviews_of(self, owner: str) -> list[Review]:
        return [reads[owner].review if owner in reads else Review() for reads in self._by_owner]

    def _read(self, owner: str, title: str, reviews: list[Review]) -> CaseRead:
        slides = (
            MeasuredSlide(entry.name, log.digest if log else "", entry.scale_for(review))
            for review, entry in zip(reviews, self.entries, strict=True)
            for log in [entry.review_log]
        )
        of_nodes = any(entry.is_of_nodes for entry in self.entries)
        facts = (self.patient, self.absent, self.unsettled, of_nodes)
        labelled = tuple(map(Entry.labelled, self.entries, reviews))
        return CaseRead(owner, title, labelled, self.classes, tuple(slides), *facts)


class CaseGrouper:
    """Groups entries into cases. A case in which nothing has changed stays the same object."""

    def __init__(self) -> None:
        self._cases: dict[tuple[object, ...], Case] = {}
        self._state: object = None
        # The unlisted reviews and the reader, and the unlisted slides' names by patient for them
        self._gone: tuple[object, str, dict[object, set[str]]] = None, "", {}

    def group(
        self,
        entries: Sequence[Entry],
        unlisted: Sequence[UnlistedReviews] | None,
        classes: Classes,
        model_sha256: str | None,
    ) -> list[Case]:
        state = ([entry.revision for entry in entries], unlisted, classes, model_sha256)
        if state == self._state:
            return list(self._cases.values())
        self._state = state
        groups: dict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            groups[_key_of(entry.patient) or entry].append(entry)
        unread = unlisted is None or any(
            e.state == EntryState.NEW and not (e.review_log or e.assigned) for e in entries
        )
        if entries and self._gone[:2] != (unlisted, entries[0].reader):
            self._gone = unlisted, entries[0].reader, _by_patient(unlisted or (), entries[0].reader)
        gone = self._gone[2]
        before, self._cases = self._cases, {}
        for key, own in groups.items():
            absent, unsettled = _absent(own, gone.get(key, set())), unread and isinstance(key, str)
            facts = (absent, unsettled, classes, model_sha256)
            version = (*facts, *(entry.revision for entry in own))
            self._cases[version] = before.get(version) or Case(own[0].patient, tuple(own), *facts)
        return list(self._cases.values())


def _by_patient(unlisted: Sequence[UnlistedReviews], reader: str) -> dict[object, set[str]]:
    names: dict[object, set[str]] = defaultdict(set)
    for each in unlisted:
        names[_key_of(each.patient_for(owner_of(reader)))].add(each.slide.name)
    return names


def _absent(own: list[Entry], gone: set[str]) -> tuple[str, ...]:
    """The names of a case's missing slides. One that was scanned again is not missing."""
    if not (gone or any(entry.assigned for entry in own)):
        return ()
    patient = _key_of(own[0].patient)
    tables = {e.assigned for e in own if e.assigned and _key_of(e.assigned.patient) == patient}
    missing = {name for each in tables for name in each.missing}
    named = {Path(name).name for name in missing} | {entry.path.name for entry in own}
    return tuple(sorted(missing | (gone - named)))
