"""Reading past a level's edges and at other sizes. It runs beside the decoder."""

import math

import numpy as np
from PIL import Image

from .source import Box, Readable

_BICUBIC_REACH_PX = 2


def padded(source: Readable, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
    """Read a box of a level, with white for whatever lies outside it."""
    level_width, level_height = source.info.level_sizes[level]
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, level_width), min(y + height, level_height)
    pixels = np.full((height, width, 3), 255, np.uint8)
    if right > left and bottom > top:
        inside = source.read(level, left, top, right - left, bottom - top)
        pixels[top - y : bottom - y, left - x : right - x] = inside
    return pixels


def resampled(source: Readable, level: int, box: Box, size: tuple[int, int]) -> np.ndarray:
    """A box in base pixels, from one level, at `size` (width, height)."""
    along_x, along_y = source.info.downsample(level)
    left, right = box[0] / along_x, max(box[2], box[0] + 1) / along_x
    top, bottom = box[1] / along_y, max(box[3], box[1] + 1) / along_y
    if left.is_integer() and top.is_integer() and (right - left, bottom - top) == size:
        return padded(source, level, int(left), int(top), *size)
    # The margin feeds the filter at the box's edge. It stops at the slide's own edge.
    margin = _BICUBIC_REACH_PX * max((right - left) / size[0], 1)
    level_width, level_height = source.info.level_sizes[level]
    x = math.floor(max(left - margin, min(left, 0)))
    y = math.floor(max(top - margin, min(top, 0)))
    width = math.ceil(min(right + margin, max(right, level_width))) - x
    height = math.ceil(min(bottom + margin, max(bottom, level_height))) - y
    image = Image.fromarray(padded(source, level, x, y, width, height))
    inner = (left - x, top - y, right - x, bottom - y)
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, inner))
