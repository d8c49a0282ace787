"""One file of features, and what it says of its patches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import h5py
import numpy as np

from ...base import limits
from ...base.errors import NoTissueError, SlideError
from ...base.units import POWER_AT_1_MPP
from .layout import TRIDENT_GRID

_FARTHEST_PX = 2**24
_WAY_OUT = "Extract this slide's features again."


@dataclass(frozen=True, eq=False)
class Patches:
    """One level of a slide, as another tool's file has it.

    `features` is `[N, D]` float16, and `corners` `[N, 2]` (x, y) in base pixels. None stands for
    what the file does not say. `mpp` is nominal: 0.5 for 20x.
    """

    path: Path
    features: np.ndarray
    corners: np.ndarray | None = None
    side_base_px: int | None = None
    patch_px: int | None = None
    mpp: float | None = None
    slide_size: tuple[int, int] | None = None
    encoder: str = ""


def read_patches(path: Path) -> Patches:
    try:
        features, corners, notes = (_read_pt if path.suffix.lower() == ".pt" else _read_h5)(path)
    except SlideError:
        raise
    except Exception as error:  # torch and HDF5 each have exceptions of many kinds
        raise SlideError(
            f"{path}: not a readable file of features: it is damaged, or holds more than tensors. "
            f"{_WAY_OUT}"
        ) from error
    features = _checked_features(path, features)
    patch_px, power = _number(notes, "patch_size"), _number(notes, "target_magnification")
    if grid := TRIDENT_GRID.fullmatch(path.absolute().parent.parent.name):
        patch_px, power = patch_px or float(grid[2]), power or float(grid[1])
    width, height = _number(notes, "level0_width"), _number(notes, "level0_height")
    return Patches(
        path,
        features,
        None if corners is None else _checked_corners(path, corners, len(features)),
        _side_base_px(notes),
        round(patch_px) if patch_px else None,
        POWER_AT_1_MPP / power if power else None,
        (round(width), round(height)) if width and height else None,
        _encoder_name(path),
    )


def _read_pt(path: Path) -> tuple[np.ndarray, None, dict[str, Any]]:
    import torch

    if is_zipfile(path):
        with ZipFile(path) as archive:
            _require_few(path, (sum(each.file_size for each in archive.infolist()) // 8,))
    # TRIDENT saves a NumPy array. Arrays of objects stay out, as their type is not listed.
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(f"f{n}")) for n in (2, 4, 8))]
    allowed += [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    with torch.serialization.safe_globals(allowed):
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(tensor, np.ndarray):
        _require_few(path, tensor.shape)
        return tensor, None, {}
    if not isinstance(tensor, torch.Tensor):
        raise SlideError(f"{path}: holds a {type(tensor).__name__}, not one tensor. {_WAY_OUT}")
    _require_few(path, tensor.shape)
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy(), None, {}


def _read_h5(path: Path) -> tuple[np.ndarray, np.ndarray | None, dict[str, Any]]:
    with h5py.File(path, "r", locking=False) as file:
        features, coords = (_dataset(path, file, name) for name in ("features", "coords"))
        if features is None:
            raise SlideError(
                f"{path}: has no array called features. Choose the folder of features, not patches."
            )
        if coords is None:
            return features[()], None, {}
        corners = coords[()]
        return features[()], corners, dict(coords.attrs) or _clam_notes(path, corners)


def _dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    link = file.get(name, getlink=True)
    if link is None:
        return None
    if isinstance(link, h5py.ExternalLink) or file[name].is_virtual or file[name].external:
        raise SlideError(f"{path}: its {name} lie in another file, which is not read. {_WAY_OUT}")
    _require_few(path, (*file[name].shape, -(-file[name].dtype.itemsize // 8)))
    return file[name]


def _require_few(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large, since a small file can claim any size."""
    if math.prod(shape) > limits.FEATURE_VALUES:
        raise SlideError(
            f"{path}: holds {math.prod(shape):,} numbers, and the limit is "
            f"{limits.FEATURE_VALUES:,}. {_WAY_OUT}"
        )


def _clam_notes(path: Path, corners: np.ndarray) -> dict[str, Any]:
    """Read the patch size, which CLAM keeps only in the file of its patching step."""
    for folder in path.absolute().parents[1:3]:
        if (patches := folder / "patches" / path.name).is_file():
            with h5py.File(patches, "r", locking=False) as file:
                coords = _dataset(patches, file, "coords")
                if coords is None:
                    return {}
                # CLAM appends batch by batch, so a run that was killed leaves a valid file.
                if len(corners) < len(coords) and np.array_equal(corners, coords[: len(corners)]):
                    raise SlideError(
                        f"{path}: half written: it has only the first {len(corners)} of the "
                        f"{len(coords)} patches in {patches}. {_WAY_OUT}"
                    )
                return dict(coords.attrs)
    return {}


def _side_base_px(notes: Mapping[str, Any]) -> int | None:
    if stated := _number(notes, "patch_size_level0"):
        return round(stated)
    patch_px, downsample = _number(notes, "patch_size"), _number(notes, "downsample")
    return round(patch_px * downsample) if patch_px and downsample else None


def _number(notes: Mapping[str, Any], name: str) -> float | None:
    try:
        value = float(np.ravel(notes[name])[0])
    except (LookupError, TypeError, ValueError):
        return None
    return value if math.isfinite(value) and 0.1 <= value < _FARTHEST_PX else None


def _encoder_name(path: Path) -> str:
    folder = path.absolute().parent
    is_trident = folder.name.startswith("features_") and TRIDENT_GRID.fullmatch(folder.parent.name)
    return folder.name.removeprefix("features_") if is_trident else ""


def _checked_features(path: Path, features: np.ndarray) -> np.ndarray:
    features = np.asarray(features)
    if not features.size:
        raise NoTissueError(
            f"{path}: holds no patches. Check the tool's tissue mask of this slide."
        )
    if features.ndim == 3 and len(features) == 1:
        features = features[0]
    if features.ndim != 2 or features.dtype.kind != "f":
        raise SlideError(
            f"{path}: its features are {features.dtype} of shape {list(features.shape)}, not one "
            "row of real numbers for each patch. Choose patch features, not slide features."
        )
    if len(features) > limits.PATCHES:
        raise SlideError(
            f"{path}: holds {len(features):,} patches, and the limit is {limits.PATCHES:,}. "
            "Extract larger patches."
        )
    with np.errstate(over="ignore"):
        halved = np.ascontiguousarray(features, np.float16)
    if not np.isfinite(halved).all():
        raise SlideError(f"{path}: some features are not finite, or exceed 65,504. {_WAY_OUT}")
    return halved


def _checked_corners(path: Path, corners: np.ndarray, count: int) -> np.ndarray:
    corners = np.asarray(corners)
    if corners.shape != (count, 2) or corners.dtype.kind not in "iuf":
        raise SlideError(
            f"{path}: has {count} patches, but coordinates of shape {list(corners.shape)}. "
            f"{_WAY_OUT}"
        )
    if not ((corners >= 0) & (corners < _FARTHEST_PX) & (corners == np.rint(corners))).all():
        raise SlideError(f"{path}: its coordinates are not whole base pixels. {_WAY_OUT}")
    return corners.astype(np.int64)
