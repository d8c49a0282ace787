"""The controller of the deposits on screen, whose rulers the reader can move."""

import math
from dataclasses import replace

from ...reviews.marks.findings import Deposit
from ...reviews.marks.rulers import ruler_px
from ...reviews.node_edits import changing_deposits
from ..canvas.viewport import Point
from ..places.tour import TourController
from ..review.editor import ReviewEditor
from ..review.pointer_tools import PointerTool
from ..worklist.controller import WorklistController

# A ruler is drawn, and can be moved, once it is this many times as long as a click's reach.
LEAST_RULER_REACHES = 4


class DepositController(PointerTool):
    """Lists the confirmed deposits and the proposed one, and drags an end of their rulers."""

    def __init__(
        self, worklist: WorklistController, editor: ReviewEditor, tour: TourController
    ) -> None:
        super().__init__()
        self._worklist, self._editor, self._tour = worklist, editor, tour
        self._held: tuple[Deposit, Point] | None = None  # with the end that stays
        self._moved: Deposit | None = None
        worklist.slide_closing.connect(self.finish)

    @property
    def confirmed(self) -> list[Deposit]:
        return [self._as_dragged(each) for each in self._worklist.review.deposits]

    @property
    def proposed(self) -> Deposit | None:
        """What confirming the current place would record."""
        return (deposit := self._tour.proposed) and self._as_dragged(deposit)

    def end_at(self, point: Point, near: float) -> tuple[Deposit, Point] | None:
        """The deposit whose ruler ends near a point, and the ruler's other end."""
        ends = [
            (math.dist(point, own), each, other)
            for each in filter(None, (self._tour.proposed, *self._worklist.review.deposits))
            if ruler_px(each.ruler) >= LEAST_RULER_REACHES * near
            for own, other in ((each.ruler[:2], each.ruler[2:]), (each.ruler[2:], each.ruler[:2]))
        ]
        nearest = min(ends, key=lambda each: each[0], default=None)
        return nearest[1:] if nearest and nearest[0] <= near else None

    def press(self, point: Point, near: float) -> None:
        self._held, self._moved, self.trace = self.end_at(point, near), None, [point]

    def drag(self, point: Point, near: float) -> None:
        # A hand that trembles in a click must not change a size.
        if self._held and (self._moved or math.dist(point, self.trace[0]) > near / 2):
            deposit, other = self._held
            if math.dist(point, other) >= near / 2:
                self._moved = replace(deposit, ruler=(*other, *point))

    def release(self, near: float) -> None:
        self.finish()

    def finish(self) -> None:
        held, moved, self._held, self._moved = self._held, self._moved, None, None
        if held and moved and held[0] in self._worklist.review.deposits:
            self._editor.edit(lambda review: changing_deposits(review, [], moved))
        elif held and moved and held[0] == self._tour.proposed:
            self._tour.propose(moved)

    def _as_dragged(self, deposit: Deposit) -> Deposit:
        return self._moved if self._moved and self._held and self._held[0] == deposit else deposit
