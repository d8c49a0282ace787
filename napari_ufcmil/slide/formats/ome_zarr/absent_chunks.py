"""Which chunks of a Zarr array are on disk, and whether its writer can have left the others out.

A writer omits a chunk that holds only the fill value, and records that nowhere. So an absent chunk
looks the same in a complete folder as in an incomplete copy.
"""

import math
import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..common.absent_tiles import shows_tissue
from ..common.level import StoredLevel

_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")
_OMITTED = 2**64 - 1
_RIM_PX, _NOISE, _FILLED_SHARE = 4, 20, 0.25


def stored_chunks(folder: Path, array: Any) -> np.ndarray | None:
    """An array's grid of chunks, True where one is stored; None if all are."""
    shape = tuple(-(-side // step) for side, step in zip(array.shape, array.chunks, strict=True))
    per_file = np.floor_divide(array.shards or array.chunks, array.chunks)
    files = -(-np.array(shape) // per_file)
    keys = list(_keys(folder, ""))
    if not array.shards and len(keys) == math.prod(shape):
        return None
    stored = np.zeros(files * per_file, bool)
    for key in keys:
        place = np.array(re.findall(r"\d+", key), int)
        if len(place) == len(files) and (place < files).all():
            within = tuple(map(slice, place * per_file, (place + 1) * per_file))
            stored[within] = _in_shard(folder / key, array, per_file) if array.shards else True
    stored = stored[tuple(map(slice, shape))]
    return None if stored.all() else stored


class AbsentChunks:
    """Judges the chunks that every level lacks. Adjacent ones form a hole in `coarsest`."""

    def __init__(self, coarsest: StoredLevel, fill: int) -> None:
        self._coarsest, self._fill = coarsest, fill
        self._borders_on_fill = cache(self._has_filled_rim)

    def seems_lost(self, level: StoredLevel, row: int, column: int) -> bool:
        """Whether a chunk seems to have held more than the fill value.

        It does if its other channels are not blank, if tissue runs up to it, or if no chunk around
        its hole ends in that value, as one would at the edge of what was scanned.
        """
        area = level.tile(row, column)
        own = level.read(*area)
        if np.abs(own - own[0, 0].max().astype(int)).max() > _NOISE:
            return True
        if any(map(shows_tissue, _rims(level, row, column))):
            return True
        rows, columns = self._coarsest.under(level.area_in(self._coarsest, area))
        hole = self._hole_numbers[rows.start : rows.stop, columns.start : columns.stop].max()
        return not (hole and self._borders_on_fill(hole))

    @cached_property
    def _hole_numbers(self) -> np.ndarray:
        from scipy import ndimage

        return ndimage.label(~self._coarsest.grid)[0]

    def _has_filled_rim(self, hole: int) -> bool:
        if not self._coarsest.grid.any():  # a blank image
            return True
        return any(
            (rim == self._fill).all(-1).mean() >= _FILLED_SHARE
            for row, column in np.argwhere(self._hole_numbers == hole).tolist()
            for rim in _rims(self._coarsest, row, column)
        )


def _rims(level: StoredLevel, row: int, column: int) -> Iterator[np.ndarray]:
    """The pixels of the stored chunks beside one, along its sides."""
    x, y, width, height = level.tile(row, column)
    rims = {
        (row - 1, column): (x, y - _RIM_PX, width, _RIM_PX),
        (row + 1, column): (x, y + height, width, min(_RIM_PX, level.size[1] - y - height)),
        (row, column - 1): (x - _RIM_PX, y, _RIM_PX, height),
        (row, column + 1): (x + width, y, min(_RIM_PX, level.size[0] - x - width), height),
    }
    for place, rim in rims.items():
        if min(rim[:2]) >= 0 and min(rim[2:]) > 0 and level.grid[place]:
            yield level.read(*rim)


def _keys(folder: Path, prefix: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        found = [(prefix + each.name, each.is_dir()) for each in entries]
    for key, is_folder in found:
        if is_folder and (key == "c" or _KEY.fullmatch(key)):
            yield from _keys(folder / key.removeprefix(prefix), f"{key}/")
        elif _KEY.fullmatch(key):
            yield key


def _in_shard(path: Path, array: Any, chunks: np.ndarray) -> np.ndarray | bool:
    """The chunks that a shard's index lists. It holds an offset and a length for each."""
    (codec,) = array.metadata.codecs
    index_bytes = 16 * int(chunks.prod())
    with_checksum = index_bytes + 4 * (len(codec.index_codecs) - 1)
    with path.open("rb") as file:
        if (size := file.seek(0, os.SEEK_END)) < with_checksum:
            return False
        file.seek(0 if codec.index_location.value == "start" else size - with_checksum)
        offsets = np.frombuffer(file.read(index_bytes), np.uint64)[::2]
    return (offsets != _OMITTED).reshape(chunks)
