"""Scanners' own formats (SVS, NDPI, MIRAX, SCN, BIF, CZI and others), through OpenSlide."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL.ImageCms import PyCMSError

from ...base.errors import SlideError
from ..decoder import Decoder, SlideMetadata, not_brightfield, on_white
from .common import padding
from .common.absent_tiles import SparseMixin, SparsePyramid
from .common.level import StoredLevel
from .leica.regions import read_collection
from .tiff.colours import openslide_fails_on_colours
from .tiff.decoder import TiffDecoder
from .tiff.jpeg_tiles import JpegTiles
from .tiff.metadata import page_size
from .tiff.pixels import level_of

Bounds = tuple[tuple[int, int], tuple[int, int] | None]
# QuPath up to 0.7.0 has OpenSlide 4.0.0, which states bounds for no other format.
_CROPPED_BY_QUPATH = ("leica", "mirax")
# Vendors whose TIFF pages hold information that OpenSlide does not give.
_PAGED_VENDORS = ("aperio", "hamamatsu", "huron", "leica", "philips")
_LAYER_COUNTS = ("hamamatsu.NoLayers", "ventana.Z-layers")


class OpenSlideDecoder(SparseMixin, Decoder):
    suffixes = (
        *(".svs", ".ndpi", ".mrxs", ".scn", ".bif"),
        *(".vms", ".vmu", ".svslide", ".czi", ".avs"),
    )
    claim_order = 2

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        import openslide

        vendor = openslide.OpenSlide.detect_format(path)
        if vendor == "aperio":
            return not _is_aperio_for_tifffile(path)
        # tifffile knows more codecs than OpenSlide's generic reader, and OME pyramids.
        return vendor not in (None, "generic-tiff")

    def __init__(self, path: Path) -> None:
        import openslide

        self._path = path
        try:
            self._handle = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            vendor = openslide.OpenSlide.detect_format(path)
            raise _unsupported_error(vendor, str(error)) or error from None
        self._downsamples = self._handle.level_downsamples
        stated = dict(self._handle.properties)
        mpp_x, mpp_y = _number(stated, "openslide.mpp-x"), _number(stated, "openslide.mpp-y")
        mpp_xy = (mpp_x, mpp_y or mpp_x) if mpp_x else None
        vendor, sizes = stated["openslide.vendor"], self._handle.level_dimensions
        origin, size = _bounds(stated if vendor in _CROPPED_BY_QUPATH else {})
        self._tiff, pages = None, []
        if vendor in _PAGED_VENDORS:
            with suppress(Exception):  # OpenSlide then reads it all
                self._tiff = tifffile.TiffFile(path)
                pages = [page.aspage() for page in self._tiff.pages]
        self.pyramid = SparsePyramid(self._levels(pages if vendor == "philips" else []))
        self.info = SlideMetadata(
            format=vendor,
            level_sizes=self.pyramid.info.level_sizes,
            mpp_xy=mpp_xy,
            objective_power=_number(stated, "openslide.objective-power"),
            bounds_origin=origin,
            bounds_size=size,
            glass_centre=_glass_centre(stated, self._handle.dimensions, mpp_xy),
            unread_images=count_unread_images(stated, pages),
            icc_profile=self._icc_profile(),
            correction=self.pyramid.corrections(),
        )
        # In other vendors' files, tiles overlap or are padded.
        by_size = {page_size(p): p for p in reversed(pages) if vendor == "aperio"}
        self._jpeg = JpegTiles(self, [by_size.get(each) for each in sizes], threading.Lock())

    def _levels(self, pages: list[tifffile.TiffPage]) -> list[StoredLevel]:
        """OpenSlide's levels, with the absent tiles of these pages if they are one for each."""
        sizes, tiled = self._handle.level_dimensions, [page for page in pages if page.is_tiled]
        levels = [StoredLevel(partial(self._read, n), size, size) for n, size in enumerate(sizes)]
        if len(tiled) != len(levels):
            return levels
        return [
            replace(level_of([page], level.read), size=level.size)
            for page, level in zip(tiled, levels, strict=True)
        ]

    def _read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        import openslide

        downsample = self._downsamples[level]
        corner = (round(x * downsample), round(y * downsample))
        try:
            image = self._handle.read_region(corner, level, (width, height))
        except openslide.OpenSlideError:
            # One bad tile makes a handle unusable, and it may have been another thread's.
            self._path.stat()  # a file that is gone is not a damaged one
            fresh = openslide.OpenSlide(self._path)
            try:
                image = fresh.read_region(corner, level, (width, height))
            except openslide.OpenSlideError:
                fresh = openslide.OpenSlide(self._path)
                raise
            finally:
                self._handle = fresh
        if image.getchannel("A").getextrema() != (255, 255):
            return on_white(np.asarray(image))
        # Pillow drops the fourth byte several times faster than a strided copy does.
        return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(height, width, 3)

    def read_shrunk(
        self, level: int, shrink: int, x: int, y: int, width: int, height: int
    ) -> np.ndarray:
        return self._jpeg.read(level, shrink, x, y, width, height)

    def close(self) -> None:
        self._jpeg.close()
        if self._tiff:
            self._tiff.close()
        del self._handle  # it closes once no other thread is reading from it

    def _icc_profile(self) -> bytes | None:
        try:
            profile = self._handle.color_profile
        except PyCMSError:  # no reason to refuse the slide
            return b"unusable"
        return profile.tobytes() if profile else None


