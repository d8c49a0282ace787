"""Stamps: cheap digests that show whether a slide's files have changed.

A file's status time moves when it is rewritten, but also with its mode, owner, links and
attributes. `slide_stamp` and `whole_stamp` hold that time, and so miss no change. `identity_stamp`
leaves it out, and so reports no false one.
"""

import hashlib
import os
from pathlib import Path

from ..base.errors import UfcmilError
from ..base.files import change_stamp, sample_digest, text_digest
from .discovery import files_of
from .multifile.dzi_file import is_dzi
from .multifile.dzi_tiles import all_tiles
from .multifile.zarr_folder import all_chunks, is_zarr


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
    try:
        sample = sample_digest(largest) if largest.is_file() else ""
    except UfcmilError as error:
        raise error.__cause__ or error from None
    return text_digest(sample, *((s.st_size, s.st_ino, s.st_mtime_ns) for s in stats.values()))


def whole_stamp(path: Path) -> str:
    """A digest that changes when any file of a slide does, down to each tile."""
    digest = hashlib.sha256(identity_stamp(path).encode())
    digest.update("".join(map(change_stamp, files_of(path))).encode())
    for name, file in tile_files(path).items():
        s = os.stat(file)  # noqa: PTH116 - a Path takes longer to make than this call
        digest.update(f"{name} {s.st_size} {s.st_ino} {s.st_mtime_ns} {s.st_ctime_ns}\n".encode())
    return digest.hexdigest()[:32]
