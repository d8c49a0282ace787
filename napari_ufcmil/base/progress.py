"""The callback through which long work reports its progress."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

# Called with (stage, done, total); a total of 0 means unknown. It may raise to stop the work.
Progress = Callable[[str, float, float], None]

Item = TypeVar("Item")
Output = TypeVar("Output")
# The stage that takes nearly all of a slide's time.
ENCODING_STAGE = "Encoding patches"


def no_progress(stage: str, done: float, total: float) -> None:
    """The callback for callers that show no progress."""


def with_progress(items: Collection[Item], progress: Progress, stage: str) -> Iterator[Item]:
    """Yield the items, and report each as it begins."""
    for index, item in enumerate(items):
        progress(stage, index, len(items))
        yield item


def map_in_threads(
    work: Callable[[Item], Output],
    items: Iterable[Item],
    threads: int,
    progress: Progress,
    stage: str,
) -> list[Output]:
    """Apply `work` to each item. After an error, the items that have not begun are dropped."""
    pool = ThreadPoolExecutor(threads, "ufcmil-reader")
    try:
        futures = [pool.submit(work, item) for item in items]
        return [future.result() for future in with_progress(futures, progress, stage)]
    finally:
        pool.shutdown(cancel_futures=True)


def batch_progress(progress: Progress, stage: str, index: int, count: int) -> Progress:
    """Wrap a batch's callback for slide `index` of `count`, so that it reports the whole batch."""
    progress(stage, index, count)

    def report(inner_stage: str, done: float, total: float) -> None:
        progress(stage, index + (done / total if inner_stage == ENCODING_STAGE else 0), count)

    return report
