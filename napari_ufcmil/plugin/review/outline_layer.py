"""napari's Shapes layer, on which a reader draws and edits. The overlay paints what is finished."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from napari.utils.events import Event
from shapely.geometry.base import BaseGeometry

from ...results.outlines import polygons, repair_shape
from ...reviews.strokes import COLOURS, Stroke, StrokeKind
from ..canvas import layers
from ..canvas.viewport import Viewport

# Open lines, which are closed here: napari fails to fill some polygons that cross themselves.
FREEHAND, POLYGON, EDIT = "add_path", "add_polyline", "direct"
_LINE_PX = 2
_DECIMALS = 2  # as many as QuPath keeps


class _Ring(NamedTuple):
    """One closed line of a stroke: the `number`th of its `part`, where 0 is the outer one."""

    stroke: Stroke
    part: int
    number: int


class OutlineLayer:
    """A slide's Shapes layer, with a shape for each ring of its strokes.

    Args:
        on_edited: Called with the strokes that the user has added, and those removed.
        on_drawing: Called with whether a stroke is under way.
    """

    def __init__(
        self,
        viewport: Viewport,
        on_edited: Callable[[list[Stroke], list[Stroke]], None],
        on_drawing: Callable[[bool], None],
    ) -> None:
        self._viewport, self._on_edited, self._on_drawing = viewport, on_edited, on_drawing
        self._kind, self._updating, self._drawing = StrokeKind.LESION, False, False
        self._rings: dict[bytes, list[_Ring]] = {}
        place = layers.slide_placement(viewport.viewed.slide)
        self.layer = viewport.viewer.add_shapes(
            name="Your outlines", face_color="transparent", opacity=1, ndim=2, **place
        )
        self.layer.events.data.connect(self._on_data)

    @property
    def present(self) -> bool:
        return self.layer in self._viewport.viewer.layers

    def activate(self, mode: str, kind: StrokeKind | None) -> None:
        """Give the mouse to one of the layer's modes. New strokes are of this `kind`."""
        self.deactivate()
        self._kind, stack = kind or self._kind, self._viewport.viewer.layers
        self.layer.current_edge_color = COLOURS[self._kind]
        self.layer.visible, self.layer.mode = True, mode
        self.follow_zoom()
        stack.move(stack.index(self.layer), len(stack))
        stack.selection.active = self.layer

    def deactivate(self) -> None:
        """Finish a stroke that is under way, and let the mouse move the slide again."""
        layers.select_none(self._viewport.viewer)
        self.layer.mode, self.layer.selected_data = "pan_zoom", set()

    def follow_zoom(self) -> None:
        """Keep the line under way equally thin on screen."""
        if self._drawing or not self.layer.selected_data:
            self.layer.current_edge_width = _LINE_PX / self._viewport.zoom

    def remove(self) -> None:
        self.deactivate()
        self.layer.events.data.disconnect(self._on_data)
        if self.present:
            self._viewport.viewer.layers.remove(self.layer)

    def show(self, strokes: Sequence[Stroke]) -> None:
        """Bring the layer up to date. Only what differs is replaced, as each shape takes time."""
        if self._drawing:
            return
        wanted: dict[bytes, list[_Ring]] = {}
        for ring, points in _rings_of(strokes):
            wanted.setdefault(points.tobytes(), []).append(ring)
        keys, kept = self._keys(), set()
        stale = []
        for index, key in enumerate(keys):
            if key in wanted and key in self._rings and key not in kept:
                kept.add(key)
            else:
                stale.append(index)
        new = [np.frombuffer(key, np.float32).reshape(-1, 2).copy() for key in wanted.keys() - kept]
        self._updating = True
        try:
            if stale:
                self.layer.remove(stale)
            if new:
                self.layer.add_polygons(new, edge_width=0, edge_color="transparent")
        finally:  # a ring that napari could not take must not count as deleted
            self._rings = {key: wanted.get(key, []) for key in self._keys()}
            self._updating = False

    def _keys(self) -> list[bytes]:
        return [np.asarray(points, np.float32).tobytes() for points in self.layer.data]

    def _on_data(self, event: Event) -> None:
        action = str(event.action)
        if self._updating or action in ("changing", "removing"):
            return
        self._drawing = action == "adding"
        if not self._drawing:
            self._report_edits(edited=action == "changed")
        self._on_drawing(self._drawing)

    def _report_edits(self, edited: bool) -> None:
        """Compare the layer with what was put on it. An edit gives a ring new points."""
        keys = self._keys()
        new = [
            _area(points, form)
            for key, points, form in zip(keys, self.layer.data, self.layer.shape_type, strict=True)
            if key not in self._rings
        ]
        gone = [self._rings[key] for key in self._rings.keys() - set(keys)]
        changes: dict[_Ring, BaseGeometry | None] = {r: None for rings in gone for r in rings}
        if edited and len(new) == len(gone) == 1:
            changes = dict.fromkeys(gone[0], new.pop())
        removed = list(dict.fromkeys(ring.stroke for ring in changes))
        if edited and new and removed:  # several were moved at once
            pairs = ((min(removed, key=lambda s: s.shape.hausdorff_distance(a)), a) for a in new)
            added = [Stroke.around(old.kind, area, old.name) for old, area in pairs]
        else:
            added = [_replace_rings(stroke, changes) for stroke in removed]
            added += [Stroke.around(self._kind, area) for area in new]
        if removed or any(added):
            self._on_edited([stroke for stroke in added if stroke], removed)


def _rings_of(strokes: Sequence[Stroke]) -> Iterator[tuple[_Ring, np.ndarray]]:
    """Each ring with its points as napari has them: (y, x), from a pixel's centre."""
    for stroke in strokes:
        for part, polygon in enumerate(polygons(stroke.shape)):
            for number, ring in enumerate(shapely.get_rings(polygon)):
                points = shapely.get_coordinates(ring)[:-1, ::-1] - 0.5
                yield _Ring(stroke, part, number), points.astype(np.float32)


def _area(points: np.ndarray, form: str) -> BaseGeometry:
    """What a shape of any of napari's tools encloses, in base pixels."""
    points = np.asarray(points, np.float64)[:, ::-1] + 0.5
    if form == "ellipse":  # its points are the corners of a box
        circle = shapely.get_coordinates(shapely.Point(0, 0).buffer(0.5))
        points = points.mean(0) + circle @ (points[[1, 3]] - points[0])
    if len(points) < 3:
        return shapely.Polygon()
    return repair_shape(shapely.Polygon(points.round(_DECIMALS)))


def _replace_rings(stroke: Stroke, changes: dict[_Ring, BaseGeometry | None]) -> Stroke | None:
    """A stroke with some of its rings replaced, or for None deleted."""
    parts = []
    for part, polygon in enumerate(polygons(stroke.shape)):
        outer, *holes = (
            changes.get(_Ring(stroke, part, number), shapely.Polygon(ring))
            for number, ring in enumerate(shapely.get_rings(polygon))
        )
        if outer is not None:
            parts.append(outer - shapely.union_all(holes) if any(holes) else outer)
    whole = parts[0] if len(parts) == 1 else shapely.union_all(parts)
    return Stroke.around(stroke.kind, whole, stroke.name)
