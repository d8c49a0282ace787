"""Checking that an image's channels are the red, green and blue of a brightfield scan."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np
from PIL import Image

from ...decoder import ImagePyramid, not_brightfield, on_white

_BY_WORD = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
_BLOCK_PX, _BLOCKS_A_SIDE, _LEAST_SIDE_PX = 32, 6, 256

Colour = tuple[int, ...]


def rgb_order(names: Sequence[str], colours: Sequence[Colour]) -> list[int]:
    """The planes that hold red, green and blue: by their names, or their colours, or as stored."""
    words = [tuple(re.findall("[a-z]+", name.lower())) for name in names]
    by_name = [next((_BY_WORD[w] for w in each[::-1] if w in _BY_WORD), -1) for each in words]
    if sorted(by_name) == [0, 1, 2]:
        return np.argsort(by_name).tolist()
    if len(set(words)) > 1:  # names that differ only in a number say nothing
        raise not_brightfield(f"its channels are {', '.join(name or 'unnamed' for name in names)}")
    if len(set(colours)) < 2:
        return [0, 1, 2]
    by_colour = [int(np.argmax(c)) if sorted(c)[1] < max(c) / 2 else -1 for c in colours]
    if sorted(by_colour) != [0, 1, 2]:
        raise not_brightfield("its channels are not coloured red, green and blue")
    return np.argsort(by_colour).tolist()


def require_colour_mode(image: Image.Image, subject: str) -> None:
    """Refuse a Pillow image that is greyscale or CMYK. `subject` is "it is" or the like."""
    if image.mode not in ("RGB", "RGBA", "P"):
        is_grey = Image.getmodebase(image.mode) == "L"
        raise not_brightfield(f"{subject} {'greyscale' if is_grey else image.mode}")


def rgb_pixels(image: Image.Image) -> np.ndarray:
    """A Pillow image as `[height, width, 3]` RGB, with white for what is transparent."""
    return on_white(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))


def require_light_background(source: ImagePyramid) -> None:
    """Refuse fluorescence, whose channels are often shown as red, green and blue too."""
    sizes = source.info.level_sizes
    level = max((n for n, size in enumerate(sizes) if min(size) >= _LEAST_SIDE_PX), default=0)
    width, height = sizes[level]
    side = min(_BLOCK_PX, width, height)
    ys, xs = (np.linspace(0, end - side, _BLOCKS_A_SIDE, dtype=int) for end in (height, width))
    blocks, failure = [], None
    for y, x in product(ys.tolist(), xs.tolist()):
        try:
            blocks.append(source.read(level, x, y, side, side))
        except Exception as error:  # a damaged tile is reported when it is analysed
            failure = error
    if failure and not blocks:
        raise failure
    # What was not scanned is filled with black or white, and shows no background.
    scanned = [block for block in blocks if block.any() and block.min() < 255] or blocks
    pixels = np.reshape(scanned, (-1, 3))
    dark, light = (pixels.max(1) < 50).mean(), (pixels.min(1) > 150).mean()
    if dark > max(light, 0.1) or np.median(pixels.mean(1)) < 100:
        raise not_brightfield("its three channels lie on a dark ground")
