"""Stamps: cheap digests that show whether a slide's files have changed.

- `discovery.slide_stamp` reads only the status of `files_of`. It also changes with a file's mode,
  owner or links.
- `identity_stamp` leaves those out, and samples the content. It reports no false change.
- `whole_stamp` joins both, and covers every tile of a Zarr or DeepZoom slide. It misses no change.

Stamps differ between copies of a slide. `discovery.slide_digest`, of a sample of the content, and
the fingerprint, of all of it, do not, and so identify a slide in stored files.
"""

import hashlib
import os
from pathlib import Path

from ..base.files import change_stamp, change_time, sample_digest, text_digest
from .discovery import files_of
from .multifile.dzi_file import is_dzi
from .multifile.dzi_tiles import all_tiles
from .multifile.zarr_folder import all_chunks, is_zarr

# A file written this recently could change again within its file system's clock tick.
SETTLED_SECONDS = 3


def is_folder_of_tiles(path: Path) -> bool:
    """Whether a slide is Zarr or DeepZoom, of whose files `files_of` gives only a sample."""
    return is_dzi(path) or is_zarr(path)


def tile_files(path: Path) -> dict[str, str]:
    """The path of every tile of a Zarr or DeepZoom slide, keyed by its relative name."""
    return all_tiles(path) if is_dzi(path) else all_chunks(path) if is_zarr(path) else {}


def identity_stamp(path: Path) -> str:
    """A digest that changes only if a slide's files were written to or replaced."""
    stats = {file: file.stat() for file in files_of(path)}
    largest = max(stats, key=lambda file: stats[file].st_size)
    sample = sample_digest(largest) if largest.is_file() else ""
    return text_digest(sample, *((s.st_size, s.st_ino, s.st_mtime_ns) for s in stats.values()))


def whole_stamp(path: Path) -> str:
    """A digest that changes when any file of a slide does, down to each tile."""
    digest = hashlib.sha256(identity_stamp(path).encode())
    digest.update("".join(map(change_stamp, files_of(path))).encode())
    for name, file in tile_files(path).items():
        s = os.stat(file)  # noqa: PTH116 - a Path takes longer to make than this call
        changed = change_time(file, s)
        digest.update(f"{name} {s.st_size} {s.st_ino} {s.st_mtime_ns} {changed}\n".encode())
    return digest.hexdigest()[:32]


def last_change(path: Path) -> float:
    """The time at which any file of a slide, down to each tile, was last written or put there."""
    files = [*map(str, files_of(path)), *tile_files(path).values()]
    statuses = zip(files, map(os.stat, files), strict=True)
    return max(max(s.st_mtime_ns, change_time(file, s)) for file, s in statuses) / 1e9
