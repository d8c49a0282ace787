"""A slide and a case as widgets get them, without any answer of a model or a colleague.

Only the `reveal*` methods return such an answer. They leave it out during a blind read, and
otherwise record that it was seen, so a widget calls them only for what it puts on screen.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from ..base.errors import SlideError
from ..base.settings import Classes
from ..reports.cases import signing
from ..results.case_verdict import CaseVerdict
from ..results.result import Result, SlideScores
from ..results.ruling import Outcome
from ..reviews.cases.case import Case
from ..reviews.cases.case_read import CaseRead
from ..reviews.cases.counting import has_only_isolated_cells
from ..reviews.entry import Entry, EntryState
from ..reviews.lazy_result import RowSummary
from ..reviews.reads import CONSENSUS, UNNAMED, Read, edits_in_order
from ..reviews.review import Change, Edit, Review
from ..reviews.storage.log import ReviewLog
from ..reviews.trail import Field
from .sorting import DISPUTED
from .worklist import Worklist


class ReaderChoices(Protocol):
    """The settings of a `Disclosure` that its views follow."""

    blind: bool
    filter: str


class SlideRow(NamedTuple):
    """What a slide's row says of the model and of colleagues. It is empty in a blind read."""

    scores: SlideScores | None = None
    summary: RowSummary | None = None
    other_reads: int = 0
    has_consensus: bool = False


class CaseAnswer(NamedTuple):
    """The model's answer for a case. `largest_focus_um` loads results, so a worker calls it."""

    answer: CaseVerdict
    outcome: Outcome | None
    largest_focus_um: Callable[[], float]


class SlideView:
    """A slide as the reader may see it. It always reflects the current entry and blind read."""

    def __init__(self, choices: ReaderChoices, worklist: Worklist, entry: Entry) -> None:
        self._choices, self._worklist, self._entry = choices, worklist, entry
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
    def error(self) -> SlideError | None:
        return self._entry.unreachable or self._entry.error

    @property
    def is_unreachable(self) -> bool:
        return self._entry.unreachable is not None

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
    def result_id(self) -> int:
        """A number that changes with the result's scores, and tells nothing of them."""
        return hash(self._entry.scores.origin) if self._entry.scores else 0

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
    def is_diagnosed(self) -> bool:
        return bool(self._entry.review.answer)

    @property
    def contradicts_itself(self) -> bool:
        """Whether the reader calls it negative, with more marked than isolated tumour cells."""
        review = self._entry.review
        return review.contradicts_itself and not has_only_isolated_cells(
            review, self.scale_for(review)
        )

    @property
    def digest(self) -> str:
        """The digest of the scan, once its review is open."""
        return self._log.digest if self._log else ""

    @property
    def is_of_nodes(self) -> bool:
        """Whether the chosen model, or that of its result, is one of lymph nodes."""
        return self._entry.is_of_nodes

    @property
    def stain(self) -> str:
        """The name of its stain, or an empty string for H&E and until it is first looked up."""
        return self._entry.stain

    @property
    def is_other_stain(self) -> bool:
        return bool(self.stain)

    @property
    def is_unscored_stain(self) -> bool:
        """Whether it is another stain without a result, whose places are its stained clusters."""
        return self.is_other_stain and not self.has_result

    @property
    def is_set_aside(self) -> bool:
        """Whether the chosen model, or else that of its stored result, does not score its stain."""
        entry = self._entry
        return entry.is_set_aside or bool(
            entry.stored and not (entry.result or self._worklist.model)
        )

    @property
    def block(self) -> str:
        """The block that the reader, a colleague or a table has given it."""
        return self._entry.labelled(self._entry.review).block.strip()

    def labelled(self, review: Review) -> Review:
        """A review of this slide with the block and stain that apply. These are no answers."""
        return self._entry.labelled(review)

    @property
    def trail(self) -> tuple[Field, ...]:
        """The fields that the reader has viewed."""
        return self._log.trail if self._log else ()

    def extend_trail(self, fields: Sequence[Field]) -> None:
        if self._log and fields:
            self._log.extend_trail(fields)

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
        return bool(self._entry.reads) and not self._choices.blind

    @property
    def others_problems(self) -> tuple[str, ...]:
        """Why colleagues' reviews cannot be read. These messages may quote a verdict."""
        return self._log.others_problems if self._log and not self._choices.blind else ()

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

    def reveal_row(self) -> SlideRow:
        entry = self._entry
        _record_own([entry])
        if self._choices.blind:
            return SlideRow()
        others = self._log.others if self._log else ()
        answered = [each.owner for each in others if each.review.answer and each.owner != UNNAMED]
        # A row does not say what colleagues answered, unless it is listed because they differ.
        if entry.result or (answered and self._choices.filter == DISPUTED):
            record_seen([entry])
        summary = entry.result.summary if entry.result else None
        return SlideRow(entry.scores, summary, len(answered), CONSENSUS in answered)

    def reveal(self, result: Result | None) -> Result | None:
        """Pass on a provisional or taught result of this slide, if the reader may see it."""
        return result if result and self._record_unless_blind() else None

    def reveal_scores(self) -> SlideScores | None:
        return self._entry.scores if self._entry.result and self._record_unless_blind() else None

    def reveal_result(self) -> Result | None:
        """The stored result with its patches, which are loaded from disk."""
        return self.reveal_loader()()

    def reveal_loader(self) -> Callable[[], Result | None]:
        """A function that any thread may call for `reveal_result`."""
        lazy = self._entry.result
        return lazy.load if lazy and self._record_unless_blind() else lambda: None

    def reveal_other_reads(self) -> list[Read]:
        """Colleagues' reviews, the consensus, and an unnamed review that was not taken over."""
        if self._choices.blind or not (log := self._log):
            return []
        others = [each for each in log.others if each.owner != UNNAMED or log.unnamed_review]
        if any(each.review.has_findings for each in others):
            record_seen([self._entry])
        return others

    def reveal_all_reads(self) -> list[Read]:
        return list(self._entry.reads) if self._record_unless_blind() else []

    def reveal_history(self) -> list[tuple[Edit, Read]]:
        """Each edit with its review, oldest first. In a blind read, only the reader's own."""
        if not (log := self._log):
            return []
        reads = [Read(log.owner, self._entry.review.without_opinions)]
        if any(each.review.history for each in log.others) and self._record_unless_blind():
            reads += log.others
        return [(edit, reads[n]) for edit, n in edits_in_order(reads)]

    @property
    def _log(self) -> ReviewLog | None:
        return self._entry.review_log

    def _record_unless_blind(self) -> bool:
        """Record a sighting and return True, unless the read is blind."""
        if not self._choices.blind:
            record_seen([self._entry])
        return not self._choices.blind


