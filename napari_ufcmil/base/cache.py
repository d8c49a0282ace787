"""The cache's size limit. The least recently used files go first, unless a run holds them."""

import json
import math
import os
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from .errors import UfcmilError
from .files import cache_dir, text_digest, write_json

_LIMIT_GB = 20
_HOLD_VERSION = 1
# Some file systems keep times to two seconds.
_CLOCK_SLACK_SECONDS = 2
_KINDS = {
    "Features": "features/*/*",
    "Pictures of slides": "overviews/*/*",
    "Recognised stains": "stains/*",
    "Converted encoders": "encoders/*.int8.*",
}
# UFCMIL_CACHE may name a folder that holds the user's own files too.
_CACHE_FILE = re.compile(r".*/[0-9a-f]{32}(|(\.part|\.int8)?\.safetensors|/\d+\.tiff)")

_thread = threading.local()


class CachedFile(NamedTuple):
    """One file in the cache. These sort by their time of last use."""

    used_at: float
    size_bytes: int
    kind: str
    path: Path


def limit_bytes() -> float:
    given = os.environ.get("UFCMIL_CACHE_LIMIT") or str(_LIMIT_GB)
    if not re.fullmatch(r"\d+(\.\d+)?", given):
        raise UfcmilError(f"UFCMIL_CACHE_LIMIT is “{given}”. Set it to gigabytes, as in 100.")
    return float(given) * 1e9


def mark_used(path: Path) -> None:
    """Record that a cached file was just used."""
    with suppress(OSError):
        os.utime(path)


@contextmanager
def in_use() -> Iterator[None]:
    """Keep whatever is used or written during a block, and afterwards trim the cache."""
    if getattr(_thread, "holding", False):
        yield
        return
    limit, hold = limit_bytes(), _holds() / f"{int(time.time())}-{uuid.uuid4().hex}.lock"
    with ExitStack() as stack:
        with suppress(OSError):  # nor could anything be removed from a cache that takes no files
            stack.callback(_remove, hold)
            stack.enter_context(FileLock(hold))
        _thread.holding = True
        try:
            yield
        finally:
            _thread.holding = False
    trim(limit)


def keep_for(owner: Path, paths: Iterable[Path]) -> None:
    """Keep files between the commands of a run: until `release`, or until `owner` is deleted."""
    cache = cache_dir().resolve()
    if inside := [str(path) for path in paths if path.is_relative_to(cache)]:
        content = {"version": _HOLD_VERSION, "owner": str(owner.resolve()), "paths": inside}
        write_json(_hold_of(owner), content)


def release(owner: Path) -> None:
    _remove(_hold_of(owner))


def trim(most_bytes: float) -> int:
    """Remove files until the cache fits, or all that are left are needed. Return bytes freed."""
    files, freed = sorted(contents()), 0
    excess = size_of(files) - most_bytes
    for each in _removable(files) if excess > 0 else ():
        if freed >= excess:
            break
        with suppress(OSError):
            if each.path.stat().st_mtime == each.used_at:  # else it was used meanwhile
                each.path.unlink()
                freed += each.size_bytes
    return freed


def contents() -> Iterator[CachedFile]:
    cache = cache_dir().resolve()
    for kind, pattern in _KINDS.items():
        for path in cache.glob(pattern):
            with suppress(OSError):
                if _CACHE_FILE.fullmatch(path.as_posix()) and path.is_file():
                    stat = path.stat()
                    yield CachedFile(stat.st_mtime, stat.st_size, kind, path)


def size_of(files: Iterable[CachedFile]) -> int:
    return sum(each.size_bytes for each in files)


def describe() -> str:
    """A report of the cache's size, by kind of file."""
    files = list(contents())
    total, removable = size_of(files), size_of(_removable(files))
    lines = [f"{cache_dir()}: {format_bytes(total)}, with a limit of {format_bytes(limit_bytes())}"]
    for kind in _KINDS:
        size = size_of(each for each in files if each.kind == kind)
        lines.append(f"{kind}: {format_bytes(size)}")
    lines.append(f"Needed by runs that are not finished: {format_bytes(total - removable)}")
    return "\n".join([*lines, *(f"  {owner.parent}" for owner in _unfinished_runs())])


def clear() -> str:
    """Remove all that no run needs, and say what was done."""
    freed, left = trim(0), size_of(contents())
    kept = f" {format_bytes(left)} stay, for runs that are not finished." * bool(left)
    return f"Removed {format_bytes(freed)} from the cache.{kept}"


def format_bytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.1f} MB"


def _removable(files: list[CachedFile]) -> list[CachedFile]:
    since, kept = _earliest_running(), set().union(*_unfinished_runs().values())
    return [each for each in files if each.used_at < since and str(each.path) not in kept]


def _earliest_running() -> float:
    """When the oldest work in progress began. A killed process releases its lock."""
    earliest = math.inf
    for hold in _holds().glob("*-*.lock"):
        with suppress(ValueError):
            began = int(hold.name.partition("-")[0])
            try:
                with FileLock(hold, blocking=False):
                    pass
            except (Timeout, OSError):
                earliest = min(earliest, began - _CLOCK_SLACK_SECONDS)
            else:
                if time.time() - began > 60:  # else its owner may be about to lock it
                    _remove(hold)
    return earliest


def _unfinished_runs() -> dict[Path, list[str]]:
    runs = {}
    for hold in _holds().glob("*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            content = json.loads(hold.read_bytes())
            if (owner := Path(content["owner"])).exists():
                runs[owner] = content["paths"]
    return runs


def _holds() -> Path:
    return cache_dir() / "holds"


def _hold_of(owner: Path) -> Path:
    return _holds() / f"{text_digest(str(owner.resolve()))}.json"


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
