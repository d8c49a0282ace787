"""One pyramid level as a file stores it, and the comparison of two levels' pixels."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image

from ...tiles import tile_grid, tiles_over

# x, y, width, height, in a level's own pixels
Area = tuple[int, int, int, int]

_SPOT_PX, _WINDOW_PX, _WINDOWS_A_SIDE, _COMPARED_WINDOWS = 16, 64, 8, 8
_FINE_WINDOW_PX, _MOST_PIXELS_COMPARED_WHOLE = 1024, 2**22


@dataclass(frozen=True, eq=False)
class StoredLevel:
    """A tiled image. `size` and `tile_size` are (width, height).

    `read` takes an `Area`, and fills in absent tiles as the format does. `stored` is
    `[rows, columns]`, True where the file has a tile; None if it has all.
    """

    read: Callable[[int, int, int, int], np.ndarray]
    size: tuple[int, int]
    tile_size: tuple[int, int]
    stored: np.ndarray | None = None

    @property
    def grid(self) -> np.ndarray:
        """`[rows, columns]` of the tiles inside the image, True where the file has one."""
        shape = tile_grid(self.size, self.tile_size)
        if self.stored is None:
            return np.broadcast_to(True, shape)
        return self.stored[: shape[0], : shape[1]]

    def tile(self, row: int, column: int) -> Area:
        """The part of a tile that lies inside the image."""
        (width, height), (step_x, step_y) = self.size, self.tile_size
        x, y = column * step_x, row * step_y
        return x, y, min(step_x, width - x), min(step_y, height - y)

    def under(self, area: Area) -> tuple[range, range]:
        """The rows and columns of the tiles that an area touches."""
        x, y, width, height = area
        return tiles_over(y, height, self.tile_size[1]), tiles_over(x, width, self.tile_size[0])

    def stored_under(self, area: Area) -> np.ndarray:
        rows, columns = self.under(area)
        return self.grid[rows.start : rows.stop, columns.start : columns.stop]

    def parts(self, area: Area) -> Iterator[tuple[int, int, Area]]:
        """The row and column of each tile under an area, and its part of the area."""
        x, y, width, height = area
        for row, column in product(*self.under(area)):
            left, top, across, down = self.tile(row, column)
            right, bottom = min(left + across, x + width), min(top + down, y + height)
            left, top = max(left, x), max(top, y)
            yield row, column, (left, top, right - left, bottom - top)

    def area_in(self, other: "StoredLevel", area: Area) -> Area:
        """Convert an area to another level's pixels. It keeps at least one pixel."""
        spans = []
        for start, length, own, side in zip(area, area[2:], self.size, other.size, strict=False):
            first = min(round(start * side / own), side - 1)
            spans.append((first, max(round((start + length) * side / own) - first, 1)))
        (x, width), (y, height) = spans
        return x, y, width, height


def inset(area: Area, margin: int) -> Area:
    """Shrink an area by a margin, but to no less than half of each side."""
    x, y, width, height = area
    along_x, along_y = min(margin, width // 4), min(margin, height // 4)
    return x + along_x, y + along_y, width - 2 * along_x, height - 2 * along_y


def colour_differences(fine: StoredLevel, coarse: StoredLevel) -> np.ndarray:
    """The colour differences of small spots, between two levels that should show the same image.

    Large levels are compared where the coarse one has most detail. Absent and damaged tiles are
    skipped.
    """
    side = int(np.clip(_FINE_WINDOW_PX * coarse.size[0] / fine.size[0], _SPOT_PX, _WINDOW_PX))
    is_small = fine.size[0] * fine.size[1] <= _MOST_PIXELS_COMPARED_WHOLE
    seen = [
        (area, pixels)
        for area in _windows(coarse.size, side, None if is_small else _WINDOWS_A_SIDE)
        if (pixels := _read_if_intact(coarse, area)) is not None
    ]
    if not is_small:
        seen = sorted(seen, key=lambda each: -each[1].std((0, 1)).max())[:_COMPARED_WINDOWS]
    found = [np.zeros(1)]
    for area, pixels in seen:
        if (own := _read_if_intact(fine, coarse.area_in(fine, area))) is not None:
            spots = (max(1, area[2] // _SPOT_PX), max(1, area[3] // _SPOT_PX))
            found.append(np.abs(averaged(own, spots) - averaged(pixels, spots)).ravel())
    return np.concatenate(found)


def _windows(size: tuple[int, int], side: int, most: int | None) -> list[Area]:
    width, height = (min(side, each) for each in size)
    xs, ys = (
        np.linspace(0, end - min(side, end), min(-(-end // side), most or end), dtype=int).tolist()
        for end in size
    )
    return [(x, y, width, height) for y, x in product(ys, xs)]


def _read_if_intact(level: StoredLevel, area: Area) -> np.ndarray | None:
    with suppress(Exception):  # a damaged tile is reported when it is analysed
        if level.stored_under(area).all():
            return level.read(*area)
    return None


def averaged(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """RGB pixels reduced to `size` (width, height) by a box filter, as int16."""
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX), np.int16)
