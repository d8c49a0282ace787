"""Generic TIFF and OME-TIFF, tiled or in strips, through tifffile."""

import logging
import math
import re
import threading
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from defusedxml import ElementTree

from ..errors import SlideError
from .source import SourceInfo, not_brightfield, on_white

_CACHE_BYTES = 96 * 2**20
_MAX_SEGMENT_BYTES = 2**30
_MICRONS = {"µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "\\u00B5m": 1.0, "nm": 1e-3, "mm": 1e3}
_MICRONS_BY_TAG = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_JPEG = (6, 7, 33003, 33005, 34712)

# Its warnings about a damaged file would come on top of the error that explains it.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TiffSource:
    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path)
        try:
            self._pages = _pyramid(path, self._file)
            self.info = SourceInfo(
                format="ome-tiff" if self._file.is_ome else "tiff",
                level_sizes=tuple((page.imagewidth, page.imagelength) for page in self._pages),
                mpp_xy=_stated_mpp(self._file, self._pages[0]),
                unread_images=_count_other_scenes(self._file, self._pages),
                icc_profile=_icc_profile(self._pages[0]),
            )
            # tifffile builds a decoder on first use, reading the file without a lock.
            self._decoders = [page.decode for page in self._pages]
        except Exception:
            self._file.close()
            raise
        self._lock = threading.Lock()
        capacity = max(3, _CACHE_BYTES // math.prod(self._pages[0].chunks))
        self._segment = lru_cache(capacity)(self._decode)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        page = self._pages[level]
        step_y = page.tilelength or page.rowsperstrip
        step_x = page.tilewidth or page.imagewidth
        down, across = -(-page.imagelength // step_y), -(-page.imagewidth // step_x)
        planes = page.shaped[0]
        depth = page.samplesperpixel // planes
        pixels = np.full((height, width, page.samplesperpixel), 255, np.uint8)
        rows = range(y // step_y, (y + height - 1) // step_y + 1)
        columns = range(x // step_x, (x + width - 1) // step_x + 1)
        for plane, row, column in product(range(planes), rows, columns):
            segment = self._segment(level, (plane * down + row) * across + column)
            if segment is None:
                continue
            top, left = row * step_y - y, column * step_x - x
            part = segment[max(-top, 0) : height - top, max(-left, 0) : width - left]
            target = pixels[max(top, 0) :, max(left, 0) :, plane * depth : (plane + 1) * depth]
            target[: part.shape[0], : part.shape[1]] = part
        if page.extrasamples and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            return on_white(pixels, page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA)
        return pixels[..., :3]

    def close(self) -> None:
        self._segment.cache_clear()
        self._file.close()

    def _decode(self, level: int, index: int) -> np.ndarray | None:
        """One tile or strip, or None where a sparse file has none."""
        page = self._pages[level]
        if not page.databytecounts[index]:
            return None
        with self._lock:
            self._file.filehandle.seek(page.dataoffsets[index])
            data = self._file.filehandle.read(page.databytecounts[index])
        if len(data) < page.databytecounts[index]:
            raise EOFError("the file is cut short")
        return self._decoders[level](data, index, jpegtables=page.jpegtables)[0][0]


def _pyramid(path: Path, file: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """The pages of the largest image, finest first. Label and macro images are never among them."""
    series = max(file.series, key=lambda s: s.keyframe.imagewidth * s.keyframe.imagelength)
    base = series.keyframe
    in_colour = base.photometric == tifffile.PHOTOMETRIC.RGB or (
        base.photometric == tifffile.PHOTOMETRIC.YCBCR and base.compression in _JPEG
    )
    one_plane = series.size == base.imagewidth * base.imagelength * base.samplesperpixel
    if not (in_colour and one_plane and base.samplesperpixel in (3, 4) and base.dtype == np.uint8):
        raise not_brightfield(path, f"it has axes {series.axes} {series.shape} of {series.dtype}")
    if base.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SlideError(
            f"{path}: its TIFF compression ({int(base.compression)}) is unknown. "
            "Export the slide again with JPEG, JPEG 2000, LZW or Deflate compression."
        )
    if math.prod(base.chunks) > _MAX_SEGMENT_BYTES:
        raise SlideError(f"{path}: stored in blocks of over 1 GB. Export it as a tiled TIFF.")
    pages = [level.keyframe for level in series.levels]
    if len(pages) == 1:
        # Some writers store the reduced levels as images of their own.
        pages += [s.keyframe for s in file.series if _is_reduced_copy(s.keyframe, base)]
    return sorted(pages, key=lambda page: -page.imagewidth)


def _count_other_scenes(file: tifffile.TiffFile, pyramid: list[tifffile.TiffPage]) -> int:
    """Images that may hold more tissue: all but the pyramid and those named as by-products."""
    read = {page.offset for page in pyramid}
    return sum(
        series.keyframe.offset not in read
        and not series.keyframe.is_reduced
        and not re.search("label|macro|thumbnail|overview|preview", series.name, re.IGNORECASE)
        for series in file.series
    )


def _is_reduced_copy(page: tifffile.TiffPage, base: tifffile.TiffPage) -> bool:
    expected_height = base.imagelength * page.imagewidth / base.imagewidth
    return bool(
        page.is_reduced
        and page.is_tiled
        and page.imagewidth < base.imagewidth
        and (page.samplesperpixel, page.dtype) == (base.samplesperpixel, base.dtype)
        and abs(page.imagelength - expected_height) <= 2
    )


def _icc_profile(page: tifffile.TiffPage) -> bytes | None:
    profile = page.iccprofile
    return profile if isinstance(profile, bytes) else None


def _stated_mpp(file: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[float, float] | None:
    if file.is_ome and (mpp_xy := _ome_mpp(file.ome_metadata, page)):
        return mpp_xy
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    microns = _MICRONS_BY_TAG.get(page.resolutionunit)
    if file.is_imagej and microns is None:
        microns = _MICRONS.get(file.imagej_metadata.get("unit"))
    return (microns / page.resolution[0], microns / page.resolution[1]) if microns else None


def _ome_mpp(xml: str, page: tifffile.TiffPage) -> tuple[float, float] | None:
    try:
        for pixels in ElementTree.fromstring(xml).iterfind(".//{*}Pixels"):
            if (int(pixels.get("SizeX")), int(pixels.get("SizeY"))) == page.shaped[3:1:-1]:
                mpp_x, mpp_y = (
                    float(pixels.get(name)) * _MICRONS[pixels.get(f"{name}Unit", "µm")]
                    for name in ("PhysicalSizeX", "PhysicalSizeY")
                )
                return mpp_x, mpp_y
    except (ElementTree.ParseError, KeyError, TypeError, ValueError):
        pass
    return None
