"""The controller that carries an outline from another stain to the H&E beside it."""

from dataclasses import replace
from functools import partial

from shapely.geometry.base import BaseGeometry

from ...reviews.marks.findings import Deposit
from ...reviews.marks.strokes import Stroke, StrokeKind
from ...reviews.review import Review
from ...worklist.pairs import carried
from ..common.keys import with_key
from ..common.messages import Messages
from ..partner.controller import PartnerController
from ..places.tour import TourController
from ..review.drawing import DrawingController
from ..review.editor import ReviewEditor
from ..worklist.controller import WorklistController

CARRY = "Carry it to the H&E"
_UNMATCHED = "This piece of tissue is not aligned with the H&E. Match points on it first."


class Carrier:
    """Carries one outline at a time, when the reader asks for it.

    On the H&E it teaches the model like any outline, but is no deposit and settles no place.
    The outline of a deposit stays there only as long as the deposit does.
    """

    def __init__(
        self,
        worklist: WorklistController,
        partner: PartnerController,
        editor: ReviewEditor,
        drawing: DrawingController,
        tour: TourController,
        messages: Messages,
    ) -> None:
        self._worklist, self._partner, self._editor = worklist, partner, editor
        self._drawing, self._tour, self._messages = drawing, tour, messages
        self._drawn: Stroke | None = None
        drawing.drawn.connect(self._offer)
        editor.edited.connect(self._take_back)
        worklist.slide_closing.connect(self._forget)
        tour.visiting.connect(self._forget)

    @property
    def can_carry(self) -> bool:
        """Whether another stain is open, with an H&E aligned to it."""
        slide, partner = self._worklist.current, self._partner.slide
        is_pair = slide and partner and slide.is_other_stain and not partner.is_other_stain
        return bool(is_pair and self._partner.alignment)

    def carry(self) -> None:
        """Carry the outline that was last drawn, until the tour goes on; or else the place."""
        if not self.can_carry:
            self._messages.mention(with_key("Open a stain, with its H&E beside it", "beside"))
        elif self._drawn:
            self.carry_stroke(self._drawn)
        elif not self._drawing.tool:
            self.carry_place()

    def carry_place(self) -> None:
        """Confirm the current place, and carry its deposit's outline."""
        if deposit := self._tour.decide(True):
            self.carry_deposit(deposit)

    def carry_deposit(self, deposit: Deposit) -> None:
        drawn = (each.shape for each in self._worklist.review.strokes if each.id == deposit.mark)
        self._add(StrokeKind.LESION, next(drawn, deposit.outline), deposit.mark)

    def carry_stroke(self, stroke: Stroke) -> None:
        if stroke in self._worklist.review.strokes:
            self._add(stroke.kind, stroke.shape, stroke.id)
        else:
            self._messages.mention("That outline has changed. Right-click one to carry it.")

    def _add(self, kind: StrokeKind, shape: BaseGeometry, mark: str) -> None:
        target, alignment = self._partner.slide, self._partner.alignment
        if not (self.can_carry and target and alignment):
            return
        there = carried(alignment, shape)
        if (stroke := Stroke.around(kind, there)) is None:
            self._messages.show(_UNMATCHED)
        elif self._editor.edit(
            lambda review: review.drawing([replace(stroke, carried=mark)]), target
        ):
            undo = ("Undo", self._editor.undo)
            self._messages.mention(f"The outline is now on {target.name} too.", undo)
        else:
            self._messages.mention(f"{target.name} has this outline already.")

    def _take_back(self, before: Review, after: Review) -> None:
        lost = {e.mark for e in before.deposits} - {"", *(e.mark for e in after.deposits)}
        for slide in self._worklist.disclosure.slides if lost else ():
            if strokes := [each for each in slide.review.strokes if each.carried in lost]:
                removing = partial(Review.drawing, added=(), removed=strokes)
                self._editor.edit(removing, slide, follows=True)

    def _offer(self, stroke: Stroke) -> None:
        self._drawn = stroke
        if self.can_carry:
            offer = (with_key(CARRY, "carry"), partial(self.carry_stroke, stroke))
            self._messages.mention("Is the same tissue inside the dashes on the H&E?", offer)

    def _forget(self) -> None:
        self._drawn = None
