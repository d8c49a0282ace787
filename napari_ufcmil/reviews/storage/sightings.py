"""The record of which slides' answers a reader has seen. It decides whether a read is blind."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...base.errors import UfcmilError
from ...base.files import write_bytes
from ...base.user_folders import DATA
from .saver import LogSaver


class Sightings:
    """The sightings on this computer, by reader and by the slide's digest.

    Whoever types a new name into a window is taken to have seen all that the window has shown. A
    sighting counts at once, and is written on the saver's thread.
    """

    def __init__(self, saver: LogSaver) -> None:
        self._saver = saver
        self._seen: set[tuple[str, str]] = set()
        self._shown_in_window: set[str] = set()

    def note(self, owner: str, digest: str) -> None:
        """Record that a reader was shown a model's or a colleague's answer."""
        self._shown_in_window.add(digest)
        if (owner, digest) not in self._seen:
            self._seen.add((owner, digest))
            path = _path(owner, digest)
            self._saver.later(path, partial(_touch, path))

    def note_own_answer(self, digest: str) -> None:
        """Record that a reader's own answer was shown. To the next reader, it is a colleague's."""
        self._shown_in_window.add(digest)

    def hand_over(self, owner: str) -> None:
        """Record that a new reader has seen every answer that this window has shown."""
        for digest in list(self._shown_in_window):
            self.note(owner, digest)

    def look_up(self, owner: str, digest: str) -> None:
        """Take in a sighting that another window has recorded."""
        if os.path.exists(_path(owner, digest)):  # noqa: PTH110 (never raises)
            self._seen.add((owner, digest))

    def has(self, owner: str, digest: str) -> bool:
        return (owner, digest) in self._seen


def _path(owner: str, digest: str) -> Path:
    return DATA.path / "seen" / owner.removeprefix("by-") / digest


def _touch(path: Path) -> None:
    with suppress(UfcmilError):  # the review's next edit records it too
        write_bytes(path, b"")
