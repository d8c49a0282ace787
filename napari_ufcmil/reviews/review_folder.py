"""A folder of reviews: what its files are called, and everyone's reviews of one slide."""

import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import shapely
from pydantic import TypeAdapter

from ..base import limits
from ..base.container import NewerFormatError, require_readable_version
from ..base.errors import UfcmilError, some_of
from ..base.files import require_size, text_digest, write_text
from ..base.text import plain
from ..slide.scale import is_plausible
from .review import Review

REVIEW_VERSION = 3
# The owners that are no reader. All who read a folder shared its reviews of version 1.
NAMELESS, CONSENSUS = "", "consensus"
_TITLES = {NAMELESS: "(unnamed)", CONSENSUS: "(consensus)"}
_NAME = re.compile(rf"(.+?)\.([0-9a-f]{{8}})(?:\.(by-[0-9a-f]{{8}}|{CONSENSUS}))?\.json", re.DOTALL)
_REVIEW = TypeAdapter(Review)
# Some disks tell a folder's time of change only to the nearest two seconds.
_TICK_SECONDS = 2.5
_KEPT_REVIEWS = 2**15


class Filed(NamedTuple):
    """A review's file, with what its name says."""

    path: Path
    slide: str
    digest: str
    owner: str


class Read(NamedTuple):
    """One review of a slide: a reader's, a nameless one, or the consensus."""

    owner: str
    review: Review
    path: Path | None = None

    @property
    def title(self) -> str:
        return _TITLES.get(self.owner, self.review.reader)


class Reads(NamedTuple):
    """All reviews of a slide, and a message for each that cannot be read."""

    found: tuple[Read, ...] = ()
    problems: tuple[str, ...] = ()


def owner_of(reader: str) -> str:
    """A reader's name as part of a file's, whatever its letters."""
    return f"by-{text_digest(plain(reader))[:8]}" if reader else NAMELESS


def file_name(slide: str, digest: str, owner: str) -> str:
    return ".".join(filter(None, (slide, digest[:8], owner, "json")))


class Listing:
    """The reviews in a folder, by their slide's digest and by its name."""

    def __init__(self, folder: Path, names: Iterable[str] = ()) -> None:
        self._folder, self._groups = folder, defaultdict(list)
        self._parts = [parts for name in sorted(names) if (parts := _NAME.fullmatch(name))]
        for parts in self._parts:
            self._groups[parts[1]].append(parts)
            self._groups[parts[2]].append(parts)

    def of(self, name_or_digest: str) -> list[Filed]:
        return self._filed(self._groups.get(name_or_digest, ()))

    def all(self) -> list[Filed]:
        return self._filed(self._parts)

    def _filed(self, named: Iterable[re.Match[str]]) -> list[Filed]:
        return [Filed(self._folder / n[0], n[1], n[2], n[3] or NAMELESS) for n in named]


Lister = Callable[[Path], Listing]


def folder_stamp(folder: Path) -> float | None:
    """A number that changes whenever a review in a folder is saved; None if there is no folder."""
    try:
        changed = folder.stat().st_mtime
    except OSError:
        return None
    now = time.time()
    return now if abs(now - changed) < _TICK_SECONDS else changed


def listing(folder: Path) -> Listing:
    """List a folder anew only if it has changed, since each of thousands of slides asks."""
    stamp = folder_stamp(folder)
    try:
        return Listing(folder) if stamp is None else _listing(folder, stamp)
    except NotADirectoryError:
        return Listing(folder)
    except OSError as error:
        raise unreadable(folder, error.strerror) from error


def files_for(
    slide: Path, digest: str, folders: Sequence[Path], lister: Lister = listing
) -> dict[str, list[Path]]:
    """Each owner's files. Failing any, those of the same scan under a name that is gone."""
    own, renamed = defaultdict(list), defaultdict(list)
    for filed in (each for folder in folders for each in lister(folder).of(digest[:8])):
        if filed.slide == slide.name:
            own[filed.owner].append(filed.path)
        elif not os.path.exists(slide.parent / filed.slide):  # noqa: PTH110 (never raises)
            renamed[filed.owner].append(filed.path)
    return renamed | own


