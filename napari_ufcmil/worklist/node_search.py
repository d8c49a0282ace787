"""The nodes that are proposed for a slide, until its reader takes them into the review."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..base.progress import Progress
from ..reviews.marks.findings import OTHER_STAIN, Section
from ..reviews.review import Review
from ..slide.renderer import SlideRenderer
from ..slide.slide import open_slide
from ..slide.tissue.eosin import lacks_eosin
from ..slide.tissue.nodes import find_nodes

_STAIN_PX = 1024


class FoundNodes(NamedTuple):
    """A slide's sections of nodes; or its stain, if that is not H&E."""

    sections: tuple[Section, ...] = ()
    stain: str = ""

    def added_to(self, review: Review) -> Review:
        """The review with these nodes, unless it has listed its own."""
        if review.nodes_listed:
            return review
        stain = review.stain or self.stain
        return replace(review, sections=self.sections, nodes_listed=True, stain=stain)


def search_nodes(path: Path, mpp: float | None, digest: str, progress: Progress) -> FoundNodes:
    """Find the nodes of a slide that has a scale. Every window gives them the same ids."""
    with open_slide(path, mpp) as slide:
        if lacks_eosin(SlideRenderer(slide).raw((0, 0, *slide.size), _STAIN_PX, progress)):
            return FoundNodes(stain=OTHER_STAIN)
        return FoundNodes(tuple(Section.around(e, digest) for e in find_nodes(slide, progress)))
