"""The user's cache and data folders, which other accounts must not be able to read."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs


class PrivateFolder(NamedTuple):
    """A per-user folder, which the environment `variable` can move from its `default` place.

    A folder that the variable names may hold other files. There, only the `entries` are made
    private, and the rest keeps its permissions.
    """

    variable: str
    default: Callable[..., Path]
    entries: tuple[str, ...]

    @property
    def path(self) -> Path:
        return Path(os.environ.get(self.variable) or self.default("napari-ufcmil", False))

    @property
    def _private_paths(self) -> list[Path]:
        path = self.path
        return [path / name for name in self.entries] if os.environ.get(self.variable) else [path]

    def secured_path(self) -> Path:
        """Remove other accounts' permissions from the folder, and return its path."""
        for each in self._private_paths:
            make_private(each)
        return self.path

    def holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(os.path.realpath(each)) for each in self._private_paths)


CACHE = PrivateFolder(
    "UFCMIL_CACHE",
    platformdirs.user_cache_path,
    (
        *("features", "overviews", "encoders", "results", "holds", "stains", "tables"),
        *("recent.json", "viewer.log"),
    ),
)
DATA = PrivateFolder(
    "UFCMIL_DATA",
    platformdirs.user_data_path,
    (
        "ufcmil-reviews",
        "ufcmil-results",
        "ufcmil-models",
        "ufcmil-patients",
        "ufcmil-alignments",
        "seen",
    ),
)


def make_folder_for(path: Path) -> bool:
    """Create a file's parent folder, and return whether the file lies in a private folder."""
    homes = [each for each in (CACHE, DATA) if each.holds(path)]
    for home in homes:
        home.path.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    for home in homes:
        home.secured_path()
    return bool(homes)


def make_private(path: Path) -> None:
    """Remove the permissions of the group and of others, where that is possible."""
    with suppress(OSError):  # it is absent or another account's, or its disk has no modes
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & ~0o077)
