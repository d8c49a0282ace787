"""The owners of reviews, and rules that span all the reviews of one slide."""

import getpass
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..base.files import text_digest
from ..base.text import normalise_name
from .review import Edit, Review

# Owners that are not readers. Reviews of version 1 record no name.
UNNAMED, CONSENSUS = "", "consensus"
TRAIL = "trail-"
MODEL = "(model)"
_TITLES = {UNNAMED: "(unnamed)", CONSENSUS: "(consensus)"}
_RESERVED = {title.strip("()") for title in (MODEL, *_TITLES.values())}


class Read(NamedTuple):
    """A review of a slide with its owner: a reader, nobody (version 1), or the consensus."""

    owner: str
    review: Review

    @property
    def title(self) -> str:
        return _TITLES.get(self.owner) or title_of(self.review.reader)


def title_of(reader: str) -> str:
    """A reader's name for tables and reports, marked if it looks like a reserved title."""
    return f"{reader} (a reader)" if normalise_name(reader).strip("() ") in _RESERVED else reader


def owner_of(reader: str) -> str:
    """The id of a reader in file names, which is safe whatever the name's characters."""
    return f"by-{text_digest(normalise_name(reader))[:8]}" if reader else UNNAMED


def trail_of(owner: str) -> str:
    """The owner of a reader's trail. It has its own logs, since looking at a slide is no read."""
    return TRAIL + owner


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # an account without a name, as in some containers
        return "reader"


def given_last(reads: Iterable[Read], what: Literal["patient", "block", "stain"]) -> str:
    """The patient, block or stain that any of these readers gave last."""
    given = [each.review for each in reads if getattr(each.review, what).strip()]
    return getattr(max(given, key=lambda e: e.changed_at(what)), what).strip() if given else ""


def typed_scale(review: Review, reads: Iterable[Read]) -> Review:
    """The review whose typed scale applies to this one: itself, or else the latest that has one.

    A scale that was typed after it was signed does not apply to it.
    """
    if review.mpp or review.own_scale:
        return review
    typed = [
        other
        for owner, other in reads
        if owner != CONSENSUS and (other.mpp or other.own_scale)
        if not (review.sign_outs and other.changed_at("scale") > review.sign_outs[-1].at)
    ]
    return max(typed, key=lambda each: each.changed_at("scale"), default=review)


def edits_in_order(reads: Iterable[Read]) -> list[tuple[Edit, int]]:
    """All edits by time, each with its read's index. Those of one read keep their order."""
    timed = []
    for index, read in enumerate(reads):
        latest = ""
        for edit in read.review.history:
            timed.append((latest := max(latest, edit.at), edit, index))
    return [(edit, index) for _, edit, index in sorted(timed, key=lambda each: each[0])]
