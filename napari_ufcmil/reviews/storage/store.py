"""Finding a slide's reviews anywhere in the opened folder, by the `slide_digest` of its file.

A review therefore follows a slide that is renamed or moved.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from ...base.errors import UfcmilError
from ...base.locations import REVIEWS, folders_for
from ...base.user_folders import DATA
from ...slide.discovery import can_open, slide_digest
from ..events import Event, EventId
from ..merging import EventMerger
from ..reads import TRAIL, Read, given_last
from ..review import Review
from .folders import FolderIndex, ReviewFile, listing, outbox
from .log_format import read_review_file
from .saver import LogSaver
from .sightings import Sightings

_SEQUENCE = count(1)


@dataclass
class StoredReviews:
    """The stored events of one slide, by owner. `local` files are only on this computer.

    `sequence` numbers the reads from disk in the order in which they started.
    """

    events: dict[str, dict[EventId, Event]] = field(default_factory=dict)
    problems: dict[str, list[str]] = field(default_factory=dict)
    local: list[ReviewFile] = field(default_factory=list)
    sequence: int = field(default_factory=_SEQUENCE.__next__)

    def add(self, owner: str, events: Iterable[Event]) -> None:
        for event in events:
            self.events.setdefault(owner, {}).setdefault(event.id, event)

    @property
    def reads(self) -> list[Read]:
        owners = sorted(each for each in self.events.items() if not each[0].startswith(TRAIL))
        return [Read(owner, _merged(tuple(events.values()))) for owner, events in owners]


class UnlistedReviews(NamedTuple):
    """The reviews of a scan that is not in the worklist, and its path when it was reviewed."""

    slide: Path
    reads: tuple[Read, ...]
    problems: tuple[str, ...]

    def patient_for(self, owner: str) -> str:
        """The patient that this reader typed, or else the one that a colleague typed."""
        own = (each for each in self.reads if each.owner == owner)
        return given_last(own, "patient") or given_last(self.reads, "patient")


class ReviewStore:
    """One window's access to reviews. Any thread may read through it."""

    def __init__(self, root: Path | None = None) -> None:
        DATA.secured_path()  # an earlier release may have left it open to others
        self.saver = LogSaver()
        self.sightings = Sightings(self.saver)
        self.index = FolderIndex(root)

    def read(self, slide: Path, digest: str, relist: bool = True) -> StoredReviews:
        """Everyone's events of a slide. Unless `relist`, the folders are not listed again."""
        index, stored, key = self.index, StoredReviews(), digest[:8]
        files, own = set(index.files.get(key, ())), folders_for(slide, REVIEWS) if relist else ()
        for folder in (outbox(), *own) if relist else ():
            with suppress(UfcmilError):  # the index reports it
                files.update(listing(folder).get(key, ()))
        for file in sorted(each for each in files if digest.startswith(each.digest)):
            folder = file.path.parent
            slide_folder = slide.parent if folder in own else index.slide_folder_of.get(folder)
            if not _is_a_copy(_origin(file, slide_folder), slide, file.digest):
                _add_file(stored, file)
        for log in self.saver.logs_of(digest):
            if not _is_a_copy(log.slide, slide, digest):
                stored.add(log.owner, log.events[:])
        if stored.local:
            stored.local = _not_yet_shared(stored.local, files)
        return stored

    def unlisted(self, digests: Iterable[str]) -> tuple[UnlistedReviews, ...]:
        """The reviews in the known folders whose scans have none of these digests."""
        listed = {digest[:length] for digest in digests for length in (8, 16)}
        index, slide_folders = self.index, {each.absolute() for each in self.index.slide_folders}
        found: dict[str, tuple[Path, StoredReviews]] = {}
        for key, files in index.files.items():
            for file in (each for each in files if not (each.digest in listed or each.is_trail)):
                origin = _origin(file, slide_folder := index.slide_folder_of.get(file.path.parent))
                if slide_folder or origin.parent in slide_folders:
                    _add_file(found.setdefault(key, (origin, StoredReviews()))[1], file)
        return tuple(
            UnlistedReviews(slide, tuple(stored.reads), tuple(chain(*stored.problems.values())))
            for slide, stored in found.values()
            if stored.events or stored.problems
        )


def _not_yet_shared(local: list[ReviewFile], files: set[ReviewFile]) -> list[ReviewFile]:
    """The local files still to be shared. A legacy file stays after its events are shared."""
    shared = {e.id for each in files.difference(local) for e in read_review_file(each.path).events}
    return [
        file
        for file in local
        if not file.is_legacy or any(e.id not in shared for e in read_review_file(file.path).events)
    ]


def _add_file(stored: StoredReviews, file: ReviewFile) -> None:
    contents = read_review_file(file.path)
    stored.add(file.owner, contents.events)
    if contents.problem:
        stored.problems.setdefault(file.owner, []).append(contents.problem)
    if contents.events and file.path.is_relative_to(DATA.path / REVIEWS):
        stored.local.append(file)


def _origin(file: ReviewFile, slide_folder: Path | None) -> Path:
    """The slide's path when a file was written. Only the outbox records whole paths."""
    slide = Path(file.slide or read_review_file(file.path).slide or "?")
    return slide_folder / slide.name if slide_folder else slide


def _is_a_copy(origin: Path, slide: Path, digest: str) -> bool:
    """Whether a slide is a copy of a scan that is still where it was reviewed."""
    if origin.absolute() != slide.absolute():
        with suppress(OSError, ValueError, UfcmilError):
            distinct = can_open(origin) and not origin.samefile(slide)
            return distinct and slide_digest(origin).startswith(digest)
    return False


@lru_cache(maxsize=2**15)
def _merged(events: tuple[Event, ...]) -> Review:
    return EventMerger(events).review()
