"""What a slide format must provide."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np
from PIL import Image

from ..base.errors import SlideError

# left, top, right, bottom in base pixels
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class SourceInfo:
    """What a file says of itself. Sizes are (width, height), finest pyramid level first.

    Positions are base pixels. The bounds are the part that was scanned, where QuPath crops to it.
    `unread_images` counts the scans and focal planes that are not read, but no labels or copies.
    `glass_centre` is the middle of the glass slide, which may lie outside the image. `correction`
    names a fault that an earlier release made in this file's pixels, so that nothing made from
    those is reused. `why_no_scale` explains an absent `mpp_xy`, where there is more to say.
    """

    format: str
    level_sizes: tuple[tuple[int, int], ...]
    mpp_xy: tuple[float, float] | None = None
    objective_power: float | None = None
    bounds_origin: tuple[int, int] = (0, 0)
    unread_images: int = 0
    icc_profile: bytes | None = field(default=None, repr=False)
    bounds_size: tuple[int, int] | None = None
    glass_centre: tuple[float, float] | None = None
    correction: str = ""
    why_no_scale: str = ""

    def downsample(self, level: int) -> tuple[float, float]:
        """Base pixels for each of a level's, along x and y."""
        (base_width, base_height), (width, height) = self.level_sizes[0], self.level_sizes[level]
        return base_width / width, base_height / height


class Readable(Protocol):
    info: SourceInfo

    @abstractmethod
    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """`[height, width, 3]` uint8 RGB for a box inside a pyramid level, in its own pixels.

        Transparent pixels come back white. Safe to call from several threads.
        """

    def read_shrunk(
        self, level: int, shrink: int, x: int, y: int, width: int, height: int
    ) -> np.ndarray:
        """`read`, in the pixels of a level that is made 1, 2, 4 or 8 times smaller."""
        return shrunk(self, level, shrink, x, y, width, height)


class Decoder(Readable):
    """An open slide of one format, in the decoding process. Its errors need not name the file."""

    suffixes: ClassVar[tuple[str, ...]]  # in lower case
    # The lowest is asked first whether it claims a file. A general format comes after special ones.
    turn: ClassVar[int] = 0

    @staticmethod
    @abstractmethod
    def claims(path: Path, signature: bytes) -> bool:
        """Whether it reads this path, whose first four bytes are `signature`."""

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Pixels(Protocol):
    """A decoder as a slide holds it: at a distance."""

    info: SourceInfo

    def apply(self, function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        """`function(readable, *arguments)`, run where the pixels are."""

    def reopen(self) -> bool:
        """Forget all that was read from the files, and say whether `info` is still the same."""

    def close(self) -> None: ...


def shrunk(source: Readable, level: int, shrink: int, *box: int) -> np.ndarray:
    """`read_shrunk` by averaging the level's own pixels."""
    pixels = source.read(level, *(shrink * each for each in box))
    return pixels if shrink == 1 else np.asarray(Image.fromarray(pixels).reduce(shrink))


def on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """RGB from RGB or RGBA. Unscanned areas are transparent, and would otherwise turn black."""
    if pixels.shape[-1] == 3 or pixels[..., 3].min() == 255:
        return pixels[..., :3]
    alpha = pixels[..., 3:] / np.float32(255)
    colour = pixels[..., :3] if premultiplied else pixels[..., :3] * alpha
    return np.rint(colour + 255 * (1 - alpha)).clip(0, 255).astype(np.uint8)


def not_brightfield(found: str) -> SlideError:
    return SlideError(
        f"not an RGB brightfield image: {found}. Fluorescence, z-stacks and greyscale are not "
        "supported; export one focal plane as 8-bit RGB."
    )
