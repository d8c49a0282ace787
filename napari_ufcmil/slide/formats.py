"""Which files are slides, what they are called, and which back end opens each."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

import openslide

from ..errors import MissingSlideError, SlideError, UfcmilError
from .image_source import ImageSource
from .openslide_source import OpenSlideSource
from .scale import require_plausible, resolve_scale
from .slide import Slide
from .source import PixelSource
from .tiff_source import TiffSource

SUFFIXES = (
    *(".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".qptiff"),
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"),
    *(".jpg", ".jpeg", ".png"),
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


def open_slide(path: Path, mpp: float | None = None) -> Slide:
    """Open a slide without decoding it. `mpp` overrides the file's µm/px."""
    require_plausible(mpp)
    if not path.is_file():
        cause = "this is a folder, not a slide" if path.is_dir() else "there is no such file"
        raise MissingSlideError(f"{path}: {cause}. Check the path.")
    try:
        source = _back_end(path)(path)
    except SlideError:
        raise
    except Exception as error:  # each decoder has exceptions of its own
        raise SlideError(
            f"{path}: cannot be opened as a slide ({error}). Copy or export it again."
        ) from error
    return Slide(path, source, resolve_scale(source.info, mpp))


def is_slide_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def slide_id(name: str) -> str:
    """A file name without its slide extension. Other dots stay."""
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)] or name


def find_slides(folder: Path) -> list[Path]:
    """The slides in a folder and below it, sorted."""
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder. Check the path.")
    found: list[Path] = []
    visited = set()
    for parent, subfolders, names in os.walk(folder, onerror=_unlistable, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += [Path(parent, name) for name in names if is_slide_name(name)]
    if not found:
        raise UfcmilError(
            f"{folder}: holds no slides. Choose a folder with {', '.join(SUFFIXES[3:])} files."
        )
    return sorted(found)


def files_of(path: Path) -> list[Path]:
    """Every file that holds part of a slide."""
    if path.suffix.lower() == ".mrxs":
        return [path, *sorted(part for part in path.with_suffix("").glob("*") if part.is_file())]
    if path.suffix.lower() in (".vms", ".vmu"):
        values = (line.partition("=")[2] for line in path.read_text("latin-1").splitlines())
        named = {value.strip() for value in values}
        return [path, *sorted(part for part in path.parent.iterdir() if part.name in named)]
    return [path]


def _unlistable(error: OSError) -> None:
    logging.getLogger("ufcmil").warning(f"{error.filename}: not searched ({error.strerror}).")


def _back_end(path: Path) -> Callable[[Path], PixelSource]:
    with path.open("rb") as file:
        signature = file.read(4)
    # tifffile knows more codecs than OpenSlide's generic reader, and OME pyramids.
    if openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff"):
        return OpenSlideSource
    if signature in _TIFF_SIGNATURES:
        return TiffSource
    # An incomplete MIRAX slide is a JPEG thumbnail, and must not pass for the slide.
    if signature.startswith(_IMAGE_SIGNATURES) and path.suffix.lower() != ".mrxs":
        return ImageSource
    raise SlideError(
        f"{path}: not in a known slide format, or incomplete. Use a scanner format that OpenSlide "
        "reads (with its data folder, if it has one), TIFF, OME-TIFF, JPEG or PNG."
    )
