"""Atomic writes, file digests, and the cache and data folders."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from .errors import UfcmilError

_SAMPLES, _SAMPLE_BYTES = 16, 2**16


def cache_dir() -> Path:
    """Where everything that can be computed again is kept."""
    chosen = os.environ.get("UFCMIL_CACHE")
    return Path(chosen) if chosen else platformdirs.user_cache_path("napari-ufcmil", False)


def data_dir() -> Path:
    """Where the user's own work is kept if it cannot lie beside the slides."""
    chosen = os.environ.get("UFCMIL_DATA")
    return Path(chosen) if chosen else platformdirs.user_data_path("napari-ufcmil", False)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block completes."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "replace"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def require_writable(folder: Path) -> None:
    """Fail now rather than after hours of work."""
    probe = folder / f".{uuid.uuid4().hex}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise _cannot_write(folder, error) from error


def size_if_present(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sample_digest(path: Path) -> str:
    """Tells scans apart at once, by their size and 1 MB of them. Stored reviews are named by it."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(str(size).encode())
            for sample in range(_SAMPLES):
                file.seek(size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    except OSError as error:
        raise UfcmilError(
            f"{path}: cannot be read ({error.strerror}). Check the file and its disk."
        ) from error
    return digest.hexdigest()


def text_digest(*parts: object) -> str:
    """A short name that changes whenever one of the parts does."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def change_stamp(path: Path) -> str:
    """Changes when the file is rewritten or replaced; costs no read."""
    stat = path.stat()
    return text_digest(
        str(path.resolve()), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
    )


def _cannot_write(path: Path, error: OSError) -> UfcmilError:
    return UfcmilError(
        f"{path}: cannot be written ({error.strerror or error}). "
        "Choose a folder that you may write to, on a disk with free space."
    )
