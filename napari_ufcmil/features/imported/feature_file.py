"""Reads one .h5 or .pt file of features, with what it states about its patches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...base.errors import SlideError
from ...base.units import POWER_AT_1_MPP
from .arrays import (
    EXTRACT_AGAIN,
    MAX_COORDINATE_PX,
    checked_dataset,
    feature_shape,
    number_attr,
    read_pt,
    squeezed_shape,
    text_attr,
)
from .layout import TRIDENT_GRID
from .stamp import stamp_encoder, stamp_tiles

# The array's name in CLAM and TRIDENT, and then its two names in STAMP.
_FEATURES = ("features", "feats", "patch_embeddings")
# Coordinates in µm are counted in pixels of this size, which are finer than any scanner's.
_FINE_MPP = 1 / 16


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """The contents of one feature file: one level of one slide. None means not stated.

    - `features`: `[N, D]` float16.
    - `corners`: `[N, 2]` top left corners (x, y) in base pixels. These are the slide's own pixels,
      or pixels of `base_mpp` µm if that is set.
    - `side_base_px`, `patch_px`: a patch's side in base pixels, and in the encoder's input.
    - `mpp`: the patches' nominal µm/px, such as 0.5 for 20x.
    - `encoder`: the name that the file states, or else `folder_encoder`, that of its folder.
    - `warnings`: warnings about where the patches lie on the slide.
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
    warnings: tuple[str, ...] = ()


def read_feature_file(path: Path) -> FeatureFile:
    try:
        if path.suffix.lower() == ".pt":
            return _from_clam_or_trident(path, _as_float16(path, read_pt(path)), None, {})
        with h5py.File(path, "r", locking=False) as file:
            return _from_h5(path, file)
    except SlideError:
        raise
    except Exception as error:  # torch and HDF5 each have exceptions of many kinds
        raise SlideError(
            f"{path}: not a readable file of features: it is damaged, or holds more than tensors. "
            f"{EXTRACT_AGAIN}"
        ) from error


def _from_h5(path: Path, file: h5py.File) -> FeatureFile:
    name = next((name for name in _FEATURES if name in file), _FEATURES[0])
    stored, coords = checked_dataset(path, file, name), checked_dataset(path, file, "coords")
    if stored is None:
        raise SlideError(
            f"{path}: has no array called features or feats. Choose the folder of features, not "
            "patches."
        )
    shape = feature_shape(path, stored)
    corners = None if coords is None else _corners(path, coords, shape[0])
    features = _as_float16(path, stored[()].reshape(shape))
    if name != _FEATURES[0] or text_attr(file.attrs, "unit") == "um":
        return _from_stamp(path, features, corners, file.attrs)
    attrs: dict[str, Any] = {}
    if coords is not None and corners is not None:
        attrs = dict(coords.attrs) or _clam_attributes(path, corners)
    patches = _from_clam_or_trident(path, features, corners, attrs)
    named = text_attr(stored.attrs, "encoder")
    # TRIDENT writes "None" for an encoder without a name.
    return patches if named in ("", "None") else replace(patches, encoder=named)


def _from_clam_or_trident(
    path: Path, features: np.ndarray, corners: np.ndarray | None, attrs: Mapping[str, Any]
) -> FeatureFile:
    patch_px = number_attr(attrs, "patch_size")
    power = number_attr(attrs, "target_magnification")
    folder, encoder = path.absolute().parent, ""
    if grid := TRIDENT_GRID.fullmatch(folder.parent.name):
        patch_px, power = patch_px or float(grid[2]), power or float(grid[1])
        if folder.name.startswith("features_"):
            encoder = folder.name.removeprefix("features_")
    width = number_attr(attrs, "level0_width")
    height = number_attr(attrs, "level0_height")
    return FeatureFile(
        path,
        features,
        None if corners is None else _whole_pixels(path, corners),
        _side_base_px(attrs),
        round(patch_px) if patch_px else None,
        POWER_AT_1_MPP / power if power else None,
        (round(width), round(height)) if width and height else None,
        encoder,
        encoder,
    )


def _from_stamp(
    path: Path, features: np.ndarray, coords: np.ndarray | None, attrs: Mapping[str, Any]
) -> FeatureFile:
    if (kind := text_attr(attrs, "feat_type")) not in ("", "tile"):
        raise SlideError(f"{path}: holds {kind} features. Choose the folder of tile features.")
    if coords is None:
        return FeatureFile(path, features, encoder=stamp_encoder(attrs))
    tiles = stamp_tiles(path, coords.astype(np.float64), attrs)
    return FeatureFile(
        path,
        features,
        _whole_pixels(path, np.rint(tiles.corners_um / _FINE_MPP)),
        round(tiles.side_um / _FINE_MPP),
        tiles.side_px,
        tiles.side_um / tiles.side_px,
        encoder=stamp_encoder(attrs),
        base_mpp=_FINE_MPP,
        warnings=tiles.warnings,
    )


def _clam_attributes(path: Path, corners: np.ndarray) -> dict[str, Any]:
    """Read the patch size, which CLAM keeps only in the file of its patching step."""
    for folder in path.absolute().parents[1:3]:
        if (patches := folder / "patches" / path.name).is_file():
            with h5py.File(patches, "r", locking=False) as file:
                coords = checked_dataset(patches, file, "coords")
                if coords is None:
                    return {}
                # CLAM appends batch by batch, so a run that was killed leaves a valid file.
                listed = coords[()].reshape(squeezed_shape(coords.shape))
                if len(corners) < len(listed) and np.array_equal(corners, listed[: len(corners)]):
                    raise SlideError(
                        f"{path}: half written: it has only the first {len(corners)} of the "
                        f"{len(listed)} patches in {patches}. {EXTRACT_AGAIN}"
                    )
                return dict(coords.attrs)
    return {}


def _side_base_px(attrs: Mapping[str, Any]) -> int | None:
    if stated := number_attr(attrs, "patch_size_level0"):
        return round(stated)
    patch_px = number_attr(attrs, "patch_size")
    downsample = number_attr(attrs, "downsample")
    return round(patch_px * downsample) if patch_px and downsample else None


def _as_float16(path: Path, features: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        halved = np.ascontiguousarray(features, np.float16)
    if not np.isfinite(halved).all():
        raise SlideError(f"{path}: some features are not finite, or exceed 65,504. {EXTRACT_AGAIN}")
    return halved


def _corners(path: Path, coords: h5py.Dataset, count: int) -> np.ndarray:
    if squeezed_shape(coords.shape) != (count, 2) or coords.dtype.kind not in "iuf":
        raise SlideError(
            f"{path}: has {count} patches, but coordinates of shape {list(coords.shape)}. "
            f"{EXTRACT_AGAIN}"
        )
    return coords[()].reshape(count, 2)


def _whole_pixels(path: Path, corners: np.ndarray) -> np.ndarray:
    if not ((corners >= 0) & (corners < MAX_COORDINATE_PX) & (corners == np.rint(corners))).all():
        raise SlideError(f"{path}: its coordinates are not whole base pixels. {EXTRACT_AGAIN}")
    return corners.astype(np.int64)
