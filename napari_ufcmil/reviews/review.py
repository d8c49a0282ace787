"""One reader's review of one slide. No analysis ever writes to it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
import shapely
from pydantic import ConfigDict

from ..base.settings import Classes
from ..base.text import normalise_name
from ..results.outlines import LESION_NAMES
from ..results.regions import Region, region_key
from ..slide.decoder import Box
from .marks.decisions import Decision, Decisions
from .marks.findings import Deposit, Section
from .marks.rulers import Ruler
from .marks.strokes import Stroke, StrokeKind
from .sign_out import SignOut

UNSURE, DIAGNOSIS = "unsure", "diagnosis"
CLASSES_WITHOUT_MODEL = Classes(("normal", "lesion"), 0)

_FINDINGS = ("regions", "strokes", "sections", "nodes_listed", "nodes_checked", "deposits")


def positive_answers(answers: Iterable[str], classes: Classes) -> tuple[int, ...]:
    """The indices of the answers that are a verdict other than the negative one."""
    other = ("", UNSURE, classes.negative_name)
    return tuple(n for n, answer in enumerate(answers) if answer not in other)


class ReviewState(StrEnum):
    NOT_REVIEWED = "not reviewed"
    STARTED = "started"
    REVIEWED = "reviewed"


@dataclass(frozen=True)
class Edit:
    """A line of a review's history. `by` is the typed name, and `account` the login's."""

    at: str
    by: str
    account: str
    what: str
    before: str
    after: str


@dataclass(frozen=True)
class Review:
    """A reader's verdict, note, outlines and decisions on one slide. The field names are stored.

    `verdict` is one of `classes`, the choices that the reader had.
    `mpp` is a scale that was typed. `own_scale` says that the file's own scale applies again.
    `regions` maps a model's outlines, as WKT in base pixels, to confirmed (True) or rejected.
    `sections` are those of lymph nodes. They are `nodes_listed` once the reader has taken over
    those that were found, and `nodes_checked` once the reader has changed or approved them.
    `block` and `stain` are empty until the reader gives them. `Entry.labelled` fills them in.
    `exhaustive` says that all lesion is outlined.
    `sighted` says that the reader has seen a model's or a colleague's answer.
    `blind_answer` is the last answer that was given before that.
    `blind_findings` has the marks, nodes and deposits as they were then.
    `pictures` are the boxes chosen for the report, in base pixels.
    `conflicts` has the values that two windows gave concurrently, by the name of the value.
    `taken_over` says that the slide's unnamed review of version 1 was copied into this one.
    `visited` is only filled in by version 1.
    `legacy` is the review as an earlier release left it, if it was signed there.
    """

    __pydantic_config__ = ConfigDict(allow_inf_nan=False, extra="forbid")

    verdict: str | None = None
    classes: Classes | None = None
    unsure: bool = False
    note: str = ""
    patient: str = ""
    mpp: float | None = None
    own_scale: bool = False
    regions: dict[str, bool] = field(default_factory=dict)
    visited: tuple[str, ...] = ()
    rulers: tuple[Ruler, ...] = ()
    saved: str = ""
    reader: str = ""
    strokes: tuple[Stroke, ...] = ()
    exhaustive: bool = False
    sighted: bool = False
    blind_answer: str = ""
    taken_over: bool = False
    pictures: tuple[Box, ...] = ()
    sign_outs: tuple[SignOut, ...] = ()
    history: tuple[Edit, ...] = ()
    conflicts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    legacy: "Review | None" = None
    sections: tuple[Section, ...] = ()
    nodes_listed: bool = False
    nodes_checked: bool = False
    deposits: tuple[Deposit, ...] = ()
    block: str = ""
    stain: str = ""
    blind_findings: "Review | None" = field(default=None, compare=False)

    @property
    def answer(self) -> str:
        """The verdict, "unsure", or an empty string."""
        return self.verdict or (UNSURE if self.unsure else "")

    @property
    def is_negative(self) -> bool:
        return bool(self.verdict and self.classes and self.verdict == self.classes.negative_name)

    @property
    def is_positive(self) -> bool:
        return bool(self.verdict) and not self.is_negative

    @property
    def blind(self) -> bool:
        """Whether the current answer was given before any other was seen."""
        return bool(self.answer) and self.answer == self.blind_answer

    @property
    def answered_at(self) -> str:
        """When the first answer was given, as far as that is known."""
        return next((each.at for each in self.history if each.what == DIAGNOSIS), self.saved)

    @property
    def as_read_blind(self) -> "Review":
        """The review with the findings and any answer that it had before any other was seen."""
        review = self if self.answer == self.blind_answer else self.answering(self.blind_answer)
        then = self.blind_findings
        return (
            replace(review, **{name: getattr(then, name) for name in _FINDINGS}) if then else review
        )

    @property
    def without_opinions(self) -> "Review":
        """The review without the model's opinions that its sign-outs froze."""
        return self._without_opinions if self.sign_outs else self

    @cached_property
    def _without_opinions(self) -> "Review":
        return replace(self, sign_outs=tuple(replace(e, opinion=None) for e in self.sign_outs))

    @property
    def state(self) -> ReviewState:
        if self.answer:
            return ReviewState.REVIEWED
        return ReviewState.STARTED if self.has_findings else ReviewState.NOT_REVIEWED

    @property
    def has_findings(self) -> bool:
        marks = (self.regions, self.strokes, self.rulers, self.pictures, self.deposits)
        return any((self.answer, self.note, *marks))

    def changed_at(self, what: str) -> str:
        """When a value was last changed, or an empty string if the history does not say."""
        return next((each.at for each in reversed(self.history) if each.what == what), "")

    def answering(self, answer: str) -> "Review":
        """A copy with that `answer`: a verdict, `UNSURE`, or an empty string."""
        unsure = answer == UNSURE
        return replace(self, verdict=None if unsure else answer or None, unsure=unsure)

    def answer_among(self, classes: Classes) -> str:
        return self.verdict_among(classes) or self.answer

    def verdict_among(self, classes: Classes) -> str | None:
        """The verdict under its name in these classes; as it was given, if they lack it."""
        own = self.classes
        if self.verdict is None or own is None:
            return self.verdict
        given = normalise_name(self.verdict)
        if same := [name for name in classes.names if normalise_name(name) == given]:
            return same[0]
        if own.negative is None or classes.negative is None:
            return self.verdict
        if self.verdict == own.negative_name:
            return classes.negative_name
        if len(own.names) == len(classes.names) == 2:
            other = classes.names[1 - classes.negative]
            both = {given, normalise_name(other)}
            if "lesion" in both or both <= LESION_NAMES:
                return other
        return self.verdict

    def decision(self, region: Region) -> Decision:
        """What was decided about a region, even if that was on a region of another shape."""
        return self.decisions.on(region)

    @cached_property
    def decisions(self) -> Decisions:
        return Decisions(self.regions, self.strokes)

    @property
    def regions_confirmed(self) -> int:
        return sum(self.regions.values())

    @property
    def regions_rejected(self) -> int:
        return sum(self.decision(each) == Decision.REJECTED for each in self.decided_regions())

    @cached_property
    def _drawn(self) -> shapely.STRtree:
        return shapely.STRtree([stroke.shape for stroke in self.strokes])

    def decided_regions(self) -> list[Region]:
        return [Region(shapely.from_wkt(wkt), "decided earlier") for wkt in self.regions]

    def decided_strokes(self) -> dict[str, Stroke]:
        """Each decided region as a stroke, by its WKT, less the parts that were drawn over."""
        found = {}
        for wkt, confirmed in self.regions.items():
            shape = shapely.from_wkt(wkt)
            if (over := self._drawn.query(shape, "intersects")).size:
                shape -= shapely.union_all(self._drawn.geometries[np.sort(over)])
            kind = StrokeKind.LESION if confirmed else StrokeKind.NOT_LESION
            if stroke := Stroke.around(kind, shape):
                found[wkt] = stroke
        return found

    @cached_property
    def all_strokes(self) -> tuple[Stroke, ...]:
        """The decided regions and the drawn outlines together."""
        return (*self.decided_strokes().values(), *self.strokes)

    @cached_property
    def unmeasured_strokes(self) -> tuple[Stroke, ...]:
        """`all_strokes` without rejected regions, and without the marks that became deposits."""
        measured = {each.mark for each in self.deposits}
        confirmed = (
            stroke
            for wkt, stroke in self.decided_strokes().items()
            if self.regions[wkt] and region_key(wkt) not in measured
        )
        return (*confirmed, *(each for each in self.strokes if each.id not in measured))

    @property
    def marks_lesion(self) -> bool:
        return any(stroke.kind == StrokeKind.LESION for stroke in self.all_strokes)

    @property
    def contradicts_itself(self) -> bool:
        """Whether it is negative, and yet has lesion outlined or confirmed."""
        return self.is_negative and (self.marks_lesion or bool(self.deposits))

    def deciding(self, wkt: str, confirmed: bool | None) -> "Review":
        """A copy with a region confirmed or rejected. None clears the decision.

        The region's deposit stays only while it is confirmed.
        """
        regions = {other: each for other, each in self.regions.items() if other != wkt}
        return replace(
            self,
            regions=regions | ({} if confirmed is None else {wkt: confirmed}),
            deposits=tuple(e for e in self.deposits if confirmed or e.mark != region_key(wkt)),
        )

    def without_ruler(self, ruler: Ruler) -> "Review":
        return replace(self, rulers=tuple(each for each in self.rulers if each != ruler))

    def taking_over(self, earlier: "Review") -> "Review":
        """A copy that includes an earlier review. Where both have a value, this one's stays."""
        if self.taken_over:  # in another window
            return self
        answered = self if self.answer else earlier
        return replace(
            self,
            **{name: getattr(answered, name) for name in ("verdict", "classes", "unsure")},
            note="\n".join(filter(None, (earlier.note, self.note))),
            patient=self.patient or earlier.patient,
            own_scale=self.own_scale or (earlier.own_scale and not self.mpp),
            regions=earlier.regions | self.regions,
            visited=earlier.visited,
            rulers=(*earlier.rulers, *self.rulers),
            sighted=True,
            taken_over=True,
        )

    def drawing(self, added: Iterable[Stroke], removed: Iterable[Stroke] = ()) -> "Review":
        """A copy with strokes added and removed. A removed one takes its deposit with it."""
        added, gone = tuple(added), set(removed)
        kept = (stroke for stroke in self.strokes if stroke not in gone)
        marks = {each.id for each in gone.difference(added)} if self.deposits else set()
        deposits = tuple(each for each in self.deposits if each.mark not in marks)
        return replace(self, strokes=tuple(dict.fromkeys((*kept, *added))), deposits=deposits)


Change = Callable[[Review], Review]
