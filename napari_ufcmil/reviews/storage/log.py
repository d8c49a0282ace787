"""A reader's open review of one slide, together with the other reviews of that slide."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from ...base.errors import UfcmilError
from ...slide.discovery import slide_digest
from ..events import Event, EventId, difference, review_with
from ..merging import EventMerger
from ..reads import CONSENSUS, TRAIL, UNNAMED, Read, login_name, owner_of, trail_of, typed_scale
from ..review import Change, Review
from ..trail import Field
from .folders import ReviewFile
from .saver import WriterLog
from .store import ReviewStore, StoredReviews

_IDS = count(1)


def time_now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class ReviewLog:
    """One reader's review of one slide, or the `consensus` as that reader edits it.

    `others` are the slide's other reviews. `problems` has a message for each file of this review
    that cannot be read, and `others_problems` the same for theirs. `trail` has the fields that
    the reader has viewed.
    """

    def __init__(
        self, store: ReviewStore, slide: Path, reader: str, consensus: bool = False
    ) -> None:
        self._store, self.slide, self.reader = store, slide, reader
        self.id = next(_IDS)
        self.owner = CONSENSUS if consensus else owner_of(reader)
        self.digest = slide_digest(slide)
        self._events: dict[EventId, Event] = {}
        self._merger = EventMerger()
        self._local: list[ReviewFile] = []
        self._last_sequence = 0
        self.review = Review()
        self.trail: tuple[Field, ...] = ()
        self.others: tuple[Read, ...] = ()
        self.problems: tuple[str, ...] = ()
        self.others_problems: tuple[str, ...] = ()
        store.sightings.look_up(self.owner, self.digest)
        self.catch_up(self.read_stored())

    @property
    def reads(self) -> tuple[Read, ...]:
        """Everyone's reviews, including the reader's own once it has an event."""
        return (*[Read(self.owner, self.review)] * bool(self._events), *self.others)

    @property
    def unnamed_review(self) -> Review | None:
        """The slide's review of version 1, unless the reader has taken it over."""
        earlier = (each.review for each in self.others if each.owner == UNNAMED)
        return None if self.review.taken_over else next(earlier, None)

    @property
    def scale(self) -> Review:
        """The review whose typed scale applies to this one."""
        return typed_scale(self.review, self.others)

    @property
    def sighted(self) -> bool:
        """Whether the reader has been shown a model's or a colleague's answer for the slide."""
        seen = self.review.sighted or self._store.sightings.has(self.owner, self.digest)
        return seen or self.owner == CONSENSUS

    @property
    def unsaved(self) -> bool:
        """Whether a change could be saved neither locally nor beside the slide."""
        return any(log.unsaved for log in self._own_logs)

    @property
    def only_here(self) -> bool:
        """Whether a change could be saved only on this computer."""
        names = tuple(log.name for log in self._own_logs)
        earlier = (e for e in self._local if not e.path.name.startswith(names))
        refused = any(log.share_failed and not log.unsaved for log in self._own_logs)
        return refused or any(file.owner == self.owner for file in earlier)

    @property
    def shared(self) -> bool:
        """Whether the review has an event, and all of it is saved beside the slide."""
        written = all(log.shared == len(log.events) for log in self._own_logs)
        return bool(self._events) and written and not self.only_here

    @property
    def _own_logs(self) -> list[WriterLog]:
        return [log for log in self._store.saver.logs_of(self.digest) if log.owner == self.owner]

    def slide_was_replaced(self) -> bool:
        """Whether another scan has taken the slide's name. An unreadable file does not count."""
        try:
            return slide_digest(self.slide) != self.digest
        except UfcmilError:
            return False

    def read_stored(self, relist: bool = True) -> StoredReviews:
        """Read everyone's events from disk, for `catch_up`. Any thread may call it."""
        return self._store.read(self.slide, self.digest, relist)

    def catch_up(self, stored: StoredReviews) -> bool:
        """Take in what other windows have saved, and say whether there was anything."""
        before = self.review, self.others, self.problems, self.others_problems, self.only_here
        self._add_own_events(stored.events.get(self.owner, {}))
        viewed = list(self.trail)
        for event in stored.events.get(trail_of(self.owner), {}).values():
            viewed += event.viewed
        self.trail = tuple(dict.fromkeys(viewed))
        if stored.sequence < self._last_sequence:  # a slow read must not undo a later one
            return self.review != before[0]
        self._last_sequence = stored.sequence
        self.others = tuple(each for each in stored.reads if each.owner != self.owner)
        mine = (self.owner, trail_of(self.owner))
        self.problems = tuple(each for owner in mine for each in stored.problems.get(owner, ()))
        others = (
            own
            for owner, own in stored.problems.items()
            if owner != self.owner and not owner.startswith(TRAIL)
        )
        self.others_problems = tuple(problem for own in others for problem in own)
        self._local = stored.local
        now = self.review, self.others, self.problems, self.others_problems, self.only_here
        return now != before

    def share_left_over(self) -> None:
        """Copy beside the slide what earlier windows could save only on this computer."""
        for file in self._local:
            self._store.saver.share_left_over(self.slide, self.digest, file)

    def note_sighting(self) -> None:
        """Record that a model's or a colleague's answer for the slide is on the screen."""
        self._store.sightings.note(self.owner, self.digest)

    def note_own_answer(self) -> None:
        """Record that the reader's own findings, if there are any, are on the screen."""
        if self.review.has_findings:
            self._store.sightings.note_own_answer(self.digest)

    def update(self, change: Change) -> None:
        """Apply a change and queue it for saving. It replaces only what this window has seen."""
        log = self._store.saver.log_for(self.slide.absolute(), self.digest, self.owner)
        self._add_own_events({event.id: event for event in log.events})
        self._store.sightings.look_up(self.owner, self.digest)
        # A new review keeps the colleague's scale at which the slide was shown.
        first = self.review if self._events else replace(self.review, mpp=self.scale.mpp)
        added, removed = difference(self.review, after := change(first))
        if not (added or removed):
            return
        event = Event(
            log.writer,
            len(log.events) + 1,
            time_now(),
            self.reader,
            login_name(),
            {writer: n for writer, n in self._merger.seen.items() if writer != log.writer},
            self.sighted or after.sighted,
            review_with(added),
            review_with(removed),
        )
        self._events[event.id] = event
        self._merger.add(event)
        self.review = self._merger.review()
        self._store.saver.append(log, event)

    def extend_trail(self, fields: Sequence[Field]) -> None:
        """Add fields to the reader's trail, and queue them for saving."""
        log = self._store.saver.log_for(self.slide.absolute(), self.digest, trail_of(self.owner))
        self.trail += (viewed := tuple(fields))
        event = Event(log.writer, len(log.events) + 1, time_now(), self.reader, viewed=viewed)
        self._store.saver.append(log, event)

    def _add_own_events(self, events: dict[EventId, Event]) -> None:
        """Add events. None is ever dropped, even while its disk is unreachable."""
        if not events.keys() <= self._events.keys():
            self._events = events | self._events
            self._merger = EventMerger(self._events.values())
            self.review = self._merger.review()
