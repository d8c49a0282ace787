"""Reads label images, which cover a slide or its scanned bounds at any resolution."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
import tifffile
from PIL import Image

from napari_ufcmil.base.errors import UfcmilError, short_list

from ..lesion_grid import LesionGrid, SlideGeometry
from ..options import AnnotationOptions, Origin
from .coverage import coverage

_MAX_PIXELS = 2**28
_MAX_VALUES = 32
_EXPORT_ADVICE = "Export with one value for each class, without smoothing or lossy compression"
_COLOUR = 1 << 24  # marks a packed RGB value, so that it cannot equal a grey value


@dataclass(frozen=True)
class PixelCoding:
    """The pixel values that mean lesion, and those that are ignored."""

    lesion: frozenset[int]
    ignored: frozenset[int]

    def __str__(self) -> str:
        ignored = f", {_listed(self.ignored)} is ignored" if self.ignored else ""
        return f"{_listed(self.lesion) or 'no value'} is lesion{ignored}, the rest is not lesion"


def read_values(path: Path) -> np.ndarray:
    """Read a label image's values; of a pyramid, the finest level that fits in memory."""
    try:
        pixels = _read_png(path) if path.suffix.lower() == ".png" else _read_tiff(path)
    except UfcmilError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Exception as error:  # each decoder has exceptions of its own
        raise UfcmilError(
            f"{path}: cannot be read as a label image ({error}). Export it again as PNG or TIFF."
        ) from error
    if pixels.ndim == 3 and pixels.shape[-1] in (3, 4) and pixels.dtype == np.uint8:
        return _from_colours(pixels)
    if pixels.ndim != 2 or (pixels.dtype.kind == "f" and (pixels % 1 != 0).any()):
        raise UfcmilError(
            f"{path}: not a label image, with one whole number for each pixel. "
            "Export one plane with 0 for the background and 1 for lesion."
        )
    return pixels.astype({"b": np.uint8, "f": np.int32}.get(pixels.dtype.kind, pixels.dtype))


def count_values(path: Path, pixels: np.ndarray) -> Counter[int]:
    """Count the pixels of each value, and refuse an image with too many values."""
    values, counts = np.unique(pixels, return_counts=True)
    if len(values) > _MAX_VALUES:
        raise UfcmilError(
            f"{path}: has {len(values)} different values, too many for labels. {_EXPORT_ADVICE}."
        )
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def choose_coding(masks: AnnotationOptions, pixels: Mapping[int, int]) -> PixelCoding:
    """Decide which values are lesion, from the pixel counts of all images together.

    By default it is the highest value, which an image without lesion does not contain.
    """
    values = set(pixels)
    named = _parse_values(masks.mask_lesion)
    lesion = set()
    ignored = _parse_values(masks.mask_ignore) & values
    if named and not (lesion := named & values):
        raise UfcmilError(
            f"{masks.folder}: no label image has a value that --mask-lesion names. "
            f"Choose from {_listed(values)}."
        )
    if masks.uses_default_ignores and len(values - {0} - ignored) > 1:
        ignored |= {255} & values - lesion
    if not named and (candidates := values - {0} - ignored):
        highest = max(candidates)
        # Lesion may have been drawn in 255, with a rim of greys from smoothing, or stray pixels.
        too_little = pixels.get(255, 0) * (1 if len(candidates) > 3 else 0.01)
        rim = 255 in ignored and pixels[highest] < too_little
        if rim or (len(candidates) > 1 and highest >= 255):
            raise UfcmilError(
                f"{masks.folder}: its label images have the values {_listed(values)}, and it is "
                f"unclear which are lesion. {_EXPORT_ADVICE}, or name them with --mask-lesion."
            )
        lesion = {highest}
    return PixelCoding(frozenset(lesion), frozenset(ignored))


def possible_extents(path: Path, shape: tuple[int, ...], geometry: SlideGeometry) -> list[Origin]:
    """Return what an image of this shape may cover: the slide, its scanned bounds, or either."""
    height, width = shape
    sizes: dict[Origin, tuple[int, int]] = {"slide": geometry.size}
    scan_width, scan_height = _extent(geometry, "bounds")[1].tolist()
    if geometry.has_margin:
        sizes["bounds"] = (scan_width, scan_height)
    # Each side of a reduced image may have been rounded by a pixel.
    alike = [name for name, (x, y) in sizes.items() if abs(width * y - height * x) <= x + y]
    if not alike:
        scan = f", nor of its scanned bounds, {scan_width} x {scan_height} px" * (len(sizes) > 1)
        raise UfcmilError(
            f"{path}: at {width} x {height} px it does not have the shape of its slide, "
            f"{geometry.size[0]} x {geometry.size[1]} px{scan}. Export the whole slide's labels, "
            "at any size."
        )
    return alike[:1] if width > scan_width + 1 else alike


