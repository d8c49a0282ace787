"""Parsing a DeepZoom .dzi file: its levels, and where each tile lies on disk and in the image."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from ...base import limits
from ...base.errors import SlideError

DZI_SUFFIX, FOLDER_ENDING = ".dzi", "_files"
PROPERTIES_NAME = "vips-properties.xml"
TILE_FORMATS = ("jpeg", "jpg", "png", "webp")
COPY_AGAIN = "Copy or export it again."


class DeepZoomLevel(NamedTuple):
    """One level's folder of tiles, its base pixels per pixel, and its (width, height)."""

    folder: Path
    shrink: int
    size: tuple[int, int]


@dataclass(frozen=True)
class DeepZoomPyramid:
    """The levels that are on disk, from the finest to the first that fits in one tile."""

    levels: tuple[DeepZoomLevel, ...]
    tile_px: int
    overlap: int
    tile_format: str

    def grid(self, level: int) -> tuple[int, int]:
        """A level's columns and rows."""
        return _divided(self.levels[level].size, self.tile_px)

    def tile_path(self, level: int, column: int, row: int) -> Path:
        return self.levels[level].folder / f"{column}_{row}.{self.tile_format}"

    def size_without_overlap(self, level: int, column: int, row: int) -> tuple[int, int]:
        """A tile's (width, height) without its overlap."""
        (width, height), step = self.levels[level].size, self.tile_px
        return min(step, width - column * step), min(step, height - row * step)

    def leading_overlap(self, index: int) -> int:
        """The overlap, in pixels, at the start of a tile in this column or row."""
        return min(self.overlap, index * self.tile_px)

    def fits(self, level: int, column: int, row: int, size: tuple[int, int]) -> bool:
        """Whether a tile may have this size.

        OpenSlide's generator pads tiles beyond the image's edge, and can round reduced ones down.
        """
        reach, short = self.tile_px + self.overlap, int(level > 0)
        return all(
            min(reach, side - index * self.tile_px) - short
            <= found - self.leading_overlap(index)
            <= reach
            for index, side, found in zip((column, row), self.levels[level].size, size, strict=True)
        )


def is_dzi(path: Path) -> bool:
    return path.suffix.lower() == DZI_SUFFIX and not path.is_dir()


def tile_folder(path: Path) -> Path:
    return path.with_name(path.stem + FOLDER_ENDING)


def root_of(path: Path) -> Element:
    """An XML file's root element. A ValueError says what is wrong with the file."""
    if path.stat().st_size > limits.DEEP_ZOOM_XML_BYTES:
        raise ValueError(f"it is over {limits.DEEP_ZOOM_XML_BYTES / 1e6:.0f} MB")
    try:
        return ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, LookupError) as error:  # the second is an unknown encoding
        raise ValueError(str(error)) from error


def read_pyramid(path: Path) -> DeepZoomPyramid:
    """The pyramid of a .dzi file. Its errors do not name that file."""
    try:
        image = root_of(path)
    except ValueError as error:
        raise SlideError(f"its DeepZoom XML cannot be read ({error}). {COPY_AGAIN}") from None
    stated_size = image.find("{*}Size")
    if stated_size is None:
        raise SlideError("its XML has no Size element. Give the .dzi file of one DeepZoom image.")
    width, height = (_number(stated_size, n, 1, limits.SLIDE_SIDE_PX) for n in ("Width", "Height"))
    tile_px = _number(image, "TileSize", 1, limits.DEEP_ZOOM_TILE_PX)
    overlap = _number(image, "Overlap", 0, limits.DEEP_ZOOM_TILE_PX // 2)
    # It becomes part of a path, so only these endings may pass.
    tile_format = image.get("Format", "").strip()
    if tile_format.lower() not in TILE_FORMATS:
        raise SlideError(
            f"its tiles' Format is “{tile_format:.40}”. Export it with JPEG, PNG or WebP tiles."
        )
    levels = _levels(tile_folder(path), (width, height), tile_px)
    return DeepZoomPyramid(levels, tile_px, overlap, tile_format)


def _number(element: Element, name: str, least: int, most: int) -> int:
    text = element.get(name, "").strip()
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise SlideError(
            f"its {name} is {f'“{text:.40}”' if text else 'missing'}, and must be a whole number "
            f"from {least} to {most:,}. {COPY_AGAIN}"
        )
    return int(text)


def _levels(folder: Path, size: tuple[int, int], tile_px: int) -> tuple[DeepZoomLevel, ...]:
    if not folder.is_dir():
        raise SlideError(
            f"its tiles are missing. Put their folder beside it, under the name {folder.name}."
        )
    present = {int(each.name) for each in folder.iterdir() if each.name.isdecimal()}
    to_one_pixel, to_one_tile = ((max(_divided(size, px)) - 1).bit_length() for px in (1, tile_px))
    # The coarsest level is number 0, and libvips's --depth can end at one tile or at the image.
    finest = to_one_pixel if to_one_pixel in present else max(present, default=-1)
    if finest not in (to_one_pixel, to_one_tile, 0):
        raise SlideError(
            f"{folder.name} lacks the finest level of its {size[0]:,} x {size[1]:,} px. "
            f"{COPY_AGAIN}"
        )
    return tuple(
        DeepZoomLevel(folder / str(finest - n), 2**n, _divided(size, 2**n))
        for n in range(to_one_tile + 1)
        if finest - n in present
    )


def _divided(size: tuple[int, int], by: int) -> tuple[int, int]:
    return -(-size[0] // by), -(-size[1] // by)
