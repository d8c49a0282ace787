"""Reads the tile geometry of STAMP's files, which is in µm and not in a slide's pixels."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import SlideError
from .arrays import EXTRACT_AGAIN, number_attr, text_attr

_DEFAULT_UM, _DEFAULT_PX = 256.0, 224
_MAX_INFO_BYTES = 2**16
_SWAPPED_AXES = (
    "STAMP 1 exchanged x and y where it worked from its cached pictures. Check that the maps lie "
    "on the tissue."
)


class StampTiles(NamedTuple):
    """A file's `[N, 2]` tile corners (x, y), the tiles' side, and warnings about their places."""

    corners_um: np.ndarray
    side_um: float
    side_px: int
    warnings: tuple[str, ...] = ()


def stamp_tiles(path: Path, coords: np.ndarray, attrs: Mapping[str, Any]) -> StampTiles:
    # Version 2.0 calls the side tile_size, and leaves out its pixels.
    in_um = text_attr(attrs, "unit") == "um"
    if side_um := number_attr(attrs, "tile_size_um") or (in_um and number_attr(attrs, "tile_size")):
        return StampTiles(coords, side_um, round(number_attr(attrs, "tile_size_px") or _DEFAULT_PX))
    # Version 1 counts the pixels of a resized slide, whose scale is in a file for the folder.
    info = _read_info(path.with_name("info.json"))
    side_um = number_attr(info, "microns")
    side_px = (
        number_attr(attrs, "tile_size")
        or number_attr(info, "patch_size")
        or _tile_step(coords, attrs)
    )
    if in_um or not side_px or not (side_um or round(side_px) == _DEFAULT_PX):
        raise SlideError(
            f"{path}: is laid out as STAMP's files are, but states neither the size of its tiles "
            f"nor a unit for their coordinates. {EXTRACT_AGAIN}"
        )
    assumed = (
        f"The features state no scale, so tiles are taken as STAMP's usual {_DEFAULT_UM:g} µm."
    )
    warnings = (_SWAPPED_AXES,) if side_um else (assumed, _SWAPPED_AXES)
    side_um = side_um or _DEFAULT_UM
    return StampTiles(coords * (side_um / side_px), side_um, round(side_px), warnings)


def stamp_encoder(attrs: Mapping[str, Any]) -> str:
    """Return the encoder's name, without the version and digests that older STAMP adds to it."""
    return re.sub(r"^STAMP-extract-\d+_[\d-]+_|(-[0-9a-f]{8})+$", "", text_attr(attrs, "extractor"))


def _tile_step(coords: np.ndarray, attrs: Mapping[str, Any]) -> float | None:
    is_stamp_1 = text_attr(attrs, "extractor").startswith("STAMP-extract")
    if is_stamp_1 and not (coords % _DEFAULT_PX).any():
        return _DEFAULT_PX  # even if no two tiles touch
    steps = np.concatenate([np.diff(np.unique(axis)) for axis in coords.T])
    return float(steps.min()) if steps.size else None


def _read_info(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return dict(json.loads(file.read(_MAX_INFO_BYTES)))
    except (OSError, ValueError, TypeError):
        return {}
