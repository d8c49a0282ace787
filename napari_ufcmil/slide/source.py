"""What a slide format must provide."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ..errors import SlideError


@dataclass(frozen=True)
class SourceInfo:
    """What a file says of itself. Sizes are (width, height), finest pyramid level first."""

    format: str
    level_sizes: tuple[tuple[int, int], ...]
    mpp_xy: tuple[float, float] | None = None
    objective_power: float | None = None
    bounds_origin: tuple[int, int] = (0, 0)
    unread_images: int = 0
    icc_profile: bytes | None = field(default=None, repr=False)


class PixelSource(Protocol):
    info: SourceInfo

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """`[height, width, 3]` uint8 RGB for a box inside a pyramid level, in its own pixels.

        Transparent pixels come back white. Safe to call from several threads.
        """

    def close(self) -> None: ...


def on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """RGB from RGB or RGBA. Unscanned areas are transparent, and would otherwise turn black."""
    if pixels.shape[-1] == 3 or pixels[..., 3].min() == 255:
        return pixels[..., :3]
    alpha = pixels[..., 3:] / np.float32(255)
    colour = pixels[..., :3] if premultiplied else pixels[..., :3] * alpha
    return np.rint(colour + 255 * (1 - alpha)).clip(0, 255).astype(np.uint8)


def not_brightfield(path: Path, found: str) -> SlideError:
    return SlideError(
        f"{path}: not an 8-bit RGB brightfield image ({found}). Fluorescence, z-stacks, greyscale "
        "and 16-bit images are not supported; export one focal plane as 8-bit RGB."
    )
