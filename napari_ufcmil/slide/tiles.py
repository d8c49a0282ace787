"""Assembling a box of pixels from the tiles under it."""

from collections.abc import Callable
from itertools import product

import numpy as np

# The size of each open slide's cache of decoded tiles.
CACHE_BYTES = 96 * 2**20


def tiles_over(start: int, length: int, tile_px: int) -> range:
    """The rows, or the columns, of the tiles that a span of pixels touches."""
    return range(start // tile_px, (start + length - 1) // tile_px + 1)


def tile_grid(size: tuple[int, int], tile_size: tuple[int, int]) -> tuple[int, int]:
    """The (rows, columns) of the tiles that cover an image. Both sizes are (width, height)."""
    return -(-size[1] // tile_size[1]), -(-size[0] // tile_size[0])


def paste(box: np.ndarray, tile: np.ndarray, top: int, left: int) -> None:
    """Copy a tile into `box`, with its corner at (`top`, `left`), cutting off what lies outside."""
    part = tile[max(-top, 0) : box.shape[0] - top, max(-left, 0) : box.shape[1] - left]
    box[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part


def assemble(
    tile_at: Callable[[int, int], np.ndarray | None],
    tile_size: tuple[int, int],
    area: tuple[int, int, int, int],
    channels: int = 3,
) -> np.ndarray:
    """`[height, width, channels]` uint8 pixels of `area`, which is (x, y, width, height).

    `tile_at(row, column)` gives a tile of `tile_size` (width, height), or None to leave it white.
    """
    (x, y, width, height), (step_x, step_y) = area, tile_size
    pixels = np.full((height, width, channels), 255, np.uint8)
    for row, column in product(tiles_over(y, height, step_y), tiles_over(x, width, step_x)):
        if (tile := tile_at(row, column)) is not None:
            paste(pixels, tile, row * step_y - y, column * step_x - x)
    return pixels
