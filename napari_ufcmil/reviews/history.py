"""The history of a review: who changed what, and when."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from os.path import commonprefix

import shapely

from .events import Event
from .marks.findings import OUTSIDE, Deposit
from .marks.rulers import Ruler, ruler_px
from .node_count import EXTENSION
from .review import DIAGNOSIS, Edit, Review

VALUE_TEXTS: dict[str, Callable[[Review], str]] = {
    DIAGNOSIS: lambda review: review.answer,
    "note": lambda review: review.note,
    "patient": lambda review: review.patient,
    "block": lambda review: review.block,
    "stain": lambda review: review.stain,
    "scale": lambda review: f"{review.mpp:g} µm/px" if review.mpp else "",
    "all lesion outlined": lambda review: "yes" * review.exhaustive,
    "earlier review taken over": lambda review: "yes" * review.taken_over,
}
# Each collection's members in a review, and the text of one member
_COLLECTIONS: dict[str, tuple[Callable[[Review], Iterable], Callable[..., str]]] = {
    "outline": (attrgetter("strokes"), lambda each: f"{each.kind} {_describe_outline(each.wkt)}"),
    "region": (
        lambda review: review.regions.items(),
        lambda each: f"{'confirmed' if each[1] else 'rejected'} {_describe_outline(each[0])}",
    ),
    "ruler": (attrgetter("rulers"), lambda each: _describe_ruler(each)),
    "node": (
        attrgetter("sections"),
        lambda each: _describe_outline(each.wkt) + ", joined" * (len(each.ids) > 1),
    ),
    "deposit": (attrgetter("deposits"), lambda each: _describe_deposit(each)),
    "picture": (attrgetter("pictures"), lambda each: _position(each)),
}
_MOST_NAMED = 10
_TYPED = ("note", "patient", "block", "stain")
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
    for what, (members, describe) in _COLLECTIONS.items():
        old, new = dict.fromkeys(members(before)), dict.fromkeys(members(after))
        removed, added = [e for e in old if e not in new], [e for e in new if e not in old]
        if removed or added:
            yield what, _describe_some(removed, describe), _describe_some(added, describe)
    for signed in after.sign_outs:
        yield "sign-out", "", f"{signed.title} {signed.comment}".strip()


def _describe_some(members: Sequence, describe: Callable[..., str]) -> str:
    more = [f"{len(members) - _MOST_NAMED:,} more"] * (len(members) > _MOST_NAMED)
    return "; ".join([*map(describe, members[:_MOST_NAMED]), *more])


def _describe_ruler(ruler: Ruler) -> str:
    return f"{ruler_px(ruler):.0f} px {_position(ruler)}"


def _describe_deposit(deposit: Deposit) -> str:
    node = {"": "", OUTSIDE: ", outside any node"}.get(deposit.node, ", in a chosen node")
    extension = f", extranodal extension {EXTENSION[deposit.extension]}"
    return _describe_ruler(deposit.ruler) + node + extension * (deposit.extension is not None)


def _describe_outline(wkt: str) -> str:
    return _position(shapely.from_wkt(wkt).bounds)


def _position(place: Sequence[float]) -> str:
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
