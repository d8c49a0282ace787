"""Which files and folders are slides, what they are called, and which files each is made of."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..base.errors import UfcmilError, short_list
from ..base.files import (
    change_stamp,
    missing_path_error,
    sample_digest,
    text_digest,
    unreadable_slide_error,
)
from ..base.locations import RESULTS, REVIEWS
from .formats import DECODERS
from .multifile.companions import companions_of, parts_beside
from .multifile.dicom_series import DICOM_SUFFIXES, is_dicom, series_in, series_of
from .multifile.dzi_file import DZI_SUFFIX, is_dzi
from .multifile.dzi_tiles import deep_zoom_files, dzi_of, holds_tiles, watched_beside
from .multifile.zarr_folder import ZARR_SUFFIXES, even_sample, is_zarr, zarr_files
from .unsupported_formats import UNREAD_SUFFIXES

# The endings of the formats that are read.
SUFFIXES = tuple(suffix for decoder in DECODERS for suffix in decoder.suffixes)
_LISTED = (*SUFFIXES, *UNREAD_SUFFIXES)
# Labs convert these formats and keep both files. Later groups are less preferred than earlier ones.
_LESS_PREFERRED = (
    (*ZARR_SUFFIXES, ".tf2", ".tf8", ".ptif", ".ptiff"),
    (DZI_SUFFIX,),
    (".vsi", ".isyntax", ".i2syntax"),
    UNREAD_SUFFIXES,
)
_DIGESTED_TILES = 32
_log = logging.getLogger("ufcmil")


def is_slide_name(name: str) -> bool:
    """Whether a name is a slide's, even in a format that is refused."""
    return name.lower().endswith(_LISTED) and not name.startswith(".")


def is_slide(path: Path) -> bool:
    """Whether a path is a slide, without opening it. Zarr is a folder, and DICOM may be."""
    if path.is_dir():
        with suppress(OSError):
            return path in _slides_in(path)
        return False
    return is_slide_name(path.name) or is_dicom(path)


def can_open(path: Path) -> bool:
    """Whether there is something to open as a slide: a file of any name, or a slide's folder."""
    return path.is_file() or (path.is_dir() and is_slide(path))


def slide_id(name: str) -> str:
    """A file name without its slide extension. Other dots stay."""
    suffix = max(filter(name.lower().endswith, _LISTED), key=len, default="")
    return name[: len(name) - len(suffix)] or name


def slide_path(path: Path) -> Path:
    """A slide's canonical path, which is the same whichever file of a DICOM series is given."""
    with suppress(OSError):
        if series := series_of(path):
            folder = path if path.is_dir() else path.parent
            return _named(folder) if is_slide(folder) else series.files[0]
    return path


def find_slides(folder: Path) -> list[Path]:
    """The slides in a folder and below it, sorted."""
    if not folder.is_dir():
        raise missing_path_error(folder, "folder")
    named = _named(folder)
    if dzi := dzi_of(named.absolute().parent if named.name.isdecimal() else named):
        return [dzi]  # for its folder of tiles, or one level of it
    found: list[Path] = []
    visited = set()
    for parent, subfolders, _ in os.walk(folder, onerror=_unlistable, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        if holds_tiles(Path(parent)):
            _log.warning(
                f"{parent}: not searched, since it holds the tiles of a missing .dzi file."
            )
            subfolders.clear()
            continue
        here = _slides_in(Path(parent))
        owned = {part for path in here for part in companions_of(path)}
        found += (_named(path) for path in here if path not in owned)
        owned |= {Path(parent, name) for name in (RESULTS, REVIEWS) if name in subfolders}
        searched = (n for n in subfolders if not (n.startswith(".") or Path(parent, n) in owned))
        subfolders[:] = [] if is_zarr(Path(parent)) else sorted(searched)
    if not found:
        raise UfcmilError(
            f"{folder}: holds no slides. Choose a folder with {', '.join(SUFFIXES)} files."
        )
    return without_converted(sorted(found))


def without_converted(paths: Iterable[Path]) -> list[Path]:
    """Drop each path whose slide id also exists in a preferred format, and warn of it."""
    paths = list(dict.fromkeys(paths))
    best: dict[str, Path] = {}
    for path in sorted(paths, key=_rank):
        best.setdefault(slide_id(path.name).casefold(), path)
    kept, left_out = [], []
    for path in paths:
        preferred = best[slide_id(path.name).casefold()]
        # Two refused files of one id would stop a batch that can read neither.
        is_second_refusal = path != preferred and _rank(path) == len(_LESS_PREFERRED)
        if _rank(path) > _rank(preferred) or is_second_refusal:
            left_out.append(f"{path} (for {preferred})")
        else:
            kept.append(path)
    if left_out:
        _log.warning(
            f"Left out because another file has the same id: {short_list(left_out, 5)}. "
            "If one is a different slide, rename it."
        )
    return kept


def files_of(path: Path) -> list[Path]:
    """Every file that holds part of a slide's scan, the main one first.

    For Zarr and DeepZoom, this is a sample of the tiles.
    """
    if is_dzi(path):
        return deep_zoom_files(path)
    if is_zarr(path):
        return zarr_files(path) or [path]
    if series := series_of(path):
        return list(series.scans or series.files)
    return [path, *parts_beside(path)]


def slide_stamp(path: Path) -> str:
    """A quick digest that changes when any of `files_of` does, if only in its attributes."""
    watched = watched_beside(path) if is_dzi(path) else []
    return text_digest(*map(change_stamp, [*files_of(path), *watched]))


def slide_digest(path: Path) -> str:
    """A quick digest that tells scans apart. Stored reviews are named by it."""
    try:
        files = files_of(path)
        if is_zarr(path) or is_dzi(path):  # any one tile may be the same glass in two slides
            sizes = [file.stat().st_size for file in files]
            return text_digest(sizes, *map(sample_digest, even_sample(files, _DIGESTED_TILES)))
        return sample_digest(files[0])
    except OSError as error:
        raise unreadable_slide_error(path, error) from error


def _slides_in(folder: Path) -> list[Path]:
    """The slides in one folder. It is itself one if it is Zarr, or holds one DICOM series alone."""
    if is_zarr(folder):
        return [folder]
    paths = sorted(path for path in folder.iterdir() if is_slide_name(path.name))
    files = [p for p in paths if p.suffix.lower() not in DICOM_SUFFIXES and not p.is_dir()]
    series = series_in(folder)
    if len(series) == 1 and series[0].scans and all(map(_rank, files)):
        return [folder, *files]
    return files + [each.files[0] for each in series]


def _rank(path: Path) -> int:
    """0 for a preferred format, or else the number of its group in `_LESS_PREFERRED`."""
    name = ZARR_SUFFIXES[0] if is_zarr(path) else path.name.lower()
    return next((n for n, group in enumerate(_LESS_PREFERRED, 1) if name.endswith(group)), 0)


def _named(path: Path) -> Path:
    return path.resolve() if path.name in ("", "..") else path


def _unlistable(error: OSError) -> None:
    _log.warning(f"{error.filename}: not searched ({error.strerror}).")
