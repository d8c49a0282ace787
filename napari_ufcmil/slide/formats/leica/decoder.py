"""Leica SCN files that OpenSlide refuses: with unlike regions, or a macro of part of the glass.

The regions lie on the whole glass, as OpenSlide lays out those that it reads.
"""

import math
import threading
from pathlib import Path

import numpy as np
import tifffile

from ...decoder import Decoder, SlideMetadata, closed_on_error, not_brightfield
from ...resampling import resampled
from ...tiles import CACHE_BYTES
from ..common.absent_tiles import SparsePyramid
from ..tiff.pixels import TiffPixels
from .regions import LeicaRegion, read_collection

# A region is enlarged at most so much to join the finest, as from 20x to 40x.
_MOST_ENLARGEMENT = 2.1
# A region's level of this side can be read whole, for any coarser level.
_SMALL_PX = 4096


class LeicaDecoder(Decoder):
    suffixes, claim_order = (), 1

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        import openslide

        if path.suffix.lower() != ".scn" or openslide.OpenSlide.detect_format(path) != "leica":
            return False
        try:
            openslide.OpenSlide(path).close()
        except openslide.OpenSlideError:
            return True
        return False

    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path, is_scn=False)
        with closed_on_error(self.close):
            self._open()

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        pixels = np.full((height, width, 3), 255, np.uint8)
        along, corner = np.array(self.info.downsample(level)), np.array([x, y])
        for region, start, size in self._placed:
            first = np.maximum(np.rint(start / along).astype(int), corner)
            last = np.minimum(np.rint((start + size) / along).astype(int), (x + width, y + height))
            if (first < last).all():
                scale = region.info.level_sizes[0] / size
                box = np.concatenate([(edge * along - start) * scale for edge in (first, last)])
                (left, top), (right, bottom) = first - corner, last - corner
                own = region.info.level_for((along * scale).max())
                wanted = (int(right - left), int(bottom - top))
                pixels[top:bottom, left:right] = resampled(region, own, tuple(box.tolist()), wanted)
        return pixels

    def close(self) -> None:
        self._file.close()

    def _open(self) -> None:
        glass, lock = read_collection(self._file.pages.first.description), threading.Lock()
        scans = [region for region in glass.regions if region.is_brightfield]
        if not scans:
            raise not_brightfield("this Leica SCN holds only macro or fluorescence images")
        pixel_nm = min(region.pixel_nm for region in scans)
        read = [region for region in scans if region.pixel_nm <= _MOST_ENLARGEMENT * pixel_nm]
        read.sort(key=lambda region: -region.pixel_nm)  # the finest lies on top
        self._placed = [self._place(region, pixel_nm, lock, len(read)) for region in read]
        first = np.min([start for _, start, _ in self._placed], 0)
        last = np.max([start + size for _, start, size in self._placed], 0)
        width, height = np.maximum(np.ceil(np.divide(glass.size_nm, pixel_nm)), last).tolist()
        self.info = SlideMetadata(
            format="leica",
            level_sizes=tuple(
                (math.ceil(width / each), math.ceil(height / each)) for each in self._downsamples()
            ),
            mpp_xy=(pixel_nm / 1000, pixel_nm / 1000),
            objective_power=read[-1].objective,
            bounds_origin=tuple(first.tolist()),
            bounds_size=tuple((last - first).tolist()),
            unread_images=sum(region.planes for region in glass.regions) - len(read),
        )

    def _place(
        self, region: LeicaRegion, pixel_nm: float, lock: threading.Lock, region_count: int
    ) -> tuple[SparsePyramid, np.ndarray, np.ndarray]:
        """A region's pixels, with its corner and its size in base pixels."""
        pages = [[self._file.pages[index].aspage()] for index in region.pages]
        pixels = SparsePyramid(TiffPixels(pages, lock, CACHE_BYTES // region_count).levels)
        size = np.multiply(pixels.info.level_sizes[0], region.pixel_nm / pixel_nm)
        corner = np.divide(region.corner_nm, pixel_nm)
        return pixels, corner.astype(int), np.rint(size).astype(int)

    def _downsamples(self) -> list[int]:
        """The downsamples of the region with most levels, as far as every region can give them."""
        own, most = [], math.inf
        for region, _, size in self._placed:
            own.append([round(size[0] / width) for width, _ in region.info.level_sizes])
            if max(region.info.level_sizes[-1]) > _SMALL_PX:
                most = min(most, own[-1][-1])
        return sorted({1, *(each for each in max(own, key=len) if each <= most)})
