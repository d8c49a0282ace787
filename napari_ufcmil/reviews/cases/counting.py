"""The rules by which the reviews of a case's slides add up to a count of nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ...base.text import normalise_name
from ..marks.findings import (
    OUTSIDE,
    Deposit,
    SlideNode,
    groups_of,
    node_holding,
    reaches_into,
    share_an_id,
    slide_nodes,
)
from ..marks.strokes import StrokeKind, area_of
from ..node_count import CountedDeposit, CountedNode, NodeCount, NodeName, NodeState, by_size
from ..review import Review


class ReadSlide(NamedTuple):
    """A slide of a case, with one reader's review and the scale (µm/px) of its measurements."""

    name: str
    digest: str
    mpp: float | None
    review: Review

    @property
    def nodes(self) -> tuple[SlideNode, ...]:
        return slide_nodes(self.review.sections)


class NodeCounter:
    """Counts the nodes of a case.

    An immunostain adds no nodes, and of a block's H&E slides only that with the most nodes does.
    A node on any other slide belongs to the count once it is joined to one that is counted.
    """

    def __init__(self, slides: Sequence[ReadSlide]) -> None:
        self.slides = slides
        self._nodes = {
            NodeName(n, node.number): node for n, slide in enumerate(slides) for node in slide.nodes
        }

    @cached_property
    def counted_slides(self) -> set[int]:
        """The slides that add nodes."""
        blocks: dict[object, list[int]] = defaultdict(list)
        for n, slide in enumerate(self.slides):
            if not slide.review.stain:
                blocks[normalise_name(slide.review.block) or n].append(n)
        return {
            max(own, key=lambda n: (len(self.slides[n].nodes), self.slides[n].digest))
            for own in blocks.values()
        }

    @cached_property
    def count(self) -> NodeCount:
        held: dict[NodeName | str, list[CountedDeposit]] = defaultdict(list)
        for n, slide in enumerate(self.slides):
            for each in slide.review.deposits:
                counted = CountedDeposit(n, each.ruler, each.size_um(slide.mpp), each.extension)
                held[self.home_of(n, each)].append(counted)
        nodes = (
            CountedNode(names, by_size(held[names[0]]), any(map(self._is_unsettled, names)))
            for names in dict.fromkeys(self._names.values())
        )
        return NodeCount(tuple(nodes), by_size(held[OUTSIDE]), by_size(held[""]))

    def node(self, name: NodeName) -> SlideNode:
        return self._nodes[name]

    def home_of(self, slide: int, deposit: Deposit) -> NodeName | str:
        """The name that a deposit's node is counted under, `OUTSIDE`, or "" if that is unknown."""
        own = self.slides[slide].nodes
        if deposit.node == OUTSIDE or not self._names:
            return OUTSIDE
        chosen = (name for name, node in self._nodes.items() if deposit.node in node.ids)
        if name := next(chosen, None):
            return self._names.get(name, ("",))[0]
        if node := node_holding(deposit.ruler, own):
            return self._names.get(NodeName(slide, node.number), ("",))[0]
        return OUTSIDE if own or slide in self.counted_slides else ""

    def open_questions(self) -> Iterator[str]:
        """What keeps the count from being final, each with the way to settle it."""
        count = self.count
        for n, (name, _, mpp, review) in enumerate(self.slides if count.nodes else ()):
            nodal = [e for node in count.nodes for e in node.deposits if e.slide == n]
            is_isolated = sum(each.state == NodeState.ISOLATED_CELLS for each in nodal)
            if review.deposits and not mpp:
                yield f"{name} has no scale to measure its deposits by. Give it one."
            elif review.is_negative and len(review.deposits) > is_isolated:
                yield f"{name} is called negative, and has a deposit. Change one of the two."
            elif self._lacks_deposit(n):
                yield f"{name} is called positive, and has no deposit. Confirm or measure one."
            if any(each.slide == n for each in count.unassigned):
                yield f"{name} adds no nodes. Click its deposits' sizes, and choose their nodes."
        for index, number in self._unmeasured:
            yield (
                f"Tumour is marked in node {number} of {self.slides[index].name}, and has no size "
                "there. Measure it as a deposit, or take the mark back."
            )

    @cached_property
    def _names(self) -> dict[NodeName, tuple[NodeName, ...]]:
        """All the names of each node that counts, by each of them."""
        names, found = list(self._nodes), dict[NodeName, tuple[NodeName, ...]]()
        for group in groups_of(share_an_id([each.ids for each in self._nodes.values()])):
            own = sorted(
                (names[n] for n in group), key=lambda e: e.slide not in self.counted_slides
            )
            if own[0].slide in self.counted_slides:
                found |= dict.fromkeys(own, tuple(own))
        return found

    @cached_property
    def _unmeasured(self) -> list[NodeName]:
        """The nodes without a deposit into which an outline of tumour reaches all the same."""
        slides = list(enumerate(each.review for each in self.slides))
        homes = {self.home_of(n, each) for n, review in slides for each in review.deposits}
        found: list[NodeName] = []
        for n, review in slides:
            empty = [e for e, own in self._names.items() if e.slide == n and own[0] not in homes]
            if empty and (review.deposits or review.marks_lesion):
                # A deposit that the reader has placed elsewhere says nothing of where it lies.
                marked = [each.outline for each in review.deposits if not each.node]
                marked.append(area_of(review.unmeasured_strokes, StrokeKind.LESION))
                found += (e for e in empty if any(reaches_into(m, self._nodes[e]) for m in marked))
        return found

    def _lacks_deposit(self, n: int) -> bool:
        """Whether a slide is positive, shows nodes, and does not say where its tumour is."""
        slide = self.slides[n]
        shows_nodes = slide.nodes or n not in self.counted_slides
        return bool(slide.review.is_positive and shows_nodes and not slide.review.deposits)

    def _is_unsettled(self, name: NodeName) -> bool:
        block = normalise_name(self.slides[name.slide].review.block)
        # An immunostain without a block may show any node.
        showing = [
            n
            for n, (*_, review) in enumerate(self.slides)
            if n == name.slide
            or (block and normalise_name(review.block) == block)
            or (review.stain and not (block and review.block))
        ]
        return name in self._unmeasured or any(
            not self.slides[n].review.verdict or self._lacks_deposit(n) for n in showing
        )


def count_on_slide(review: Review, mpp: float | None) -> NodeCount:
    """What one review says, with no regard to the other slides of its case."""
    return NodeCounter([ReadSlide("", "", mpp, review)]).count
