"""The history of a review: who changed what, and when."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from os.path import commonprefix

import shapely

from .review import DECISIONS, DIAGNOSIS, Edit, Review, ruler_px

_VALUES: dict[str, Callable[[Review], str]] = {
    DIAGNOSIS: lambda review: review.answer,
    "note": lambda review: review.note,
    "patient": lambda review: review.patient,
    "scale": lambda review: f"{review.mpp:g} µm/px" if review.mpp else "",
    "all lesion outlined": lambda review: "yes" * review.exhaustive,
    "earlier review taken over": lambda review: "yes" * review.taken_over,
    "sign-out": lambda review: str(review.signed or ""),
}
_TYPED = ("note", "patient")
# Typing is saved key by key. It makes one edit, unless it deletes more than a slip.
_TYPING, _SLIP_LETTERS = timedelta(minutes=2), 20


def recorded(before: Review, after: Review, at: str, by: str, account: str) -> Review:
    """`after`, with the history of `before` and all that differs between the two."""
    history = list(before.history)
    for what, old, new in _differences(before, after):
        edit = Edit(at, by, account, what, old, new)
        if history and _goes_on(history[-1], edit):
            edit = replace(history.pop(), after=new)
        history.append(edit)
    return replace(after, history=tuple(history))


def descends_from(review: Review, earlier: Review) -> bool:
    """Whether the last edit of one copy of a review is part of another."""
    return not earlier.history or earlier.history[-1].at in {each.at for each in review.history}


def describe_edit(edit: Edit) -> str:
    if edit.before and edit.after:
        return f"{edit.what}: “{edit.before}” changed to “{edit.after}”"
    return f"{edit.what}: {edit.after}" if edit.after else f"{edit.what} removed: {edit.before}"


def _differences(before: Review, after: Review) -> Iterator[tuple[str, str, str]]:
    for what, value in _VALUES.items():
        if value(before) != value(after):
            yield what, value(before), value(after)
    yield from _listed(
        "outline", before.strokes, after.strokes, lambda each: f"{each.kind} {_at(each.wkt)}"
    )
    old, new = ([*each.regions.items()] for each in (before, after))
    yield from _listed("region", old, new, lambda each: f"{DECISIONS[each[1]]} {_at(each[0])}")
    yield from _listed(
        "ruler", before.rulers, after.rulers, lambda each: f"{ruler_px(each):.0f} px {_from(each)}"
    )
    yield from _listed("picture", before.pictures, after.pictures, _from)


def _listed(
    what: str, old: Sequence, new: Sequence, describe: Callable[..., str]
) -> Iterator[tuple[str, str, str]]:
    had, has = set(old), set(new)
    if had != has:
        gone, come = (e for e in old if e not in has), (e for e in new if e not in had)
        yield what, "; ".join(map(describe, gone)), "; ".join(map(describe, come))


def _at(wkt: str) -> str:
    return _from(shapely.from_wkt(wkt).bounds)


def _from(place: Sequence[float]) -> str:
    return f"at {place[0]:.0f}, {place[1]:.0f}"


def _goes_on(last: Edit, edit: Edit) -> bool:
    kept = len(commonprefix([last.after, edit.after]))  # noqa: RUF071 (these are no paths)
    return (
        edit.what in _TYPED
        and (last.by, last.account, last.what) == (edit.by, edit.account, edit.what)
        and (last.after == edit.before and edit.after != last.before)
        and len(last.after) - kept <= min(_SLIP_LETTERS, kept)
        and abs(datetime.fromisoformat(edit.at) - datetime.fromisoformat(last.at)) < _TYPING
    )
