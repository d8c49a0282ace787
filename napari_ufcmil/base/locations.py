"""The folders beside the slides that hold reviews, results, alignments and the viewer's models."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import UfcmilError
from .files import atomic_path, cache_dir, text_digest, write_text
from .user_folders import DATA

REVIEWS, RESULTS, MODELS = "ufcmil-reviews", "ufcmil-results", "ufcmil-models"
ALIGNMENTS = "ufcmil-alignments"


def folders_for(slide: Path, kind: str) -> tuple[Path, Path]:
    """A slide's folder of this `kind`: the one beside it, and the fallback in the data folder."""
    parent = slide.parent.resolve()
    return slide.parent / kind, DATA.path / kind / f"{parent.name}-{text_digest(str(parent))[:8]}"


def write_to_first(slide: Path, paths: Sequence[Path], write: Callable[[Path], None]) -> Path:
    """Write to the first path that allows it, and return that path; or raise the last error."""
    for path in paths[:-1]:
        if path.is_relative_to(slide.parent) and not is_writable_folder(slide.parent):
            continue
        with suppress(UfcmilError):
            write(path)
            return path
    write(paths[-1])
    return paths[-1]


def write_shared(path: Path, text: str) -> None:
    with shared_path(path) as draft:
        draft.write_bytes(text.encode("utf-8", "replace"))


@contextmanager
def shared_path(path: Path) -> Iterator[Path]:
    """`atomic_path` for a file that all who can read the slides can read, whatever the umask."""
    make_shared_folder(path.parent)
    with atomic_path(path) as draft:
        yield draft
        _share_like(draft, path.parent.parent, 0o044)


def make_shared_folder(folder: Path) -> None:
    """Make a folder with its parent's group and permissions, whatever the umask."""
    with suppress(OSError):  # it is there already, or the write that follows says what is wrong
        folder.mkdir()
    _share_like(folder, folder.parent, 0o077)


def _share_like(path: Path, folder: Path, bits: int) -> None:
    """Give a path a folder's group, and its permissions within `bits`. Only the owner can."""
    with suppress(OSError):
        like = folder.stat()
        if path.stat().st_gid != like.st_gid:
            try:
                shutil.chown(path, group=like.st_gid)
            except OSError:  # another group must not get what is meant for that one
                bits &= ~0o070 | (like.st_mode & 0o007) << 3
        path.chmod(path.stat().st_mode | like.st_mode & bits)


def remember_result(slide: Path, folder: Path) -> None:
    """Record in the cache where a slide's result is, so that the viewer finds it."""
    with suppress(UfcmilError):  # only a shortcut: the folder can be opened by hand
        write_text(_pointer(slide), str(folder.absolute()))


def remembered_result(slide: Path) -> Path | None:
    try:
        return Path(_pointer(slide).read_text("utf-8"))
    except (OSError, ValueError):
        return None


def is_writable_folder(folder: Path) -> bool:
    """Whether a folder is there and is not marked read-only, which holds even for root."""
    try:
        mode = folder.stat().st_mode
    except OSError:
        return False
    return os.name == "nt" or bool(mode & 0o222)  # Windows marks customised folders read-only


def _pointer(slide: Path) -> Path:
    return cache_dir() / "results" / text_digest(str(slide.resolve()))
