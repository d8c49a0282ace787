"""Listing the folders that hold reviews, and parsing the names of their files."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...base.errors import UfcmilError
from ...base.locations import REVIEWS, folders_for
from ...base.user_folders import DATA
from ...slide.multifile.dzi_tiles import walk_skipping_tiles
from ..reads import CONSENSUS, TRAIL, UNNAMED
from .log_format import LOG_SUFFIX, describe_unreadable

_OWNER = rf"(?:\.(?P<owner>(?:{TRAIL})?by-[0-9a-f]{{8}}|{CONSENSUS}))?"
_LOG = re.compile(rf"(?P<digest>[0-9a-f]{{16}}){_OWNER}\.[0-9a-f]{{12}}.*\{LOG_SUFFIX}")
_LEGACY = re.compile(rf"(?P<slide>.+?)\.(?P<digest>[0-9a-f]{{8}}){_OWNER}\.json", re.DOTALL)
# Some disks tell a folder's time of change only to the nearest two seconds.
_TICK_SECONDS = 2.5


class ReviewFile(NamedTuple):
    """A review's file, with the parts of its name."""

    path: Path
    digest: str  # the first digits of the slide's digest
    owner: str
    slide: str = ""  # only the files of earlier releases are named after their slide

    @property
    def is_legacy(self) -> bool:
        return bool(self.slide)

    @property
    def is_trail(self) -> bool:
        return self.owner.startswith(TRAIL)


# Files by the first eight digits of their slide's digest.
FilesByDigest = dict[str, list[ReviewFile]]


class FolderIndex:
    """An index of the review files below an opened folder, beside its slides and in the outbox.

    One thread refreshes it, and any may read it. `problems` has a message for each folder that
    cannot be listed.
    """

    def __init__(self, root: Path | None = None) -> None:
        self.files: FilesByDigest = {}
        self.problems: list[str] = []
        # The folder of slides that each folder of reviews belongs to.
        self.slide_folder_of: dict[Path, Path] = {}
        self._stamps: dict[Path, float | None] = {}
        self._listings: dict[Path, FilesByDigest] = {}
        self.include([root, *slide_folders_below(root)] if root else [])
        self.refresh()

    @property
    def slide_folders(self) -> set[Path]:
        return set(self.slide_folder_of.values())

    @property
    def owners(self) -> set[str]:
        """The owners who have a review in the opened folder."""
        files = (file for each in self.files.values() for file in each if not file.is_trail)
        return {file.owner for file in files if file.path.parent in self.slide_folder_of}

    def include(self, slide_folders: Iterable[Path]) -> None:
        new = set(slide_folders) - self.slide_folders
        places = {each: folder for folder in new for each in folders_for(folder / "any", REVIEWS)}
        self.slide_folder_of = self.slide_folder_of | places

    def refresh(self) -> set[str]:
        """List the folders that have changed, and return the digest keys of all their files."""
        changed, problems = set[str](), []
        for folder in (outbox(), *self.slide_folder_of):
            if (stamp := folder_stamp(folder)) != self._stamps.get(folder):
                try:
                    files = listing(folder)
                except UfcmilError as error:
                    problems.append(str(error))
                    continue
                changed.update(files, self._listings.get(folder, ()))
                self._listings[folder], self._stamps[folder] = files, stamp
        if changed:
            merged: FilesByDigest = {}
            for key, own in (each for files in self._listings.values() for each in files.items()):
                merged.setdefault(key, []).extend(own)
            self.files = merged
        self.problems = problems
        return changed


def log_name(digest: str, owner: str, writer: str) -> str:
    """A log's name without its ending. It has no user's text, and so is never too long."""
    return ".".join(filter(None, (digest[:16], owner, writer)))


def outbox() -> Path:
    """The local folder that keeps logs until they are written beside their slides."""
    return DATA.path / REVIEWS / "outbox"


def slide_folders_below(root: Path) -> list[Path]:
    """The folders in and below one that have a folder of reviews."""
    return [parent.parent for parent, _ in walk_skipping_tiles(root) if parent.name == REVIEWS]


def folder_stamp(folder: Path) -> float | None:
    """A number that changes whenever a file in a folder is saved; None if there is no folder."""
    try:
        changed = folder.stat().st_mtime
    except OSError:
        return None
    now = time.time()
    return now if abs(now - changed) < _TICK_SECONDS else changed


def listing(folder: Path) -> FilesByDigest:
    """A folder's review files. It is cached until the folder changes, since every slide asks."""
    stamp = folder_stamp(folder)
    try:
        return {} if stamp is None else _listing(folder, stamp)
    except (NotADirectoryError, FileNotFoundError):
        return {}
    except OSError as error:
        raise UfcmilError(describe_unreadable(folder, error)) from error


@lru_cache(maxsize=64)
def _listing(folder: Path, stamp: float) -> FilesByDigest:
    return _parse_names(folder, tuple(os.listdir(folder)))  # noqa: PTH208 (thousands of paths are slow)


@lru_cache(maxsize=8)
def _parse_names(folder: Path, names: Iterable[str]) -> FilesByDigest:
    files = defaultdict(list)
    for name in sorted(names):
        if file := _parse_name(folder, name):
            files[file.digest[:8]].append(file)
    return dict(files)


@lru_cache(maxsize=2**16)
def _parse_name(folder: Path, name: str) -> ReviewFile | None:
    if name.startswith("._") or not (parts := _LOG.fullmatch(name) or _LEGACY.fullmatch(name)):
        return None
    slide, owner = parts.groupdict().get("slide", ""), parts["owner"] or UNNAMED
    return ReviewFile(folder / name, parts["digest"], owner, slide)
