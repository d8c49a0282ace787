"""Reading, validating and writing the files of a review."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import shapely
from pydantic import TypeAdapter

from ...base import limits
from ...base.errors import UfcmilError, short_list
from ...base.file_format import NewerFormatError, require_readable_version
from ...base.files import change_time
from ...legacy.review_format import LEGACY_VERSIONS, review_as_event
from ...slide.scale import is_plausible
from ..events import Event
from ..marks.findings import Deposit
from ..marks.rulers import ruler_px
from ..node_count import CountedDeposit
from ..review import Review
from ..sign_out import SignOut
from ..trail import Field

REVIEW_VERSION, LOG_SUFFIX = 4, ".jsonl"
_EVENT = TypeAdapter(Event)
_KEPT_FILES = 2**16
_MALFORMED = (UfcmilError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class FileContents(NamedTuple):
    """What could be read of a file. `slide` is the slide's name when the file was written."""

    slide: str = ""
    events: tuple[Event, ...] = ()
    problem: str = ""


class _UnreadableError(Exception):
    """A file cannot be read, for the cause that is its message."""


def log_text(slide: str, events: Iterable[Event]) -> str:
    header = {"kind": "review", "version": REVIEW_VERSION, "slide": slide}
    lines = (header, *(_EVENT.dump_python(each, exclude_defaults=True) for each in events))
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines)


def read_review_file(path: Path) -> FileContents:
    """Read a file, with a cache. Every valid line of a damaged log counts."""
    try:
        stat = path.stat()
        if not S_ISREG(stat.st_mode) or stat.st_size > limits.REVIEW_BYTES:
            return FileContents(problem=_damaged(path, "it is too large, or no plain file"))
        return _read(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, change_time(path, stat)))
    except FileNotFoundError:  # it has just been moved beside its slide
        return FileContents()
    except OSError as error:
        return FileContents(problem=describe_unreadable(path, error))


def describe_unreadable(path: Path, error: OSError) -> str:
    way_out = (
        "Ask its owner to let you read it."
        if isinstance(error, PermissionError)
        else "Check its disk."
    )
    return f"{path}: this review cannot be read ({error.strerror}). {way_out}"


@lru_cache(maxsize=_KEPT_FILES)
def _read(path: Path, stamp: tuple[int, ...]) -> FileContents:
    data = path.read_bytes()
    is_log = path.suffix == LOG_SUFFIX
    first, *lines = (data.splitlines() or [b""]) if is_log else [data]
    try:
        with _parsing():
            header = json.loads(first)
            if header["kind"] != "review" or not isinstance(slide := header.get("slide", ""), str):
                raise ValueError(header["kind"])
            require_readable_version(path, "review", version := header["version"], REVIEW_VERSION)
            if version not in ((REVIEW_VERSION,) if is_log else LEGACY_VERSIONS):
                raise _UnreadableError(f"this release does not read its format version {version}")
            events = [] if is_log else [_valid_event(review_as_event(header))]
    except NewerFormatError as error:
        return FileContents(problem=str(error))
    except _UnreadableError as error:
        return FileContents(problem=_damaged(path, str(error)))
    problem = ""
    for number, line in enumerate(lines, 2):
        try:
            with _parsing():
                events += [_valid_event(json.loads(line))] if line.strip() else []
        except _UnreadableError as error:
            problem = problem or _damaged(path, f"in line {number}, {error}")
    return FileContents(slide, tuple(events), problem)


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except NewerFormatError:
        raise
    except (*_MALFORMED, shapely.errors.ShapelyError) as error:
        raise _UnreadableError("it is damaged, or another kind of file") from error


def _valid_event(content: object) -> Event:
    event = _EVENT.validate_python(content)
    if event.at or not event.released:
        datetime.fromisoformat(event.at)
    if not all(_is_plausible_field(each) for each in event.viewed):
        raise _UnreadableError("a viewed field is not a part of the slide")
    for review in (event.added, event.removed):
        if fault := _validation_error(review):
            raise _UnreadableError(fault)
    return event


def _is_plausible_field(field: Field) -> bool:
    sizes = (field.width, field.height, field.downsample)
    return min(sizes) > 0 and max(map(abs, field)) <= 10 * limits.SLIDE_SIDE_PX


def _validation_error(review: Review) -> str:
    drawn = [*review.strokes, *(each for signed in review.sign_outs for each in signed.outlines)]
    holders: list[Review | SignOut] = [review, *review.sign_outs]
    sections = [each for holder in holders for each in holder.sections]
    deposits = [each for holder in holders for each in holder.deposits]
    shapes = [each.wkt for each in drawn] + [each.wkt for each in sections]
    outlines = shapely.from_wkt([*review.regions, *shapes, *(e.wkt for e in deposits if e.wkt)])
    reports = [each.findings for each in review.sign_outs if each.findings]
    measured: list[Deposit | CountedDeposit] = [*deposits]
    measured += (each for report in reports for each in report.count.deposits)
    scales = [review.mpp, *(each.mpp for report in reports for each in report.slides)]
    pictured = (each.pictures for signed in review.sign_outs for each in signed.slides)
    times = [each.at for each in review.history] + [each.at for each in review.sign_outs]
    offered = review.classes.names if review.classes else ()
    faults = {
        "a time lacks its zone": not all(datetime.fromisoformat(each).tzinfo for each in times),
        "a region has no area": not all(
            each.geom_type.endswith("Polygon") and each.area > 0 for each in outlines
        ),
        "an outline crosses itself": not shapely.is_valid(outlines[len(review.regions) :]).all(),
        "a node has no id": not all(each.ids for each in sections),
        "a deposit's ruler is not a part of the slide": not all(
            ruler_px(each.ruler) and max(map(abs, each.ruler)) <= 10 * limits.SLIDE_SIDE_PX
            for each in measured
        ),
        "a picture is not a part of the slide": not all(
            1 <= side <= limits.SLIDE_SIDE_PX
            for left, top, right, bottom in chain(review.pictures, *pictured)
            for side in (right - left, bottom - top, abs(left) + 1, abs(top) + 1)
        ),
        f"its verdict “{review.verdict}” is not one of its choices: {short_list(offered)}": (
            offered and review.verdict not in (None, *offered)
        ),
        "it has both a verdict and the answer “unsure”": review.verdict and review.unsure,
        "its scale is not plausible": not all(e is None or is_plausible(e) for e in scales),
    }
    return next((fault for fault, holds in faults.items() if holds), "")


def _damaged(path: Path, cause: str) -> str:
    return (
        f"{path}: this review cannot be read whole ({cause}), and is left as it is. "
        "Restore it from a backup, or move it away."
    )
