"""The callback through which long work reports its progress."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

# Called with (stage, done, total); a total of 0 means unknown. It may raise to stop the work.
Progress = Callable[[str, float, float], None]

Item = TypeVar("Item")
# The stage that takes nearly all of a slide's time.
ENCODING_STAGE = "Encoding patches"


def no_progress(stage: str, done: float, total: float) -> None:
    """The callback for callers that show no progress."""


def with_progress(items: Collection[Item], progress: Progress, stage: str) -> Iterator[Item]:
    """Yield the items, and report each as it begins."""
    for index, item in enumerate(items):
        progress(stage, index, len(items))
        yield item


def batch_progress(progress: Progress, stage: str, index: int, count: int) -> Progress:
    """Wrap a batch's callback for slide `index` of `count`, so that it reports the whole batch."""
    progress(stage, index, count)

    def report(inner_stage: str, done: float, total: float) -> None:
        progress(stage, index + (done / total if inner_stage == ENCODING_STAGE else 0), count)

    return report
