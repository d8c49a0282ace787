"""Recognising a Zarr folder, reading its headers, and listing or sampling its chunks."""

import json
import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.errors import SlideError

ZARR_SUFFIXES = (".zarr", ".ome.zarr")
_IMAGE_KEYS = {"multiscales", "bioformats2raw.layout", "plate"}
_HEADERS = {".zattrs", ".zarray", "zarr.json", "METADATA.ome.xml"}
# Masks and tables leave the scan the same.
_NOT_THE_SCAN = {"labels", "tables"}
_HEADER_BYTES = 16 * 10**6
_SAMPLED_CHUNKS = 512
_CHUNK_NAME = re.compile(r"c?[\d.]*")


def is_zarr(path: Path) -> bool:
    """Whether a folder is a Zarr image: by its ending, or else by its header."""
    with suppress(OSError, SlideError):
        if path.is_dir():
            named = path.name.lower().endswith(ZARR_SUFFIXES)
            return named or not _IMAGE_KEYS.isdisjoint(attributes(path))
    return False


def header(path: Path) -> dict[str, Any]:
    """One of a Zarr folder's JSON files; empty if it is absent."""
    if not path.is_file():
        return {}
    with suppress(ValueError, RecursionError):
        found = json.loads(path.read_bytes()) if path.stat().st_size <= _HEADER_BYTES else None
        if isinstance(found, dict):
            return found
    raise SlideError(f"its Zarr header {path.name} is damaged. Copy or export the folder again.")


def attributes(group: Path) -> dict[str, Any]:
    """A group's OME attributes, where version 0.5 keeps them or where earlier ones do."""
    stated = header(group / "zarr.json").get("attributes") or header(group / ".zattrs")
    found = stated.get("ome", stated) if isinstance(stated, dict) else None
    return found if isinstance(found, dict) else {}


def zarr_files(folder: Path) -> list[Path]:
    """An even sample of each level's chunks, which is all of a small level's; then the headers."""
    headers: list[Path] = []
    levels: list[list[str]] = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(set(subfolders) - _NOT_THE_SCAN)
        if found := sorted(_HEADERS.intersection(names)):
            headers += (Path(parent, name) for name in found)
            levels.append([])
        if levels:
            levels[-1] += (parent + os.sep + n for n in sorted(names) if _CHUNK_NAME.fullmatch(n))
    chunks = (name for level in levels for name in even_sample(level, _SAMPLED_CHUNKS))
    return [*map(Path, chunks), *headers]


def all_chunks(folder: Path) -> dict[str, str]:
    """The path of every chunk or shard, by its name within the folder, in order."""
    chunks = {}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - _NOT_THE_SCAN)
        inside = parent[len(str(folder)) :].replace(os.sep, "/")
        for name in sorted(filter(_CHUNK_NAME.fullmatch, names)):
            chunks[f"{inside}/{name}".lstrip("/")] = parent + os.sep + name
    return chunks


def is_whole_sample(files: list[Path], stored: int) -> bool:
    """Whether `zarr_files` gave all the `stored` chunks, and no array omits one."""
    with suppress(SlideError, LookupError, TypeError, ValueError, ZeroDivisionError):
        arrays = [header(file) for file in files if file.name in (".zarray", "zarr.json")]
        expected = sum(math.prod(_grid_of(each)) for each in arrays if "shape" in each)
        return expected == stored == sum(file.name not in _HEADERS for file in files)
    return False


def _grid_of(array: dict[str, Any]) -> list[int]:
    steps = array.get("chunks") or array["chunk_grid"]["configuration"]["chunk_shape"]
    return [-(-side // step) for side, step in zip(array["shape"], steps, strict=True)]


def even_sample(items: list[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[len(items) * n // count] for n in range(count)]
