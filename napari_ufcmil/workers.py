"""Where a batch of slides is worked on: in this process, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .errors import CrashError, SlideError, UfcmilError
from .progress import Progress, one_of_many

Tool = TypeVar("Tool")
Answer = TypeVar("Answer")


class OfSlide(Protocol):
    @property
    def path(self) -> Path: ...


Item = TypeVar("Item", bound=OfSlide)


class Workers(Protocol):
    """`make` builds a tool, such as a loaded model, from a device's name: once for each worker.

    Functions and items must be picklable, and their paths absolute.
    """

    def ask(self, make: Callable[[str], Tool], question: Callable[[Tool], Answer]) -> Answer:
        """What any one worker answers."""

    def each(
        self,
        make: Callable[[str], Tool],
        task: Callable[[Tool, Item, Progress], Answer],
        items: Sequence[Item],
        progress: Progress,
        stage: str,
    ) -> Iterator[tuple[int, Answer | SlideError]]:
        """Each item's index with its answer or its own failure, in the order they finish."""


class OneProcess:
    def __init__(self, device: str) -> None:
        self._tool: Callable[[Any], Any] = lru_cache(1)(lambda make: make(device))

    def ask(self, make: Callable[[str], Tool], question: Callable[[Tool], Answer]) -> Answer:
        return question(self._tool(make))

    def each(
        self,
        make: Callable[[str], Tool],
        task: Callable[[Tool, Item, Progress], Answer],
        items: Sequence[Item],
        progress: Progress,
        stage: str,
    ) -> Iterator[tuple[int, Answer | SlideError]]:
        for index, item in enumerate(items):
            report = one_of_many(progress, stage, index, len(items))
            try:
                yield index, task(self._tool(make), item, report)
            except SlideError as error:
                yield index, error
            except MemoryError:
                yield index, CrashError(f"{item.path}: memory ran out. Run it with more.")


def require_one_way(count: int, scheduler: str | None) -> None:
    if scheduler and count > 1:
        raise UfcmilError(
            "--workers starts processes here, and --scheduler uses a cluster's. Give one of them."
        )


def require_shared(written: Path, option: str) -> None:
    if not written.exists():
        raise UfcmilError(
            f"{written}: a worker wrote it, but it is not there on this machine. "
            f"Give {option} a folder that all machines share."
        )


def open_workers(
    device: str, count: int = 1, scheduler: str | None = None
) -> AbstractContextManager[Workers]:
    """`count` processes on this machine, or those of the Dask scheduler at an address."""
    require_one_way(count, scheduler)
    if not scheduler and count <= 1:
        return nullcontext(OneProcess(device))
    from .cluster import local_workers, scheduled_workers

    return scheduled_workers(scheduler, device) if scheduler else local_workers(count, device)
