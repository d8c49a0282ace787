"""Extra coarse levels for showing a slide whose pyramid is shallow or missing."""

import math
import threading
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import tifffile

from ..base.cache import in_use, mark_used
from ..base.errors import DecodeError
from ..base.files import atomic_path, cache_dir, text_digest
from ..base.progress import Progress, no_progress
from .slide import WholeSlide, open_slide

GREY = 128
_STEP = 4
_MAX_COARSEST_PX = 4096
_TILE_PX = 512

# The viewer asks for one slide's overview from several threads.
_building: "WeakValueDictionary[Path, threading.Lock]" = WeakValueDictionary()


class Overview:
    """Levels that continue a slide's pyramid, each a tiled TIFF in the cache."""

    def __init__(self, slide: WholeSlide) -> None:
        self._slide = slide
        self._built: list[WholeSlide] = []
        self.level_sizes: list[tuple[int, int]] = []
        width, height = slide.source.info.level_sizes[-1]
        while max(width, height) > _MAX_COARSEST_PX:
            width, height = math.ceil(width / _STEP), math.ceil(height / _STEP)
            self.level_sizes.append((width, height))

    @property
    def ready(self) -> bool:
        return len(self._built) == len(self.level_sizes)

    def build(self, progress: Progress = no_progress) -> None:
        """Stream the slide's coarsest level once; later calls find the levels in the cache."""
        if self.ready:
            return
        folder = self._folder()
        with _building.setdefault(folder, threading.Lock()), in_use():
            for level in range(len(self._built), len(self.level_sizes)):
                path = folder / f"{level}.tiff"
                mark_used(path)
                if not path.exists():
                    finer = self._built[-1] if self._built else self._slide
                    _write_level(path, finer, self.level_sizes[level], progress)
                self._built.append(open_slide(path))

    def coarsest_for(self, downsample: float, progress: Progress = no_progress) -> WholeSlide:
        """The coarsest of these levels that is fine enough, built if need be; else the slide."""
        usable = sum(max(self._slide.size) / max(size) <= downsample for size in self.level_sizes)
        if not usable:
            return self._slide
        self.build(progress)
        return self._built[usable - 1]

    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """Read a box of one of these levels, which is grey until it is built."""
        if level >= len(self._built):
            return grey(width, height)
        return self._built[level].read_level(0, x, y, width, height)

    def _folder(self) -> Path:
        return cache_dir() / "overviews" / text_digest(*self._slide.pixel_stamps())


def grey(width: int, height: int) -> np.ndarray:
    """A grey image, for pixels that cannot be shown. White would be mistaken for glass."""
    return np.full((height, width, 3), GREY, np.uint8)


def _write_level(path: Path, finer: WholeSlide, size: tuple[int, int], progress: Progress) -> None:
    width, height = size
    downsample = max(finer.size) / max(size)

    def tiles() -> Iterator[np.ndarray]:
        for top in range(0, height, _TILE_PX):
            for left in range(0, width, _TILE_PX):
                progress("Building the overview", top, height)
                x, y = left * downsample, top * downsample
                try:
                    yield finer.read_downsampled(x, y, downsample, (_TILE_PX, _TILE_PX))
                except DecodeError:
                    yield grey(_TILE_PX, _TILE_PX)

    with atomic_path(path) as partial:
        tifffile.imwrite(
            partial,
            tiles(),
            shape=(height, width, 3),
            dtype=np.uint8,
            tile=(_TILE_PX, _TILE_PX),
            photometric="rgb",
            compression="jpeg",
            bigtiff=True,
            maxworkers=1,
        )
