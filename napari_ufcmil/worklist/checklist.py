"""A slide's places to check, each with its number and what has become of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import count

import numpy as np
import shapely

from ..results.regions import Region, RegionKind
from ..results.taught import LEAST_SCORE_HERE
from ..reviews.marks.decisions import Shapes
from ..reviews.marks.findings import Deposit
from ..reviews.node_edits import changing_deposits
from ..reviews.review import Review

# A decision on a region belongs to a place if this much of the region lies in it.
_INSIDE_SHARE = 0.5
# A place that teaching finds repeats a rejected one if this much of it was rejected.
_REPEATED_SHARE = 0.1
# It is only the edge of a rejected place if this much of it is near enough to join that place.
_EDGE_SHARE = 0.5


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
    still_found = Shapes([each.outline for each in taught or ()])
    places = []
    for number, region in enumerate(own, 1):
        state = _state_of(review, region)
        clearable = may_clear and taught is not None and region.kind != RegionKind.FLAGGED
        if state == PlaceState.OPEN and clearable and not still_found.overlap(region.outline):
            state = PlaceState.CLEARED
        places.append(Place(number, region, state))
    listed = Shapes([each.outline for each in own])
    exact, judged = {each.wkt for each in own}, review.decided_regions()
    others = [each for each, wkt in zip(judged, review.regions, strict=True) if wkt not in exact]
    decided = [each for each in others if not listed.overlap(each.outline)]
    # Far more lesion than was rejected is a find of its own, even if it touches that place.
    standing = [each.region for each in places if each.state not in DISMISSED]
    standing += (each for each in others if _state_of(review, each) not in DISMISSED)
    kept = [each for each in kept if each.wkt not in review.regions]
    known = Shapes([each.outline for each in (*standing, *kept)])
    rejected = [each.region for each in places if each.state == PlaceState.REJECTED]
    rejected += (each for each in others if _state_of(review, each) == PlaceState.REJECTED)
    added = [each for each in earlier if each.number > len(own)]
    new = kept + [
        region
        for region in taught or ()
        if (region.score or 0) > LEAST_SCORE_HERE
        if not known.near(region) and _state_of(review, region) == PlaceState.OPEN
        if review.decisions.rejected.overlap(region.outline) < _REPEATED_SHARE
        if not _is_edge(region, rejected)
    ]
    numbered = _numbered([*decided, *new], added, len(own))
    places += (Place(n, region, _state_of(review, region), region in new) for n, region in numbered)
    return places


def regions_to_visit(regions: Sequence[Region], review: Review) -> list[Place]:
    """List regions that are not places, such as those of lower score."""
    return [Place(number, each, _state_of(review, each)) for number, each in enumerate(regions, 1)]


def deciding(
    review: Review, region: Region, confirmed: bool | None, deposit: Deposit | None = None
) -> Review:
    """A review with a decision on a place, which replaces any on the regions inside it.

    A confirmed place gets `deposit`.
    """
    for wkt in review.regions.keys() - {region.wkt}:
        shape = shapely.from_wkt(wkt)
        if shape.intersection(region.outline).area > _INSIDE_SHARE * shape.area:
            review = review.deciding(wkt, None)
    review = review.deciding(region.wkt, confirmed)
    is_new = confirmed and deposit not in review.deposits
    return changing_deposits(review, [], deposit) if deposit and is_new else review


def _state_of(review: Review, region: Region) -> PlaceState:
    return PlaceState[review.decision(region).name]


def _is_edge(region: Region, places: Sequence[Region]) -> bool:
    shape, reach = region.outline, region.reach
    near = (each.outline for each in places if each.outline.dwithin(shape, reach))
    return Shapes([each.buffer(reach) for each in near]).overlap(shape) > _EDGE_SHARE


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
