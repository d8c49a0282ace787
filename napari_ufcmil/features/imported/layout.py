"""Finds the folders and files of features in the output of CLAM, TRIDENT or STAMP."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...base.errors import UfcmilError, short_list

_SUFFIXES = (".h5", ".hdf5", ".pt")
_CLAM = ("h5_files", "pt_files")
TRIDENT_GRID = re.compile(r"(\d+(?:\.\d+)?)x_(\d+)px_\d+px_overlap")


def level_folders(given: Sequence[Path]) -> list[Path]:
    """Return one folder of feature files for each level, found in or below the given folders."""
    folders = [folder for each in given for folder in _levels_in(each)]
    return list({folder.resolve(): folder for folder in folders}.values())


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def feature_id(path: Path) -> str:
    """Return the slide id of a feature file. CLAM names the features of a.ome.tiff a.ome.h5."""
    return re.sub(r"(?i)(?<=.)\.ome$", "", path.stem)


def files_by_id(folder: Path) -> dict[str, Path]:
    """Return a folder's files by slide id. An .h5 is preferred to a .pt, as it has coordinates."""
    files = filter(is_feature_file, folder.iterdir())
    ranked = sorted(files, key=lambda path: _SUFFIXES.index(path.suffix.lower()), reverse=True)
    return dict(sorted({feature_id(path): path for path in ranked}.items()))


def _levels_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder of features. Check the path.")
    for own in (*(folder / name for name in _CLAM), folder):
        if own.is_dir() and files_by_id(own):
            return [own]
    candidates = (*folder.glob("features_*"), *folder.glob("*px_overlap/features_*"))
    found = sorted(each for each in candidates if each.is_dir() and files_by_id(each))
    if not found:
        raise UfcmilError(
            f"{folder}: holds no features. Choose a folder with .h5 or .pt files, with CLAM's "
            "h5_files or pt_files, or with TRIDENT's 20x_256px_0px_overlap/features_<encoder>. "
            "Of STAMP's output, choose the folder that is named after the encoder."
        )
    if len({each.name for each in found}) > 1:
        choices = short_list([each.relative_to(folder).as_posix() for each in found])
        raise UfcmilError(
            f"{folder}: holds features of several encoders: {choices}. Give --features the folder "
            "of one, and repeat it for each further level."
        )
    return found
