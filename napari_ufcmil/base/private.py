"""The cache and the data folder, whose content no other account may read."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs


class PrivateFolder(NamedTuple):
    """A folder of one user's. Its `variable` may name one that holds other files too.

    Only the `entries` are the product's own there, and the rest keeps its permissions.
    """

    variable: str
    default: Callable[..., Path]
    entries: tuple[str, ...]

    @property
    def path(self) -> Path:
        return Path(os.environ.get(self.variable) or self.default("napari-ufcmil", False))

    @property
    def _own(self) -> list[Path]:
        path = self.path
        return [path / name for name in self.entries] if os.environ.get(self.variable) else [path]

    def closed(self) -> Path:
        """The folder's path, after closing whatever lies open in it."""
        for each in self._own:
            close_to_others(each)
        return self.path

    def holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(os.path.realpath(each)) for each in self._own)


CACHE = PrivateFolder(
    "UFCMIL_CACHE",
    platformdirs.user_cache_path,
    (
        "features",
        "overviews",
        "encoders",
        "results",
        "holds",
        "tables",
        "recent.json",
        "viewer.log",
    ),
)
DATA = PrivateFolder(
    "UFCMIL_DATA",
    platformdirs.user_data_path,
    ("ufcmil-reviews", "ufcmil-results", "ufcmil-models", "ufcmil-patients", "seen"),
)


def make_folder_for(path: Path) -> bool:
    """Make the folder in which a file is to lie, and return whether the file is private."""
    homes = [each for each in (CACHE, DATA) if each.holds(path)]
    for home in homes:
        home.path.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    for home in homes:
        home.closed()
    return bool(homes)


def close_to_others(path: Path) -> None:
    with suppress(OSError):  # it is absent or another account's, or its disk has no modes
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & ~0o077)
