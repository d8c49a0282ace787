"""Which files and folders are slides, what they are called, and which files each is made of."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ..base.errors import UfcmilError
from ..base.files import change_stamp, sample_digest, text_digest
from .dicom_series import DICOM_SUFFIXES, is_dicom, series_in, series_of
from .formats import DECODERS

SUFFIXES = tuple(suffix for decoder in DECODERS for suffix in decoder.suffixes)


def is_slide_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def is_slide(path: Path) -> bool:
    """Whether a path is a slide, without opening it. DICOM can be a folder, or have no ending."""
    if path.is_dir():
        with suppress(OSError):
            return _slides_in(path) == [path]
        return False
    return is_slide_name(path.name) or is_dicom(path)


def can_open(path: Path) -> bool:
    """Whether there is something to open as a slide: a file of any name, or a DICOM folder."""
    return path.is_file() or (path.is_dir() and is_slide(path))


def slide_id(name: str) -> str:
    """A file name without its slide extension. Other dots stay."""
    suffix = max(filter(name.lower().endswith, SUFFIXES), key=len, default="")
    return name[: len(name) - len(suffix)] or name


def slide_path(path: Path) -> Path:
    """The one path that stands for a slide, whichever of a DICOM series' files is given."""
    with suppress(OSError):
        if series := series_of(path):
            folder = path if path.is_dir() else path.parent
            return _named(folder) if is_slide(folder) else series.files[0]
    return path


def find_slides(folder: Path) -> list[Path]:
    """The slides in a folder and below it, sorted."""
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder. Check the path.")
    found: list[Path] = []
    visited = set()
    for parent, subfolders, _ in os.walk(folder, onerror=_unlistable, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += map(_named, _slides_in(Path(parent)))
    if not found:
        raise UfcmilError(
            f"{folder}: holds no slides. Choose a folder with {', '.join(SUFFIXES)} files."
        )
    return sorted(found)


def files_of(path: Path) -> list[Path]:
    """Every file that holds part of a slide's scan, the main one first."""
    if series := series_of(path):
        return list(series.scans or series.files)
    if path.suffix.lower() == ".mrxs":
        return [path, *sorted(part for part in path.with_suffix("").glob("*") if part.is_file())]
    if path.suffix.lower() in (".vms", ".vmu") and path.is_file():
        values = (line.partition("=")[2] for line in path.read_text("latin-1").splitlines())
        named = {value.strip() for value in values}
        return [path, *sorted(part for part in path.parent.iterdir() if part.name in named)]
    return [path]


def slide_stamp(path: Path) -> str:
    """A digest that changes when any of a slide's files is rewritten or replaced."""
    return text_digest(*map(change_stamp, files_of(path)))


def slide_digest(path: Path) -> str:
    """A quick digest that tells scans apart. Stored reviews are named by it."""
    with suppress(OSError):
        path = files_of(path)[0]
    return sample_digest(path)


def _slides_in(folder: Path) -> list[Path]:
    """The slides in one folder. If it holds one DICOM series and no more, it is that slide."""
    paths = sorted(path for path in folder.iterdir() if is_slide_name(path.name))
    files = [p for p in paths if p.suffix.lower() not in DICOM_SUFFIXES and not p.is_dir()]
    series = series_in(folder)
    if len(series) == 1 and series[0].scans and not files:
        return [folder]
    return files + [each.files[0] for each in series]


def _named(path: Path) -> Path:
    return path.resolve() if path.name in ("", "..") else path


def _unlistable(error: OSError) -> None:
    logging.getLogger("ufcmil").warning(f"{error.filename}: not searched ({error.strerror}).")
