"""The drawing tools, which float over the canvas."""

from functools import partial

from qtpy.QtWidgets import QFrame, QWidget

from ...reviews.strokes import COLOURS, Kind
from ..drawing import Drawing
from ..keys import KEYS
from ..widgets import button, checked_style, row
from .pen import EDIT

_TOOLS = {
    Kind.LESION: ("Lesion", "lesion", "Outline lesion"),
    Kind.NOT_LESION: ("Not lesion", "not_lesion", "Outline tissue that is not lesion"),
    Kind.IGNORE: ("Ignore", "ignore", "Outline what is neither, such as a fold"),
    EDIT: ("Edit", "edit", "Move an outline's points, or delete it"),
}


def hint_for(drawing: Drawing) -> str:
    if drawing.tool == EDIT:
        return "Click an outline. Then drag its points, or press Delete. Esc ends"
    if drawing.polygons:
        return "Click each corner, and double-click the last. Esc ends"
    return "Drag around the tissue. Hold Space to move the slide. Esc ends"


class DrawBar(QFrame):
    def __init__(self, canvas: QWidget, drawing: Drawing) -> None:
        super().__init__(canvas)
        self._drawing = drawing
        self.tools = {
            tool: button(
                name, partial(self._choose, tool), f"{hint} ({KEYS[key].sequences[0]})", True
            )
            for tool, (name, key, hint) in _TOOLS.items()
        }
        for kind in Kind:
            self.tools[kind].setStyleSheet(checked_style(COLOURS[kind]))
        self.polygons = button(
            "Polygon", drawing.set_polygons, "Click corners, in place of drawing freehand", True
        )
        self.delete = button("Delete", drawing.delete_selected, "Delete the selected outline")
        self.undo = button("Undo", drawing.undo, "Ctrl+Z")
        self.redo = button("Redo", drawing.redo, "Ctrl+Shift+Z")
        row(self, *self.tools.values(), self.polygons, self.delete, self.undo, self.redo)
        self.layout().setContentsMargins(3, 3, 3, 3)
        self.layout().setSizeConstraint(self.layout().SizeConstraint.SetFixedSize)

    def refresh(self) -> None:
        drawing = self._drawing
        for tool, each in self.tools.items():
            each.setChecked(tool == drawing.tool)
        self.polygons.setVisible(drawing.tool not in (None, EDIT))
        self.delete.setVisible(drawing.tool == EDIT)
        self.undo.setVisible(drawing.can_undo or drawing.can_redo)
        self.undo.setEnabled(drawing.can_undo)
        self.redo.setVisible(drawing.can_redo)

    def _choose(self, tool: str, _checked: bool) -> None:
        self._drawing.toggle(tool)
