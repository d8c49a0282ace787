"""What an analysis needs of anything that gives it bags."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol

from ..base.progress import Progress
from ..base.settings import Precision
from ..features.bag import Bag
from ..results.reasons import Reason
from ..results.result import SlideRecord
from ..slide.slide import Slide
from .watcher import Watcher


@dataclass(frozen=True, eq=False)
class Supplied:
    """A bag to be scored, with what its source knows of it."""

    bag: Bag
    slide: SlideRecord
    fingerprint: str  # of what the model sees, as its card lists the slides that it was fitted on
    warnings: tuple[str, ...]
    precision: Precision | None = None
    provisional: bool = False
    other_stain: bool = False  # it lacks the eosin that the model needs
    reasons: tuple[Reason, ...] = ()  # against a negative verdict


class BagSource(Protocol):
    """Slides through an encoder, or another tool's files. `warnings` hold for all of its bags."""

    warnings: list[str]

    def bags(
        self, slide: Slide | None, slide_id: str, progress: Progress, watcher: Watcher | None
    ) -> Generator[Supplied, None, None]:
        """Yield any provisional bags that the watcher wants, and then the complete one."""
