"""The menus of a node, a deposit and a ruler, which a click on its label opens."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import shapely
from qtpy.QtWidgets import QMenu, QWidget

from ...reports.wording.findings import name_on
from ...reports.wording.vocabulary import capitalised
from ...reviews import node_edits
from ...reviews.marks.findings import OUTSIDE, Deposit, SlideNode
from ...reviews.marks.rulers import Ruler
from ...reviews.node_count import EXTENSION, NodeName
from ...reviews.review import Review
from ..canvas.viewport import Point
from ..common.style import STYLE
from ..places.tour import TourController
from ..review.drawing import NODE, SPLIT, DrawingController
from ..review.editor import ReviewEditor
from ..review.nodes import NodeController
from .carrying import CARRY, Carrier
from .marks import Finding


class FindingMenus:
    """Makes menus whose entries edit the open slide's review, or the proposed deposit."""

    def __init__(
        self,
        parent: QWidget,
        editor: ReviewEditor,
        drawing: DrawingController,
        nodes: NodeController,
        tour: TourController,
        carrier: Carrier,
    ) -> None:
        self._parent, self._editor, self._drawing, self._nodes = parent, editor, drawing, nodes
        self._tour, self._carrier = tour, carrier

    def of(self, finding: Finding) -> QMenu:
        menu = self._new_menu()
        if isinstance(finding, SlideNode):
            self._add_node(menu, finding)
        elif isinstance(finding, Deposit):
            self._add_deposit(menu, finding)
        else:
            self._add_ruler(menu, finding)
        return menu

    def at(self, point: Point, near: float) -> QMenu:
        """The menu of all that lies at a point of the slide."""
        menu, spot, nodes = self._new_menu(), shapely.Point(point), self._nodes
        deposits = nodes.counter.slides[nodes.index].review.deposits if nodes.counter.slides else ()
        hit = (e for e in (*deposits, self._tour.proposed) if e and e.shape.dwithin(spot, near))
        if deposit := min(hit, key=lambda each: each.outline.area, default=None):
            self._add_deposit(menu, deposit)
            menu.addSeparator()
        elif self._carrier.can_carry:
            drawn = nodes.counter.slides[nodes.index].review.strokes
            near_by = (each for each in drawn if each.shape.dwithin(spot, near))
            if stroke := min(near_by, key=lambda each: each.shape.area, default=None):
                _add_action(menu, CARRY, partial(self._carrier.carry_stroke, stroke))
        if node := next((each for each in nodes.nodes if each.shape.dwithin(spot, near)), None):
            self._add_node(menu, node, with_extension=deposit is None)
        else:
            menu.addAction("Draw around a node", partial(self._drawing.set_tool, NODE))
        return menu

    def _new_menu(self) -> QMenu:
        menu = QMenu(self._parent, styleSheet=STYLE)
        menu.aboutToHide.connect(menu.deleteLater)
        return menu

    def _add_node(self, menu: QMenu, node: SlideNode, with_extension: bool = True) -> None:
        counter, slide = self._nodes.counter, self._nodes.index
        counted = counter.count.node_named(NodeName(slide, node.number))
        names = counted.names if counted else ()
        if with_extension and counted:
            own = counter.slides[slide].review.deposits
            self._add_extension(menu, [e for e in own if counter.home_of(slide, e) == names[0]])
        if others := [each.names[0] for each in counter.count.nodes if each is not counted]:
            same = menu.addMenu(f"Node {node.number} is the same node as")
            for name in others:
                join = (node_edits.joining_node, node, counter.node(name).ids)
                self._add(same, capitalised(name_on(counter, slide, name)), *join)
        if names[1:] or node.sections[1:]:
            self._add(menu, "Separate the joined nodes", node_edits.separating_node, node)
        menu.addAction("Split it with a line", partial(self._drawing.set_tool, SPLIT))
        menu.addAction("Redraw it", partial(self._drawing.set_tool, NODE))
        self._add(menu, "It is not a node", node_edits.removing_sections, node.sections)

    def _add_deposit(self, menu: QMenu, deposit: Deposit) -> None:
        counter, slide = self._nodes.counter, self._nodes.index
        home = counter.home_of(slide, deposit)
        if isinstance(home, NodeName):
            self._add_extension(menu, [deposit])
        if counter.count.nodes:
            homes: dict[NodeName | str, tuple[str, str]] = {
                name: (capitalised(name_on(counter, slide, name)), counter.node(name).ids[0])
                for name in (each.names[0] for each in counter.count.nodes)
            }
            homes[OUTSIDE] = "No node", OUTSIDE
            lies_in = menu.addMenu("This deposit lies in")
            for each, (label, node) in homes.items():
                _add_action(lies_in, label, self._changing([deposit], node=node), each == home)
        if deposit == self._tour.proposed:
            _add_action(menu, "Confirm this deposit", partial(self._tour.decide, True))
        else:
            if self._carrier.can_carry and deposit.wkt:
                _add_action(menu, CARRY, partial(self._carrier.carry_deposit, deposit))
            self._add(menu, "Remove this deposit", node_edits.removing_deposit, deposit)

    def _add_extension(self, menu: QMenu, deposits: Sequence[Deposit]) -> None:
        if deposits:
            extension, said = menu.addMenu("Extranodal extension"), {e.extension for e in deposits}
            for stated, label in EXTENSION.items():
                change = self._changing(deposits, extension=stated)
                is_so = said == {stated} or bool(stated and True in said)
                _add_action(extension, capitalised(label), change, is_so)

    def _add_ruler(self, menu: QMenu, ruler: Ruler) -> None:
        menu.addAction("This is a deposit's size", lambda: self._drawing.measure_deposit(ruler))
        self._add(menu, "Remove this ruler", Review.without_ruler, ruler)

    def _add(self, menu: QMenu, label: str, change: Callable[..., Review], *values: object) -> None:
        _add_action(menu, label, lambda: self._editor.edit(lambda review: change(review, *values)))

    def _changing(self, deposits: Sequence[Deposit], **fields: Any) -> Callable[[], object]:
        """The action that gives confirmed deposits, or the proposed one, these values."""
        new = [replace(each, **fields) for each in deposits]
        if list(deposits) == [self._tour.proposed]:
            return partial(self._tour.propose, *new)
        return partial(
            self._editor.edit, lambda review: node_edits.changing_deposits(review, [], *new)
        )


def _add_action(
    menu: QMenu, label: str, run: Callable[[], object], checked: bool | None = None
) -> None:
    action = menu.addAction(label.replace("&", "&&"), lambda: run())
    action.setCheckable(checked is not None)
    action.setChecked(bool(checked))