@dataclass(frozen=True)
class CaseView:
    """A case as the reader may see it. Two views are equal while the case has not changed."""

    _choices: ReaderChoices
    _case: Case

    @property
    def name(self) -> str:
        return self._case.name

    @property
    def patient(self) -> str:
        return self._case.patient

    @property
    def slide_ids(self) -> list[int]:
        return [entry.id for entry in self._case.entries]

    @property
    def slide_count(self) -> int:
        return self._case.slide_count

    @property
    def waiting(self) -> int:
        return self._case.waiting

    @property
    def other_stains(self) -> int:
        """The number of slides that the model leaves out for their stain."""
        return self._case.other_stains

    @property
    def has_answer(self) -> bool:
        return self._case.answer is not None

    @property
    def own(self) -> CaseRead:
        return self._case.own.without_opinions

    def require_signable(self) -> None:
        signing.require_signable(self._case)

    def sign_out(self, comment: str, no_extension: bool = False) -> None:
        signing.sign_out(self._case, comment, no_extension)

    def reveal_answer(self) -> CaseAnswer | None:
        case = self._case
        _record_own(case.entries)
        if self._choices.blind or case.answer is None:
            return None
        record_seen(case.entries)
        return CaseAnswer(case.answer, case.outcome, lambda: case.largest_focus_um)


def record_seen(entries: Iterable[Entry]) -> None:
    """Record that a model's or a colleague's answers for these slides were shown."""
    for entry in entries:
        if entry.review_log:
            entry.review_log.note_sighting()


def _record_own(entries: Iterable[Entry]) -> None:
    """Record that the reader's own answers were shown: to the next reader, they are another's."""
    for entry in entries:
        if entry.review_log:
            entry.review_log.note_own_answer()
