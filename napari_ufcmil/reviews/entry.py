"""One slide in the worklist: its file, its result and its review."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.errors import ScaleError, SlideError, UfcmilError
from ..base.files import unreadable_slide_error
from ..base.settings import Classes
from ..model.card import ModelCard
from ..results import ruling
from ..results.result import Result, SlideScores
from ..slide.decoder import Box
from ..slide.discovery import slide_stamp
from ..slide.stains.names import HAEMATOXYLIN_EOSIN
from ..tables.cases import SlideLabels
from .lazy_result import LazyResult
from .patients import AssignedPatient
from .reads import Read, given_last, login_name, typed_scale
from .review import CLASSES_WITHOUT_MODEL, Change, Review
from .sign_out import SlideFindings
from .storage.log import ReviewLog
from .storage.store import ReviewStore, StoredReviews

_NUMBERS = count()
_NO_REVIEW = Review()


class EntryState(StrEnum):
    """The processing state of an entry. The first that applies counts."""

    NEW = "new"  # its stored result and review are still to be looked up
    UNSAVED = "unsaved"  # its result is new or has changed, and is still to be written
    FAILED = "failed"
    ANALYSED = "analysed"
    WAITING = "waiting"  # for a model


class Lookup(NamedTuple):
    """The outcome of looking up a slide's stored result and review. See `Entry` for the fields."""

    result: LazyResult | None = None
    mpp: float | None = None
    chosen: Path | None = None
    notice: str = ""
    error: SlideError | None = None
    review_log: ReviewLog | None = None
    review_error: str = ""
    file_mpp: float | None = None
    recognised_stain: str = ""


