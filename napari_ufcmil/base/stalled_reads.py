"""Tracking file reads in progress, so that a stalled one can be reported and cancelled."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

STALLED_SECONDS = 4.0


@dataclass(eq=False)
class PendingRead:
    """One read in progress. Whoever waits for it gives up once it is `cancelled`."""

    path: Path
    since: float = field(default_factory=time.monotonic)
    cancelled: bool = False


_waits: set[PendingRead] = set()


@contextmanager
def waiting_for(path: Path) -> Iterator[PendingRead]:
    """Register a read of this file for the duration of a block."""
    _start_watching()
    _waits.add(wait := PendingRead(path))
    try:
        yield wait
    finally:
        _waits.discard(wait)


def stalled() -> list[Path]:
    """The files whose reads have made no progress for `STALLED_SECONDS`."""
    before = time.monotonic() - STALLED_SECONDS
    return sorted({wait.path for wait in _waits.copy() if wait.since < before})


def cancel_reads(path: Path | None = None) -> None:
    """Cancel the reads of one file, or of all files."""
    for wait in _waits.copy():
        wait.cancelled |= path in (None, wait.path)


def describe_stall(path: Path) -> str:
    return f"Waiting for {path}: its disk, its network share or its decoder does not answer."


@cache
def _start_watching() -> None:
    threading.Thread(target=_watch, name="stall-watcher", daemon=True).start()


def _watch() -> None:
    reported: set[Path] = set()
    while True:
        time.sleep(0.5)
        for path in (now := set(stalled())) - reported:
            logging.getLogger("ufcmil").warning(f"{describe_stall(path)} Ctrl-C stops waiting.")
        reported = now
