"""The controller of the tools that mark the slide: outlines, rulers and pictures for the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from psygnal import Signal

from ...results.regions import Region
from ...reviews.outlines.importing import read_strokes
from ...reviews.review import Ruler
from ...reviews.strokes import Stroke, StrokeKind
from ..canvas.controller import CanvasController
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..worklist.controller import WorklistController
from .editor import ReviewEditor
from .outline_layer import EDIT, FREEHAND, POLYGON, OutlineLayer


class DrawingController:
    """Holds the active tool, and passes what is drawn with it on to the editor.

    Attributes:
        tool: A `StrokeKind` of outline, `EDIT`, or None while the mouse pans or measures.
        polygons: Whether outlines are clicked corner by corner, and not drawn freehand.
        measuring: Whether the next drag lays a ruler.
    """

    changed = Signal()

    def __init__(
        self,
        worklist: WorklistController,
        editor: ReviewEditor,
        canvas: CanvasController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._editor = worklist, editor
        self._canvas, self._messages = canvas, messages
        self.outlines: OutlineLayer | None = None
        self.tool: str | None = None
        self.polygons = self.measuring = False
        self._redrawing: Region | None = None
        # Delayed, because napari is still at work on a shape when it reports it.
        self._update_timer = tasks.timer(self._update_layer)
        worklist.slide_changed.connect(self._update_timer.start)
        worklist.slide_closing.connect(self._reset)
        canvas.map_changed.connect(self._update_timer.start)
        canvas.moved.connect(self._follow_zoom)
        canvas.rescaling.connect(self._reset)

    def set_tool(self, tool: str | None) -> None:
        """Choose a tool for outlines. An outline that is under way is finished first."""
        viewport, slide = self._canvas.viewport, self._worklist.current
        if tool != StrokeKind.LESION:
            self._redrawing = None
        self.tool = tool if viewport and slide and slide.review_id is not None else None
        if viewport and self.tool:
            self.measuring = False
            if self._canvas.choice.side_by_side:
                self._canvas.choose_map(side_by_side=False)
            if not (self.outlines and self.outlines.present):
                self.outlines = OutlineLayer(viewport, self._edit_strokes, self._on_drawing)
            mode = EDIT if tool == EDIT else POLYGON if self.polygons else FREEHAND
            self.outlines.activate(mode, None if tool == EDIT else StrokeKind(self.tool))
            self.outlines.show(self._worklist.review.strokes)
        elif self.outlines:
            self.outlines.deactivate()
        self.changed.emit()

    def toggle_tool(self, tool: str) -> None:
        self.set_tool(None if tool == self.tool else tool)

    def set_polygons(self, polygons: bool) -> None:
        self.polygons = polygons
        self.set_tool(self.tool)

    def set_measuring(self, measuring: bool) -> None:
        """Choose or leave the ruler. Either way, the tool for outlines is put away."""
        self.measuring = measuring and self._canvas.viewport is not None
        self.set_tool(None)

    def delete_selected(self) -> None:
        if self.outlines:
            self.outlines.layer.remove_selected()

    def undo(self) -> None:
        self.set_tool(self.tool)  # an unfinished polygon is finished, and so is the step to undo
        self._editor.undo()

    def redraw(self, region: Region) -> None:
        """Choose the lesion tool. An outline in this region then replaces the decision on it."""
        self.set_tool(StrokeKind.LESION)
        self._redrawing = region

    def import_outlines(self, path: Path) -> None:
        """Add the outlines of a GeoJSON file to the open slide."""
        if viewed := self._canvas.viewed:
            with self._messages.reporting():
                added, replaced, note = read_strokes(path, viewed.slide, self._worklist.review)
                self._edit_strokes(added, replaced)
                self._messages.show(note)

    def add_ruler(self, ruler: Ruler) -> None:
        self._editor.edit(lambda review: replace(review, rulers=(*review.rulers, ruler)))
        self.set_measuring(False)

    def remove_last_ruler(self) -> None:
        self._editor.edit(lambda review: replace(review, rulers=review.rulers[:-1]))

    def add_picture(self) -> None:
        """Keep the part of the slide that is in view as a picture for the report."""
        self._canvas.flight.stop()
        if (viewport := self._canvas.viewport) and viewport.is_2d:
            left, top, right, bottom = box = viewport.visible_box_on_slide()
            if left < right and top < bottom and box not in self._worklist.review.pictures:
                self._editor.edit(lambda review: replace(review, pictures=(*review.pictures, box)))

    def remove_last_picture(self) -> None:
        self._editor.edit(lambda review: replace(review, pictures=review.pictures[:-1]))

    def _edit_strokes(self, added: Sequence[Stroke], removed: Sequence[Stroke]) -> None:
        present, gone = set(self._worklist.review.strokes), set(removed)
        new = [stroke for stroke in added if stroke not in present or stroke in gone]
        lesion = (each.shape for each in new if each.kind == StrokeKind.LESION)
        if (region := self._redrawing) and any(map(region.outline.intersects, lesion)):
            self._editor.edit(lambda each: each.deciding(region.wkt, None).drawing(new, removed))
        elif new or removed:
            self._editor.edit(lambda review: review.drawing(new, removed))

    def _on_drawing(self, under_way: bool) -> None:
        self._canvas.freeze_maps(under_way)
        self._update_timer.start()

    def _update_layer(self) -> None:
        if self.outlines is None:
            return
        if not self.outlines.present:
            self._reset()
        elif self.tool and self._canvas.choice.side_by_side:
            self.set_tool(None)
        else:
            self.outlines.show(self._worklist.review.strokes)
            # A new layer for the map has taken the selection.
            if self.tool and not self._canvas.viewer.layers.selection:
                self.set_tool(self.tool)

    def _follow_zoom(self) -> None:
        if self.outlines and self.tool:
            self.outlines.follow_zoom()

    def _reset(self) -> None:
        outlines, self.outlines, self.tool, self.measuring = self.outlines, None, None, False
        if outlines:
            outlines.remove()
        self._redrawing = None
        self._canvas.freeze_maps(False)
        self.changed.emit()
