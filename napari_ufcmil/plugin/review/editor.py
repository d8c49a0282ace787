"""The controller through which the reader's reviews are changed, with undo and redo."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from psygnal import Signal

from ...base.errors import UfcmilError
from ...reviews.diagnosis import diagnosis_label
from ...reviews.events import as_change
from ...reviews.review import Change
from ...worklist.views import CaseView, SlideView
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..worklist.controller import WorklistController

# Typed text is saved this soon after a key, and at once on leaving the slide.
_TYPING_MS = 200
_NOUNS = {
    "strokes": "outline",
    "regions": "decision",
    "deposits": "change to a deposit",
    "sections": "change to the nodes",
    "rulers": "ruler",
    "pictures": "picture",
    "answer": "diagnosis",
    "stain": "choice of stain",
}


class _UndoStep(NamedTuple):
    slide: SlideView
    review_id: int | None
    redo: Change
    undo: Change
    what: str
    made_on: SlideView  # the open slide, which may have been the partner of the one that changed
    follows: bool  # from the step before it, with which it is undone and redone

    @property
    def marks_tissue(self) -> bool:
        return self.what in ("decision", "outline")


class ReviewEditor:
    """Changes reviews: diagnoses, notes, patients, the consensus and sign-outs."""

    mark_undone = Signal()  # a decision or an outline
    editing = Signal(object)  # with the slide, before a change that can be undone
    edited = Signal(object, object)  # with the review before and after such a change

    def __init__(
        self, worklist: WorklistController, messages: Messages, tasks: TaskManager
    ) -> None:
        self._worklist, self._messages = worklist, messages
        self._done: list[_UndoStep] = []
        self._undone: list[_UndoStep] = []
        self._typed: dict[str, Any] = {}
        self._typed_into: int | None = None
        self._typing_timer = tasks.timer(self.save_typed, _TYPING_MS)
        worklist.syncing.connect(self.save_typed)

    @property
    def can_undo(self) -> bool:
        return self._can_apply(self._done)

    @property
    def can_undo_mark(self) -> bool:
        """Whether the last step was a decision or an outline on the open slide."""
        steps = reversed(self._done if self.can_undo else ())
        last = next((each for each in steps if not each.follows), None)
        return bool(last and last.marks_tissue and last.slide is self._worklist.current)

    @property
    def can_redo(self) -> bool:
        return self._can_apply(self._undone)

    @property
    def verdict_choices(self) -> tuple[str, ...]:
        """The classes, and then a verdict given under another model if it is none of them."""
        classes = self._worklist.classes
        given = self._worklist.review.verdict_among(classes)
        return tuple(dict.fromkeys((*classes.names, *([given] if given else []))))

    def edit(self, change: Change, other: SlideView | None = None, follows: bool = False) -> bool:
        """Change the open slide's review, or an `other`'s, in a step that can be undone.

        One that `follows` from the last step is a part of it. Returns whether it changed.
        """
        if (current := self._worklist.current) is None:
            return False
        slide = other or current
        self.editing.emit(slide)
        before = slide.review
        if (after := change(before)) != before:
            changes = as_change(before, after), as_change(after, before)
            changed = (
                w for name, w in _NOUNS.items() if getattr(after, name) != getattr(before, name)
            )
            what = next(changed, "change")
            self._done.append(_UndoStep(slide, slide.review_id, *changes, what, current, follows))
            self._undone.clear()
        # A change that makes new ids must not run again, or its undo would miss them.
        self._apply(slide, lambda review: after if review == before else change(review))
        self.edited.emit(before, after)
        return after != before

    def undo(self) -> None:
        """Undo the last step. If that was on another slide, open it."""
        if self.can_undo:
            self._undone.append(step := self._done.pop())
            self._worklist.select(step.made_on.id)
            self._apply(step.slide, step.undo)
            if step.follows:
                self.undo()
                return
            if step.marks_tissue:
                self.mark_undone.emit()
            self._messages.mention(f"Your {step.what} is taken back.", ("Redo", self.redo))

    def redo(self) -> None:
        if self.can_redo:
            self._done.append(step := self._undone.pop())
            self._worklist.select(step.made_on.id)
            self._apply(step.slide, step.redo)
            if self._undone and self._undone[-1].follows:
                self.redo()

    def set_verdict(self, verdict: str | None) -> None:
        classes = self._worklist.classes
        self.edit(lambda review: replace(review, verdict=verdict, classes=classes, unsure=False))

    def set_stain(self, stain: str) -> None:
        self.edit(lambda review: replace(review, stain=stain))

    def set_unsure(self, unsure: bool) -> None:
        self.edit(lambda review: replace(review, verdict=None, unsure=unsure))

    def is_new_negative(self, index: int) -> bool:
        """Whether that one of `verdict_choices` would call the slide negative, as it is not yet."""
        classes = self._worklist.classes
        given = self._worklist.review.verdict_among(classes)
        return index == classes.negative and given != classes.negative_name

    def diagnose_and_go_on(self, index: int) -> None:
        """Record one of `verdict_choices`, or for the index after them "unsure", and go on."""
        slide, choices = self._worklist.current, self.verdict_choices
        if slide is None or slide.review_id is None or index > len(choices):
            return
        self.save_typed()
        steps, classes = len(self._done), self._worklist.classes
        if index == len(choices):
            if not slide.review.unsure:
                self.set_unsure(True)
        elif slide.review.verdict_among(classes) != choices[index]:
            self.set_verdict(choices[index])
        self._worklist.step(1)
        # The slide leaves the screen before its diagnosis can be seen there.
        if self._worklist.current is not slide and len(self._done) > steps:
            said = diagnosis_label(slide.review.answer, classes, slide.is_of_nodes)
            self._messages.mention(f"{slide.name}: {said}.", ("Undo", self.undo))

    def keep_shown_values(self) -> None:
        """Resolve the conflicts between two windows' edits in favour of what is shown."""
        if slide := self._worklist.current:
            self._apply(slide, lambda review: replace(review, conflicts={}))

    def text(self, field: str) -> str:
        """The open slide's "note", "patient" or "block", including typing that is not yet saved."""
        typed = self._typed if self._typed_into == self._review_id else {}
        return typed.get(field, getattr(self._worklist.review, field))

    def type_text(self, field: str, text: str) -> None:
        """Set the open slide's "note", "patient" or "block". It is saved after a moment."""
        self._typed[field], self._typed_into = text, self._review_id
        self._typing_timer.start()

    def save_typed(self) -> None:
        self._typing_timer.cancel()
        slide, typed, self._typed = self._worklist.current, self._typed, {}
        if slide and typed and self._typed_into == slide.review_id:
            self._apply(slide, lambda review: replace(review, **typed))

    def set_patient(self, slides: Sequence[SlideView], patient: str) -> None:
        """Group slides as one patient's case. An empty id clears the assignment."""
        with self._changing_cases():
            for slide in slides:
                edited = slide.edit(lambda review: replace(review, patient=patient.strip()))
                if not edited and slide is not self._worklist.current:  # whose problem is on show
                    self._messages.show_error(UfcmilError(slide.review_problem))

    def take_over_unnamed(self) -> None:
        """Copy all reviews that have no reader's name into the reader's own."""
        with self._changing_cases():
            self._worklist.disclosure.take_over_unnamed()

    def record_consensus(self, slide: SlideView, answer: str, note: str) -> None:
        """Record what the readers of a slide agreed on. An empty answer clears it."""
        with self._changing_cases():
            slide.record_consensus(answer, note, self._worklist.classes)

    def case_to_sign(self) -> CaseView:
        """The open case as it is now. Raises if it cannot be signed out."""
        self._worklist.sync()
        self._worklist.regroup()
        if (case := self._worklist.disclosure.open_case) is None:
            raise UfcmilError("Open a slide of the case that you want to sign out.")
        case.require_signable()
        return case

    def sign_out(self, case: CaseView, comment: str, no_extension: bool = False) -> None:
        with self._changing_cases():
            case.sign_out(comment.strip(), no_extension)

    @property
    def _review_id(self) -> int | None:
        return self._worklist.current.review_id if self._worklist.current else None

    @contextmanager
    def _changing_cases(self) -> Iterator[None]:
        """Wrap a user action that cannot be undone, and regroup the cases after it."""
        self.save_typed()
        with self._messages.reporting():
            yield
        self._worklist.refresh()
        self._worklist.regroup()

    def _can_apply(self, steps: list[_UndoStep]) -> bool:
        """Whether the last step is the present reader's, on a slide that is still listed."""
        if not steps:
            return False
        slide, review_id, *_ = steps[-1]
        return review_id == slide.review_id and self._worklist.disclosure.slide(slide.id) is slide

    def _apply(self, slide: SlideView, change: Change) -> None:
        self._messages.let_pass()  # it may offer to undo the step before
        slide.edit(change)
        self._worklist.refresh()
