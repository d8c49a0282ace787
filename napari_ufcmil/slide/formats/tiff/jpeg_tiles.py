"""A TIFF's JPEG tiles, decoded directly and at a reduced scale, which skips most of the work.

This only saves time. It is used for a level once one of its tiles has matched the format's own
decoder, which still reads every tile that is absent or irregular.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product

import numpy as np
import tifffile

from ...decoder import ImagePyramid, shrunk
from ...tiles import CACHE_BYTES, assemble

_START = b"\xff\xd8"
# Adobe's marker, which tells libjpeg that a tile's samples are RGB, or YCbCr.
_COLOUR_MARKERS = tuple(b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0" + bytes([n]) for n in (0, 1))
_TILES_TRIED, _COMPARED_SHRINK, _MOST_DIFFERENCE = 3, 8, 3


class JpegTiles:
    """A faster `read_shrunk` for a decoder. `pages` has one for each level; reads hold `lock`."""

    def __init__(
        self, decoder: ImagePyramid, pages: Sequence[tifffile.TiffPage | None], lock: threading.Lock
    ) -> None:
        self._decoder, self._lock = decoder, lock
        self._pages = [page if page and _is_plain_jpeg(page) else None for page in pages]
        tile_bytes = max((3 * p.tilewidth * p.tilelength for p in self._pages if p), default=1)
        self._tile = lru_cache(max(4, CACHE_BYTES // tile_bytes))(self._decoded)
        self._header = lru_cache(None)(self._matching_header)

    def read(self, level: int, shrink: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """Read a box as `ImagePyramid.read_shrunk` does."""
        if (page := self._pages[level]) and self._header(level):
            tile_size = (page.tilewidth // shrink, page.tilelength // shrink)
            with suppress(ValueError, IndexError, OSError):
                return assemble(
                    partial(self._tile, level, shrink), tile_size, (x, y, width, height)
                )
        return shrunk(self._decoder, level, shrink, x, y, width, height)

    def close(self) -> None:
        self._tile.cache_clear()

    def _decoded(
        self, level: int, shrink: int, row: int, column: int, header: bytes = b""
    ) -> np.ndarray:
        import simplejpeg

        page = self._pages[level]
        assert page
        shape = (page.tilelength // shrink, page.tilewidth // shrink, 3)
        index, file = row * page.chunked[1] + column, page.parent.filehandle
        with self._lock:
            file.seek(page.dataoffsets[index])
            data = file.read(min(page.databytecounts[index], file.size))
        # The buffer bounds the memory, whatever size the tile claims.
        tile = simplejpeg.decode_jpeg(
            (header or self._header(level)) + data.removeprefix(_START),
            min_height=shape[0],
            min_width=shape[1],
            buffer=np.empty(shape, np.uint8),
        )
        if tile.shape != shape:
            raise ValueError("the tile has another size than its page states")
        return tile

    def _matching_header(self, level: int) -> bytes:
        """The start of a JPEG that gives a level's tiles the decoder's colours; empty if none."""
        page = self._pages[level]
        assert page
        step_y, step_x = (side // _COMPARED_SHRINK for side in page.chunks[:2])
        columns, rows = np.floor_divide(self._decoder.info.level_sizes[level], _COMPARED_SHRINK)
        # The largest tiles show the most tissue.
        largest = np.argsort(page.databytecounts, stable=True)[::-1][:_TILES_TRIED].tolist()
        for index, marker in product(largest, _COLOUR_MARKERS):
            row, column = divmod(index, page.chunked[1])
            x, y = column * step_x, row * step_y
            width, height = int(min(step_x, columns - x)), int(min(step_y, rows - y))
            with suppress(Exception):  # a damaged tile is reported when it is read
                own = shrunk(self._decoder, level, _COMPARED_SHRINK, x, y, width, height)
                header = _START + marker + (page.jpegtables or b"")[2:-2]
                tile = self._decoded(level, _COMPARED_SHRINK, row, column, header)[:height, :width]
                if np.abs(tile.astype(np.int16) - own).mean() < _MOST_DIFFERENCE:
                    return header
        return b""


def _is_plain_jpeg(page: tifffile.TiffPage) -> bool:
    return (
        page.compression == tifffile.COMPRESSION.JPEG
        and (page.is_tiled, page.dtype, page.shaped[0], page.shaped[-1]) == (True, np.uint8, 1, 3)
        and page.tilewidth % 8 == page.tilelength % 8 == 0
    )
