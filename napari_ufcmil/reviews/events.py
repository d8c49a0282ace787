"""The events of a review's log, and a review split into the facts that events change."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict

from .review import DIAGNOSIS, Change, Review
from .trail import Field

# The name of a single value with None, or that of a collection with one of its members.
Key = tuple[str, Any]
Facts = dict[Key, Any]
EventId = tuple[str, int]

# The fields that change together, under the name that the history gives them.
_VALUES = {
    DIAGNOSIS: ("verdict", "classes", "unsure"),
    "scale": ("mpp", "own_scale"),
    **{name: (name,) for name in ("note", "patient", "block", "stain")},
    **{name: (name,) for name in ("nodes_listed", "nodes_checked")},
    **{name: (name,) for name in ("exhaustive", "taken_over", "visited")},
}
_COLLECTIONS = ("strokes", "rulers", "pictures", "sign_outs", "sections")


@dataclass(frozen=True, eq=False)
class Event:
    """One change to a review: the `number`-th by a `writer`, which is one window's log.

    `seen` is a vector clock: the number of the last event that the window had read of each other
    writer. It orders events, and wall clocks do not. `sighted` says that the reader had seen
    another answer. An event with `released` holds a whole legacy review, of version 1 or 3.
    Only the events of a reader's trail have fields that were `viewed`, and they have nothing else.
    """

    __pydantic_config__ = ConfigDict(allow_inf_nan=False, extra="forbid")

    writer: str
    number: int
    at: str
    by: str
    account: str = ""
    seen: dict[str, int] = field(default_factory=dict)
    sighted: bool = False
    added: Review = field(default_factory=Review)
    removed: Review = field(default_factory=Review)
    released: bool = False
    viewed: tuple[Field, ...] = ()

    @property
    def id(self) -> EventId:
        return self.writer, self.number

    @property
    def order(self) -> tuple[int, bool, str, str]:
        """A sort key that puts each event after all that it has seen."""
        return self.number + sum(self.seen.values()), not self.released, self.at, self.writer

    def follows(self, other: "Event") -> bool:
        """Whether this event's window had seen the other event."""
        last = self.number - 1 if other.writer == self.writer else self.seen.get(other.writer, 0)
        return other.number <= last


def facts_of(review: Review) -> Facts:
    """All that a review says, without its history. An empty review has no facts."""
    values = {name: tuple(getattr(review, f) for f in fields) for name, fields in _VALUES.items()}
    facts: Facts = {(name, None): value for name, value in values.items() if any(value)}
    facts |= {("regions", wkt): confirmed for wkt, confirmed in review.regions.items()}
    facts |= {("deposits", each.id): each for each in review.deposits}
    return facts | {(name, each): True for name in _COLLECTIONS for each in getattr(review, name)}


def review_with(facts: Facts, **other_fields: Any) -> Review:
    """The review that has these facts. It is the inverse of `facts_of`."""
    members: dict[str, dict[Any, Any]] = defaultdict(dict)
    for (name, member), value in facts.items():
        if name in _VALUES:
            other_fields.update(zip(_VALUES[name], value, strict=True))
        else:
            members[name][member] = value
    other_fields.update({name: tuple(members[name]) for name in _COLLECTIONS})
    deposits = tuple(members["deposits"].values())
    return Review(regions=members["regions"], deposits=deposits, **other_fields)


def difference(before: Review, after: Review) -> tuple[Facts, Facts]:
    """The facts that were added or changed, and those that were removed.

    A value whose conflict was settled counts as changed, even if it is the one that was shown.
    """
    old, new = facts_of(before), facts_of(after)
    settled = {(name, None) for name in before.conflicts.keys() - after.conflicts.keys()}
    added = {key: value for key, value in new.items() if old.get(key) != value or key in settled}
    return added, {key: value for key, value in old.items() if key not in new}


def as_change(before: Review, after: Review) -> Change:
    """The change from one review to another, in a form that leaves all other facts alone."""
    added, removed = difference(before, after)

    def change(review: Review) -> Review:
        kept = {key: value for key, value in facts_of(review).items() if key not in removed}
        return review_with(kept | added, conflicts=review.conflicts, sighted=review.sighted)

    return change
