"""Reads arrays from .h5 and .pt files. Each array's size is checked before it is loaded."""

import io
import math
import pickletools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import h5py
import numpy as np

from ...base import limits
from ...base.errors import NoTissueError, SlideError
from ..torch_file import load_torch_file

MAX_COORDINATE_PX = 2**24
EXTRACT_AGAIN = "Extract this slide's features again."
_HEADER_BYTES = 4096


def read_pt(path: Path) -> np.ndarray:
    """Read `[patches, D]` features from a .pt file, without running any code in it."""
    import torch

    if shape := _first_shape(_pickle_start(path)):
        _require_within_limits(path, shape)
    # TRIDENT saves a NumPy array. Arrays of objects stay out, as their type is not listed.
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(f"f{n}")) for n in (2, 4, 8))]
    allowed += [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    with torch.serialization.safe_globals(allowed):
        array = load_torch_file(path)
    if not isinstance(array, np.ndarray | torch.Tensor):
        raise SlideError(f"{path}: holds a {type(array).__name__}, not one tensor. {EXTRACT_AGAIN}")
    _require_within_limits(path, array.shape)
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).detach().numpy()
    return array.reshape(feature_shape(path, array))


def _pickle_start(path: Path) -> bytes:
    if not is_zipfile(path):  # the layout of torch before 1.6
        _require_within_limits(path, (path.stat().st_size // 8,))
        with path.open("rb") as file:
            return file.read(_HEADER_BYTES)
    with ZipFile(path) as archive:
        _require_within_limits(path, (sum(each.file_size for each in archive.infolist()) // 8,))
        name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        with archive.open(name) as member:
            return member.read(_HEADER_BYTES)


def _first_shape(start: bytes) -> tuple[int, ...]:
    """Scan a pickle, without loading it, for its first tuple of two or three integers.

    torch's lazy loading does not help, since a NumPy array's data lies inside the pickle.
    """
    stream = io.BytesIO(start)
    numbers: list[int] = []
    with suppress(ValueError):  # the end of what was read
        while True:  # the old layout has several pickles in a row
            for code, value, _ in pickletools.genops(stream):
                count = {"TUPLE2": 2, "TUPLE3": 3}.get(code.name)
                if count and len(numbers) >= count:
                    return tuple(numbers[-count:])
                is_number = isinstance(value, int) and code.name.startswith(("BININT", "LONG1"))
                numbers = [*numbers, value] if is_number else []  # type: ignore[list-item]
    return ()


def checked_dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    """Return the named array, unread and checked against the limits, or None if it is absent."""
    link = file.get(name, getlink=True)
    if link is None:
        return None
    if isinstance(link, h5py.ExternalLink) or file[name].is_virtual or file[name].external:
        raise SlideError(
            f"{path}: its {name} lie in another file, which is not read. {EXTRACT_AGAIN}"
        )
    _require_within_limits(
        path, (math.prod(file[name].shape) * -(-file[name].dtype.itemsize // 8),)
    )
    _require_within_limits(path, file[name].shape)
    return file[name]


def squeezed_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Remove the axes of length one that batching and pooling leave, as in `[1, N, D]`."""
    if len(shape) <= 2:
        return tuple(shape)
    longer = tuple(side for side in shape if side != 1)
    return (1,) * (2 - len(longer)) + longer


def feature_shape(path: Path, features: np.ndarray | h5py.Dataset) -> tuple[int, ...]:
    """Check that an array has a row of floats for each patch, and return (patches, D)."""
    shape = features.shape
    if not features.size:
        raise NoTissueError(
            f"{path}: holds no patches. Check the tool's tissue mask of this slide."
        )
    if len(squeezed_shape(shape)) != 2 or features.dtype.kind != "f":
        raise SlideError(
            f"{path}: its features are {features.dtype} of shape {list(shape)}, not one "
            "row of real numbers for each patch. Choose patch features, not slide features."
        )
    return squeezed_shape(shape)


def number_attr(attrs: Mapping[str, Any], name: str) -> float | None:
    """Return an attribute's value if it is a plausible size or scale, and otherwise None."""
    try:
        value = float(np.ravel(attrs[name])[0])
    except (LookupError, TypeError, ValueError):
        return None
    return value if math.isfinite(value) and 0.1 <= value < MAX_COORDINATE_PX else None


def text_attr(attrs: Mapping[str, Any], name: str) -> str:
    value = attrs.get(name)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str) else ""


def _require_within_limits(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large, since a small file can claim any size."""
    if math.prod(shape) > limits.FEATURE_VALUES:
        raise SlideError(
            f"{path}: holds {math.prod(shape):,} numbers, and the limit is "
            f"{limits.FEATURE_VALUES:,}. {EXTRACT_AGAIN}"
        )
    if (patches := math.prod(squeezed_shape(shape)[:-1])) > limits.PATCHES:
        raise SlideError(
            f"{path}: holds {patches:,} patches, and the limit is {limits.PATCHES:,}. "
            "Extract larger patches."
        )
