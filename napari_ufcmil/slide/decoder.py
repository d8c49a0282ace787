"""The interface that each slide format implements."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np
from PIL import Image

from ..base.errors import SlideError

# left, top, right, bottom in base pixels
Box = tuple[float, float, float, float]
# How many times coarser than requested a pyramid level may be, and still be used.
MOST_COARSER = 1.05


@dataclass(frozen=True)
class SlideMetadata:
    """A slide file's metadata. Sizes are (width, height), and positions are base pixels.

    Attributes:
        level_sizes: The size of each pyramid level, finest first.
        mpp_xy: The µm/px along x and y, as the file states them.
        bounds_origin, bounds_size: The scanned part, for the formats that QuPath crops to it.
        unread_images: The scans and focal planes that are not read. Labels do not count.
        glass_centre: The middle of the glass slide, which may lie outside the image.
        correction: Names the faults that an earlier release made in this file's pixels. It is part
            of cache keys, so that nothing computed from the wrong pixels is reused.
        why_no_scale: Explains an absent `mpp_xy`, where there is more to say.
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
        """The base pixels per pixel of a level, along x and y."""
        (base_width, base_height), (width, height) = self.level_sizes[0], self.level_sizes[level]
        return base_width / width, base_height / height

    def level_for(self, downsample: float) -> int:
        """The coarsest level that is fine enough for `downsample` base pixels per pixel."""
        levels, most = range(len(self.level_sizes)), downsample * MOST_COARSER
        return max((n for n in levels if max(self.downsample(n)) <= most), default=0)


class ImagePyramid(Protocol):
    """An image pyramid whose levels can be read in boxes."""

    info: SlideMetadata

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


class Decoder(ImagePyramid):
    """An open slide of one format, in the decoding process. Its errors need not name the file."""

    suffixes: ClassVar[tuple[str, ...]]  # in lower case
    # Decoders are offered a file in this order, so general formats have higher numbers.
    claim_order: ClassVar[int] = 0

    @staticmethod
    @abstractmethod
    def claims(path: Path, signature: bytes) -> bool:
        """Whether this decoder reads the path, whose first four bytes are `signature`."""

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class DecoderHandle(Protocol):
    """A handle to a `Decoder` that runs in another process."""

    info: SlideMetadata

    def apply(self, function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        """Run `function(decoder, *arguments)` in the decoder's process, and return its pixels."""

    def reopen(self) -> bool:
        """Open the files again with empty caches, and return whether `info` is unchanged."""

    def close(self) -> None: ...


def shrunk(source: ImagePyramid, level: int, shrink: int, *box: int) -> np.ndarray:
    """Implement `read_shrunk` by averaging the level's full-size pixels."""
    pixels = source.read(level, *(shrink * each for each in box))
    return pixels if shrink == 1 else np.asarray(Image.fromarray(pixels).reduce(shrink))


def on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Composite RGBA pixels on white, so that unscanned areas are not black. RGB is unchanged."""
    if pixels.shape[-1] == 3 or pixels[..., 3].min() == 255:
        return pixels[..., :3]
    alpha = pixels[..., 3:] / np.float32(255)
    colour = pixels[..., :3] if premultiplied else pixels[..., :3] * alpha
    return np.rint(colour + 255 * (1 - alpha)).clip(0, 255).astype(np.uint8)


@contextmanager
def closed_on_error(close: Callable[[], object]) -> Iterator[None]:
    """Close a half-opened file if the block raises."""
    try:
        yield
    except Exception:
        close()
        raise


def not_brightfield(found: str) -> SlideError:
    """The error for an image that is not RGB brightfield. `found` says what it is instead."""
    return SlideError(
        f"not an RGB brightfield image: {found}. Fluorescence, z-stacks and greyscale are not "
        "supported; export one focal plane as 8-bit RGB."
    )
