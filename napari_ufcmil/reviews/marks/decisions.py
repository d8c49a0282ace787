"""What a review says of any region, even one that it knew in another shape."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import shapely
from shapely.geometry.base import BaseGeometry

from ...results.regions import Region, RegionKind
from .strokes import Stroke, StrokeKind, areas

# A region is rejected only if this much of it is, since the rest could hold lesion. An outline that
# is drawn by hand cuts the corners of its patches.
_REJECTED_SHARE = 0.8


class Decision(StrEnum):
    OPEN = ""
    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    REDRAWN = "redrawn"


class Shapes:
    """Outlines, indexed by where they lie."""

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


class Decisions:
    """The decisions on `regions`, by their WKT, together with a reader's own outlines.

    An outline that was carried from another stain decides nothing, since a place may be far larger.
    """

    def __init__(self, regions: Mapping[str, bool], strokes: Sequence[Stroke]) -> None:
        self._exact = regions
        own = areas(each for each in strokes if not each.carried)
        drawn = {kind: [*shapely.get_parts(area)] for kind, area in own.items()}
        confirmed, rejected = (
            [shapely.from_wkt(wkt) for wkt, yes in regions.items() if yes == wanted]
            for wanted in (True, False)
        )
        self._confirmed, self._outlined = Shapes(confirmed), Shapes(drawn[StrokeKind.LESION])
        self.rejected = Shapes(rejected + drawn[StrokeKind.NOT_LESION] + drawn[StrokeKind.IGNORE])

    def on(self, region: Region) -> Decision:
        exact, shape = self._exact.get(region.wkt), region.outline
        if exact or (exact is None and self._confirmed.overlap(shape)):
            return Decision.CONFIRMED
        # An outline on a stained cluster is an example to carry, and does not measure it.
        if self._outlined.overlap(shape) and (exact is False or region.kind != RegionKind.STAINED):
            return Decision.REDRAWN
        rejected = exact is False or self.rejected.overlap(shape) >= _REJECTED_SHARE
        return Decision.REJECTED if rejected else Decision.OPEN
