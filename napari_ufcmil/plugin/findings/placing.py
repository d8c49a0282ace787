"""The controller that keeps a stain's deposits in their nodes when the alignment changes."""

from dataclasses import replace

from ...base.errors import count_with_noun
from ...reviews.node_edits import changing_deposits
from ...slide.alignment.mapping import Alignment
from ..common.messages import Messages
from ..partner.controller import PartnerController
from ..review.editor import ReviewEditor
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController


class DepositPlacer:
    """Places the deposits that have no node, and those that the last alignment had placed.

    One that the reader has put elsewhere stays there.
    """

    def __init__(
        self,
        worklist: WorklistController,
        partner: PartnerController,
        nodes: NodeController,
        editor: ReviewEditor,
        messages: Messages,
    ) -> None:
        self._worklist, self._partner, self._nodes = worklist, partner, nodes
        self._editor, self._messages = editor, messages
        self._placed_by: Alignment | None = None
        for signal in (partner.changed, nodes.changed):
            signal.connect(self._follow_alignment)

    def _follow_alignment(self) -> None:
        partner, nodes = self._partner, self._nodes
        stain, other, way = self._worklist.current, partner.slide, partner.alignment
        if not (stain and other):
            self._placed_by = None
            return
        if other.is_other_stain:
            stain, other, way = other, stain, partner.way_back
        if partner.is_aligning or nodes.busy or way is self._placed_by:
            return
        before, self._placed_by = self._placed_by, way
        if stain.review.sign_outs and before is None:  # a look at a signed case amends nothing
            return
        moved = [
            replace(each, node=node)
            for each in stain.review.deposits
            if each.node in ("", nodes.node_under(each, stain, other, before))
            if (node := nodes.node_under(each, stain, other, way)) != each.node
        ]
        if moved:
            self._editor.edit(lambda review: changing_deposits(review, [], *moved), stain)
            said = (
                f"The alignment has changed the node of {count_with_noun(len(moved), 'deposit')}."
            )
            self._messages.mention(said, ("Undo", self._editor.undo))
