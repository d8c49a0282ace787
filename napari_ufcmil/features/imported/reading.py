"""One file of features, and what it says of its patches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...base.errors import SlideError
from ...base.units import POWER_AT_1_MPP
from .arrays import FARTHEST_PX, WAY_OUT, dataset, number, read_pt, require_rows, table_shape, text
from .layout import TRIDENT_GRID
from .stamp import stamp_encoder, stamp_tiles

# CLAM's and TRIDENT's name, and then STAMP's.
_FEATURES = ("features", "feats", "patch_embeddings")
# Coordinates in µm are counted in pixels of this size, which are finer than any scanner's.
_FINE_MPP = 1 / 16


@dataclass(frozen=True, eq=False)
class Patches:
    """One level of a slide, as another tool's file has it.

    `features` is `[N, D]` float16, and `corners` `[N, 2]` (x, y) in base pixels: the slide's own,
    or pixels of `base_mpp` µm. None stands for what the file does not say. `mpp` is nominal: 0.5
    for 20x. `encoder` is the file's own word for it, or else `folder_encoder`. `doubts` concern
    the patches' places on a slide.
    """

    path: Path
    features: np.ndarray
    corners: np.ndarray | None = None
    side_base_px: int | None = None
    patch_px: int | None = None
    mpp: float | None = None
    slide_size: tuple[int, int] | None = None
    encoder: str = ""
    folder_encoder: str = ""
    base_mpp: float | None = None
    doubts: tuple[str, ...] = ()


def read_patches(path: Path) -> Patches:
    try:
        if path.suffix.lower() == ".pt":
            return _patches(path, _halved(path, read_pt(path)), None, {})
        with h5py.File(path, "r", locking=False) as file:
            return _from_h5(path, file)
    except SlideError:
        raise
    except Exception as error:  # torch and HDF5 each have exceptions of many kinds
        raise SlideError(
            f"{path}: not a readable file of features: it is damaged, or holds more than tensors. "
            f"{WAY_OUT}"
        ) from error


def _from_h5(path: Path, file: h5py.File) -> Patches:
    name = next((name for name in _FEATURES if name in file), _FEATURES[0])
    stored, coords = dataset(path, file, name), dataset(path, file, "coords")
    if stored is None:
        raise SlideError(
            f"{path}: has no array called features or feats. Choose the folder of features, not "
            "patches."
        )
    shape = require_rows(path, stored)
    corners = None if coords is None else _corners(path, coords, shape[0])
    features = _halved(path, stored[()].reshape(shape))
    if name != _FEATURES[0] or text(file.attrs, "unit") == "um":
        return _from_stamp(path, features, corners, file.attrs)
    notes: dict[str, Any] = {}
    if coords is not None and corners is not None:
        notes = dict(coords.attrs) or _clam_notes(path, corners)
    patches, named = _patches(path, features, corners, notes), text(stored.attrs, "encoder")
    # TRIDENT writes "None" for an encoder without a name.
    return patches if named in ("", "None") else replace(patches, encoder=named)


def _patches(
    path: Path, features: np.ndarray, corners: np.ndarray | None, notes: Mapping[str, Any]
) -> Patches:
    patch_px, power = number(notes, "patch_size"), number(notes, "target_magnification")
    folder, encoder = path.absolute().parent, ""
    if grid := TRIDENT_GRID.fullmatch(folder.parent.name):
        patch_px, power = patch_px or float(grid[2]), power or float(grid[1])
        if folder.name.startswith("features_"):
            encoder = folder.name.removeprefix("features_")
    width, height = number(notes, "level0_width"), number(notes, "level0_height")
    return Patches(
        path,
        features,
        None if corners is None else _whole_pixels(path, corners),
        _side_base_px(notes),
        round(patch_px) if patch_px else None,
        POWER_AT_1_MPP / power if power else None,
        (round(width), round(height)) if width and height else None,
        encoder,
        encoder,
    )


def _from_stamp(
    path: Path, features: np.ndarray, coords: np.ndarray | None, notes: Mapping[str, Any]
) -> Patches:
    if (kind := text(notes, "feat_type")) not in ("", "tile"):
        raise SlideError(f"{path}: holds {kind} features. Choose the folder of tile features.")
    if coords is None:
        return Patches(path, features, encoder=stamp_encoder(notes))
    tiles = stamp_tiles(path, coords.astype(np.float64), notes)
    return Patches(
        path,
        features,
        _whole_pixels(path, np.rint(tiles.corners_um / _FINE_MPP)),
        round(tiles.side_um / _FINE_MPP),
        tiles.side_px,
        tiles.side_um / tiles.side_px,
        encoder=stamp_encoder(notes),
        base_mpp=_FINE_MPP,
        doubts=tiles.doubts,
    )


def _clam_notes(path: Path, corners: np.ndarray) -> dict[str, Any]:
    """Read the patch size, which CLAM keeps only in the file of its patching step."""
    for folder in path.absolute().parents[1:3]:
        if (patches := folder / "patches" / path.name).is_file():
            with h5py.File(patches, "r", locking=False) as file:
                coords = dataset(patches, file, "coords")
                if coords is None:
                    return {}
                # CLAM appends batch by batch, so a run that was killed leaves a valid file.
                listed = coords[()].reshape(table_shape(coords.shape))
                if len(corners) < len(listed) and np.array_equal(corners, listed[: len(corners)]):
                    raise SlideError(
                        f"{path}: half written: it has only the first {len(corners)} of the "
                        f"{len(listed)} patches in {patches}. {WAY_OUT}"
                    )
                return dict(coords.attrs)
    return {}


def _side_base_px(notes: Mapping[str, Any]) -> int | None:
    if stated := number(notes, "patch_size_level0"):
        return round(stated)
    patch_px, downsample = number(notes, "patch_size"), number(notes, "downsample")
    return round(patch_px * downsample) if patch_px and downsample else None


def _halved(path: Path, features: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        halved = np.ascontiguousarray(features, np.float16)
    if not np.isfinite(halved).all():
        raise SlideError(f"{path}: some features are not finite, or exceed 65,504. {WAY_OUT}")
    return halved


def _corners(path: Path, coords: h5py.Dataset, count: int) -> np.ndarray:
    if table_shape(coords.shape) != (count, 2) or coords.dtype.kind not in "iuf":
        raise SlideError(
            f"{path}: has {count} patches, but coordinates of shape {list(coords.shape)}. {WAY_OUT}"
        )
    return coords[()].reshape(count, 2)


def _whole_pixels(path: Path, corners: np.ndarray) -> np.ndarray:
    if not ((corners >= 0) & (corners < FARTHEST_PX) & (corners == np.rint(corners))).all():
        raise SlideError(f"{path}: its coordinates are not whole base pixels. {WAY_OUT}")
    return corners.astype(np.int64)
