"""A pyramid level as an array that decodes only what napari asks for."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.errors import SlideError
from ...slide.overview import grey

# Takes x, y, width and height in the level's pixels, and returns `[height, width, 3]` uint8.
ReadBox = Callable[[int, int, int, int], np.ndarray]

_RETRY_PX = 512


class LazyLevel:
    """An array that reads on demand. Unlike a dask array, it builds no task graph on each pan."""

    dtype = np.dtype(np.uint8)
    ndim = 3

    def __init__(self, read: ReadBox, size: tuple[int, int]) -> None:
        self._read = read
        self._reported = False
        self.shape = (size[1], size[0], 3)
        self.size = size[0] * size[1] * 3

    def __getitem__(self, key: Any) -> Any:
        parts = list(key) if isinstance(key, tuple) else [key]
        if Ellipsis not in parts:
            parts.append(Ellipsis)
        at = parts.index(Ellipsis)
        parts[at : at + 1] = [slice(None)] * (4 - len(parts))
        rows, columns, channels = parts
        # napari takes the whole of a level before it cuts out the part in view.
        if all(part == slice(None) for part in (rows, columns, channels)):
            return self
        top, height, pick_rows = _span(rows, self.shape[0])
        left, width, pick_columns = _span(columns, self.shape[1])
        return self._read_or_grey(left, top, width, height)[pick_rows, pick_columns, channels]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[0 : self.shape[0]], dtype)

    def __deepcopy__(self, memo: object) -> "LazyLevel":
        return self  # read-only, and an open file cannot be copied

    def _read_or_grey(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        """Read a box, with grey for the part that cannot be read or salvaged."""
        try:
            return self._read(x, y, width, height)
        except SlideError as error:
            if not self._reported:
                self._reported = True
                logging.getLogger("ufcmil").warning(f"{error} It is drawn grey.")
        if max(width, height) <= _RETRY_PX:
            return grey(width, height)
        if width > height:
            half = width // 2
            parts = [(x, y, half, height), (x + half, y, width - half, height)]
        else:
            half = height // 2
            parts = [(x, y, width, half), (x, y + half, width, height - half)]
        return np.concatenate([self._read_or_grey(*part) for part in parts], int(width > height))


def _span(key: int | slice, length: int) -> tuple[int, int, int | slice]:
    """The run of pixels that an index touches, and the index within that run."""
    chosen = range(length)[key]
    if isinstance(chosen, int):
        return chosen, 1, 0
    if not chosen:
        return 0, 0, slice(None)
    first, last = sorted((chosen[0], chosen[-1]))
    return first, last - first + 1, slice(None, None, chosen.step)
