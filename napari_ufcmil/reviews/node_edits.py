"""A reader's changes to the nodes and the deposits of one review."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace

import shapely
from shapely.geometry.base import BaseGeometry

from ..results.outlines import polygons
from ..results.regions import region_key
from .marks.findings import Deposit, Section, SlideNode, node_holding, slide_nodes
from .marks.rulers import Ruler, ruler_line
from .marks.strokes import Stroke, StrokeKind
from .review import Review

_MOSTLY = 0.5
# What a cut or an overlap leaves of a node is dropped if it is less than this share of it.
_SLIVER = 0.02
_CUT_PX = 2


def adding_node(review: Review, shape: BaseGeometry) -> Review:
    """Add a node. It replaces the sections that it mostly overlaps, and keeps their joins."""
    replaced = [
        each
        for each in review.sections
        if each.shape.intersection(shape).area > _MOSTLY * min(each.shape.area, shape.area)
    ]
    kept = [each for each in review.sections if each not in replaced]
    shape = shapely.union_all(shapely.polygons(shapely.get_exterior_ring(polygons(shape))))
    if (shape := shape - shapely.union_all([each.shape for each in kept])).is_empty:
        return review
    new = _new_section(shape)
    ids = tuple(dict.fromkeys(name for each in replaced for name in each.ids))
    return _with_sections(review, [*kept, replace(new, ids=ids or new.ids)])


def removing_sections(review: Review, sections: Iterable[Section]) -> Review:
    gone = set(sections)
    return _with_sections(review, [each for each in review.sections if each not in gone])


def splitting_nodes(review: Review, line: BaseGeometry) -> Review:
    """Cut each section that a line crosses from side to side into separate nodes."""
    sections, gap = list[Section](), line.buffer(_CUT_PX)
    for each in review.sections:
        parts = [e for e in polygons(each.shape - gap) if e.area > _SLIVER * each.shape.area]
        is_cut = len(parts) > len(polygons(each.shape))
        sections += map(_new_section, parts) if is_cut else [each]
    return _with_sections(review, sections)


def joining_node(review: Review, node: SlideNode, ids: Sequence[str]) -> Review:
    """Make a node of this slide one with the node that has these ids, on any slide."""
    joined = (
        replace(each, ids=tuple(dict.fromkeys((*each.ids, *ids))))
        if each in node.sections
        else each
        for each in review.sections
    )
    return _with_sections(review, joined)


def separating_node(review: Review, node: SlideNode) -> Review:
    """Make each section of a node a node of its own, apart from those on other slides too."""
    return _with_sections(
        review, (_new_section(e.shape) if e in node.sections else e for e in review.sections)
    )


def changing_deposits(review: Review, old: Iterable[Deposit], *new: Deposit) -> Review:
    gone = set(old)
    kept = (each for each in review.deposits if each not in gone)
    return replace(review, deposits=tuple(dict.fromkeys((*kept, *new))))


def removing_deposit(review: Review, deposit: Deposit) -> Review:
    """Remove a deposit, with the decision or the outline that it came from."""
    for wkt in [each for each in review.regions if region_key(each) == deposit.mark]:
        review = review.deciding(wkt, None)
    review = review.drawing([], [each for each in review.strokes if each.id == deposit.mark])
    return changing_deposits(review, [deposit])


def stating_extension(review: Review, deposits: Iterable[Deposit], stated: bool | None) -> Review:
    own = [each for each in deposits if each in review.deposits]
    return changing_deposits(review, own, *(replace(each, extension=stated) for each in own))


def measuring_deposit(review: Review, ruler: Ruler) -> Review:
    """Take a plain ruler as the size of the deposit that it crosses, or else of a new one.

    If it crosses several in its node, it measures the largest.
    """
    nodes, line = slide_nodes(review.sections), ruler_line(ruler)
    crossed = [
        each
        for each in review.deposits
        if each.shape.convex_hull.intersects(line)
        and node_holding(each.ruler, nodes) is node_holding(ruler, nodes)
    ]
    largest = max(crossed, key=lambda each: each.outline.area, default=Deposit(ruler))
    return changing_deposits(review.without_ruler(ruler), [largest], replace(largest, ruler=ruler))


def outlining_deposits(review: Review, strokes: Iterable[Stroke]) -> Review:
    """Make each new outline of lesion a deposit, in place of the deposits that it encloses.

    One inside a larger deposit adds nothing.
    """
    for stroke in (each for each in strokes if each.kind == StrokeKind.LESION):
        shape = stroke.shape
        near = [each for each in review.deposits if shape.intersects(each.outline)]
        inside = [e for e in near if (e.outline & shape).area > _MOSTLY * e.outline.area]
        if inside or not any((e.outline & shape).area > _MOSTLY * shape.area for e in near):
            stated = (each.extension for each in inside if each.extension is not None)
            new = replace(Deposit.within(shape, stroke.id), extension=max(stated, default=None))
            review = changing_deposits(review, inside, new)
    return review


def _new_section(shape: BaseGeometry) -> Section:
    return Section.around(shape, uuid.uuid4().hex)


def _with_sections(review: Review, sections: Iterable[Section]) -> Review:
    return replace(review, sections=tuple(sections), nodes_listed=True)
