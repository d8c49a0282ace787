"""A folder or zip file of labelled patches, with one folder for each class."""

import io
import logging
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import Image

from napari_ufcmil.base.errors import UfcmilError, some_of
from napari_ufcmil.base.progress import Progress, counted
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import plain
from napari_ufcmil.slide.source import on_white

from ..cohort.classes import classes_named
from .examples import Examples, capacity

_log = logging.getLogger("ufcmil")
_SUFFIXES, _FORMATS = (".jpg", ".jpeg", ".png", ".tif", ".tiff"), ("JPEG", "PNG", "TIFF")
_SIDES_PX = (16, 2048)
_MOST_FILE_BYTES = 64 * 10**6
_FEWEST_PER_CLASS = 20
_LAYOUT = "Give a folder or zip file that holds one folder of JPEG, PNG or TIFF patches per class."
# What zipfile and Pillow raise for a damaged, encrypted or oversized file.
_UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, Image.DecompressionBombError),
)
_Reader = Callable[[PurePosixPath], bytes]


class PatchFolder:
    """The patches' files by class, listed but not yet read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as (names, _):
            found = [name for name in sorted(names) if _is_patch(name)]
        depth = _class_depth(found)
        self._files: dict[str, list[PurePosixPath]] = {}
        for name in found:
            if len(name.parts) <= depth + 1:
                raise UfcmilError(f"{path / name}: lies in no class's folder. {_LAYOUT}")
            self._files.setdefault(name.parts[depth], []).append(name)
        if len(self._files) < 2:
            raise UfcmilError(f"{path}: has no two folders of patches. {_LAYOUT}")
        if len(set(map(plain, self._files))) < len(self._files):
            raise UfcmilError(f"{path}: two folders differ only in case or spacing. Join them.")

    @property
    def side_px(self) -> int:
        with self._opened() as (_, read):
            return len(self._decoded(read, next(iter(self._files.values()))[0]))

    def classes(self, negative: str | None) -> Classes:
        return classes_named(self.path, self._files, negative)

    def read(self, classes: Classes, seed: int, progress: Progress, to_learn: bool) -> Examples:
        """Read the patches, or a sample of each class if they do not fit in memory."""
        files = self._by_label(classes, _FEWEST_PER_CLASS if to_learn else 1)
        with self._opened() as (_, read):
            first = self._decoded(read, files[0][0])
            most, random = capacity(len(first)), np.random.default_rng(seed)
            if sum(map(len, files)) > most:
                _log.info(f"{self.path}: up to {most // len(files):,} patches a class are used.")
                samples = (random.permutation(len(own))[: most // len(files)] for own in files)
                files = [[own[n] for n in sorted(s)] for own, s in zip(files, samples, strict=True)]
            names = [name for own in files for name in own]
            pixels = np.empty((len(names), *first.shape), np.uint8)
            for index, name in enumerate(counted(names, progress, "Reading patches")):
                if (patch := self._decoded(read, name)).shape != first.shape:
                    raise UfcmilError(
                        f"{self.path / name}: is {len(patch)} px wide, and others are "
                        f"{len(first)}. Give patches of one size and scale."
                    )
                pixels[index] = patch
        return Examples(pixels, np.repeat(range(len(files)), list(map(len, files))))

    def _by_label(self, classes: Classes, fewest: int) -> list[list[PurePosixPath]]:
        files = {plain(name): own for name, own in self._files.items()}
        if files.keys() != set(map(plain, classes.names)):
            raise UfcmilError(
                f"{self.path}: its folders are {some_of(list(self._files))}, and the classes are "
                f"{some_of(classes.names)}. Name one folder after each class."
            )
        for name, own in self._files.items():
            if len(own) < fewest:
                raise UfcmilError(
                    f"{self.path}: the class “{name}” has {len(own)} patches, and needs {fewest}. "
                    "Add patches; thousands are usual."
                )
        return [files[plain(name)] for name in classes.names]

    def _decoded(self, read: _Reader, name: PurePosixPath) -> np.ndarray:
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                Image.open(io.BytesIO(read(name)), formats=_FORMATS) as image,
            ):
                fits = image.width == image.height and _SIDES_PX[0] <= image.width <= _SIDES_PX[1]
                if not fits or image.mode not in ("RGB", "RGBA", "P"):
                    raise UfcmilError(
                        f"{self.path / name}: is {image.width} x {image.height} px in mode "
                        f"{image.mode}. Give square colour patches of 16 to 2048 px."
                    )
                mode = "RGBA" if image.has_transparency_data else "RGB"
                return on_white(np.asarray(image.convert(mode)))
        except _UNREADABLE as error:
            raise UfcmilError(
                f"{self.path / name}: cannot be read as an image. Copy it again, or remove it."
            ) from error

    @contextmanager
    def _opened(self) -> Iterator[tuple[list[PurePosixPath], _Reader]]:
        """The names of all files, and a way to read each."""
        try:
            if self.path.is_dir():
                # Unlike rglob, this follows a class's folder that is a link.
                paths = (p for top in self.path.iterdir() for p in (top, *top.rglob("*")))
                names = [PurePosixPath(p.relative_to(self.path).as_posix()) for p in paths]
                yield names, lambda name: _whole((self.path / name).open("rb"))
                return
            with zipfile.ZipFile(self.path) as archive:
                members = {PurePosixPath(each.filename): each for each in archive.infolist()}
                yield list(members), lambda name: _whole(archive.open(members[name]))
        except (OSError, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or "it is no folder or zip file"
            raise UfcmilError(f"{self.path}: cannot be read ({cause}). {_LAYOUT}") from error


def _whole(opened: IO[bytes]) -> bytes:
    with opened:
        return opened.read(_MOST_FILE_BYTES)


def _is_patch(name: PurePosixPath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
    return name.suffix.lower() in _SUFFIXES and not hidden


def _class_depth(names: list[PurePosixPath]) -> int:
    """1 where all lies in one folder above the classes', as in many a zip file; else 0."""
    wrapped = len({name.parts[0] for name in names}) == 1
    return int(wrapped and all(len(name.parts) > 2 for name in names))
