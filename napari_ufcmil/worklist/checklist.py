"""A slide's places to check, each with its number and what has become of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import count

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..results.regions import Region, RegionKind
from ..results.taught import LEAST_SCORE_HERE
from ..reviews.review import Review
from ..reviews.strokes import StrokeKind, areas

# A place is rejected only if this much of it is, since the rest could hold lesion. An outline that
# is drawn by hand cuts the corners of its patches.
_REJECTED_SHARE = 0.8
# A decision on a region belongs to a place if this much of the region lies in it.
_INSIDE_SHARE = 0.5
# A place that teaching finds repeats a rejected one if this much of it was rejected.
_REPEATED_SHARE = 0.1


class PlaceState(StrEnum):
    OPEN = "to check"
    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    REDRAWN = "outlined"
    CLEARED = "cleared by your marks"


DISMISSED = (PlaceState.REJECTED, PlaceState.CLEARED)


@dataclass(frozen=True)
class Place:
    """A numbered region. It is `taught` if only teaching has found it."""

    number: int
    region: Region
    state: PlaceState
    taught: bool = False

    @property
    def is_open(self) -> bool:
        return self.state == PlaceState.OPEN


def make_checklist(
    own: Sequence[Region],
    review: Review,
    taught: Sequence[Region] | None = None,
    may_clear: bool = True,
    earlier: Sequence[Place] = (),
    kept: Sequence[Region] = (),
) -> list[Place]:
    """List the model's `own` places, other regions that were decided on, and new `taught` places.

    Teaching clears a place in which it finds no lesion, if it `may_clear` and no patch there is
    flagged. Places that it found before are `kept`, whatever it finds now. The model's places are
    numbered in their order, and the others keep the numbers that they had `earlier`.
    """
    states, still_found = _States(review), _Shapes([each.outline for each in taught or ()])
    places = []
    for number, region in enumerate(own, 1):
        state = states.of(region)
        clearable = may_clear and taught is not None and region.kind != RegionKind.FLAGGED
        if state == PlaceState.OPEN and clearable and not still_found.overlap(region.outline):
            state = PlaceState.CLEARED
        places.append(Place(number, region, state))
    listed = _Shapes([each.outline for each in own])
    exact, judged = {each.wkt for each in own}, review.decided_regions()
    others = [each for each, wkt in zip(judged, review.regions, strict=True) if wkt not in exact]
    decided = [each for each in others if not listed.overlap(each.outline)]
    # Far more lesion than was rejected is a find of its own, even if it touches that place.
    standing = [each.region for each in places if each.state not in DISMISSED]
    standing += (each for each in others if states.of(each) not in DISMISSED)
    kept = [each for each in kept if each.wkt not in review.regions]
    known = _Shapes([each.outline for each in (*standing, *kept)])
    added = [each for each in earlier if each.number > len(own)]
    new = kept + [
        region
        for region in taught or ()
        if (region.score or 0) > LEAST_SCORE_HERE
        if not known.near(region) and states.of(region) == PlaceState.OPEN
        if states.rejected.overlap(region.outline) < _REPEATED_SHARE
    ]
    numbered = _numbered([*decided, *new], added, len(own))
    places += (Place(n, region, states.of(region), region in new) for n, region in numbered)
    return places


def regions_to_visit(regions: Sequence[Region], review: Review) -> list[Place]:
    """List regions that are not places, such as those of lower score."""
    states = _States(review)
    return [Place(number, each, states.of(each)) for number, each in enumerate(regions, 1)]


def deciding(review: Review, region: Region, confirmed: bool | None) -> Review:
    """A review with a decision on a place, which replaces any on the regions inside it."""
    for wkt in review.regions.keys() - {region.wkt}:
        shape = shapely.from_wkt(wkt)
        if shape.intersection(region.outline).area > _INSIDE_SHARE * shape.area:
            review = review.deciding(wkt, None)
    return review.deciding(region.wkt, confirmed)


class _Shapes:
    def __init__(self, shapes: Sequence[BaseGeometry]) -> None:
        self._tree = shapely.STRtree(shapes)

    def overlap(self, shape: BaseGeometry) -> float:
        """The share of a shape that these cover."""
        over = self._tree.geometries[self._tree.query(shape, "intersects")]
        if not over.size:
            return 0
        return shapely.union_all(shapely.intersection(over, shape)).area / shape.area

    def near(self, region: Region) -> bool:
        """Whether any lies so close to a region that both are one deposit."""
        return bool(self._tree.query(region.outline, "dwithin", region.reach).size)


class _States:
    """Finds what a review says of any region, even one that it knew in another shape."""

    def __init__(self, review: Review) -> None:
        self._exact = review.regions
        drawn = {kind: [*shapely.get_parts(area)] for kind, area in areas(review.strokes).items()}
        confirmed, rejected = (
            [shapely.from_wkt(wkt) for wkt, yes in review.regions.items() if yes == wanted]
            for wanted in (True, False)
        )
        self._confirmed, self._outlined = _Shapes(confirmed), _Shapes(drawn[StrokeKind.LESION])
        self.rejected = _Shapes(rejected + drawn[StrokeKind.NOT_LESION] + drawn[StrokeKind.IGNORE])

    def of(self, region: Region) -> PlaceState:
        exact, shape = self._exact.get(region.wkt), region.outline
        if exact or (exact is None and self._confirmed.overlap(shape)):
            return PlaceState.CONFIRMED
        if self._outlined.overlap(shape):
            return PlaceState.REDRAWN
        rejected = exact is False or self.rejected.overlap(shape) >= _REJECTED_SHARE
        return PlaceState.REJECTED if rejected else PlaceState.OPEN


def _numbered(
    regions: Sequence[Region], earlier: Sequence[Place], taken: int
) -> list[tuple[int, Region]]:
    """Give each region the number of an earlier place that it overlaps, or else a new one."""
    tree = shapely.STRtree([each.region.outline for each in earlier])
    fresh, found = count(max((each.number for each in earlier), default=taken) + 1), {}
    for region in regions:
        had = (earlier[n].number for n in np.sort(tree.query(region.outline, "intersects")))
        found[next((n for n in had if n not in found), None) or next(fresh)] = region
    return sorted(found.items(), key=lambda each: each[0])
