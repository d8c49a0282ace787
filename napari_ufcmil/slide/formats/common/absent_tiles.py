"""Reading a pyramid that lacks tiles, each of which may be glass, recoverable, or lost."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from ....base.errors import DecodeError
from ...decoder import ImagePyramid, SlideMetadata
from ...resampling import resampled
from .level import Area, StoredLevel, averaged, inset

CORRECTION = "absent-tiles"
# Resampling and JPEG carry a neighbour's colour a little way into an empty area.
_BLEED_PX, _SPOT_PX = 2, 4
_LEAST_STAIN, _BLACK, _WHITE = 12, 40, 250
_BLOCK_PX = 4096
# Limits on how much is read while a slide is opened.
_CHECKED_TILES, _SCREENED_PIXELS, _MOST_SCREENED_PIXELS = 16, 2**21, 2**24


class SparsePyramid(ImagePyramid):
    """A pyramid whose absent tiles are filled in, or reported as lost.

    An absent tile of a reduced level is rebuilt from the finer levels, if they have anything there.
    Otherwise it is lost if a coarser level shows tissue in its place, and glass if that shows none.
    Where no level has a tile, `is_suspect(level, row, column)` says whether it is lost. Empty
    reduced levels are left out.
    """

    def __init__(
        self,
        levels: Sequence[StoredLevel],
        is_suspect: Callable[[StoredLevel, int, int], bool] = lambda *_: False,
    ) -> None:
        self.levels = [levels[0], *(level for level in levels[1:] if level.grid.any())]
        self.info = SlideMetadata("", tuple(level.size for level in self.levels))
        self._has_empty_level = len(self.levels) < len(levels)
        self._is_suspect = is_suspect
        self._tile_has_tissue = lru_cache(2**16)(self._check_tile_for_tissue)
        self._is_lost = lru_cache(2**16)(self._check_if_lost)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        own, area = self.levels[level], (x, y, width, height)
        if own.stored is None or own.stored_under(area).all():
            return own.read(*area)
        pixels = np.array(own.read(*area))
        for row, column, part in own.parts(area):
            if own.stored[row, column]:
                continue
            target = pixels[part[1] - y :, part[0] - x :][: part[3], : part[2]]
            if self._has_finer(level, own.tile(row, column)):
                self._rebuild(level, part, target)
            elif self._is_lost(level, row, column):
                left, top, *_ = own.area_in(self.levels[0], own.tile(row, column))
                raise DecodeError(
                    f"part of the image is missing, at x = {left:,} and y = {top:,} px. "
                    "Copy or export the whole slide again."
                )
            elif np.ptp(target[0, 0]) > _LEAST_STAIN:  # glass, of which one channel is absent
                target[:] = 255
        return pixels

    def corrections(self, *others: str) -> str:
        """`SlideMetadata.correction`: the decoder's own corrections, and that for absent tiles.

        Earlier releases took every absent tile for glass.
        """
        own = CORRECTION if self.lacks_reduced_tiles or self.loses_tissue() else ""
        return " ".join(filter(None, (*others, own)))

    @cached_property
    def lacks_reduced_tiles(self) -> bool:
        """Whether a reduced level lacks a tile that its writer cannot have left out as blank."""
        for number, finer in enumerate(self.levels[:-1]):
            if (coarser := self.levels[number + 1]).stored is None:
                continue
            rows, columns = _tiles_over_centres(finer, coarser)
            beneath = np.argwhere(finer.grid & ~coarser.grid[np.ix_(rows, columns)])
            if len(beneath) > 4 * _CHECKED_TILES:
                return True
            if not all(_is_white(finer, finer.tile(*tile)) for tile in beneath.tolist()):
                return True
        return self._has_empty_level

    def loses_tissue(self) -> bool:
        """Whether a quick check of the finest level's most stained absent tiles finds one lost."""
        finest = self.levels[0]
        if finest.stored is None:
            return False
        absent = np.argwhere(~finest.grid)
        if len(absent) > _CHECKED_TILES and (stain := self._stain_by_tile()) is not None:
            stain = stain[tuple(absent.T)]
            absent = absent[np.argsort(-stain, stable=True)[: (stain > _LEAST_STAIN / 2).sum()]]
        with suppress(Exception):  # a damaged tile is reported when it is analysed
            return any(self._is_lost(0, *tile) for tile in absent[:_CHECKED_TILES].tolist())
        return True

    def _has_finer(self, level: int, area: Area) -> bool:
        own, inner = self.levels[level], inset(area, 1)  # rounding shifts a level by a pixel
        return any(f.stored_under(own.area_in(f, inner)).any() for f in self.levels[:level])

    def _rebuild(self, level: int, area: Area, into: np.ndarray) -> None:
        along = self.info.downsample(level)
        side = max(1, int(_BLOCK_PX * self.info.downsample(level - 1)[0] / along[0]))
        blocks = StoredLevel(self.levels[level].read, self.levels[level].size, (side, side))
        for *_, (x, y, width, height) in blocks.parts(area):
            box = (x * along[0], y * along[1], (x + width) * along[0], (y + height) * along[1])
            made = resampled(self, level - 1, box, (width, height))
            into[y - area[1] :, x - area[0] :][:height, :width] = made

    def _check_if_lost(self, level: int, row: int, column: int) -> bool:
        seen = self._tile_has_tissue(level, row, column)
        return self._is_suspect(self.levels[level], row, column) if seen is None else seen

    def _check_tile_for_tissue(self, level: int, row: int, column: int) -> bool | None:
        return self._area_has_tissue(level, self.levels[level].tile(row, column))

    def _area_has_tissue(self, level: int, area: Area) -> bool | None:
        """Whether the nearest coarser levels show tissue in an area; None if none shows it all."""
        if level + 1 == len(self.levels):
            return None
        coarser, seen = self.levels[level + 1], set[bool | None]()
        inner = inset(self.levels[level].area_in(coarser, area), _BLEED_PX)
        for row, column, part in coarser.parts(inner):
            if coarser.grid[row, column]:
                try:
                    seen.add(shows_tissue(coarser.read(*part)))
                    continue
                except Exception:  # a damaged tile shows nothing, and one further up may
                    pass
            # The larger area is asked first, since less of it is its neighbours' colour.
            is_blank = self._tile_has_tissue(level + 1, row, column) is False
            seen.add(False if is_blank else self._area_has_tissue(level + 1, part))
        return True if True in seen else None if None in seen else False

    def _stain_by_tile(self) -> np.ndarray | None:
        """The strongest stain that a small level shows in the place of each finest tile."""
        by_size = {level.size[0] * level.size[1]: level for level in self.levels[1:]}
        fitting = [pixels for pixels in by_size if pixels <= _SCREENED_PIXELS]
        pixels = max(fitting, default=min(by_size, default=0))
        if not 0 < pixels <= _MOST_SCREENED_PIXELS:
            return None
        small, finest = by_size[pixels], self.levels[0]
        with suppress(Exception):  # a damaged tile is reported when it is analysed
            stain = _stain(small.read(0, 0, *small.size))
            for axis, (side, step) in enumerate(zip(finest.size, finest.tile_size, strict=True)):
                starts = np.arange(0, side, step) * small.size[axis] // side
                stain = np.maximum.reduceat(stain, starts, 1 - axis)
            return stain
        return None


