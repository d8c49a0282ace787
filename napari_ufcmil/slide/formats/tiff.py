"""Generic TIFF and OME-TIFF, tiled or in strips, through tifffile."""

import logging
import math
import re
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...base.errors import SlideError
from ..source import Decoder, SourceInfo, on_white
from ..tiles import CACHE_BYTES, paste, tiles_over
from . import ycbcr
from .jpeg_tiles import JpegTiles
from .planes import require_light_ground
from .scanners import openslide_bounds
from .tiff_colours import coding_of, was_misread
from .tiff_layout import JPEG_2000, count_other_scenes, plane_order, pyramid
from .tiff_scale import described, stated_mpp

_SAMPLED_SEGMENTS = 16

# Its warnings about a damaged file would come on top of the error that explains it.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TiffSource(Decoder):
    suffixes = (
        *(".tiff", ".tif", ".btf", ".qptiff", ".ome.tiff", ".ome.tif", ".ome.btf"),
        *(".tf2", ".tf8", ".ptif", ".ptiff", ".ome.tf2", ".ome.tf8"),
    )
    turn = 3

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        return signature in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

    def __init__(self, path: Path) -> None:
        # An OME header can name other files, which are not read.
        self._file, self._lock = tifffile.TiffFile(path, _multifile=False), threading.Lock()
        try:
            if "<!ENTITY" in self._file.pages.first.description:  # tifffile would expand them
                raise SlideError("its header defines XML entities. Export the slide again.")
            self._levels = pyramid(self._file)
            self._pages = [level[0] for level in self._levels]
            self._order = plane_order(self._file, self._pages[0])
            # tifffile builds a decoder on first use, reading the file without a lock.
            self._decoders = [[page.decode for page in level] for level in self._levels]
            self._codings = [coding_of(page) for page in self._pages]
            self.info = self._described(path)
            self._to_8_bits = self._colour_table()
            capacity = CACHE_BYTES // math.prod(self._pages[0].chunks)
            self._segment = lru_cache(max(3, capacity))(self._in_8_bits)
            if self._has_spoilt_levels():
                self.info = replace(self.info, level_sizes=self.info.level_sizes[:1])
            if self._order:
                require_light_ground(self)
            self._jpeg = JpegTiles(self, self._pages, self._lock)
        except Exception:
            self._file.close()
            raise

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        page = self._pages[level]
        step_y = page.tilelength or page.rowsperstrip
        step_x = page.tilewidth or page.imagewidth
        down, across = -(-page.imagelength // step_y), -(-page.imagewidth // step_x)
        planes, channels = page.shaped[0] * len(self._levels[level]), max(page.samplesperpixel, 3)
        depth = channels // planes
        pixels = np.full((height, width, channels), 255, np.uint8)
        rows, columns = tiles_over(y, height, step_y), tiles_over(x, width, step_x)
        for plane, row, column in product(range(planes), rows, columns):
            segment = self._segment(level, (plane * down + row) * across + column)
            if segment is None:
                continue
            target = pixels[..., plane * depth : (plane + 1) * depth]
            paste(target, segment, row * step_y - y, column * step_x - x)
        if page.extrasamples and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            return on_white(pixels, page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA)
        return pixels[..., self._order or slice(3)]

    def read_shrunk(
        self, level: int, shrink: int, x: int, y: int, width: int, height: int
    ) -> np.ndarray:
        return self._jpeg.read(level, shrink, x, y, width, height)

    def close(self) -> None:
        self._jpeg.close()
        self._segment.cache_clear()
        self._file.close()

    def _described(self, path: Path) -> SourceInfo:
        file, base = self._file, self._pages[0]
        # QuPath reads an OME-TIFF with Bio-Formats, which crops nothing.
        is_cropped = not (file.is_ome or all(base.databytecounts))
        origin, size = openslide_bounds(path) if is_cropped else ((0, 0), None)
        return SourceInfo(
            format="ome-tiff" if file.is_ome else "tiff",
            level_sizes=tuple((page.imagewidth, page.imagelength) for page in self._pages),
            mpp_xy=stated_mpp(file, base),
            objective_power=described(base, "AppMag"),
            bounds_origin=origin,
            bounds_size=size,
            unread_images=count_other_scenes(file, self._levels),
            icc_profile=_icc_profile(base),
            correction=ycbcr.CORRECTION if was_misread(file, base, self._codings) else "",
        )

    def _has_spoilt_levels(self) -> bool:
        """Whether the first reduced level has other colours than the finest.

        libvips converts JPEG 2000 tiles to YCbCr in place, and then reduces those, so each level
        is converted once more than the last.
        """
        base, coding = self._pages[0], self._codings[0]
        if not (base.compression in JPEG_2000 and coding and coding.misread and self._pages[1:]):
            return False
        row, column = divmod(int(np.argmax(base.databytecounts)), base.chunked[1])
        step_y, step_x = base.chunks[:2]
        x, y = column * step_x, row * step_y
        box = np.array([x, y, min(step_x, base.imagewidth - x), min(step_y, base.imagelength - y)])
        reduced = np.maximum(box // np.tile(self.info.downsample(1), 2), (0, 0, 1, 1)).astype(int)
        with suppress(Exception):  # a level that cannot be compared is not trusted
            fine, coarse = self.read(0, *box.tolist()), self.read(1, *reduced.tolist())
            return bool(np.abs(fine.mean((0, 1)) - coarse.mean((0, 1))).max() > 10)
        return True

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
            raise SlideError("the file changed while it was read. Run it again.")
        # libjpeg makes up the rest of a tile that ends early.
        if page.compression == tifffile.COMPRESSION.JPEG and b"\xff\xd9" not in data:
            raise EOFError("a JPEG tile has no end")
        # tifffile declines JPEG 2000 that is tagged as subsampled.
        if (coding := self._codings[level]) and (coding.misread or page.compression in JPEG_2000):
            return coding.decode(data)[: page.chunks[0], : page.chunks[1]]
        return self._decoders[level][plane](data, index, jpegtables=page.jpegtables)[0][0]


def _white(file: tifffile.TiffFile, page: tifffile.TiffPage) -> int:
    """The sample value of white, since cameras of 12 or 14 bits are often stored in 16."""
    stated = re.search(r'SignificantBits="(9|1[0-6])"', file.ome_metadata or "")
    most = 2 ** (int(stated[1]) if stated else page.bitspersample) - 1
    return min(most, int(np.max(page.tags.valueof("MaxSampleValue", most))) or most)


def _icc_profile(page: tifffile.TiffPage) -> bytes | None:
    profile = page.iccprofile
    return profile if isinstance(profile, bytes) else None
