"""What the mouse does with each tool. Points and distances are in base pixels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ...results.outlines import polygons, repair_shape
from ...reviews.marks.rulers import Ruler
from ...reviews.marks.strokes import Stroke
from ..canvas.viewport import Point

# How close a click must be to hit something, on screen
NEAR_PX = 8
_DECIMALS = 2  # as many as QuPath keeps
# Takes the strokes that were added, and those that were removed
OnEdited = Callable[[Sequence[Stroke], Sequence[Stroke]], None]


class PointerTool:
    """A tool that ignores the mouse. `near` is how close a click must be to hit something.

    Attributes:
        trace: The line that is under way, or the outline that is selected.
    """

    def __init__(self) -> None:
        self.trace: list[Point] = []

    def press(self, point: Point, near: float) -> None: ...

    def drag(self, point: Point, near: float) -> None: ...

    def release(self, near: float) -> None: ...

    def double_click(self, point: Point, near: float) -> None:
        self.press(point, near)

    def finish(self) -> None:
        """Keep what is under way, since the tool is about to be put away."""


class RulerTool(PointerTool):
    def __init__(self, on_laid: Callable[[Ruler], None]) -> None:
        super().__init__()
        self._on_laid = on_laid

    def press(self, point: Point, near: float) -> None:
        self.trace = [point]

    def drag(self, point: Point, near: float) -> None:
        self.trace[1:] = [point] if self.trace else []

    def release(self, near: float) -> None:
        ends, self.trace = self.trace, []
        if ends[1:] and math.dist(*ends) >= near / 2:
            self._on_laid((*ends[0], *ends[1]))


class FreehandTool(PointerTool):
    """Follows a drag, and then hands over its points."""

    def __init__(self, on_drawn: Callable[[list[Point]], None]) -> None:
        super().__init__()
        self._on_drawn = on_drawn

    def press(self, point: Point, near: float) -> None:
        self.trace = [point]

    def drag(self, point: Point, near: float) -> None:
        if self.trace and math.dist(point, self.trace[-1]) >= near / 2:
            self.trace.append(point)

    def release(self, near: float) -> None:
        self.finish()

    def finish(self) -> None:
        points, self.trace = self.trace, []
        if points[1:]:
            self._on_drawn(points)


class PolygonTool(FreehandTool):
    """Takes a corner at each click. A double click, or one on the first corner, ends it."""

    def press(self, point: Point, near: float) -> None:
        if self.trace[2:] and math.dist(point, self.trace[0]) < near:
            self.finish()
        else:
            self.trace.append(point)

    def drag(self, point: Point, near: float) -> None: ...

    def release(self, near: float) -> None: ...

    def double_click(self, point: Point, near: float) -> None:
        self.finish()


class _Ring(NamedTuple):
    """One closed line of a stroke: the `number`th of its `part`, where 0 is the outer one."""

    stroke: Stroke
    part: int
    number: int
    line: shapely.LinearRing


class EditTool(PointerTool):
    """Selects one line of an outline, and drags one of its points or all of them."""

    def __init__(self, strokes: Callable[[], Sequence[Stroke]], on_edited: OnEdited) -> None:
        super().__init__()
        self._strokes, self._on_edited = strokes, on_edited
        self._ring: _Ring | None = None
        self._held: Sequence[int] = ()
        self._grabbed, self._moved = (0.0, 0.0), False

    def press(self, point: Point, near: float) -> None:
        self.follow_strokes()
        self._grabbed, self._moved = point, False
        distances = [math.dist(point, each) for each in self.trace]
        if min(distances, default=math.inf) <= near:
            self._held = [int(np.argmin(distances))]
        else:
            self._select(_ring_at(self._strokes(), shapely.Point(point), near))
            self._held = range(len(self.trace))

    def drag(self, point: Point, near: float) -> None:
        # A hand that trembles in a click must not move the outline.
        if self._moved or math.dist(point, self._grabbed) > near / 2:
            right, down = point[0] - self._grabbed[0], point[1] - self._grabbed[1]
            for index in self._held:
                self.trace[index] = (self.trace[index][0] + right, self.trace[index][1] + down)
            self._grabbed, self._moved = point, True

    def release(self, near: float) -> None:
        self.finish()

    def finish(self) -> None:
        moved, self._moved, self._held = self._moved, False, ()
        if moved and self._ring:
            self._replace(self._ring, enclosed(self.trace))

    def delete(self) -> None:
        self.follow_strokes()
        if self._ring:
            self._replace(self._ring, None)

    def follow_strokes(self) -> None:
        """Drop the selection if its outline is gone, as after an undo."""
        if self._ring and self._ring.stroke not in self._strokes():
            self._select(None)

    def _select(self, ring: _Ring | None) -> None:
        self._ring, self._held = ring, ()
        self.trace = [(x, y) for x, y in ring.line.coords[:-1]] if ring else []

    def _replace(self, ring: _Ring, area: BaseGeometry | None) -> None:
        stroke = _with_ring_replaced(ring, area)
        own = _rings_of([stroke] if stroke and area else [])
        self._select(min(own, key=lambda each: each.line.hausdorff_distance(area), default=None))
        self._on_edited([stroke] if stroke else [], [ring.stroke])


def enclosed(points: Sequence[Point]) -> BaseGeometry:
    if len(points) < 3:
        return shapely.Polygon()
    return repair_shape(shapely.Polygon(np.round(points, _DECIMALS)))


def _rings_of(strokes: Sequence[Stroke]) -> Iterator[_Ring]:
    for stroke in strokes:
        for part, polygon in enumerate(polygons(stroke.shape)):
            for number, line in enumerate(shapely.get_rings(polygon)):
                yield _Ring(stroke, part, number, line)


def _ring_at(strokes: Sequence[Stroke], point: shapely.Point, near: float) -> _Ring | None:
    """The nearest line that was hit, or else the smallest that encloses the point."""
    close = shapely.dwithin(shapely.envelope([each.shape for each in strokes]), point, near)
    rings = list(_rings_of([strokes[n] for n in np.flatnonzero(close).tolist()]))
    if hit := [each for each in rings if each.line.dwithin(point, near)]:
        return min(hit, key=lambda each: each.line.distance(point))
    around = (each for each in rings if shapely.Polygon(each.line).contains(point))
    return min(around, key=lambda each: shapely.Polygon(each.line).area, default=None)


def _with_ring_replaced(ring: _Ring, area: BaseGeometry | None) -> Stroke | None:
    """A ring's stroke, with another area in place of what the ring encloses, or with none."""
    parts = []
    for part, polygon in enumerate(polygons(ring.stroke.shape)):
        outer, *holes = (
            area if (part, number) == (ring.part, ring.number) else shapely.Polygon(line)
            for number, line in enumerate(shapely.get_rings(polygon))
        )
        if outer is not None:
            parts.append(outer - shapely.union_all(holes) if any(holes) else outer)
    whole = parts[0] if len(parts) == 1 else shapely.union_all(parts)
    stroke = Stroke.around(ring.stroke.kind, whole)
    return stroke and replace(ring.stroke, wkt=stroke.wkt)