class SparseMixin(ImagePyramid):
    """A mixin for decoders whose pixels are read through a `SparsePyramid`."""

    pyramid: SparsePyramid

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        return self.pyramid.read(level, x, y, width, height)


def shows_tissue(pixels: np.ndarray) -> bool:
    """Whether any spot is stained."""
    return bool(_stain(_spots(pixels)).max() > _LEAST_STAIN)


def _stain(pixels: np.ndarray) -> np.ndarray:
    """How far green lies below red or blue; 0 in the black of what was not scanned."""
    red_or_blue = np.maximum(pixels[..., 0], pixels[..., 2]).astype(np.int16)
    return (red_or_blue - pixels[..., 1]) * (red_or_blue > _BLACK)


def _spots(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return averaged(pixels, (max(1, width // _SPOT_PX), max(1, height // _SPOT_PX)))


def _is_white(level: StoredLevel, area: Area) -> bool:
    with suppress(Exception):
        return bool(_spots(level.read(*area)).min() >= _WHITE)
    return False


def _tiles_over_centres(fine: StoredLevel, coarse: StoredLevel) -> tuple[np.ndarray, np.ndarray]:
    """For the rows and the columns of a level's tiles, those of a coarser one's that hold them."""
    found = []
    for side, step, other, other_step in zip(
        fine.size, fine.tile_size, coarse.size, coarse.tile_size, strict=True
    ):
        starts = np.arange(0, side, step)
        centres = (starts + np.minimum(starts + step, side)) / 2
        found.append((centres * other / side // other_step).astype(int))
    return found[1], found[0]
