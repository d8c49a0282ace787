"""One reader's reviews of a case's slides, and the diagnosis that they add up to."""

from dataclasses import dataclass, replace
from functools import cached_property

from ..base import units
from ..base.files import text_digest
from ..base.settings import Classes
from ..reviews.review import UNSURE, Review, SignOut, ruler_px
from ..reviews.review_folder import CONSENSUS


@dataclass(frozen=True, eq=False)
class CaseRead:
    """A reader's review of each slide of a case; an empty one where she has none.

    `mpps` are the slides' scales. Unless `complete`, the case has or may have more slides.
    `identity` tells the case and its scans from all others.
    """

    owner: str
    title: str
    reviews: tuple[Review, ...]
    classes: Classes
    mpps: tuple[float | None, ...]
    complete: bool
    identity: tuple[str, ...]

    @cached_property
    def answers(self) -> tuple[str, ...]:
        return tuple(each.answer_among(self.classes) for each in self.reviews)

    @cached_property
    def positives(self) -> tuple[int, ...]:
        """The places of the slides with a verdict other than the negative one."""
        other = ("", UNSURE, self.classes.negative_name)
        return tuple(n for n, answer in enumerate(self.answers) if answer not in other)

    @cached_property
    def diagnosis(self) -> str:
        """Each lesion that she found; else negative or unsure, once all slides are read."""
        if found := sorted({self.answers[n] for n in self.positives}):
            return "; ".join(found)
        if not (all(self.answers) and self.complete):
            return ""
        return UNSURE if UNSURE in self.answers else self.answers[0]

    @property
    def blind(self) -> bool:
        return all(review.blind for review in self.reviews)

    @cached_property
    def as_read_blind(self) -> "CaseRead":
        return replace(self, reviews=tuple(each.as_read_blind for each in self.reviews))

    @cached_property
    def as_first_read(self) -> "CaseRead":
        """With the blind answers, where she gave any, in place of later ones."""
        first = (each.as_read_blind if each.blind_answer else each for each in self.reviews)
        return replace(self, reviews=tuple(first))

    @cached_property
    def answered_at(self) -> str:
        return max(review.answered_at for review in self.reviews)

    @property
    def largest_focus_um(self) -> float:
        """Her longest ruler on a positive slide, or 0."""
        rulers = ((each, self.mpps[n]) for n in self.positives for each in self.reviews[n].rulers)
        return max((ruler_px(ruler) * mpp for ruler, mpp in rulers if mpp), default=0.0)

    @property
    def counts(self) -> str:
        """How her slides stand, in words."""
        slides, focus = len(self.reviews), self.largest_focus_um
        unsure, unread = self.answers.count(UNSURE), self.answers.count("")
        parts = {
            f"{len(self.positives)} of {slides} positive": (
                self.classes.negative is not None and unread < slides
            ),
            f"{unsure} unsure": unsure,
            f"{unread} not {'settled' if self.owner == CONSENSUS else 'read'}": unread,
            f"largest focus {units.length(focus)}": focus,
        }
        return ", ".join(part for part, holds in parts.items() if holds)

    @property
    def content(self) -> str:
        """A digest of all that a sign-out vouches for."""
        said = ((each.answer, each.note, [*map(ruler_px, each.rulers)]) for each in self.reviews)
        return text_digest(sorted(zip(self.identity, said, strict=True)))

    @cached_property
    def last_sign_out(self) -> SignOut | None:
        signed = (review.signed for review in self.reviews if review.signed)
        return max(signed, key=lambda each: each.at, default=None)

    @cached_property
    def signed(self) -> SignOut | None:
        """Her sign-out, unless the case or her reviews have changed since."""
        last = self.last_sign_out
        return last if last and last.covers == self.content else None

    @property
    def standing(self) -> str:
        if self.signed:
            return "signed out"
        return "changed since sign-out" if self.last_sign_out else "not signed out"
