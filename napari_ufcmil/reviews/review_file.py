"""The review that a reader has open, and how it is saved without loss."""

import getpass
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..base.errors import UfcmilError
from ..base.files import data_dir, locked, unused_path, write_bytes
from ..base.places import REVIEWS, folders_for, share_like_parent, write_to_first
from ..slide.finding import slide_digest
from .history import descends_from, recorded
from .review import Change, Review
from .review_folder import (
    CONSENSUS,
    NAMELESS,
    Lister,
    Read,
    Reads,
    file_name,
    files_for,
    listing,
    owner_of,
    read_review,
    reads_of,
    unreadable,
    write_review,
)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # an account without a name, as in some containers
        return "reader"


def time_now() -> str:
    return _later_than("")


class ReviewFile:
    """One reader's review of one slide, or the `consensus` as that reader edits it.

    Its name has the slide's digest, so that no other slide gets it. `others` are the slide's other
    reviews, which it never writes.
    """

    def __init__(self, slide: Path, reader: str, consensus: bool = False) -> None:
        self.slide, self.reader = slide, reader
        self.owner = CONSENSUS if consensus else owner_of(reader)
        self.digest = slide_digest(slide)
        self.folders = folders_for(slide, REVIEWS)
        self._paths = [
            each / file_name(slide.name, self.digest, self.owner) for each in self.folders
        ]
        self._unsaved: list[Change] = []
        self._sighting = data_dir() / "seen" / self.owner.removeprefix("by-") / self.digest
        self._sighted = consensus
        latest, *older = self._copies()
        self.review = self._stored = latest.review
        self.path = latest.path
        self.forked = next(
            (e.path for e in older if not descends_from(self.review, e.review)), None
        )
        self.others = Reads()
        self.take(self.look_again())
        self.of_replaced_slide = self._of_replaced_slide()

    @property
    def elsewhere(self) -> bool:
        """Whether the slide's own folder could not be written."""
        return self.path is not None and self.path.parent == self.folders[1]

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved)

    @property
    def nameless(self) -> Review | None:
        """The slide's review of version 1, unless the reader has taken it over."""
        earlier = (each.review for each in self.others.found if each.owner == NAMELESS)
        return None if self.review.taken_over else next(earlier, None)

    @property
    def reads(self) -> tuple[Read, ...]:
        """Everyone's reviews, with her own if she has begun one."""
        begun = self.path or self._unsaved
        own = [Read(self.owner, self.review, self.path)] if begun else []
        return (*own, *self.others.found)

    @property
    def others_patient(self) -> str:
        """The patient that a colleague typed last."""
        typed = [each.review for each in self.others.found if each.review.patient.strip()]
        return max(typed, key=lambda each: each.saved).patient.strip() if typed else ""

    @property
    def scale(self) -> Review:
        """The review whose typed scale applies: her own, or else the latest that has one."""
        reviews = (each.review for each in self.others.found if each.owner != CONSENSUS)
        latest = sorted(reviews, key=lambda each: each.saved, reverse=True)
        return next((e for e in (self.review, *latest) if e.mpp or e.own_scale), self.review)

    def slide_was_replaced(self) -> bool:
        """Whether another scan has taken the slide's name. One out of reach does not count."""
        try:
            return slide_digest(self.slide) != self.digest
        except UfcmilError:
            return False

    def look_again(self, lister: Lister = listing) -> Reads:
        """Everyone's reviews as they are now on disk. Any thread may ask."""
        return reads_of(self.slide, self.digest, self.folders, lister)

    def take(self, reads: Reads) -> bool:
        """Catch up with what other windows have saved, and say whether there was anything."""
        before = self.review, self.others
        for own in (each for each in reads.found if each.owner == self.owner):
            if own.review.saved > self._stored.saved and not self._unsaved:
                self.review = self._stored = own.review
                self.path = own.path
        others = reads._replace(found=tuple(e for e in reads.found if e.owner != self.owner))
        if others != self.others:
            self.others = others
        return self.review is not before[0] or self.others is not before[1]

    def note_sighting(self) -> None:
        """Remember on this computer that the reader was shown a model's or a colleague's answer."""
        if not self._sighted:
            self._sighted = True
            with suppress(OSError):  # her next edit records it too
                self._sighting.parent.mkdir(parents=True, exist_ok=True)
                self._sighting.touch()

    def update(self, change: Change) -> None:
        """Save at once. What another window saved stays; what cannot be saved is tried again."""
        with suppress(OSError):
            self._sighted = self._sighted or self._sighting.exists()
        sighted, scale, at = self._sighted, self.scale, time_now()

        def stamped(before: Review) -> Review:
            review = before if before.saved or not scale.mpp else replace(before, mpp=scale.mpp)
            review = replace(change(review), reader=self.reader)
            if sighted or review.sighted:
                review = replace(review, sighted=True)
            else:
                review = replace(review, blind_answer=review.answer)
            return recorded(before, review, at, self.reader, login_name())

        self.review = stamped(self.review)
        self._unsaved.append(stamped)
        self.save()

    def save(self) -> None:
        self._copies()  # one that cannot be read is not passed over for another place
        self.path = write_to_first(self.slide, self._paths, self._merge_into)
        self._stored = self.review
        self._unsaved.clear()

    def _merge_into(self, path: Path) -> None:
        share_like_parent(path.parent)
        with locked(path):
            copies = self._copies()
            # While a network folder is away, the disk has an older review or none.
            review = max(self._stored, copies[0].review, key=lambda each: each.saved)
            if any(e.path == path and not descends_from(review, e.review) for e in copies):
                self.forked = unused_path(path.parent, f"{path.name}.earlier")
                write_bytes(self.forked, path.read_bytes())
            saved = _later_than(review.saved)
            for each in self._unsaved:
                review = each(review)
            write_review(path, self.slide.name, review := replace(review, saved=saved))
        self.review = review

    def _copies(self) -> list[Read]:
        """The review in each place that has it, the latest first; or else an empty one."""
        try:
            paths = [path for path in self._paths if path.is_file()]
        except OSError as error:
            raise unreadable(self._paths[0], error.strerror) from error
        paths = paths or files_for(self.slide, self.digest, self.folders).get(self.owner, [])
        copies = [Read(self.owner, read_review(path), path) for path in paths]
        copies.sort(key=lambda each: each.review.saved, reverse=True)
        return copies or [Read(self.owner, Review())]

    def _of_replaced_slide(self) -> Path | None:
        with suppress(UfcmilError):
            for filed in (
                e for folder in self.folders for e in listing(folder).of(self.slide.name)
            ):
                if filed.owner in (self.owner, NAMELESS) and filed.digest != self.digest[:8]:
                    return filed.path
        return None


def _later_than(saved: str) -> str:
    """The time now; but after the last save, which a computer with a fast clock may have made."""
    now = datetime.now(UTC)
    if saved:
        now = max(now, datetime.fromisoformat(saved).astimezone(UTC) + timedelta(microseconds=1))
    return now.isoformat(timespec="microseconds")
