"""Reading a slide although some of its tiles cannot be decoded."""

from collections.abc import Callable, Iterable
from operator import methodcaller

import numpy as np

from ..base.errors import DecodeError, SlideError
from .decoder import Box, DecoderHandle, ImagePyramid, shrunk
from .resampling import padded, resampled

_BLOCK_PX = 128
# Each costs a failed read, and with OpenSlide a new handle.
_MOST_BLOCKS = 1024


class DamageTolerantDecoder(ImagePyramid):
    """Wraps a `DecoderHandle`, and replaces the blocks that cannot be decoded.

    A damaged block of a reduced level is rebuilt from the next finer level. One of the finest level
    gets the grey value `fill`, and is recorded in `lost`. Too much damage is still an error.
    """

    def __init__(self, source: DecoderHandle, fill: int) -> None:
        self._source, self._fill = source, fill
        self._damaged: set[tuple[int, Box]] = set()
        self.info = source.info

    @property
    def lost(self) -> tuple[Box, ...]:
        """The boxes, in base pixels, that could not be decoded so far."""
        return tuple(sorted(box for level, box in self._damaged.copy() if level == 0))

    def still_lost(self, boxes: Iterable[Box]) -> bool:
        """Whether the boxes still cannot be read: a disk may have come back."""
        boxes = list(boxes)
        for left, top, right, bottom in boxes:
            self._blocks(0, int(left), int(top), int(right), int(bottom))
        return set(boxes) <= set(self.lost)

    def apply(self, function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        try:
            return self._source.apply(function, *arguments)
        except DecodeError:
            return function(self, *arguments)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """Read in whole blocks, so that what is lost does not depend on what was asked for."""
        level_width, level_height = self.info.level_sizes[level]
        left, top = x - x % _BLOCK_PX, y - y % _BLOCK_PX
        right = min(x + width + -(x + width) % _BLOCK_PX, level_width)
        bottom = min(y + height + -(y + height) % _BLOCK_PX, level_height)
        return self._blocks(level, left, top, right, bottom)[y - top :, x - left :][:height, :width]

    def read_shrunk(
        self, level: int, shrink: int, x: int, y: int, width: int, height: int
    ) -> np.ndarray:
        """Read an undamaged box exactly as the decoder does, even in a batch with damaged ones."""
        where = (level, shrink, x, y, width, height)
        try:
            return self._source.apply(methodcaller("read_shrunk", *where))
        except DecodeError:
            return shrunk(self, *where)

    def reopen(self) -> bool:
        return self._source.reopen()

    def close(self) -> None:
        self._source.close()

    def _blocks(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        box, width, height = (left, top, right, bottom), right - left, bottom - top
        if (level, box) not in self._damaged:
            try:
                return self._source.apply(padded, level, left, top, width, height)
            except DecodeError as error:
                if max(width, height) > _BLOCK_PX:
                    return self._halves(level, *box)
                self._record_damage(level, box, error)
        if level == 0:
            return np.full((height, width, 3), self._fill, np.uint8)
        in_base = tuple(np.multiply(box, self.info.downsample(level) * 2).tolist())
        return self.apply(resampled, level - 1, in_base, (width, height))

    def _halves(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        wide = right - left > bottom - top
        half = -(-max(right - left, bottom - top) // _BLOCK_PX) // 2 * _BLOCK_PX
        parts = (
            [(left, top, left + half, bottom), (left + half, top, right, bottom)]
            if wide
            else [(left, top, right, top + half), (left, top + half, right, bottom)]
        )
        return np.concatenate([self._blocks(level, *part) for part in parts], int(wide))

    def _record_damage(self, level: int, box: Box, error: DecodeError) -> None:
        self._damaged.add((level, box))
        width, height = self.info.level_sizes[0]
        if len(self._damaged) > _MOST_BLOCKS or area_px(self.lost) > width * height / 2:
            self._damaged.discard((level, box))
            raise SlideError(*error.args) from error


def area_px(boxes: Iterable[Box]) -> float:
    return sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
