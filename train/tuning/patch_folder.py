"""A folder or zip file of labelled patches, with one folder for each class, and maybe splits."""

import io
import logging
import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import Image

from napari_ufcmil.base.errors import UfcmilError, short_list
from napari_ufcmil.base.progress import Progress, with_progress
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.slide.decoder import on_white

from ..cohort.label_table.classes import classes_named
from .labelled_patches import LabelledPatches, capacity
from .patch_layout import (
    LAYOUT,
    TEST,
    TRAIN,
    VALIDATION,
    Files,
    sort_patches,
    split_named,
    wrapper_of,
)

_log = logging.getLogger("ufcmil")
_SUFFIXES, _FORMATS = (".jpg", ".jpeg", ".png", ".tif", ".tiff"), ("JPEG", "PNG", "TIFF")
_SIDES_PX = (16, 2048)
_MOST_FILE_BYTES = 64 * 10**6
_FEWEST_PER_CLASS = 20
_VALIDATION_MEMORY = 0.25
# What zipfile and Pillow raise for a damaged, encrypted or oversized file.
_UNREADABLE = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, Image.DecompressionBombError),
)
_Reader = Callable[[PurePosixPath], bytes]


class PatchFolder:
    """The patches' files by split and class, listed but not yet read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as (names, _):
            found = [name for name in sorted(names) if _is_patch(name)]
        self._splits = sort_patches(path, found)
        self._wrappers = (path.absolute().name, *wrapper_of(found))
        if max(map(len, self._splits.values()), default=0) < 2:
            raise UfcmilError(f"{path}: has no two folders of patches. {LAYOUT}")

    @property
    def side_px(self) -> int:
        with self._opened() as (_, read):
            return len(self._decoded(read, next(iter(self._files(TRAIN).values()))[0]))

    def classes(self, negative: str | None) -> Classes:
        return classes_named(self.path, self._files(TRAIN), negative)

    def has_labelled(self, split: str) -> bool:
        """Whether a split's patches lie in the folders of classes."""
        return split in self._splits and "" not in self._splits[split]

    def read_for_testing(self, classes: Classes, seed: int, progress: Progress) -> LabelledPatches:
        """Read the test split; or all patches, if there are no splits."""
        return self.read_split(TEST if len(self._splits) > 1 else TRAIN, classes, seed, progress)

    def read_for_training(self, classes: Classes, seed: int, progress: Progress) -> LabelledPatches:
        """Read the training split, and warn of patches in it that are named like test patches."""
        files = self._by_label(TRAIN, classes, _FEWEST_PER_CLASS)
        self._log_training_patches(files)
        return self._read_files(files, 1, seed, progress)

    def read_split(
        self, split: str, classes: Classes, seed: int, progress: Progress
    ) -> LabelledPatches:
        share = _VALIDATION_MEMORY if split == VALIDATION else 1
        return self._read_files(self._by_label(split, classes, 1), share, seed, progress)

    def _files(self, split: str) -> Files:
        if split not in self._splits:
            raise UfcmilError(
                f"{self.path}: has the splits {short_list(sorted(self._splits))}, but no {split} "
                f"split. Give the folder of the one to use, or call it {split}."
            )
        return self._splits[split]

    def _log_training_patches(self, files: list[list[PurePosixPath]]) -> None:
        counts = {split: sum(map(len, own.values())) for split, own in self._splits.items()}
        held = [f"{count:,} for {split}" for split, count in counts.items() if split != TRAIN]
        _log.info(
            f"{self.path}: {counts[TRAIN]:,} patches of {short_list(list(self._files(TRAIN)))} are "
            "for training." + f" Not learned from: {', '.join(held)}." * bool(held)
        )
        wrappers = [name for name in self._wrappers if split_named(name) == TEST and not held]
        named = (name.name for own in files for name in own if split_named(name.stem) == TEST)
        if name := next(chain(wrappers, named), None):
            _log.warning(
                f"{self.path}: “{name}” is named like a test split, and is learned from. No "
                "figure on those patches is a fair test. To keep them out, put them in a folder "
                "called test, beside one called train."
            )

    def _read_files(
        self, files: list[list[PurePosixPath]], memory_share: float, seed: int, progress: Progress
    ) -> LabelledPatches:
        """Read each class's `files`, or a sample if they would exceed their share of the memory."""
        with self._opened() as (_, read):
            first = self._decoded(read, files[0][0])
            most = max(round(memory_share * capacity(len(first))), len(files))
            random = np.random.default_rng(seed)
            if sum(map(len, files)) > most:
                _log.info(f"{self.path}: up to {most // len(files):,} patches a class are used.")
                samples = (random.permutation(len(own))[: most // len(files)] for own in files)
                files = [[own[n] for n in sorted(s)] for own, s in zip(files, samples, strict=True)]
            names = [name for own in files for name in own]
            pixels = np.empty((len(names), *first.shape), np.uint8)
            for index, name in enumerate(with_progress(names, progress, "Reading patches")):
                if (patch := self._decoded(read, name)).shape != first.shape:
                    raise UfcmilError(
                        f"{self.path / name}: is {len(patch)} px wide, and others are "
                        f"{len(first)}. Give patches of one size and scale."
                    )
                pixels[index] = patch
        return LabelledPatches(pixels, np.repeat(range(len(files)), list(map(len, files))))

    def _by_label(self, split: str, classes: Classes, fewest: int) -> list[list[PurePosixPath]]:
        folders, where = self._files(split), f" for {split}" * (len(self._splits) > 1)
        if "" in folders:
            raise UfcmilError(f"{self.path / folders[''][0]}: lies in no class's folder. {LAYOUT}")
        files = {normalise_name(name): own for name, own in folders.items()}
        if files.keys() != set(map(normalise_name, classes.names)):
            raise UfcmilError(
                f"{self.path}: its folders{where} are {short_list(list(folders))}, and the classes "
                f"are {short_list(classes.names)}. Name one folder after each class."
            )
        for name, own in folders.items():
            if len(own) < fewest:
                raise UfcmilError(
                    f"{self.path}: the class “{name}” has {len(own)} patches, and needs {fewest}. "
                    "Add patches; thousands are usual."
                )
        return [files[normalise_name(name)] for name in classes.names]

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
    def _opened(self) -> Iterator[tuple[Iterable[PurePosixPath], _Reader]]:
        """The names of all files, and a way to read each. A folder is walked only for its names."""
        try:
            if self.path.is_dir():
                paths = (path.relative_to(self.path) for path in _walk(self.path))
                names = (PurePosixPath(path.as_posix()) for path in paths)
                yield names, lambda name: _read_capped((self.path / name).open("rb"))
                return
            with zipfile.ZipFile(self.path) as archive:
                # Some zip programs of Windows write its own separator.
                listed = archive.infolist()
                members = {PurePosixPath(each.filename.replace("\\", "/")): each for each in listed}
                yield members, lambda name: _read_capped(archive.open(members[name]))
        except (OSError, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or "it is no folder or zip file"
            raise UfcmilError(f"{self.path}: cannot be read ({cause}). {LAYOUT}") from error


def _walk(folder: Path) -> Iterator[Path]:
    """All files below a folder. Links to folders are followed, each once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in names)


def _read_capped(opened: IO[bytes]) -> bytes:
    with opened:
        return opened.read(_MOST_FILE_BYTES)


def _is_patch(name: PurePosixPath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
    return name.suffix.lower() in _SUFFIXES and not hidden
