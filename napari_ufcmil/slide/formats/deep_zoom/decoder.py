"""DeepZoom slides: NAME.dzi, with a file for each tile in NAME_files."""

from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from ....base.errors import DecodeError, SlideError
from ...decoder import Decoder, SlideMetadata
from ...multifile.dzi_file import COPY_AGAIN, DZI_SUFFIX, is_dzi, read_pyramid, tile_folder
from ...multifile.dzi_tiles import sampled_tiles
from ...tiles import CACHE_BYTES, assemble
from ..common.channels import require_colour_mode, rgb_pixels
from .properties import with_properties

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP")
_UNDECODABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
# Glass is bright in every channel, and no spot of it is much darker than the rest. A spot has
# several pixels, since JPEG leaves ripples beside tissue.
_DARKEST_GLASS, _MOST_DARKER, _SPOT_PX = 235, 12, 4


class DeepZoomDecoder(Decoder):
    suffixes = (DZI_SUFFIX,)

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        return is_dzi(path)

    def __init__(self, path: Path) -> None:
        self._pyramid = pyramid = read_pyramid(path)
        self._folder = tile_folder(path)
        if not any(sampled_tiles(pyramid)):
            raise SlideError(
                f"{self._folder.name} holds no .{pyramid.tile_format} tiles. {COPY_AGAIN}"
            )
        self._require_colour()
        sizes = tuple(level.size for level in pyramid.levels)
        self.info = with_properties(SlideMetadata("deepzoom", sizes), self._folder)
        capacity = CACHE_BYTES // (3 * (pyramid.tile_px + 2 * pyramid.overlap) ** 2)
        self._tile = lru_cache(max(4, min(capacity, 4096)))(self._decoded)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        def tile_at(row: int, column: int) -> np.ndarray:
            try:
                return self._tile(level, column, row)
            except FileNotFoundError:
                return self._absent_tile(level, column, row)

        step = self._pyramid.tile_px
        return assemble(tile_at, (step, step), (x, y, width, height))

    def close(self) -> None:
        self._tile.cache_clear()

    def _decoded(self, level: int, column: int, row: int) -> np.ndarray:
        """A tile without its overlap."""
        import simplejpeg

        def require_fit(width: int, height: int) -> None:  # before it takes any memory
            if not self._pyramid.fits(level, column, row, (width, height)):
                raise ValueError(f"its {width} x {height} px do not fit the .dzi file")

        data = self._pyramid.tile_path(level, column, row).read_bytes()
        try:
            if data.startswith(b"\xff\xd8"):  # Pillow would paint over a JPEG's damage
                require_fit(*simplejpeg.decode_jpeg_header(data)[1::-1])
                tile = simplejpeg.decode_jpeg(data)
            else:
                with Image.open(BytesIO(data), formats=_PILLOW_FORMATS) as image:
                    require_fit(*image.size)
                    tile = rgb_pixels(image)
        except _UNDECODABLE as error:
            cause = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise DecodeError(
                f"its tile {self._name(level, column, row)} cannot be decoded ({cause}). "
                f"{COPY_AGAIN}"
            ) from None
        width, height = self._pyramid.size_without_overlap(level, column, row)
        left, top = self._pyramid.leading_overlap(column), self._pyramid.leading_overlap(row)
        if tile.shape[0] < top + height or tile.shape[1] < left + width:
            tile = np.pad(tile, ((0, 1), (0, 1), (0, 0)), "edge")
        return tile[top : top + height, left : left + width]

    def _absent_tile(self, level: int, column: int, row: int) -> np.ndarray:
        """An absent tile as glass, but only if a coarser level shows glass there.

        libvips's --skip-blanks leaves tiles out without a record, just as a broken copy does.
        """
        above = self._area_in_coarser_level(level, column, row)
        if above is None or (glass := _glass_colour(above)) is None:
            raise DecodeError(
                f"its tile {self._name(level, column, row)} is missing. Copy it again, or export "
                "it without --skip-blanks."
            )
        width, height = self._pyramid.size_without_overlap(level, column, row)
        return np.broadcast_to(glass, (height, width, 3))

    def _area_in_coarser_level(self, level: int, column: int, row: int) -> np.ndarray | None:
        """A tile's area in the nearest coarser level that has it."""
        levels, step = self._pyramid.levels, self._pyramid.tile_px
        for coarser in range(level + 1, len(levels)):
            ratio = levels[coarser].shrink // levels[level].shrink
            with suppress(FileNotFoundError):
                tile = self._tile(coarser, column // ratio, row // ratio)
                rows, columns = (
                    slice(n % ratio * step // ratio, -(-(n % ratio + 1) * step // ratio))
                    for n in (row, column)
                )
                return tile[rows, columns]
        return None

    def _require_colour(self) -> None:
        """Judge by the coarsest level, since an optimiser may store a tile of glass as grey."""
        path = self._pyramid.tile_path(-1, 0, 0)
        with suppress(*_UNDECODABLE), Image.open(path, formats=_PILLOW_FORMATS) as image:
            require_colour_mode(image, "its tiles are")

    def _name(self, level: int, column: int, row: int) -> Path:
        return self._pyramid.tile_path(level, column, row).relative_to(self._folder.parent)


def _glass_colour(pixels: np.ndarray) -> np.ndarray | None:
    """The colour of pixels that show nothing but glass."""
    spots = Image.fromarray(pixels).reduce(_SPOT_PX)
    colour, brightness = np.median(np.asarray(spots), (0, 1)), np.asarray(spots.convert("L"))
    even = np.median(brightness) - brightness.min() <= _MOST_DARKER
    return colour.astype(np.uint8) if even and colour.min() >= _DARKEST_GLASS else None
