"""The interface between the analyser and a source of bags: slides, or another tool's features."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol

from ..base.progress import Progress
from ..base.settings import Precision
from ..features.bag import Bag
from ..results.result import SlideRecord
from ..results.warnings import ResultWarning
from ..slide.slide import WholeSlide
from .previews import PreviewSchedule


@dataclass(frozen=True, eq=False)
class SourcedBag:
    """A bag to be scored, with what its source knows of it."""

    bag: Bag
    slide: SlideRecord
    fingerprint: str  # of the model's input, to compare with those on its card
    warnings: tuple[ResultWarning, ...]
    precision: Precision | None = None
    provisional: bool = False
    other_stain: bool = False  # whether the slide lacks the eosin that the model needs


class BagSource(Protocol):
    """A source of bags. Its `warnings` hold for all of them."""

    warnings: list[ResultWarning]

    def bags(
        self,
        slide: WholeSlide | None,
        slide_id: str,
        progress: Progress,
        previews: PreviewSchedule | None,
    ) -> Generator[SourcedBag, None, None]:
        """Yield a provisional bag whenever `previews` asks for one, and then the complete bag."""