def reads_of(slide: Path, digest: str, folders: Sequence[Path], lister: Lister) -> Reads:
    """Everyone's latest review of a slide. One that is damaged hides no other."""
    found, problems = [], []
    try:
        files = files_for(slide, digest, folders, lister)
    except UfcmilError as error:
        return Reads((), (str(error),))
    for owner, paths in files.items():
        try:
            copies = [Read(owner, _read_if_changed(path), path) for path in paths]
            found.append(max(copies, key=lambda each: each.review.saved))
        except UfcmilError as error:
            problems.append(str(error))
    return Reads(tuple(sorted(found, key=lambda each: each.owner)), tuple(problems))


def write_review(path: Path, slide: str, review: Review) -> None:
    content = {"kind": "review", "version": REVIEW_VERSION, "slide": slide}
    write_text(path, json.dumps(content | {"review": _REVIEW.dump_python(review)}, indent=1))


def read_review(path: Path) -> Review:
    try:
        require_size(path, limits.REVIEW_BYTES, "Restore it from a backup, or move it away.")
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error.strerror) from error
    try:
        content = json.loads(data)
        if content["kind"] != "review":
            raise ValueError(content["kind"])
        require_readable_version(path, "review", content["version"], REVIEW_VERSION)
        # Version 1 did not record what was in sight, and its viewer hid nothing.
        sighted = {"sighted": True} if content["version"] == 1 else {}
        review = _REVIEW.validate_python(content["review"] | sighted)
        outlines = shapely.from_wkt([*review.regions, *(each.wkt for each in review.strokes)])
        times = [each.at for each in review.history] + ([review.signed.at] if review.signed else [])
        if not all(datetime.fromisoformat(each).tzinfo for each in times):
            raise ValueError("a time without its zone")
        if review.saved:
            datetime.fromisoformat(review.saved)
    except NewerFormatError:
        raise
    except (
        UfcmilError,
        ValueError,
        KeyError,
        TypeError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise unreadable(path, "it is damaged, or another kind of file") from error
    if not all(each.geom_type.endswith("Polygon") and each.area > 0 for each in outlines):
        raise unreadable(path, "a region has no area")
    if not shapely.is_valid(outlines[len(review.regions) :]).all():
        raise unreadable(path, "an outline crosses itself")
    if not all(
        1 <= side <= limits.SLIDE_SIDE_PX
        for left, top, right, bottom in review.pictures
        for side in (right - left, bottom - top, abs(left) + 1, abs(top) + 1)
    ):
        raise unreadable(path, "a picture is not a part of the slide")
    if review.classes and review.verdict not in (None, *review.classes.names):
        offered = some_of(review.classes.names)
        raise unreadable(
            path, f"its verdict “{review.verdict}” is not one of its choices: {offered}"
        )
    if review.verdict and review.unsure:
        raise unreadable(path, "it has both a verdict and the answer “unsure”")
    if review.mpp is not None and not is_plausible(review.mpp):
        raise unreadable(path, "its scale is not plausible")
    return review


def unreadable(path: Path, cause: str | None) -> UfcmilError:
    return UfcmilError(
        f"{path}: this review cannot be read ({cause}), and is left as it is. "
        "Restore it from a backup, or move it away to start again."
    )


@lru_cache(maxsize=64)
def _listing(folder: Path, stamp: float) -> Listing:
    return _parsed(folder, tuple(os.listdir(folder)))  # noqa: PTH208 (thousands of paths are slow)


_parsed = lru_cache(maxsize=8)(Listing)


def _read_if_changed(path: Path) -> Review:
    try:
        stat = path.stat()
    except OSError as error:
        raise unreadable(path, error.strerror) from error
    return _read_version(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=_KEPT_REVIEWS)
def _read_version(path: Path, stamp: tuple[int, ...]) -> Review:
    return read_review(path)