def image_grid(
    path: Path, coding: PixelCoding, geometry: SlideGeometry, covers: Origin = "slide"
) -> LesionGrid:
    """Convert a label image. If it `covers` only the bounds, the rest of the slide is clean."""
    values = read_values(path)
    (height, width), (corner, size) = values.shape, _extent(geometry, covers)
    scale = np.array([width, height]) / size
    (side_x, side_y), (left, above) = geometry.patch_base_px * scale, corner * scale
    lesion, clean = np.zeros((2, *geometry.shape), np.float32)
    patch_edges = np.arange(geometry.shape[1] + 1) * side_x - left
    pixel_edges = np.arange(width + 1)
    for row in range(geometry.shape[0]):
        top, bottom = np.clip([row * side_y - above, (row + 1) * side_y - above], 0, height)
        lines = np.arange(math.floor(top), math.ceil(bottom))
        overlap = np.minimum(lines + 1, bottom) - np.maximum(lines, top)
        is_lesion = np.isin(values[lines], list(coding.lesion))
        is_ignored = np.isin(values[lines], list(coding.ignored))
        for shares, inside in ((lesion, is_lesion), (clean, ~is_lesion & ~is_ignored)):
            running = np.r_[0, np.cumsum(overlap @ inside)]
            shares[row] = np.diff(np.interp(patch_edges, pixel_edges, running)) / (side_x * side_y)
    if covers == "bounds":
        clean += coverage(shapely.box(0, 0, *geometry.size) - geometry.scanned, geometry)
    return LesionGrid(lesion, clean)


def _extent(geometry: SlideGeometry, covers: Origin) -> np.ndarray:
    """The corner (x, y) and the size (width, height) of what an image covers, in base pixels."""
    box = geometry.scanned.bounds if covers == "bounds" else (0, 0, *geometry.size)
    corner, far = np.array(box, int).reshape(2, 2)
    return np.array([corner, far - corner])


def _read_png(path: Path) -> np.ndarray:
    with Image.open(path, formats=("PNG",)) as image:
        if image.mode == "P" and _has_display_palette(image):
            raise UfcmilError(
                f"{path}: its palette gives the value 0 a colour, so that may or may not be the "
                "background. Export it as greyscale, with 0 for the background."
            )
        return np.asarray(image.convert("RGBA") if image.mode == "LA" else image)


def _has_display_palette(image: Image.Image) -> bool:
    """Whether a palette seems meant for display: value 0 is coloured, and another is plain."""
    first, *others = np.reshape(image.getpalette() or (0, 0, 0), (-1, 3)).tolist()
    used = {index for _, index in image.getcolors() or ()}
    plain = ([0, 0, 0], [255, 255, 255])
    return (
        0 in used
        and first not in plain
        and any(n in used and c in plain for n, c in enumerate(others, 1))
    )


def _read_tiff(path: Path) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        fitting = (level for level in file.series[0].levels if level.size <= _MAX_PIXELS)
        if (level := next(fitting, None)) is None:
            raise _too_large(path)
        return level.asarray()


def _from_colours(pixels: np.ndarray) -> np.ndarray:
    """Turn colours into values. Greys are their own, and what is transparent is 0."""
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    values = np.where((red == green) & (red == blue), red, _COLOUR | red << 16 | green << 8 | blue)
    return values * (pixels[..., 3] > 0) if pixels.shape[-1] == 4 else values


def is_pixel_value(word: str) -> bool:
    """Whether an option's item is a number or a #rrggbb colour, and not an outline's name."""
    return bool(re.fullmatch(r"[0-9]+|#[0-9a-fA-F]{6}", word))


def _parse_values(words: Iterable[str]) -> set[int]:
    values = set()
    for word in filter(is_pixel_value, words):
        if word.startswith("#"):
            values.add(int(_from_colours(np.array(list(bytes.fromhex(word[1:]))))))
        else:
            values.add(int(word))
    return values


def _listed(values: Iterable[int]) -> str:
    return short_list([f"#{v ^ _COLOUR:06x}" if v >= _COLOUR else str(v) for v in sorted(values)])


def _too_large(path: Path) -> UfcmilError:
    return UfcmilError(
        f"{path}: too large to read in one piece. Export it reduced, or as a pyramidal TIFF."
    )
