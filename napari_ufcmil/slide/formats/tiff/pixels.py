"""The pixels of a TIFF's pages, tiled or in strips, as 8-bit RGB."""

import math
import re
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import tifffile

from ....base.errors import SlideError
from ....base.files import changed_slide_error
from ...decoder import on_white
from ...tiles import CACHE_BYTES, assemble, tile_grid
from ..common.level import StoredLevel
from .colours import colour_space_of
from .layout import JPEG_2000, Pages, plane_order
from .metadata import page_size

_SAMPLED_SEGMENTS = 16


class TiffPixels:
    """Decodes and caches the tiles of one pyramid, finest level first. File reads hold `lock`."""

    def __init__(
        self, levels: list[Pages], lock: threading.Lock, cache_bytes: int = CACHE_BYTES
    ) -> None:
        self._levels, self._lock = levels, lock
        self._pages = [level[0] for level in levels]
        self._file = self._pages[0].parent
        self.order = plane_order(self._file, self._pages[0])
        # tifffile builds a decoder on first use, reading the file without a lock.
        self._decoders = [[page.decode for page in level] for level in levels]
        self.colour_spaces = [colour_space_of(page) for page in self._pages]
        self._to_8_bits = self._colour_table()
        capacity = cache_bytes // math.prod(self._pages[0].chunks)
        self._segment = lru_cache(max(3, capacity))(self._in_8_bits)
        self.levels = [level_of(each, partial(self._read, n)) for n, each in enumerate(levels)]

    def close(self) -> None:
        self._segment.cache_clear()

    def _read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        page, tile_size = self._pages[level], self.levels[level].tile_size
        down, across = tile_grid(page_size(page), tile_size)
        planes, channels = page.shaped[0] * len(self._levels[level]), max(page.samplesperpixel, 3)

        def read_plane(plane: int) -> np.ndarray:
            def tile_at(row: int, column: int) -> np.ndarray | None:
                return self._segment(level, (plane * down + row) * across + column)

            return assemble(tile_at, tile_size, (x, y, width, height), channels // planes)

        pixels = np.dstack([read_plane(n) for n in range(planes)]) if planes > 1 else read_plane(0)
        if page.extrasamples and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            return on_white(pixels, page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA)
        return pixels[..., self.order or slice(3)]

    def _colour_table(self) -> np.ndarray | None:
        """The table from a palette's indices, or from samples of more than 8 bits, to colours."""
        page = self._pages[-1]
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            return (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        if page.dtype == np.uint8:
            return None
        white, stored = _white(self._file, self._pages[0]), np.flatnonzero(page.databytecounts)
        sampled = stored[:: -(-len(stored) // _SAMPLED_SEGMENTS)].tolist()
        top = max(int(np.max(self._decode(-1, index), initial=0)) for index in sampled)
        if not white / 4 < top <= white:
            raise SlideError(
                f"its values reach {top} where white should be {white}, so its range is unknown. "
                "If it is a brightfield image, export it as 8-bit RGB."
            )
        return np.rint(np.minimum(np.arange(2**16) / white, 1) * 255).astype(np.uint8)

    def _in_8_bits(self, level: int, index: int) -> np.ndarray | None:
        segment = self._decode(level, index)
        if segment is None or self._to_8_bits is None:
            return segment
        return self._to_8_bits[segment].reshape(*segment.shape[:2], -1)

    def _decode(self, level: int, index: int) -> Any:
        """One tile or strip, or None where a sparse file has none."""
        plane, index = divmod(index, math.prod(self._pages[level].chunked))
        page = self._levels[level][plane]
        if not page.databytecounts[index]:
            return None
        if page.dataoffsets[index] + page.databytecounts[index] > self._file.filehandle.size:
            raise EOFError("the file is cut short")
        with self._lock:
            self._file.filehandle.seek(page.dataoffsets[index])
            data = self._file.filehandle.read(page.databytecounts[index])
        if len(data) < page.databytecounts[index]:
            raise changed_slide_error()
        # libjpeg makes up the rest of a tile that ends early.
        if page.compression == tifffile.COMPRESSION.JPEG and b"\xff\xd9" not in data:
            raise EOFError("a JPEG tile has no end")
        # tifffile declines JPEG 2000 that is tagged as subsampled.
        colour_space = self.colour_spaces[level]
        if colour_space and (colour_space.misread or page.compression in JPEG_2000):
            return colour_space.decode(data)[: page.chunks[0], : page.chunks[1]]
        return self._decoders[level][plane](data, index, jpegtables=page.jpegtables)[0][0]


def _white(file: tifffile.TiffFile, page: tifffile.TiffPage) -> int:
    """The sample value of white, since cameras of 12 or 14 bits are often stored in 16."""
    stated = re.search(r'SignificantBits="(9|1[0-6])"', file.ome_metadata or "")
    most = 2 ** (int(stated[1]) if stated else page.bitspersample) - 1
    return min(most, int(np.max(page.tags.valueof("MaxSampleValue", most))) or most)


def level_of(pages: Pages, read: Callable[[int, int, int, int], np.ndarray]) -> StoredLevel:
    """A level with the size and the tiles of its pages. A tile without bytes is absent."""
    page, size = pages[0], page_size(pages[0])
    step = (page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip)
    if all(all(each.databytecounts) for each in pages):
        return StoredLevel(read, size, step)
    shape = tile_grid(size, step)
    stored = np.ones((len(pages), page.shaped[0] * math.prod(shape)), bool)
    for own, each in zip(stored, pages, strict=True):
        counts = each.databytecounts[: len(own)]  # too short a table fails when it is read
        own[: len(counts)] = counts
    return StoredLevel(read, size, step, stored.reshape(-1, *shape).min(0))