def _is_aperio_for_tifffile(path: Path) -> bool:
    """Whether OpenSlide would refuse or misread an Aperio file.

    It stretches padded levels, and blanks the place of an absent tile in every coarser level.
    """
    with suppress(Exception), tifffile.TiffFile(path) as file:  # OpenSlide reports any damage
        if openslide_fails_on_colours(file):
            return True
        base, *reduced = (page.aspage() for page in file.pages)
        may_be_padded = any(
            p.is_tiled and not (p.imagewidth % p.tilewidth or p.imagelength % p.tilelength)
            for p in reduced
        )
        if may_be_padded or not all(base.databytecounts):
            with closing(TiffDecoder(path)) as source:
                return padding.CORRECTION in source.info.correction or source.pyramid.loses_tissue()
    return False


def _unsupported_error(vendor: str | None, message: str) -> SlideError | None:
    """The error for an undamaged file that OpenSlide does not support; None for other failures."""
    if vendor == "ventana" and re.search("Bad direction attribute|Unexpected tile join", message):
        return SlideError(
            "this Ventana BIF file joins its tiles in a direction that OpenSlide cannot read "
            f"({message}). Export it from the scanner's software as TIFF or DICOM, or convert it "
            "to OME-TIFF with Bio-Formats."
        )
    if vendor != "zeiss":
        return None
    if re.search("compression.* is not supported", message, re.IGNORECASE):
        return SlideError(
            f"OpenSlide reads a Zeiss CZI only uncompressed or with zstd ({message}). "
            "Save it so in ZEN, or convert it to OME-TIFF with QuPath or Bio-Formats."
        )
    if re.search("Pixel type|Nonzero subblock channel|Unrecognized subblock dimension", message):
        return not_brightfield(f"this Zeiss CZI is not one plane of colour pixels ({message})")
    return None


def count_unread_images(stated: Mapping[str, str], pages: Sequence[tifffile.TiffPage]) -> int:
    """Count the scans and focal planes that OpenSlide skips, from its properties and the pages."""
    if stated["openslide.vendor"] == "leica":
        return _count_unread_in_leica(pages[0].description, stated) if pages else 0
    if pages:
        return sum(page.shape == pages[0].shape for page in pages) - 1
    with suppress(KeyError, ValueError):
        return int(stated["argos.MaxZ"]) - int(stated["argos.MinZ"])
    layers = (stated.get(name, "") for name in _LAYER_COUNTS)
    return max((int(each) - 1 for each in layers if each.isdecimal() and int(each)), default=0)


def _count_unread_in_leica(description: str, stated: Mapping[str, str]) -> int:
    read = sum(name.startswith("openslide.region[") and name.endswith(".x") for name in stated)
    with suppress(Exception):  # OpenSlide has found all that it needs in it
        return max(0, sum(each.planes for each in read_collection(description).regions) - read)
    return 0


def _bounds(stated: Mapping[str, str]) -> Bounds:
    x, y, width, height = (
        int(_number(stated, f"openslide.bounds-{name}") or 0)
        for name in ("x", "y", "width", "height")
    )
    return (x, y), (width, height) if width and height else None


def _glass_centre(
    stated: Mapping[str, str], size: tuple[int, int], mpp_xy: tuple[float, float] | None
) -> tuple[float, float] | None:
    """The glass slide's centre in base pixels. Hamamatsu states the image's offset in nm."""
    x_nm, y_nm = (_number(stated, f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY")
    if x_nm is None or y_nm is None or mpp_xy is None:
        return None
    return size[0] / 2 - x_nm / 1000 / mpp_xy[0], size[1] / 2 - y_nm / 1000 / mpp_xy[1]


def _number(stated: Mapping[str, str], name: str) -> float | None:
    try:
        return float(stated[name])
    except (KeyError, ValueError):
        return None
