"""Scanner formats, through OpenSlide."""

from pathlib import Path

import numpy as np
from PIL.ImageCms import PyCMSError

from ..source import Decoder, SourceInfo, on_white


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

        # tifffile knows more codecs than OpenSlide's generic reader, and OME pyramids.
        return openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff")

    def __init__(self, path: Path) -> None:
        import openslide

        self._path = path
        self._handle = openslide.OpenSlide(path)
        self._downsamples = self._handle.level_downsamples
        mpp_x, mpp_y = self._number("mpp-x"), self._number("mpp-y")
        self.info = SourceInfo(
            format=self._handle.properties["openslide.vendor"],
            level_sizes=tuple(self._handle.level_dimensions),
            mpp_xy=(mpp_x, mpp_y or mpp_x) if mpp_x else None,
            objective_power=self._number("objective-power"),
            bounds_origin=(int(self._number("bounds-x") or 0), int(self._number("bounds-y") or 0)),
            icc_profile=self._icc_profile(),
        )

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

    def close(self) -> None:
        del self._handle  # it closes once no other thread is reading from it

    def _icc_profile(self) -> bytes | None:
        try:
            profile = self._handle.color_profile
        except PyCMSError:  # no reason to refuse the slide
            return b"unusable"
        return profile.tobytes() if profile else None

    def _number(self, name: str) -> float | None:
        try:
            return float(self._handle.properties[f"openslide.{name}"])
        except (KeyError, ValueError):
            return None
