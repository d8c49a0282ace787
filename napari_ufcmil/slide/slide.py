"""A slide, read at any µm/px. Positions are base pixels: those of the file's finest level."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from ..errors import ScaleError, SlideError
from .scale import Scale, resolve_scale
from .source import PixelSource

_MAX_COARSER = 1.05
_BLOCK_PX = 4096
_BICUBIC_REACH_PX = 2


@dataclass(frozen=True)
class Slide:
    path: Path
    source: PixelSource
    scale: Scale

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in base pixels."""
        return self.source.info.level_sizes[0]

    @property
    def mpp(self) -> float:
        """µm per base pixel; an error if unknown."""
        return self.require_scale()

    def require_scale(self) -> float:
        if self.scale.mpp is None:
            raise ScaleError(
                f"{self.path}: the scale is unknown: {self.scale.note}. Give its µm/px: with "
                "--mpp, in the label table's mpp column, or in the viewer's Scale field."
            )
        return self.scale.mpp

    @property
    def warnings(self) -> list[str]:
        """What anyone who analyses this slide should be told."""
        warnings = [self.scale.note] if self.scale.mpp and self.scale.note else []
        if unread := self.source.info.unread_images:
            warnings.append(
                f"Only the largest of the file's {unread + 1} images is assessed. "
                "If the others hold tissue, export each as a file of its own."
            )
        return warnings

    def with_mpp(self, mpp: float | None) -> "Slide":
        """The same open file at a given scale; None returns to the file's own."""
        return Slide(self.path, self.source, resolve_scale(self.source.info, mpp))

    def read_region(self, x: float, y: float, mpp: float, size: tuple[int, int]) -> np.ndarray:
        """RGB pixels of `size` (width, height) at `mpp`, from the corner (x, y) in base pixels.

        Whatever lies outside the slide is white.
        """
        return self.read_downsampled(x, y, mpp / self.mpp, size)

    def read_downsampled(
        self, x: float, y: float, downsample: float, size: tuple[int, int]
    ) -> np.ndarray:
        """`read_region` by base pixels per output pixel, which needs no scale."""
        width, height = size
        level = self._level_for(downsample)
        # Blocks bound the memory that a thumbnail of a slide without a pyramid takes.
        step = max(1, int(_BLOCK_PX * self._downsample(level)[0] / max(downsample, 1)))
        pixels = np.empty((height, width, 3), np.uint8)
        for top, left in product(range(0, height, step), range(0, width, step)):
            block = pixels[top : top + step, left : left + step]
            rows, columns = block.shape[:2]
            box = (
                round(x + left * downsample),
                round(y + top * downsample),
                round(x + (left + columns) * downsample),
                round(y + (top + rows) * downsample),
            )
            block[:] = self._resample(level, box, (columns, rows))
        return pixels

    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """Pixels of one of the file's pyramid levels, in that level's own coordinates."""
        level_width, level_height = self.source.info.level_sizes[level]
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + width, level_width), min(y + height, level_height)
        pixels = np.full((height, width, 3), 255, np.uint8)
        if right > left and bottom > top:
            try:
                inside = self.source.read(level, left, top, right - left, bottom - top)
            except Exception as error:  # each decoder has exceptions of its own
                raise SlideError(
                    f"{self.path}: part of the image cannot be decoded ({error}). "
                    "Copy, export or scan the slide again."
                ) from error
            pixels[top - y : bottom - y, left - x : right - x] = inside
        return pixels

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _downsample(self, level: int) -> tuple[float, float]:
        width, height = self.source.info.level_sizes[level]
        return self.size[0] / width, self.size[1] / height

    def _level_for(self, downsample: float) -> int:
        levels = range(len(self.source.info.level_sizes))
        usable = (n for n in levels if max(self._downsample(n)) <= downsample * _MAX_COARSER)
        return max(usable, default=0)

    def _resample(
        self, level: int, box: tuple[int, int, int, int], size: tuple[int, int]
    ) -> np.ndarray:
        along_x, along_y = self._downsample(level)
        left, right = box[0] / along_x, max(box[2], box[0] + 1) / along_x
        top, bottom = box[1] / along_y, max(box[3], box[1] + 1) / along_y
        if left.is_integer() and top.is_integer() and (right - left, bottom - top) == size:
            return self.read_level(level, int(left), int(top), *size)
        # The margin feeds the filter at the box's edge. It stops at the slide's own edge.
        margin = _BICUBIC_REACH_PX * max((right - left) / size[0], 1)
        level_width, level_height = self.source.info.level_sizes[level]
        x = math.floor(max(left - margin, min(left, 0)))
        y = math.floor(max(top - margin, min(top, 0)))
        width = math.ceil(min(right + margin, max(right, level_width))) - x
        height = math.ceil(min(bottom + margin, max(bottom, level_height))) - y
        image = Image.fromarray(self.read_level(level, x, y, width, height))
        inner = (left - x, top - y, right - x, bottom - y)
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC, inner))
