"""One slide of a worklist, and all that is known of it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import SlideError, UfcmilError
from ..result import Result, load_result
from ..review import Review, ReviewFile
from ..slide.formats import slide_stamp
from ..slide.source import Box
from ..summary import Outcome, headline, shown_class

_MISSING = "missing"


class Standing(NamedTuple):
    """What a row shows and is sorted by."""

    headline: str
    outcome: Outcome
    likeliest: str
    confidence: float
    unfamiliar: bool


@dataclass(frozen=True, eq=False)
class Held:
    """A result, kept small: `brief` has the verdict but no patches, which stay in `folder`.

    `unsaved` is the whole result, for as long as no folder has it.
    """

    brief: Result
    patches_encoded: int
    folder: Path | None = None
    unsaved: Result | None = None

    @classmethod
    def of(cls, result: Result, folder: Path | None = None) -> "Held":
        brief = result.with_patches_of(None)
        return cls(brief, result.patches_encoded, folder, None if folder else result)

    @cached_property
    def standing(self) -> Standing:
        result, shown = self.brief, shown_class(self.brief)
        confidence = (result.card.classes.names[shown], float(result.probabilities[shown]))
        return Standing(*headline(result), *confidence, bool(result.unfamiliar))

    def whole(self) -> Result:
        stored = self.unsaved or load_result(self.folder or Path())
        if stored.origin != self.brief.origin:
            raise UfcmilError(
                f"{self.folder}: another program has replaced this result. Open the folder again."
            )
        return self.brief.with_patches_of(stored)


@dataclass(eq=False)
class Case:
    """`mpp` is a scale that the user gave. `candidates` are folders that may hold its result.

    `chosen` is a result folder that the user opened: it is shown whichever model made it.
    `notice` says why a stored result was passed over, or why one could not be saved.
    `to_explore` are boxes of a guided result that still wait for full resolution.
    """

    path: Path
    name: str
    mpp: float | None = None
    candidates: list[Path] = field(default_factory=list)
    chosen: Path | None = None
    stamp: str | None = None
    looked_up: bool = False
    held: Held | None = None
    needs_saving: bool = False
    error: SlideError | None = None
    notice: str = ""
    to_explore: list[Box] = field(default_factory=list)
    review_file: ReviewFile | None = None
    review_error: str = ""
    thumbnail: np.ndarray | None = None

    @property
    def result(self) -> Result | None:
        """Without its patches."""
        return self.held.brief if self.held else None

    @property
    def review(self) -> Review:
        return self.review_file.review if self.review_file else Review()

    @property
    def given_mpp(self) -> float | None:
        """Given in this sitting, or else kept with the review."""
        return self.mpp or self.review.mpp

    def read_review(self) -> None:
        """Afresh, since another window may have saved it; but never over unsaved work."""
        if not (self.review_file and (self.review_file.unsaved or self.stamp == _MISSING)):
            self.review_file, self.review_error = open_review(self.path)

    def forget_result(self) -> None:
        self.held, self.error, self.notice, self.to_explore = None, None, "", []
        self.looked_up = self.needs_saving = False

    def notice_new_file(self) -> bool:
        """Whether the file has changed since it was last seen. If so, it is looked up again."""
        try:
            stamp = slide_stamp(self.path)
        except OSError:
            stamp = _MISSING
        changed, self.stamp = self.stamp not in (None, stamp), stamp
        if changed:
            self.forget_result()
            self.thumbnail = None
            if self.review_file is None or self.review_file.slide_was_replaced():
                self.review_file = self.mpp = self.chosen = None
        return changed


def open_review(slide: Path) -> tuple[ReviewFile | None, str]:
    """The slide's review, or why it cannot be had."""
    try:
        return ReviewFile(slide), ""
    except UfcmilError as error:
        return None, str(error)
