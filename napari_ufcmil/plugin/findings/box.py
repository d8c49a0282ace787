"""The open slide's block, stain and nodes, in the card of the diagnosis."""

from functools import partial

from psygnal import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QGridLayout, QLineEdit, QPushButton, QWidget

from ...reports.wording.findings import describe_node
from ...reviews.marks.findings import SlideNode
from ...slide.stains.names import HAEMATOXYLIN_EOSIN, STAINS
from ..canvas.camera import CameraController
from ..common.style import icon, icon_button
from ..common.widgets import GAP, DropDown, Paragraph, column, muted, row, tooltip
from ..places.trail import TrailController
from ..review.drawing import NODE, DrawingController
from ..review.editor import ReviewEditor
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController

_BLOCK_HINT = "Of the levels of one block, only that with the most nodes adds nodes to the count."
_STAIN_HINT = "Only H&E adds nodes to the count, and a model of H&E scores no other stain."
_ADDS_NONE = "This slide adds no nodes to the count. Say which counted node each deposit lies in."


class FindingsBox(QWidget):
    """Two fields, and a button for each node that goes to it."""

    left = Signal()  # for the slide, which the card would cover

    def __init__(
        self,
        worklist: WorklistController,
        editor: ReviewEditor,
        drawing: DrawingController,
        nodes: NodeController,
        trail: TrailController,
        camera: CameraController,
    ) -> None:
        super().__init__()
        self._worklist, self._editor, self._nodes = worklist, editor, nodes
        self._trail, self._camera = trail, camera
        self.block = QLineEdit(placeholderText="Block", toolTip=tooltip(_BLOCK_HINT))
        self.stain = DropDown(hint=_STAIN_HINT)
        self.stain.setMinimumWidth(150)
        self.add = icon_button(
            "plus", "Draw around a node that was missed", partial(drawing.set_tool, NODE), "Node"
        )
        self.buttons: list[QPushButton] = []
        self.remark, self._icons = muted(Paragraph()), (icon("eye_off_outline"), icon("check"))
        self._grid = QGridLayout(listed := QWidget(), spacing=GAP // 2)
        self._grid.setContentsMargins(0, 0, 0, 0)
        column(self, row(self.block, self.stain, self.add, stretch=self.block), listed, self.remark)
        self.block.textEdited.connect(partial(editor.type_text, "block"))
        self.add.clicked.connect(lambda: self.left.emit())
        self.stain.activated.connect(self._set_stain)
        for signal in (nodes.changed, trail.changed):
            signal.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        counter, index, slide = self._nodes.counter, self._nodes.index, self._worklist.current
        if not (self.isVisible() and slide and counter.slides):
            return
        review, nodes = counter.slides[index].review, self._nodes.nodes
        self.setEnabled(slide.review_id is not None)
        if self.block.text() != (block := self._editor.text("block")):
            self.block.setText(block)
        self.block.setPlaceholderText(review.block or "Block")
        stains = list(dict.fromkeys((*STAINS, review.stain or HAEMATOXYLIN_EOSIN)))
        self.stain.set_items(stains, stains.index(review.stain or HAEMATOXYLIN_EOSIN))
        self.add.setVisible(slide.is_of_nodes or bool(counter.count.nodes))
        while len(self.buttons) < len(nodes):
            made = icon_button("check", "", partial(self._go_to, len(self.buttons)), "Node")
            made.setStyleSheet("QPushButton { text-align: left; font-size: 12px; }")
            made.setMinimumWidth(1)
            self._grid.addWidget(made, *divmod(len(self.buttons), 2))
            self.buttons.append(made)
        for n, each in enumerate(self.buttons):
            each.setVisible(n < len(nodes))
        for each, node in zip(self.buttons, nodes, strict=False):
            self._describe(each, node)
        adds_none = counter.count.nodes and index not in counter.counted_slides
        self.remark.show_text(_ADDS_NONE if adds_none else "")

    def _describe(self, button: QPushButton, node: SlideNode) -> None:
        is_seen = node.number not in self._trail.unseen_nodes
        text = describe_node(self._nodes.counter, self._nodes.index, node)
        button.setText(text.replace("&", "&&"))
        button.setIcon(self._icons[is_seen])
        button.setAccessibleName(f"{text}, {'looked at' if is_seen else 'not looked at'}")
        button.setToolTip(tooltip(f"{button.accessibleName()}. Click to go there."))

    def _go_to(self, index: int) -> None:
        self.left.emit()
        self._camera.fly_to(self._nodes.nodes[index].shape.bounds)

    def _set_stain(self, index: int) -> None:
        self._editor.set_stain(self.stain.itemText(index))
