"""The buttons that float over the canvas for outlines, rulers and the report's pictures."""

from qtpy.QtWidgets import QFrame, QPushButton, QWidget

from ...reviews.strokes import COLOURS, StrokeKind
from ..common.keys import KEYS
from ..common.widgets import button, checked_style, toggle_button, tool_row
from ..worklist.controller import WorklistController
from .drawing import DrawingController
from .editor import ReviewEditor
from .outline_layer import EDIT

# Each tool's label, its name in `KEYS`, and its tooltip
TOOLS = {
    StrokeKind.LESION: ("Lesion", "lesion", "Outline lesion"),
    StrokeKind.NOT_LESION: ("Not lesion", "not_lesion", "Outline tissue that is not lesion"),
    StrokeKind.IGNORE: ("Ignore", "ignore", "Outline what is neither, such as a fold"),
    EDIT: ("Edit", "edit", "Move an outline's points, or delete it"),
}


def tool_hint(drawing: DrawingController) -> str:
    """How to use the active tool; nothing if there is none."""
    if drawing.tool is None:
        return "Drag across the slide to measure" if drawing.measuring else ""
    if drawing.tool == EDIT:
        return "Click an outline. Then drag its points, or press Delete. Esc ends"
    if drawing.polygons:
        return "Click each corner, and double-click the last. Esc ends"
    return "Drag around the tissue. Hold Space to move the slide. Esc ends"


class OutlineBar(QFrame):
    """The tools for outlines, with undo and redo."""

    def __init__(self, parent: QWidget, drawing: DrawingController, editor: ReviewEditor) -> None:
        super().__init__(parent)
        self._drawing, self._editor = drawing, editor
        self.tools = {tool: self._tool_button(tool) for tool in TOOLS}
        for kind in StrokeKind:
            self.tools[kind].setStyleSheet(checked_style(COLOURS[kind]))
        self.polygons = toggle_button(
            "Polygon", drawing.set_polygons, "Click corners, in place of drawing freehand"
        )
        self.delete = button("Delete", drawing.delete_selected, "Delete the selected outline")
        self.undo = button("Undo", drawing.undo, "Ctrl+Z")
        self.redo = button("Redo", editor.redo, "Ctrl+Shift+Z")
        tool_row(self, *self.tools.values(), self.polygons, self.delete, self.undo, self.redo)

    def refresh(self) -> None:
        tool, editor = self._drawing.tool, self._editor
        for name, each in self.tools.items():
            each.setChecked(name == tool)
        self.polygons.setVisible(tool not in (None, EDIT))
        self.delete.setVisible(tool == EDIT)
        self.undo.setVisible(editor.can_undo or editor.can_redo)
        self.undo.setEnabled(editor.can_undo)
        self.redo.setVisible(editor.can_redo)

    def _tool_button(self, tool: str) -> QPushButton:
        label, key, hint = TOOLS[tool]
        hint = f"{hint} ({KEYS[key].sequences[0]})"
        return toggle_button(label, lambda _: self._drawing.toggle_tool(tool), hint)


class MeasureButtons(QWidget):
    """The ruler and "To report", each with a count that removes the last one when clicked."""

    def __init__(self, worklist: WorklistController, drawing: DrawingController) -> None:
        super().__init__()
        self._worklist, self._drawing = worklist, drawing
        self._ruler = toggle_button("Ruler", drawing.set_measuring, "Measure (Shift+R)")
        self._rulers = button("", drawing.remove_last_ruler, "Remove the last ruler")
        picture = button("To report", drawing.add_picture, "Add this view to the report (Shift+C)")
        self._pictures = button("", drawing.remove_last_picture, "Remove this slide's last picture")
        tool_row(self, self._ruler, self._rulers, picture, self._pictures, margin=0)

    def refresh(self) -> None:
        review = self._worklist.review
        self._ruler.setChecked(self._drawing.measuring)
        for counter, made in ((self._rulers, review.rulers), (self._pictures, review.pictures)):
            counter.setText(f"{len(made)} ✕")
            counter.setVisible(bool(made))
