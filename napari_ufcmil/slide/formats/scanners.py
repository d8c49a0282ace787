"""Scanner formats, through OpenSlide."""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile
from PIL.ImageCms import PyCMSError

from ...base.errors import SlideError
from ..source import Decoder, SourceInfo, not_brightfield, on_white
from .jpeg_tiles import JpegTiles
from .tiff_colours import is_aperio_for_tifffile

Bounds = tuple[tuple[int, int], tuple[int, int] | None]


class OpenSlideSource(Decoder):
    suffixes = (
        ".svs",
        ".ndpi",
        ".mrxs",
        ".scn",
        ".bif",
        ".vms",
        ".vmu",
        ".svslide",
        ".czi",
        ".avs",
    )
    turn = 2

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        import openslide

        vendor = openslide.OpenSlide.detect_format(path)
        if vendor == "aperio":
            return not is_aperio_for_tifffile(path)
        # tifffile knows more codecs than OpenSlide's generic reader, and OME pyramids.
        return vendor not in (None, "generic-tiff")

    def __init__(self, path: Path) -> None:
        import openslide

        self._path = path
        try:
            self._handle = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise (
                _known_limit(openslide.OpenSlide.detect_format(path), str(error)) or error
            ) from None
        self._downsamples = self._handle.level_downsamples
        stated = dict(self._handle.properties)
        mpp_x, mpp_y = _number(stated, "openslide.mpp-x"), _number(stated, "openslide.mpp-y")
        mpp_xy = (mpp_x, mpp_y or mpp_x) if mpp_x else None
        origin, size = _bounds(stated)
        self.info = SourceInfo(
            format=stated["openslide.vendor"],
            level_sizes=tuple(self._handle.level_dimensions),
            mpp_xy=mpp_xy,
            objective_power=_number(stated, "openslide.objective-power"),
            bounds_origin=origin,
            bounds_size=size,
            glass_centre=_glass_centre(stated, self._handle.dimensions, mpp_xy),
            icc_profile=self._icc_profile(),
        )
        self._tiff, pages = None, []
        if self.info.format == "aperio":  # in other vendors' files, tiles overlap or are padded
            with suppress(Exception):  # OpenSlide then reads it all
                self._tiff = tifffile.TiffFile(path)
                pages = [page.aspage() for page in self._tiff.pages]
        self._jpeg = JpegTiles(self, pages, threading.Lock())

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        import openslide

        downsample = self._downsamples[level]
        corner = (round(x * downsample), round(y * downsample))
        try:
            image = self._handle.read_region(corner, level, (width, height))
        except openslide.OpenSlideError:
            # One bad tile spoils a handle for good, and it may have been another thread's.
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


def openslide_bounds(path: Path) -> Bounds:
    """The origin and size of the scanned part as OpenSlide states them, and so as QuPath crops."""
    import openslide

    try:
        with openslide.OpenSlide(path) as handle:
            return _bounds(handle.properties)
    except openslide.OpenSlideError:
        return (0, 0), None


def _known_limit(vendor: str | None, message: str) -> SlideError | None:
    """The refusal of a sound file that OpenSlide cannot read, which copying again will not mend."""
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


def _bounds(stated: Mapping[str, str]) -> Bounds:
    x, y, width, height = (
        int(_number(stated, f"openslide.bounds-{name}") or 0)
        for name in ("x", "y", "width", "height")
    )
    return (x, y), (width, height) if width and height else None


def _glass_centre(
    stated: Mapping[str, str], size: tuple[int, int], mpp_xy: tuple[float, float] | None
) -> tuple[float, float] | None:
    """Where the glass has its middle. Hamamatsu states how many nm the image's lies from it."""
    x_nm, y_nm = (_number(stated, f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY")
    if x_nm is None or y_nm is None or mpp_xy is None:
        return None
    return size[0] / 2 - x_nm / 1000 / mpp_xy[0], size[1] / 2 - y_nm / 1000 / mpp_xy[1]


def _number(stated: Mapping[str, str], name: str) -> float | None:
    try:
        return float(stated[name])
    except (KeyError, ValueError):
        return None
