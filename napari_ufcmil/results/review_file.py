"""A reader's review of a slide on disk: where it lies, and how it is saved without loss."""

import getpass
import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from glob import escape
from pathlib import Path

import shapely
from pydantic import TypeAdapter

from ..base import limits
from ..base.container import NewerFormatError, require_readable_version
from ..base.errors import UfcmilError, some_of
from ..base.files import data_dir, locked, require_size, text_digest, write_text
from ..base.places import REVIEWS, folders_for, write_to_first
from ..base.text import plain
from ..slide.finding import slide_digest
from ..slide.scale import is_plausible
from .review import Change, Review

REVIEW_VERSION = 2
# The reader of the reviews of version 1, which all who read a folder shared.
NAMELESS = ""
_REVIEW = TypeAdapter(Review)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # an account without a name, as in some containers
        return "reader"


class ReviewFile:
    """One reader's review of one slide. Its name has the slide's digest, so no other gets it."""

    def __init__(self, slide: Path, reader: str) -> None:
        self.slide, self.reader = slide, reader
        self.digest = slide_digest(slide)
        self._folders = folders_for(slide, REVIEWS)
        self._unsaved: list[Change] = []
        self._sighting = data_dir() / "seen" / _key(reader) / self.digest
        self._sighted = False
        self.review, self.path = self._read(reader)
        self._stored = self.review
        earlier, path = (None, None) if self.review.taken_over else self._read(NAMELESS)
        self._nameless = earlier if path else None
        others = (
            path
            for folder in self._folders
            for ending in (_ending("?" * 8, reader), _ending("?" * 8, NAMELESS))
            for path in folder.glob(escape(slide.name) + ending)
            if not path.name.startswith(f"{slide.name}.{self.digest[:8]}")
        )
        self.of_replaced_slide = next(others, None)

    @property
    def elsewhere(self) -> bool:
        """Whether the slide's own folder could not be written."""
        return self.path is not None and self.path.parent == self._folders[1]

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved)

    @property
    def nameless(self) -> Review | None:
        """The slide's review of version 1, unless the reader has taken it over."""
        return None if self.review.taken_over else self._nameless

    @property
    def scale(self) -> Review:
        """The review whose typed scale applies."""
        own = self.review
        return own if own.mpp or own.own_scale else self.nameless or own

    def slide_was_replaced(self) -> bool:
        """Whether another scan has taken the slide's name. One out of reach does not count."""
        try:
            return slide_digest(self.slide) != self.digest
        except UfcmilError:
            return False

    def note_sighting(self) -> None:
        """Remember on this computer that the reader was shown a model's answer for the slide."""
        if not self._sighted:
            self._sighted = True
            with suppress(OSError):  # her next edit records it too
                self._sighting.parent.mkdir(parents=True, exist_ok=True)
                self._sighting.touch()

    def update(self, change: Change) -> None:
        """Save at once. What another window saved stays; what cannot be saved is tried again."""
        with suppress(OSError):
            self._sighted = self._sighted or self._sighting.exists()
        sighted, scale = self._sighted, self.scale

        def stamped(review: Review) -> Review:
            if not review.saved and scale.mpp:
                review = replace(review, mpp=scale.mpp)
            review = replace(change(review), reader=self.reader)
            if sighted or review.sighted:
                return replace(review, sighted=True)
            return replace(review, blind_answer=review.answer)

        self.review = stamped(self.review)
        self._unsaved.append(stamped)
        self.save()

    def save(self) -> None:
        self._read(self.reader)  # one that cannot be read is not passed over for another place
        self.path = write_to_first(self.slide, self._paths(self.reader), self._merge_into)
        self._stored = self.review
        self._unsaved.clear()

    def _merge_into(self, path: Path) -> None:
        with locked(path):
            # While a network folder is away, the disk has an older review or none.
            review = max(self._stored, self._read(self.reader)[0], key=lambda each: each.saved)
            saved = _later_than(review.saved)
            for each in self._unsaved:
                review = each(review)
            review = replace(review, saved=saved)
            content = {"kind": "review", "version": REVIEW_VERSION, "slide": self.slide.name}
            write_text(
                path, json.dumps(content | {"review": _REVIEW.dump_python(review)}, indent=1)
            )
        self.review = review

    def _paths(self, reader: str) -> list[Path]:
        name = self.slide.name + _ending(self.digest, reader)
        return [folder / name for folder in self._folders]

    def _read(self, reader: str) -> tuple[Review, Path | None]:
        places = self._paths(reader)
        try:
            paths = [path for path in places if path.is_file()] or self._before_renaming(reader)
        except OSError as error:
            raise _unreadable(places[0], error.strerror) from error
        found = [(read_review(path), path) for path in paths]
        return max(found, key=lambda each: each[0].saved) if found else (Review(), None)

    def _before_renaming(self, reader: str) -> list[Path]:
        """Reviews of the same content, under the name of a slide that is gone."""
        ending = _ending(self.digest, reader)
        return [
            path
            for folder in self._folders
            for path in folder.glob(f"*{ending}")
            if not self.slide.with_name(path.name.removesuffix(ending) or "_").exists()
        ]


def read_review(path: Path) -> Review:
    try:
        require_size(path, limits.REVIEW_BYTES, "Restore it from a backup, or move it away.")
        data = path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error.strerror) from error
    try:
        content = json.loads(data)
        if content["kind"] != "review":
            raise ValueError(content["kind"])
        require_readable_version(path, "review", content["version"], REVIEW_VERSION)
        review = _REVIEW.validate_python(content["review"])
        outlines = shapely.from_wkt([*review.regions, *(each.wkt for each in review.strokes)])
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
        raise _unreadable(path, "it is damaged, or another kind of file") from error
    if not all(each.geom_type.endswith("Polygon") and each.area > 0 for each in outlines):
        raise _unreadable(path, "a region has no area")
    if not shapely.is_valid(outlines[len(review.regions) :]).all():
        raise _unreadable(path, "an outline crosses itself")
    if review.classes and review.verdict not in (None, *review.classes.names):
        offered = some_of(review.classes.names)
        raise _unreadable(
            path, f"its verdict “{review.verdict}” is not one of its choices: {offered}"
        )
    if review.verdict and review.unsure:
        raise _unreadable(path, "it has both a verdict and the answer “unsure”")
    if review.mpp is not None and not is_plausible(review.mpp):
        raise _unreadable(path, "its scale is not plausible")
    # Version 1 did not record what was in sight, and its viewer hid nothing.
    return replace(review, sighted=True) if content["version"] == 1 else review


def _key(reader: str) -> str:
    """A reader's name as part of a file's, whatever its letters."""
    return text_digest(plain(reader))[:8]


def _ending(digest: str, reader: str) -> str:
    return f".{digest[:8]}.by-{_key(reader)}.json" if reader else f".{digest[:8]}.json"


def _later_than(saved: str) -> str:
    """The time now; but after the last save, which a computer with a fast clock may have made."""
    now = datetime.now(UTC)
    if saved:
        now = max(now, datetime.fromisoformat(saved).astimezone(UTC) + timedelta(microseconds=1))
    return now.isoformat(timespec="microseconds")


def _unreadable(path: Path, cause: str | None) -> UfcmilError:
    return UfcmilError(
        f"{path}: this review cannot be read ({cause}), and is left as it is. "
        "Restore it from a backup, or move it away to start again."
    )
