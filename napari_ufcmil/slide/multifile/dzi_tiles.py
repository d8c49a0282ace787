"""Listing and sampling a DeepZoom slide's tile files, and skipping them in searches."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...base.errors import SlideError
from .dzi_file import (
    DZI_SUFFIX,
    FOLDER_ENDING,
    PROPERTIES_NAME,
    TILE_FORMATS,
    DeepZoomPyramid,
    read_pyramid,
    tile_folder,
)

_SAMPLED_TILES = 64
_TILE_NAME = re.compile(r"\d+_\d+\.\w+")


def sampled_tiles(pyramid: DeepZoomPyramid) -> Iterator[Path]:
    """An even sample of each level's tiles, and all of a small level's. No folder is listed."""
    for level in range(len(pyramid.levels)):
        columns, rows = pyramid.grid(level)
        count = min(columns * rows, _SAMPLED_TILES)
        places = (divmod(columns * rows * n // count, rows) for n in range(count))
        yield from filter(Path.is_file, (pyramid.tile_path(level, *place) for place in places))


def deep_zoom_files(path: Path) -> list[Path]:
    """The .dzi file, and a sample of its tiles."""
    with suppress(SlideError):  # it is reported when the slide is opened
        return [path, *sampled_tiles(read_pyramid(path))]
    return [path]


def watched_beside(path: Path) -> list[Path]:
    """The file with the scale, and the levels' folders, which change as tiles come and go."""
    watched = [tile_folder(path) / PROPERTIES_NAME]
    with suppress(SlideError):
        watched += [level.folder for level in read_pyramid(path).levels]
    return list(filter(Path.exists, watched))


def all_tiles(path: Path) -> dict[str, str]:
    """The path of every tile, by its name within the folder of tiles, in order."""
    tiles: dict[str, str] = {}
    for folder in sorted(tile_folder(path).glob("[0-9]*/")):
        level = folder.name
        with os.scandir(folder) as entries:
            found = (each for each in entries if _TILE_NAME.fullmatch(each.name) and each.is_file())
            tiles.update(sorted((f"{level}/{tile.name}", tile.path) for tile in found))
    return tiles


def dzi_of(folder: Path) -> Path | None:
    """The .dzi file whose tiles a folder holds."""
    if not folder.name.endswith(FOLDER_ENDING):
        return None
    stem = folder.name.removesuffix(FOLDER_ENDING)
    names = (stem + DZI_SUFFIX, stem + DZI_SUFFIX.upper())
    return next(filter(os.path.isfile, map(folder.with_name, names)), None)


def holds_tiles(folder: Path) -> bool:
    """Whether a folder is a DeepZoom slide's, even if its .dzi file is gone."""
    signs = (PROPERTIES_NAME, *(f"0/0_0.{each}" for each in TILE_FORMATS))
    return folder.name.endswith(FOLDER_ENDING) and (
        dzi_of(folder) is not None or any(map(os.path.isfile, map(folder.joinpath, signs)))
    )


def walk_skipping_tiles(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder and its file names, as `os.walk` does, but skip folders of tiles."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not holds_tiles(Path(parent, name))]
        yield Path(parent), names
