"""The controller of the tools that mark the slide: outlines, nodes, rulers and pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import shapely
from psygnal import Signal

from ...results.regions import Region
from ...reviews import node_edits
from ...reviews.marks.findings import Deposit
from ...reviews.marks.rulers import Ruler
from ...reviews.marks.strokes import Stroke, StrokeKind
from ...reviews.outlines.importing import read_strokes
from ...reviews.review import Change, Review
from ..canvas.controller import CanvasController
from ..canvas.viewport import Point
from ..common.keys import with_key
from ..common.messages import Messages
from ..partner.controller import PartnerController
from ..worklist.controller import WorklistController
from .editor import ReviewEditor
from .nodes import NodeController
from .pointer_tools import EditTool, FreehandTool, PointerTool, PolygonTool, RulerTool, enclosed

EDIT, RULER, NODE, SPLIT, MATCH = "edit", "ruler", "node", "split", "match"
_LEAST_NODE_PX = 8


class DrawingController:
    """Holds the active tool, and passes what is drawn with it on to the editor.

    Attributes:
        tool: A `StrokeKind` of outline, `EDIT`, `RULER`, `NODE`, `SPLIT` or `MATCH`; None pans.
        pointer: What takes the mouse for that tool.
        polygons: Whether outlines are clicked corner by corner, and not drawn freehand.
    """

    changed = Signal()
    drawn = Signal(object)  # with a new outline

    def __init__(
        self,
        worklist: WorklistController,
        editor: ReviewEditor,
        nodes: NodeController,
        partner: PartnerController,
        canvas: CanvasController,
        messages: Messages,
    ) -> None:
        self._worklist, self._editor, self._nodes = worklist, editor, nodes
        self._partner = partner
        self._canvas, self._messages = canvas, messages
        self.tool: str | None = None
        self.pointer: PointerTool | None = None
        self.polygons = False
        self._redrawing: Region | None = None
        worklist.slide_closing.connect(lambda: self.set_tool(None))
        worklist.slide_changed.connect(self._follow_review)
        partner.changed.connect(self._follow_partner)

    @property
    def outlining(self) -> bool:
        return self.tool not in (None, RULER, NODE, SPLIT, MATCH)

    def set_tool(self, tool: str | None) -> None:
        """Choose a tool. An outline that is under way is finished first."""
        if self.pointer:
            self.pointer.finish()
        slide = self._worklist.current
        if tool == MATCH and not self._partner.two_panes:
            tool = None
        if tool != StrokeKind.LESION:
            self._redrawing = None
        self.tool = tool if self._canvas.viewport and slide and slide.review_id else None
        self.pointer = self._pointer_for(self.tool) if self.tool else None
        self.changed.emit()

    def toggle_tool(self, tool: str) -> None:
        self.set_tool(None if tool == self.tool else tool)

    def set_polygons(self, polygons: bool) -> None:
        self.polygons = polygons
        self.set_tool(self.tool)

    def delete_selected(self) -> None:
        if isinstance(self.pointer, EditTool):
            self.pointer.delete()

    def undo(self) -> None:
        if self.tool == MATCH:
            self._partner.remove_last_match()
            return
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
        self.set_tool(None)
        offer = (with_key("It is a deposit's size", "measure"), self.measure_deposit)
        self._messages.mention("A ruler by itself counts as no deposit.", offer)

    def measure_deposit(self, ruler: Ruler | None = None) -> None:
        """Take a ruler, or else the last one, as the size of a deposit."""
        slide, before = self._worklist.current, self._worklist.review
        if slide and (chosen := ruler or next(reversed(before.rulers), None)):
            self._edit_deposits(lambda review: node_edits.measuring_deposit(review, chosen))
            size = Deposit(chosen).describe_size(slide.scale)
            said = f"This is a new deposit of {size}."
            for old in set(before.deposits) - set(slide.review.deposits):
                said = f"The deposit of {old.describe_size(slide.scale)} now measures {size}."
            self._messages.mention(said, ("Undo", self._editor.undo))

    def remove_last_ruler(self) -> None:
        self._editor.edit(lambda review: replace(review, rulers=review.rulers[:-1]))

    def add_picture(self) -> None:
        """Keep the part of the slide that is in view as a picture for the report."""
        self._canvas.flight.stop()
        if (viewport := self._canvas.viewport) and viewport.is_2d:
            left, top, right, bottom = box = viewport.visible_box_on_slide()
            if left < right and top < bottom and box not in self._worklist.review.pictures:
                self._editor.edit(lambda review: replace(review, pictures=(*review.pictures, box)))
                count = len(self._worklist.review.pictures)
                self._messages.mention(f"This view is picture {count} of the slide in the report.")

    def remove_last_picture(self) -> None:
        self._editor.edit(lambda review: replace(review, pictures=review.pictures[:-1]))

    def _pointer_for(self, tool: str) -> PointerTool:
        if tool == MATCH:  # its clicks go to the partner's controller
            return PointerTool()
        if tool == RULER:
            return RulerTool(self.add_ruler)
        if tool == EDIT:
            return EditTool(lambda: self._worklist.review.strokes, self._edit_strokes)
        if tool in (NODE, SPLIT):
            return FreehandTool(self._add_node if tool == NODE else self._split_nodes)
        on_drawn = partial(self._add_stroke, StrokeKind(tool))
        return (PolygonTool if self.polygons else FreehandTool)(on_drawn)

    def _add_node(self, points: list[Point]) -> None:
        if (shape := enclosed(points)).area >= _LEAST_NODE_PX**2:
            self._editor.edit(lambda review: node_edits.adding_node(review, shape))
            self.set_tool(None)

    def _split_nodes(self, points: list[Point]) -> None:
        line = shapely.LineString(points)
        if self._editor.edit(lambda review: node_edits.splitting_nodes(review, line)):
            self.set_tool(None)
        else:
            self._messages.mention("The line must cross a node from one side to the other.")

    def _add_stroke(self, kind: StrokeKind, points: list[Point]) -> None:
        if stroke := Stroke.around(kind, enclosed(points)):
            self._edit_strokes([stroke], [])
            self.drawn.emit(stroke)

    def _edit_strokes(self, added: Sequence[Stroke], removed: Sequence[Stroke]) -> None:
        present, gone = set(self._worklist.review.strokes), set(removed)
        new = [stroke for stroke in added if stroke not in present or stroke in gone]
        lesion = (each.shape for each in new if each.kind == StrokeKind.LESION)
        region = self._redrawing
        redrawn = region.wkt if region and any(map(region.outline.intersects, lesion)) else ""
        slide = self._worklist.current
        on_stain = bool(slide and slide.is_unscored_stain)
        if new or removed:
            self._edit_deposits(
                lambda review: node_edits.redrawing(review, new, removed, redrawn, on_stain)
            )

    def _edit_deposits(self, change: Change) -> None:
        """Make a change that may add deposits, each of which is given its node."""

        def locating(before: Review) -> Review:
            after, known = change(before), {each.id for each in before.deposits}
            located = (e if e.id in known else self._nodes.located(e) for e in after.deposits)
            return replace(after, deposits=tuple(located))

        self._editor.edit(locating)

    def _follow_partner(self) -> None:
        if self.tool == MATCH and not self._partner.two_panes:
            self.set_tool(None)

    def _follow_review(self) -> None:
        if isinstance(self.pointer, EditTool):
            self.pointer.follow_strokes()
