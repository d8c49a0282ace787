"""The history of a review: who changed what, and when."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from os.path import commonprefix

import shapely

from .events import Event
from .review import DECISIONS, DIAGNOSIS, Edit, Review, ruler_px

VALUE_TEXTS: dict[str, Callable[[Review], str]] = {
    DIAGNOSIS: lambda review: review.answer,
    "note": lambda review: review.note,
    "patient": lambda review: review.patient,
    "scale": lambda review: f"{review.mpp:g} µm/px" if review.mpp else "",
    "all lesion outlined": lambda review: "yes" * review.exhaustive,
    "earlier review taken over": lambda review: "yes" * review.taken_over,
}
_NAMED = 10
_TYPED = ("note", "patient")
# Typing is saved key by key. It makes one edit, unless it deletes more than a typo.
_TYPING_SECONDS, _TYPO_LETTERS = 120, 20


def add_edits(history: list[Edit], before: Review, after: Review, event: Event) -> None:
    """Add to a history all that an event has changed between two reviews."""
    for what, old, new in _differences(before, after):
        edit = Edit(event.at, event.by, event.account, what, old, new)
        if history and _continues_typing(history[-1], edit):
            edit = replace(history.pop(), after=new)
        history.append(edit)


def describe_conflicts(review: Review) -> list[str]:
    """A sentence for each value that two windows changed concurrently."""
    return [
        f"The {what} was given as {' and as '.join(f'“{each}”' for each in values)}, in windows "
        "that had not seen each other's."
        for what, values in review.conflicts.items()
    ]


def describe_edit(edit: Edit) -> str:
    if edit.before and edit.after:
        return f"{edit.what}: “{edit.before}” changed to “{edit.after}”"
    return f"{edit.what}: {edit.after}" if edit.after else f"{edit.what} removed: {edit.before}"


def _differences(before: Review, after: Review) -> Iterator[tuple[str, str, str]]:
    for what, value in VALUE_TEXTS.items():
        if value(before) != value(after):
            yield what, value(before), value(after)
    yield from _collection_changes(
        "outline",
        before.strokes,
        after.strokes,
        lambda each: f"{each.kind} {_describe_outline(each.wkt)}",
    )
    old, new = ([*each.regions.items()] for each in (before, after))
    yield from _collection_changes(
        "region", old, new, lambda each: f"{DECISIONS[each[1]]} {_describe_outline(each[0])}"
    )
    yield from _collection_changes(
        "ruler",
        before.rulers,
        after.rulers,
        lambda each: f"{ruler_px(each):.0f} px {_describe_position(each)}",
    )
    yield from _collection_changes("picture", before.pictures, after.pictures, _describe_position)
    for signed in after.sign_outs:
        yield "sign-out", "", f"{signed.title} {signed.comment}".strip()


def _collection_changes(
    what: str, old: Sequence, new: Sequence, describe: Callable[..., str]
) -> Iterator[tuple[str, str, str]]:
    had, has = set(old), set(new)
    if had != has:
        gone, come = [e for e in old if e not in has], [e for e in new if e not in had]
        yield what, _describe_some(gone, describe), _describe_some(come, describe)


def _describe_some(members: Sequence, describe: Callable[..., str]) -> str:
    more = [f"{len(members) - _NAMED:,} more"] * (len(members) > _NAMED)
    return "; ".join([*map(describe, members[:_NAMED]), *more])


def _describe_outline(wkt: str) -> str:
    return _describe_position(shapely.from_wkt(wkt).bounds)


def _describe_position(place: Sequence[float]) -> str:
    return f"at {place[0]:.0f}, {place[1]:.0f}"


def _continues_typing(last: Edit, edit: Edit) -> bool:
    """Whether an edit only continues the typing of the last one."""
    kept = len(commonprefix([last.after, edit.after]))  # noqa: RUF071 (these are no paths)
    return (
        edit.what in _TYPED
        and (last.by, last.account, last.what) == (edit.by, edit.account, edit.what)
        and (last.after == edit.before and edit.after != last.before)
        and len(last.after) - kept <= min(_TYPO_LETTERS, kept)
        and abs(_seconds(edit) - _seconds(last)) < _TYPING_SECONDS
    )


def _seconds(edit: Edit) -> float:
    return datetime.fromisoformat(edit.at).timestamp()
