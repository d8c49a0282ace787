"""The lymph nodes and the deposits that a review holds. Outlines are WKT in base pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ...base import units
from ...base.files import text_digest
from ...results.outlines import polygons
from ...results.proposals import Proposal
from ...slide.tissue.deposits import greatest_extent, groups_of, longest_chord, longest_focus
from .rulers import Ruler, ruler_line, ruler_px
from .strokes import COLOURS, StrokeKind

OUTSIDE = "outside"
NODE_COLOUR, DEPOSIT_COLOUR = "#007a78", COLOURS[StrokeKind.LESION]
# A deposit that has grown through the capsule lies mostly outside its node.
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Section:
    """One cut through a lymph node. Sections that share one of their `ids` are of one node."""

    wkt: str
    ids: tuple[str, ...]

    @classmethod
    def around(cls, shape: BaseGeometry, salt: str) -> "Section":
        """A section of a node of its own. The same shape and `salt` give the same id."""
        wkt = _whole_pixels(shape)
        return cls(wkt, (text_digest(salt, wkt)[:12],))

    @cached_property
    def shape(self) -> BaseGeometry:
        return shapely.from_wkt(self.wkt)


@dataclass(frozen=True)
class Deposit:
    """Tumour that a reader has confirmed. Its size is the length of its `ruler`.

    `mark` is the key of the confirmed region or the id of the outline that it came from; one that
    came from a ruler has neither that nor a `wkt`. `node` is a section's first id or `OUTSIDE`, if
    the reader chose one in place of where the ruler lies. `extension` is None until it is stated.
    Its `id` stays through every change.
    """

    ruler: Ruler
    wkt: str = ""
    mark: str = ""
    node: str = ""
    extension: bool | None = None
    id: str = ""

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", text_digest(self.mark or self.ruler)[:12])

    @classmethod
    def proposed(cls, proposal: Proposal, mark: str) -> "Deposit":
        return cls(proposal.ruler, _whole_pixels(proposal.outline), mark)

    @classmethod
    def within(cls, shape: BaseGeometry, mark: str) -> "Deposit":
        """The deposit that an outline encloses, with a ruler across its longest focus."""
        return cls(longest_chord(longest_focus(polygons(shape))), _whole_pixels(shape), mark)

    @cached_property
    def outline(self) -> BaseGeometry:
        return shapely.from_wkt(self.wkt) if self.wkt else shapely.Polygon()

    @cached_property
    def span_px(self) -> float:
        """The greatest extent of its outline, across any gaps."""
        return greatest_extent(self.outline)

    @cached_property
    def shape(self) -> BaseGeometry:
        """Its outline and its ruler together."""
        return shapely.GeometryCollection([self.outline, ruler_line(self.ruler)])

    def size_um(self, mpp: float | None) -> float | None:
        return ruler_px(self.ruler) * mpp if mpp else None

    def describe_size(self, mpp: float | None) -> str:
        size = self.size_um(mpp)
        return units.format_size(size) if size else f"{ruler_px(self.ruler):.0f} px"


@dataclass(frozen=True, eq=False)
class SlideNode:
    """A node on one slide, which may have been cut into several sections."""

    number: int
    sections: tuple[Section, ...]

    @cached_property
    def shape(self) -> BaseGeometry:
        return shapely.union_all([each.shape for each in self.sections])

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.sections for name in each.ids))


@lru_cache(maxsize=1024)
def slide_nodes(sections: tuple[Section, ...]) -> tuple[SlideNode, ...]:
    """Join one slide's sections into nodes, which are numbered from the top down.

    Sections that overlap are one node too, as when two windows have redrawn it.
    """
    ordered = sorted(sections, key=lambda each: (each.shape.centroid.y, each.wkt))
    shapes = np.array([each.shape for each in ordered], object)
    linked = share_an_id([each.ids for each in ordered])
    for one, other in shapely.STRtree(shapes).query(shapes, "intersects").T:
        linked[one, other] |= one != other and overlap(shapes[one], shapes[other]) > 0.5
    return tuple(
        SlideNode(number, tuple(ordered[n] for n in group))
        for number, group in enumerate(groups_of(linked), 1)
    )


def share_an_id(ids: Sequence[tuple[str, ...]]) -> np.ndarray:
    """Whether each pair has an id in common, as `[N, N]` booleans."""
    shared = [[not own.isdisjoint(other) for other in ids] for own in map(set, ids)]
    return np.array(shared, bool).reshape(len(ids), len(ids))


def node_holding(ruler: Ruler, nodes: Sequence[SlideNode]) -> SlideNode | None:
    """The node in which most of a deposit's ruler lies; None if it lies outside them all."""
    line = ruler_line(ruler)
    lengths = shapely.length(shapely.intersection([each.shape for each in nodes], line))
    if not (len(nodes) and lengths.max() > _LEAST_SHARE * line.length):
        return None
    return nodes[lengths.argmax()]


def extent_within(shape: BaseGeometry, node: SlideNode) -> float:
    """The greatest extent of any piece of an outline in a node. One that grazes it has none."""
    near = (each for each in polygons(shape) if each.area and each.intersects(node.shape))
    inside = (each & node.shape for each in near if overlap(each, node.shape) > _LEAST_SHARE)
    return max(map(greatest_extent, inside), default=0)


def overlap(one: BaseGeometry, other: BaseGeometry) -> float:
    """The share of the smaller shape that lies in the other."""
    return float(one.intersection(other).area / min(one.area, other.area))


def _whole_pixels(shape: BaseGeometry) -> str:
    """A shape's valid WKT, which is kept short, since every edit stores it again."""
    snapped = shapely.set_precision(shape, 1)
    return shapely.to_wkt(shape if snapped.is_empty else snapped, rounding_precision=-1)
