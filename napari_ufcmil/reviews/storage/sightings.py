"""Which slides' answers a reader has been shown, which decides whether her read is blind."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...base.errors import UfcmilError
from ...base.files import write_bytes
from ...base.private import DATA
from .saver import Saver


class Sightings:
    """The sightings on this computer, by reader and by the slide's digest.

    Whoever types a name into a window has had its screen before her, whatever name it showed then.
    """

    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._known: set[tuple[str, str]] = set()
        self._on_this_screen: set[str] = set()

    def note(self, owner: str, digest: str) -> None:
        """Record that a reader was shown a model's or a colleague's answer."""
        self._on_this_screen.add(digest)
        if (owner, digest) not in self._known:
            self._known.add((owner, digest))
            path = _path(owner, digest)
            self._saver.later(path, partial(_touch, path))

    def note_own_answer(self, digest: str) -> None:
        """Record that a reader was shown her own answer, which is a colleague's for the next."""
        self._on_this_screen.add(digest)

    def hand_over(self, owner: str) -> None:
        """Give a reader the sighting of every answer that this window has shown."""
        for digest in list(self._on_this_screen):
            self.note(owner, digest)

    def look_up(self, owner: str, digest: str) -> None:
        """Take in a sighting that another window has recorded."""
        if os.path.exists(_path(owner, digest)):  # noqa: PTH110 (never raises)
            self._known.add((owner, digest))

    def has(self, owner: str, digest: str) -> bool:
        return (owner, digest) in self._known


def _path(owner: str, digest: str) -> Path:
    return DATA.path / "seen" / owner.removeprefix("by-") / digest


def _touch(path: Path) -> None:
    with suppress(UfcmilError):  # her next edit records it too
        write_bytes(path, b"")
