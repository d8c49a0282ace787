"""Detecting whether tiles hold RGB or YCbCr samples, which a file's tags often get wrong.

libvips tags its YCbCr JPEG 2000 as RGB, and under the same compression code may also write RGB.
DICOM converters copy tiles under either tag. So a few tiles are decoded and examined.
"""

import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

CORRECTION = "ycbcr"
SAMPLED_TILES = 6
_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)
_TO_RGB = np.linalg.inv(_TO_YCBCR)
_NO_COLOUR = np.array([0, 128, 128], np.float32)
_JPEG, CODESTREAM = b"\xff\xd8", b"\xff\x4f\xff\x51"
_SAMPLED_PIXELS = 2**14

Decode = Callable[[bytes], np.ndarray]


class CompressedTile(NamedTuple):
    """A compressed tile, and how much of it lies inside the image."""

    data: bytes
    width: int
    height: int


@dataclass(frozen=True)
class TileColourSpace:
    """The colour space of one level's tiles. `library` is the format's default tile decoder."""

    library: Decode
    ycbcr: bool
    tables: bytes | None = None
    bits: int = 8
    # Whether `library` gives other colours than `decode`.
    misread: bool = False

    def decode(self, data: bytes) -> np.ndarray:
        samples = self._samples(data)
        # imagecodecs converts subsampled JPEG 2000 by itself.
        if not self.ycbcr or _is_subsampled_jpeg_2000(data):
            return samples
        rgb = (samples - _NO_COLOUR * 2 ** (self.bits - 8)) @ _TO_RGB.T
        return np.rint(rgb).clip(0, 2**self.bits - 1).astype(samples.dtype)

    def checked_against(self, tiles: Iterable[CompressedTile]) -> "TileColourSpace":
        """Correct the colour space by the first conclusive tile. Without one, the tags stand."""
        found = self
        for tile in tiles:
            with suppress(Exception):  # a damaged tile is reported when it is read
                found, is_sure = self._inferred_from(tile)
                if is_sure:
                    break
        return found

    def _inferred_from(self, tile: CompressedTile) -> tuple["TileColourSpace", bool]:
        """The colour space that a tile's header and samples suggest, and whether that is sure."""
        stated = _header_says_ycbcr(tile.data)
        if stated == self.ycbcr:
            return self, True
        if _is_subsampled_jpeg_2000(tile.data):
            return replace(self, ycbcr=True), True
        samples = self._samples(tile.data)
        seen = looks_like_ycbcr(samples[: tile.height, : tile.width] / 2 ** (self.bits - 8))
        found = replace(self, ycbcr=next(v for v in (seen, stated, self.ycbcr) if v is not None))
        if found.ycbcr or _is_jpeg(tile.data):
            apart = np.abs(found.decode(tile.data) - self.library(tile.data).astype(np.float32))
            found = replace(found, misread=bool(apart.mean() > 2 ** (self.bits - 8)))
        return found, seen is not None

    def _samples(self, data: bytes) -> np.ndarray:
        import imagecodecs

        if not _is_jpeg(data):
            return self.library(data)
        return imagecodecs.jpeg8_decode(
            data, tables=self.tables, colorspace="RGB", outcolorspace="RGB"
        )


def looks_like_ycbcr(samples: np.ndarray) -> bool | None:
    """Whether brightfield samples from 0 to 255 are YCbCr or RGB; None if that is unclear."""
    pixels = samples.reshape(-1, 3)
    pixels = pixels[:: len(pixels) // _SAMPLED_PIXELS | 1].astype(np.float32)
    pixels = pixels[pixels.max(1) > 8]  # writers fill what was not scanned with zeros
    if not len(pixels):
        return None
    # Light RGB, taken for YCbCr, gives colours that do not exist.
    as_rgb = (pixels - _NO_COLOUR) @ _TO_RGB.T
    if (np.abs(as_rgb - 128).max(1) > 128 + 24).mean() > 0.05:
        return False
    if pixels.std(0).max() < 4:
        luma, blue, red = pixels.mean(0) - _NO_COLOUR
        is_glass = luma > 180 and max(abs(blue), abs(red)) < 10
        return True if is_glass else None
    # Stained tissue varies far more in brightness than in colour.
    if_ycbcr, if_rgb = (
        variance[1:].sum() / (variance[0] + 1)
        for variance in (pixels.var(0), (pixels @ _TO_YCBCR.T).var(0))
    )
    return bool(if_ycbcr < if_rgb) if max(if_ycbcr, if_rgb) > 4 * min(if_ycbcr, if_rgb) else None


def decodes_to_rgb(data: bytes) -> bool:
    """Whether a tile decodes to RGB by itself, as all but a bare JPEG 2000 codestream may."""
    style = data.find(b"\xff\x52", 51, 1024)  # the COD segment, which names a colour transform
    return not data.startswith(CODESTREAM) or data[style + 8 : style + 9] != b"\0"


def _header_says_ycbcr(data: bytes) -> bool | None:
    """Whether a JPEG's own header says YCbCr or RGB; None if neither, or both."""
    try:
        header = JpegImageFile(io.BytesIO(data))
    except (OSError, SyntaxError):
        return None
    transform = header.info.get("adobe_transform")
    is_rgb = transform == 0 or bytes(layer[0] for layer in header.layer) == b"RGB"
    is_subsampled = len({layer[1:3] for layer in header.layer}) > 1
    is_ycbcr = transform == 1 or "jfif" in header.info or is_subsampled
    return None if is_rgb == is_ycbcr else is_ycbcr


def _is_jpeg(data: bytes) -> bool:
    is_jpeg_ls = b"\xff\xf7" in data[:64]
    return data.startswith(_JPEG) and not is_jpeg_ls


def _is_subsampled_jpeg_2000(data: bytes) -> bool:
    # The SIZ segment ends with each component's depth and its steps across and down.
    return data.startswith(CODESTREAM) and data[46:47] > b"\1"