@dataclass(eq=False)
class Entry:
    """One slide in the worklist, with its result and its review.

    It is mutable, and belongs to one thread; others work on a `copy`. Every change, except to the
    thumbnail, gives it a new `revision`, by which cases are cached.
    """

    path: Path
    name: str = ""
    reader: str = field(default_factory=login_name)
    store: ReviewStore | None = None  # the worklist's
    mpp: float | None = None  # a scale that the user gave
    chosen: Path | None = None  # a result folder that the user opened, whichever model made it
    candidates: tuple[Path, ...] = ()  # other folders that may hold its result
    stored: LazyResult | None = None  # its result, even if that does not count
    for_h_and_e: bool = False  # whether the chosen model scores no other stain
    for_nodes: bool = False  # whether the chosen model is one of lymph nodes
    error: SlideError | None = None
    notice: str = ""  # why a stored result was passed over, or why some work on it failed
    to_explore: tuple[Box, ...] = ()  # boxes of a guided result that wait for full resolution
    review_log: ReviewLog | None = None
    review_error: str = ""
    file_mpp: float | None = None  # the scale that the file states
    recognised_stain: str = ""  # by its colours; empty for H&E
    assigned: AssignedPatient | None = None  # by a table of patients
    thumbnail: np.ndarray | None = None
    stamp: str | None = None  # the file's `slide_stamp` when it was last reached
    unreachable: SlideError | None = None  # why the file was not reached at the last check
    id: int = field(default_factory=_NUMBERS.__next__)
    _looked_up: bool = False
    _unsaved: bool = False
    revision: int = field(default_factory=_NUMBERS.__next__)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name not in ("thumbnail", "revision"):
            self._changed()

    @property
    def state(self) -> EntryState:
        if not self._looked_up:
            return EntryState.NEW
        if self._unsaved:
            return EntryState.UNSAVED
        if self.error:
            return EntryState.FAILED
        return EntryState.ANALYSED if self.result else EntryState.WAITING

    @property
    def result(self) -> LazyResult | None:
        """Its result, unless that or the chosen model is of H&E, and the slide is not."""
        if self.stored and self.stain and (self.for_h_and_e or self.stored.scores.card.h_and_e):
            return None
        return self.stored

    @property
    def is_set_aside(self) -> bool:
        """Whether the chosen model does not score its stain."""
        return self.for_h_and_e and bool(self.stain)

    @property
    def scores(self) -> SlideScores | None:
        return self.result.scores if self.result else None

    @property
    def review(self) -> Review:
        return self.review_log.review if self.review_log else _NO_REVIEW

    @property
    def reads(self) -> tuple[Read, ...]:
        return self.review_log.reads if self.review_log else ()

    @property
    def patient(self) -> str:
        return self.review.patient.strip() or self.given_patient

    @property
    def given_patient(self) -> str:
        """The patient from a table, or else from a colleague. One that the reader types wins."""
        if self.assigned:
            return self.assigned.patient
        return given_last(self.review_log.others, "patient") if self.review_log else ""

    @cached_property
    def real_path(self) -> Path:
        return self.path.resolve()

    @property
    def scale(self) -> float | None:
        """The scale in use, in µm/px."""
        return self.given_mpp or self.file_mpp

    @property
    def given_mpp(self) -> float | None:
        """The scale that was given in this window, or else the one kept with the review."""
        return self.mpp or (self.review_log.scale.mpp if self.review_log else None)

    def scale_for(self, review: Review) -> float | None:
        """The scale of a review's measurements. No colleague changes that of a signed review."""
        own = typed_scale(review, self.reads)
        if own is review and (own.mpp or own.own_scale):
            return own.mpp or self._file_mpp_for(review)
        if review.sign_outs and own is not typed_scale(Review(), self.reads):
            return own.mpp or self._file_mpp_for(review)
        return self.scale

    def _file_mpp_for(self, review: Review) -> float | None:
        """The file's scale. If the file cannot be opened, that at which the review was signed."""
        if self.lacks_file_scale and (signed := self._as_signed(review)):
            return signed.mpp
        return self.file_mpp

    @property
    def lacks_file_scale(self) -> bool:
        """Whether the file may state a scale, and could not be opened to read it."""
        return bool(self.error and not self.file_mpp and not isinstance(self.error, ScaleError))

    @cached_property
    def stain(self) -> str:
        """The name of its stain, or an empty string for H&E."""
        return self.labelled(self.review).stain

    @property
    def is_of_nodes(self) -> bool:
        """Whether the chosen model, or that of its result, is one of lymph nodes."""
        return self.for_nodes or bool(self.scores and self.scores.card.lymph_nodes)

    def labelled(self, review: Review) -> Review:
        """A review with the block and the stain that apply to it. The stain is empty for H&E.

        What its reader has given or signed goes first, then what any other reader gave last, then
        a table's, and then what the colours say. The copy is for reading, and is never stored.
        """
        if signed := self._as_signed(review):
            block, stain = review.block or signed.block, review.stain or signed.stain
        else:
            table = self.assigned.labels if self.assigned else SlideLabels()
            block = review.block or given_last(self.reads, "block") or table.block
            stain = review.stain or given_last(self.reads, "stain") or table.stain
            stain = stain or self.recognised_stain
        labels = block, "" if stain == HAEMATOXYLIN_EOSIN else stain
        same = labels == (review.block, review.stain)
        return review if same else replace(review, block=labels[0], stain=labels[1])

    def _as_signed(self, review: Review) -> SlideFindings | None:
        if not (review.sign_outs and self.review_log):
            return None
        digest = self.review_log.digest[:16]
        return next((each for each in review.sign_outs[-1].slides if each.digest == digest), None)

    def copy(self) -> "Entry":
        """A snapshot for another thread to read. It shares the review log."""
        return replace(self)

    def assign(self, assigned: AssignedPatient | None) -> None:
        if assigned != self.assigned:  # an equal value must not renew the revision
            self.assigned = assigned

    def use_model(self, card: ModelCard | None) -> None:
        if bool(card and card.h_and_e) != self.for_h_and_e:
            self.for_h_and_e = not self.for_h_and_e
        if bool(card and card.lymph_nodes) != self.for_nodes:
            self.for_nodes = not self.for_nodes

    def read_by(self, reader: str, store: ReviewStore) -> None:
        """Switch to a reader and a store. The review is then opened again."""
        if reader != self.reader:
            self.forget_result()
        if reader != self.reader or store is not self.store:
            self.reader, self.store, self.review_log, self.review_error = reader, store, None, ""

    def set_thumbnail(self, thumbnail: np.ndarray) -> None:
        self.thumbnail = thumbnail

    def rescale(self, mpp: float | None) -> None:
        """Give the slide a scale. A result folder that the user chose then no longer applies."""
        self.mpp, self.chosen = mpp, None

    def forget_result(self) -> None:
        """Drop the result and any error, so that the slide is looked up again."""
        self.stored, self.error, self.notice, self.to_explore = None, None, "", ()
        self._looked_up = self._unsaved = False

    def reset_for_new_model(self) -> None:
        """Have the slide looked up again for another model, unless the user chose its result."""
        self._looked_up = self._looked_up and bool(self.chosen)

    def reset_if_file_changed(self) -> bool:
        """Reset the entry if its file has changed since the last call, and say whether it was.

        A file that cannot be reached has not changed. Once it is back, what failed is tried again.
        """
        try:
            stamp = slide_stamp(self.path)
        except OSError as error:
            self.unreachable = unreadable_slide_error(self.path, error)
            return False
        changed = self.stamp not in (None, stamp)
        if changed or self.unreachable:
            self.thumbnail = None
        if reset := changed or bool(self.unreachable and self.error):
            self.forget_result()
        if changed and (self.review_log is None or self.review_log.slide_was_replaced()):
            self.review_log = self.mpp = self.chosen = self.file_mpp = None
            self.recognised_stain = ""
        self.stamp, self.unreachable = stamp, None
        return reset

    def apply_lookup(self, found: Lookup) -> None:
        """Apply a look-up. A review that is already open stays, since it may have been edited."""
        self.stored, self.chosen = found.result, found.chosen
        self.mpp, self.file_mpp = found.mpp, found.file_mpp
        self.notice, self.error = found.notice, found.error
        self.recognised_stain = found.recognised_stain
        if self.review_log is None:
            self.review_log, self.review_error = found.review_log, found.review_error
        self._looked_up, self._unsaved = True, False

    def take(self, result: Result) -> None:
        """Take a new result, which is still to be saved."""
        self.forget_result()
        self.stored, self.chosen = LazyResult.of(result), None
        self._looked_up = self._unsaved = True

    def fail(self, error: SlideError) -> None:
        self.error = type(error)(*error.args)  # a copy, without the traceback's frames

    def retry(self) -> None:
        """Clear the error. If the review could not be opened, the slide is looked up again."""
        self.error = None
        if self.review_error and not self.result:
            self.forget_result()

    def set_alpha(self, alpha: float) -> None:
        """Bring the result to this α, if its calibration supports that."""
        own = self.stored and self.stored.scores.calibration
        if self.stored and own and alpha != own.alpha and own.supports(alpha):
            self.stored = replace(self.stored, scores=ruling.at_alpha(self.stored.scores, alpha))
            self._unsaved = True

    def saved(self, lazy: LazyResult, folder: Path) -> None:
        """Record that `lazy` was written to `folder`."""
        if lazy is self.stored:  # else it changed meanwhile, and is saved again
            self.stored = replace(lazy, folder=folder, unsaved=None)
            self.chosen, self._unsaved = self.chosen and folder, False

    def not_saved(self, error: UfcmilError) -> None:
        self.notice, self._unsaved = f"The result is not saved. {error}", False

    def explored(self, box: Box, before: Result, after: Result) -> None:
        """Take `after`, which is the result `before` with that box at full resolution."""
        self.to_explore = tuple(each for each in self.to_explore if each != box)
        if self.result and self.result.scores.origin == before.origin:  # else it was replaced
            now = self.result.scores  # whose α may have changed
            whole = replace(after, card=now.card, first_alpha=now.first_alpha)
            self.stored = replace(LazyResult.of(whole), folder=self.result.folder)
            self._unsaved = True

    def not_explored(self, error: UfcmilError) -> None:
        self.to_explore, self.notice = (), f"The region was not analysed. {error}"

    def open_review(self) -> tuple[ReviewLog | None, str]:
        """The slide's stored review, or why it cannot be opened. It changes nothing here."""
        try:
            return ReviewLog(self.store or ReviewStore(), self.path, self.reader), ""
        except UfcmilError as error:
            return None, str(error)

    def read_review(self) -> None:
        """Take in what other windows have saved, or open the review if it is not open."""
        if self.review_log is None:
            self.review_log, self.review_error = self.open_review()
        elif not self.unreachable:
            self.catch_up(self.review_log.read_stored())

    def catch_up(self, stored: StoredReviews) -> bool:
        """Take in what other windows have saved, and say whether there was anything."""
        if news := bool(self.review_log and self.review_log.catch_up(stored)):
            self._changed()
        return news

    @property
    def review_problem(self) -> str:
        """Why the review, or a part of it, cannot be read."""
        return "\n".join(self.review_log.problems) if self.review_log else self.review_error

    def edit_review(self, change: Change) -> None:
        if self.review_log:
            self.review_log.update(change)
            self._changed()

    def _changed(self) -> None:
        self.revision = next(_NUMBERS)
        vars(self).pop("stain", None)


def common_classes(entries: Iterable[Entry]) -> Classes:
    """The classes that most verdicts were given among. A model's go before those without one."""
    reviews = (read.review for entry in entries for read in entry.reads)
    given = Counter(review.classes for review in reviews if review.verdict)
    named = (each for each, _ in given.most_common() if each not in (None, CLASSES_WITHOUT_MODEL))
    return next(named, None) or CLASSES_WITHOUT_MODEL
