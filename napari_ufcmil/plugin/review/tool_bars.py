"""The buttons that float over the canvas for outlines and the ruler."""

from functools import partial

from qtpy.QtWidgets import QPushButton, QWidget

from ...reviews.marks.strokes import COLOURS, StrokeKind
from ..common.keys import with_key
from ..common.style import icon_button
from ..common.widgets import checked_style, tool_row
from ..worklist.controller import WorklistController
from .drawing import EDIT, MATCH, NODE, RULER, SPLIT, DrawingController
from .editor import ReviewEditor

# Each tool's command, its icon, its label and its tooltip
TOOLS = {
    StrokeKind.LESION: ("lesion", "lasso", "Lesion", "Outline lesion"),
    StrokeKind.NOT_LESION: ("not_lesion", "lasso", "Not lesion", "Outline what is not lesion"),
    StrokeKind.IGNORE: ("ignore", "lasso", "Ignore", "Outline what is neither, such as a fold"),
    EDIT: ("edit", "vector_polyline_edit", "", "Move an outline or its points, or delete it"),
    RULER: ("ruler", "ruler", "", "Measure"),
}
_HINTS = {
    RULER: "Drag across the slide to measure",
    EDIT: "Click an outline. Then drag it or its points, or press Delete. Esc ends",
    NODE: "Drag around the node. It replaces any node that it covers. Esc ends",
    SPLIT: "Drag a line right across the node. Esc ends",
    MATCH: "Click the same spot in both panes. Three pairs a piece are enough. Esc ends",
}


def tool_hint(drawing: DrawingController) -> str:
    """How to use the active tool; nothing if there is none."""
    if drawing.tool is None or drawing.tool in _HINTS:
        return _HINTS.get(drawing.tool or "", "")
    if drawing.polygons:
        return "Click each corner, and double-click the last. Esc ends"
    return "Drag around the tissue. Hold Space to move the slide. Esc ends"


class ToolBar(QWidget):
    """A pen and a ruler. While the pen is down, the tools for outlines follow them."""

    def __init__(
        self, worklist: WorklistController, drawing: DrawingController, editor: ReviewEditor
    ) -> None:
        super().__init__()
        self._drawing, self._editor = drawing, editor
        self.draw = icon_button("draw", with_key("Draw outlines", "lesion"), self._toggle_drawing)
        self.tools = {tool: self._tool_button(tool) for tool in TOOLS}
        for kind in StrokeKind:
            self.tools[kind].setStyleSheet(checked_style(COLOURS[kind]))
        self.polygons = icon_button(
            "vector_polygon",
            "Click corners, in place of drawing freehand",
            lambda: drawing.set_polygons(not drawing.polygons),
        )
        self.delete = icon_button(
            "delete_outline", with_key("Delete the outline", "delete"), drawing.delete_selected
        )
        self.undo = icon_button("undo", with_key("Undo", "undo"), drawing.undo)
        self.redo = icon_button("redo", with_key("Redo", "redo"), editor.redo)
        for each in (self.draw, self.polygons, *self.tools.values()):
            each.setCheckable(True)
        *outlines, edit, ruler = self.tools.values()
        self._while_drawing = (*outlines, self.polygons, edit, self.delete, self.undo, self.redo)
        tool_row(self, ruler, self.draw, *self._while_drawing, margin=0)
        drawing.changed.connect(self._refresh)
        worklist.slide_changed.connect(self._refresh)
        self._refresh()

    def _toggle_drawing(self) -> None:
        self._drawing.set_tool(None if self._drawing.outlining else StrokeKind.LESION)

    def _refresh(self) -> None:
        drawing = self._drawing
        self.draw.setChecked(drawing.outlining)
        self.polygons.setChecked(drawing.polygons)
        for name, each in self.tools.items():
            each.setChecked(name == drawing.tool)
        for each in self._while_drawing:
            each.setVisible(drawing.outlining)
        self.delete.setEnabled(drawing.tool == EDIT)
        self.undo.setEnabled(self._editor.can_undo)
        self.redo.setEnabled(self._editor.can_redo)

    def _tool_button(self, tool: str) -> QPushButton:
        command, icon, label, hint = TOOLS[tool]
        action = partial(self._drawing.toggle_tool, tool)
        return icon_button(icon, with_key(hint, command), action, label)
