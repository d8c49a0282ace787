"""Merging all writers' events into one review. The same events always give the same review."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .events import Event, Facts, Key, facts_of, review_with
from .history import VALUE_TEXTS, add_edits
from .marks.rulers import ruler_px
from .review import DIAGNOSIS, Edit, Review

# Concurrent values of these are a conflict, which the reader resolves.
_EXCLUSIVE = (DIAGNOSIS, "patient", "scale", "block", "stain")


class EventMerger:
    """Folds events into a review.

    An event replaces only the values that its window had seen. Concurrent values all stay until a
    later event has seen them. Meanwhile, the one that loses the least information is shown.
    """

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.seen: dict[str, int] = {}
        self._values: dict[Key, list[tuple[Event, Any]]] = {}
        self._history: list[Edit] = []
        self._unsighted_answers: list[tuple[Event, str]] = []
        self._first_sighted: dict[str, Event] = {}
        self._last: Event | None = None
        self._legacy: Review | None = None
        self._blind_findings: Review | None = None
        for event in sorted(_without_older_copies(list(events)), key=lambda each: each.order):
            self.add(event)

    def add(self, event: Event) -> None:
        """Fold in an event. Events must come in causal order."""
        added, removed = facts_of(event.added), facts_of(event.removed)
        touched = removed | added
        if event.sighted and not self._first_sighted:
            self._blind_findings = review_with(self._shown(self._values))
        before = self._shown(key for key in touched if key in self._values)
        for key in touched:
            concurrent = [each for each in self._values.pop(key, ()) if not event.follows(each[0])]
            if values := concurrent + ([(event, added[key])] if key in added else []):
                self._values[key] = values
        if event.released:
            self._history += event.added.history
            self._unsighted_answers.append((event, event.added.blind_answer))
            self._legacy = event.added
        else:
            add_edits(self._history, review_with(before), event.added, event)
            if (DIAGNOSIS, None) in touched and not event.sighted:
                self._unsighted_answers.append((event, event.added.answer))
        if event.sighted:
            self._first_sighted.setdefault(event.writer, event)
        for writer, number in (*event.seen.items(), event.id):
            self.seen[writer] = max(self.seen.get(writer, 0), number)
        self._last = event

    def review(self) -> Review:
        if self._last is None:
            return Review()
        return review_with(
            self._shown(self._values),
            saved=self._last.at,
            reader=self._last.by,
            sighted=bool(self._first_sighted),
            blind_answer=self._blind_answer(),
            blind_findings=self._blind_findings,
            history=tuple(self._history),
            conflicts=self._conflicts(),
            legacy=self._legacy if self._legacy and self._legacy.sign_outs else None,
        )

    def _shown(self, keys: Iterable[Key]) -> Facts:
        return {
            key: _value_to_show(key[0], [value for _, value in self._values[key]]) for key in keys
        }

    def _blind_answer(self) -> str:
        """The last answer that is known to have come before every sighting."""
        sighted = self._first_sighted.values()
        for event, answer in reversed(self._unsighted_answers):
            if event.released or all(each.follows(event) for each in sighted):
                return answer
        return ""

    def _conflicts(self) -> dict[str, tuple[str, ...]]:
        conflicts = {}
        for name in _EXCLUSIVE:
            reviews = (
                review_with({(name, None): v}) for _, v in self._values.get((name, None), ())
            )
            if (said := sorted({VALUE_TEXTS[name](each) for each in reviews} - {""}))[1:]:
                conflicts[name] = tuple(said)
        return conflicts


def _value_to_show(name: str, values: list[Any]) -> Any:
    """Choose among concurrent values: all notes, the gravest finding, the coarsest scale."""
    if len(values) == 1:
        return values[0]
    if name == "note":
        notes = dict.fromkeys(note for (note,) in values)
        return ("\n".join(e for e in notes if not any(e != o and e in o for o in notes)),)
    if name == DIAGNOSIS:
        return max(values, key=_seriousness)
    if name == "deposits":
        stated = (each.extension for each in values if each.extension is not None)
        largest = max(values, key=lambda each: (ruler_px(each.ruler), repr(each)))
        return replace(largest, extension=max(stated, default=None))
    if name == "scale":
        return max(values, key=lambda scale: scale[0] or 0)
    return max(values)  # a confirmed region goes before a rejected one


def _seriousness(value: Any) -> tuple[bool, bool, str]:
    review = review_with({(DIAGNOSIS, None): value})
    negative = review.classes and review.classes.negative_name
    return review.verdict not in (None, negative), review.unsure, review.answer


def _without_older_copies(events: list[Event]) -> list[Event]:
    """Drop each legacy copy of the review from which a later copy descends."""
    copies = [each for each in events if each.released]
    older = {
        one
        for one in copies
        for other in copies
        if other.at > one.at and _descends_from(other.added, one.added)
    }
    return [each for each in events if each not in older]


def _descends_from(review: Review, earlier: Review) -> bool:
    return not earlier.history or earlier.history[-1].at in {each.at for each in review.history}
