"""Opening a slide and reading it at any µm/px. Positions are base pixels, of its finest level."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from ..base.errors import MissingSlideError, ScaleError
from ..base.files import changed_slide_error, missing_slide_error, unreadable_slide_error
from ..base.settings import Tiling
from ..base.stalled_reads import waiting_for
from .change_detection import identity_stamp, is_folder_of_tiles, last_change, whole_stamp
from .decoder import DecoderHandle
from .discovery import can_open, slide_path, slide_stamp
from .process.pool import DecoderPool
from .resampling import RGB, Channels, padded, patches, resampled, resampled_from_shrunk
from .salvage import DamageTolerantDecoder
from .scale import Scale, has_oblong_pixels, require_plausible, resolve_scale

_BLOCK_PX = 4096
# The x and y of a corner in base pixels, and the µm/px to read at.
Place = tuple[float, float, float]
Finding = TypeVar("Finding")


@dataclass(frozen=True)
class WholeSlide:
    """An open slide.

    Attributes:
        source: The decoder, and the file's metadata as `source.info`.
        stamp, identity: The files' `slide_stamp` and `identity_stamp` when it was opened.
        reading: How regions are resampled; see `Tiling.reading`.
        findings: What `once` has computed, if this slide is `remembering`.
    """

    path: Path
    source: DecoderHandle
    scale: Scale
    stamp: str
    identity: str
    reading: int = 1
    findings: dict[Hashable, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def size(self) -> tuple[int, int]:
        """The slide's (width, height) in base pixels."""
        return self.source.info.level_sizes[0]

    @property
    def mpp(self) -> float:
        """The µm per base pixel; an error if unknown."""
        return self.require_scale()

    def require_scale(self) -> float:
        if self.scale.mpp is None:
            way_out = (
                "Export it with square pixels"
                if has_oblong_pixels(self.source.info)
                else "Give its µm/px: with --mpp, in the label table's mpp column, or in the "
                "viewer's File > Scale"
            )
            raise ScaleError(f"{self.path}: the scale is unknown: {self.scale.note}. {way_out}.")
        return self.scale.mpp

    @property
    def warnings(self) -> list[str]:
        """What anyone who analyses this slide should be told."""
        warnings = [self.scale.note] if self.scale.mpp and self.scale.note else []
        if unread := self.source.info.unread_images:
            warnings.append(describe_unread_images(unread + 1))
        return warnings

    def with_mpp(self, mpp: float | None) -> Self:
        """The same open file at a given scale; None returns to the file's own."""
        return replace(self, scale=resolve_scale(self.source.info, mpp))

    def as_read_for(self, tiling: Tiling) -> Self:
        """The same open file, resampled in the way that a model of this tiling was trained on."""
        return replace(self, reading=tiling.reading)

    def read_quickly(self) -> Self:
        """The same open file, decoded no finer than it must be, and many patches at a time."""
        return replace(self, reading=2)

    def remembering(self) -> Self:
        """The same open file for one analysis, which works out nothing about it twice."""
        return replace(self, findings={}) if self.findings is None else self

    def once(self, find: Callable[[], Finding], *name: Hashable) -> Finding:
        """Call `find`, unless this slide remembers the finding of that name."""
        if self.findings is None:
            return find()
        if (key := (self.scale.mpp, *name)) not in self.findings:
            self.findings[key] = find()
        return self.findings[key]

    def tolerating_damage(self, fill: int = 255) -> tuple[Self, DamageTolerantDecoder]:
        """The same open file, but tolerant of damaged tiles, and the record of the areas lost.

        A lost area gets the grey value `fill`.
        """
        decoder = DamageTolerantDecoder(self.source, fill)
        return replace(self, source=decoder), decoder

    def require_unchanged(self) -> None:
        """Raise if the slide's files have changed since it was opened.

        A change of attributes looks like a rewrite that keeps size and time, and no stamp covers
        every tile. In both cases the decoder is reopened, so that it serves no old pixels.
        """
        unchanged = _stamp(self.path, identity_stamp) == self.identity
        in_doubt = is_folder_of_tiles(self.path) or _stamp(self.path, slide_stamp) != self.stamp
        if not unchanged or (in_doubt and not self.source.reopen()):
            raise changed_slide_error(self.path)

    def is_unchanged_since(self, seconds: float) -> bool:
        """Whether none of the slide's files has been written to since this time."""
        return _stamp(self.path, last_change) < seconds

    def pixel_stamps(self) -> list[str]:
        """Stamps that change with the pixels, for the key of what is cached of them."""
        stamps = [self.stamp, self.identity, self.source.info.correction]
        if is_folder_of_tiles(self.path):  # those stamps cover only a sample of its tiles
            stamps.append(self.once(lambda: _stamp(self.path, whole_stamp), "stamp"))
        return stamps

    def read_region(self, x: float, y: float, mpp: float, size: tuple[int, int]) -> np.ndarray:
        """RGB pixels of `size` (width, height) at `mpp`, from the corner (x, y) in base pixels.

        Whatever lies outside the slide is white.
        """
        return self.read_downsampled(x, y, mpp / self.mpp, size)

    def read_downsampled(
        self, x: float, y: float, downsample: float, size: tuple[int, int]
    ) -> np.ndarray:
        """Like `read_region`, at `downsample` base pixels per output pixel. It needs no scale."""
        width, height = size
        level = self.source.info.level_for(downsample)
        step = self._block_px(level, downsample)
        pixels = np.empty((height, width, 3), np.uint8)
        resample = resampled if self.reading == 1 else resampled_from_shrunk
        for top, left in product(range(0, height, step), range(0, width, step)):
            block = pixels[top : top + step, left : left + step]
            rows, columns = block.shape[:2]
            box = (
                round(x + left * downsample),
                round(y + top * downsample),
                round(x + (left + columns) * downsample),
                round(y + (top + rows) * downsample),
            )
            block[:] = self.source.apply(resample, level, box, (columns, rows))
        return pixels

    def read_patches(
        self, places: Sequence[Place], size: tuple[int, int], channels: Channels = RGB
    ) -> np.ndarray:
        """`[N, height, width, 3]`: `read_region` at each place, in one request if possible.

        With the index of one channel, the others are not resampled, and the last axis is dropped.
        """
        downsamples = {mpp: mpp / self.mpp for _, _, mpp in places}
        levels = {mpp: self.source.info.level_for(each) for mpp, each in downsamples.items()}
        most_px = min(self._block_px(levels[mpp], each) for mpp, each in downsamples.items())
        if self.reading == 1 or max(size) > most_px:
            return np.stack([self.read_region(*place, size) for place in places])[..., channels]
        wanted = [
            (levels[mpp], (x, y, x + size[0] * downsamples[mpp], y + size[1] * downsamples[mpp]))
            for x, y, mpp in places
        ]
        return self.source.apply(patches, wanted, size, channels)

    def read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """Pixels of one of the file's pyramid levels, in that level's own coordinates."""
        return self.source.apply(padded, level, x, y, width, height)

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _block_px(self, level: int, downsample: float) -> int:
        """The most output pixels a side in one read, which bounds memory without a pyramid."""
        return max(1, int(_BLOCK_PX * self.source.info.downsample(level)[0] / max(downsample, 1)))


def open_slide(path: Path, mpp: float | None = None) -> WholeSlide:
    """Open a slide without decoding it. `mpp` overrides the file's µm/px."""
    require_plausible(mpp)
    with waiting_for(path):
        path = slide_path(path)
        present = can_open(path)
    if not present:
        if path.is_dir():
            raise MissingSlideError(f"{path}: this is a folder, not one slide. Check the path.")
        raise missing_slide_error(path)
    stamps = _stamp(path, slide_stamp), _stamp(path, identity_stamp)
    source = DecoderPool(path)
    return WholeSlide(path, source, resolve_scale(source.info, mpp), *stamps)


def describe_unread_images(images_in_file: int) -> str:
    """The warning for a file that holds several scans, of which only one is read."""
    return (
        f"Only the largest of the file's {images_in_file} images is assessed. "
        "If the others hold tissue, export each as a file of its own."
    )


def _stamp(path: Path, stamp_of: Callable[[Path], Finding]) -> Finding:
    try:
        with waiting_for(path):
            return stamp_of(path)
    except OSError as error:
        raise unreadable_slide_error(path, error) from error
