"""A slide's fingerprint: the digest of its content, which identifies it in stored files.

Release 8f66b44 identified a Zarr slide by a sample of its chunks. Where that is not all of them,
the fingerprint is that digest, a hyphen, and the digest of all chunks.
"""

import hashlib
import os
import time
from collections.abc import Container
from pathlib import Path

from ..base.progress import Progress
from ..base.stalled_reads import waiting_for
from .change_detection import tile_files
from .discovery import files_of
from .multifile.zarr_folder import is_whole_sample, is_zarr

_CHUNK_BYTES = 2**23
_STAGE = "Reading the slide"
_TILES_A_STEP = 256


def fingerprint_in(fingerprint: str, recorded: Container[str]) -> bool:
    """Whether a slide is one of those recorded, by its fingerprint or its 8f66b44 one."""
    return fingerprint in recorded or fingerprint.partition("-")[0] in recorded


def read_fingerprint(slide: Path, progress: Progress) -> str:
    """Digest every byte of a slide."""
    files, tiles = files_of(slide), tile_files(slide)
    sampled = _of_files(slide, files, progress)
    if not tiles or (is_zarr(slide) and is_whole_sample(files, len(tiles))):
        return sampled
    whole = _of_tiles(slide, tiles, sampled, progress)
    return f"{sampled}-{whole}" if is_zarr(slide) else whole


def _of_files(slide: Path, files: list[Path], progress: Progress) -> str:
    digest, done, size = hashlib.sha256(), 0, sum(map(os.path.getsize, files))
    for path in files:
        with waiting_for(slide) as wait, path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                wait.since = time.monotonic()
                progress(_STAGE, done, size)
                digest.update(chunk)
                done += len(chunk)
    return digest.hexdigest()


def _of_tiles(slide: Path, tiles: dict[str, str], start: str, progress: Progress) -> str:
    digest = hashlib.sha256(start.encode())
    with waiting_for(slide) as wait:
        for done, (name, path) in enumerate(tiles.items()):
            if not done % _TILES_A_STEP:
                progress(_STAGE, done, len(tiles))
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs more
                size = os.fstat(file.fileno()).st_size
                digest.update(f"{name} {size}\n".encode())
                while size > 0 and (chunk := file.read(min(size, _CHUNK_BYTES))):
                    wait.since = time.monotonic()
                    digest.update(chunk)
                    size -= len(chunk)
    return digest.hexdigest()
