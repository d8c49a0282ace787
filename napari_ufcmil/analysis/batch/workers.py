"""Runs a task on each slide of a batch, so that one slide's failure does not stop the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ...base.child_process import give_back_memory
from ...base.errors import CrashError, SlideError, UfcmilError
from ...base.progress import Progress, batch_progress
from .look_ahead import LookAhead, Opener

Tool = TypeVar("Tool")
Answer = TypeVar("Answer")


class HasPath(Protocol):
    @property
    def path(self) -> Path: ...


Item = TypeVar("Item", bound=HasPath)


class Workers:
    """Runs tasks in this process. The subclass `DaskWorkers` runs them on a cluster.

    `make` builds a tool, such as a loaded model, from a device's name: once for each worker.
    Functions and items must be picklable, and their paths absolute.
    """

    def __init__(self, device: str) -> None:
        self._tool: Callable[[Any], Any] = lru_cache(1)(lambda make: make(device))

    def ask(self, make: Callable[[str], Tool], question: Callable[[Tool], Answer]) -> Answer:
        """Call `question` with the tool of any one worker."""
        return question(self._tool(make))

    def ahead(
        self, opener: Opener[Item], items: Sequence[Item]
    ) -> AbstractContextManager[Opener[Item]]:
        """Give the opener for the tasks of `each`. Here it starts at once, and keeps ahead."""
        return LookAhead(opener, items)

    def each(
        self,
        make: Callable[[str], Tool],
        task: Callable[[Tool, Item, Progress], Answer],
        items: Sequence[Item],
        progress: Progress,
        stage: str,
    ) -> Iterator[tuple[int, Answer | SlideError]]:
        """Yield each item's index with its answer or its own failure, in the order they finish."""
        for index, item in enumerate(items):
            report = batch_progress(progress, stage, index, len(items))
            try:
                yield index, task(self._tool(make), item, report)
            except SlideError as error:
                yield index, error
            except MemoryError:
                yield index, CrashError(f"{item.path}: memory ran out. Run it with more.")
            give_back_memory()


def require_shared(written: Path, option: str) -> None:
    """Refuse to go on if a worker's file is not visible here. `option` names its folder."""
    if not written.exists():
        raise UfcmilError(
            f"{written}: a worker wrote it, but it is not there on this machine. "
            f"Give {option} a folder that all machines share."
        )
