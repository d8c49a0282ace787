"""The nodes that are proposed for a slide, until its reader takes them into the review."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..base.progress import Progress
from ..reviews.marks.findings import Section
from ..reviews.review import Review
from ..slide.slide import open_slide
from ..slide.tissue.nodes import find_nodes


class FoundNodes(NamedTuple):
    """A slide's sections of nodes."""

    sections: tuple[Section, ...] = ()

    def added_to(self, review: Review) -> Review:
        """The review with these nodes, unless it has listed its own."""
        if review.nodes_listed:
            return review
        return replace(review, sections=self.sections, nodes_listed=True)


def search_nodes(path: Path, mpp: float | None, digest: str, progress: Progress) -> FoundNodes:
    """Find the nodes of a slide that has a scale. Every window gives them the same ids."""
    with open_slide(path, mpp) as slide:
        return FoundNodes(tuple(Section.around(e, digest) for e in find_nodes(slide, progress)))
