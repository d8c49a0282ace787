"""Scanner formats, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide
from PIL.ImageCms import PyCMSError

from .source import SourceInfo, on_white


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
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
        downsample = self._downsamples[level]
        corner = (round(x * downsample), round(y * downsample))
        try:
            image = self._handle.read_region(corner, level, (width, height))
        except openslide.OpenSlideError:
            # One bad tile puts a handle into a permanent error state.
            self._handle = openslide.OpenSlide(self._path)
            raise
        if image.getchannel("A").getextrema() != (255, 255):
            return on_white(np.asarray(image))
        # Pillow drops the fourth byte several times faster than a strided copy does.
        return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(height, width, 3)

    def close(self) -> None:
        self._handle.close()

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
