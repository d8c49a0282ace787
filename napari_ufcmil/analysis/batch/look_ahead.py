"""Opens each slide of a batch while the model loads, or the one before is encoded."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from ...base.errors import SlideError
from ...base.progress import Background, Progress

if TYPE_CHECKING:
    from ...slide.slide import WholeSlide

Item = TypeVar("Item")
# Opens an item's slide, and may work out what it will be asked. The caller closes the slide.
Opener = Callable[[Item, Progress], "WholeSlide"]


class LookAhead(Generic[Item]):
    """Gives an opener that keeps one slide ahead of items which are taken in their order."""

    def __init__(self, opener: Opener[Item], items: Iterable[Item]) -> None:
        self._opener, self._items = opener, iter(items)
        self._start_next()

    def __enter__(self) -> Opener[Item]:
        return self._take

    def __exit__(self, *exception: object) -> None:
        if self._next:
            self._next.__exit__()

    def _take(self, item: Item, progress: Progress) -> "WholeSlide":
        assert self._next
        assert item is self._item
        try:
            slide = self._next.result(progress)
        except (SlideError, MemoryError):  # the batch goes on after these
            self._start_next()
            raise
        self._start_next()
        return slide

    def _start_next(self) -> None:
        self._item = item = next(self._items, None)
        self._next = None if item is None else Background(partial(self._opener, item))
