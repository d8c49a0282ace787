"""One reader's reviews of a case's slides, and the diagnosis that they add up to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..base import units
from ..base.settings import Classes
from ..base.text import normalise_name
from ..legacy.review_format import sign_out_digest
from .reads import CONSENSUS
from .review import UNSURE, Review, ruler_length, ruler_px
from .sign_out import ReportFindings, SignOut, SlideFindings


class MeasuredSlide(NamedTuple):
    """A slide of a case, with the scale (µm/px) of one reader's measurements on it."""

    name: str
    digest: str
    mpp: float | None


@dataclass(frozen=True, eq=False)
class CaseRead:
    """One reader's reviews of a case, one for each slide. An unread slide has an empty one.

    `absent` and `unsettled` are those of the `Case`.
    """

    owner: str
    title: str
    reviews: tuple[Review, ...]
    classes: Classes
    slides: tuple[MeasuredSlide, ...]
    patient: str
    absent: tuple[str, ...]
    unsettled: bool

    @cached_property
    def answers(self) -> tuple[str, ...]:
        return tuple(each.answer_among(self.classes) for each in self.reviews)

    @cached_property
    def positives(self) -> tuple[int, ...]:
        """The indices of the slides with a verdict other than the negative one."""
        other = ("", UNSURE, self.classes.negative_name)
        return tuple(n for n, answer in enumerate(self.answers) if answer not in other)

    @cached_property
    def diagnosis(self) -> str:
        """The classes of lesion found; otherwise negative or unsure, once all slides are read."""
        if found := sorted({self.answers[n] for n in self.positives}):
            return "; ".join(found)
        if not all(self.answers) or self.absent or self.unsettled:
            return ""
        return UNSURE if UNSURE in self.answers else self.answers[0]

    @property
    def blind(self) -> bool:
        return all(review.blind for review in self.reviews)

    @cached_property
    def as_read_blind(self) -> "CaseRead":
        """The read with only the answers that were given blind."""
        return replace(self, reviews=tuple(each.as_read_blind for each in self.reviews))

    @cached_property
    def as_first_read(self) -> "CaseRead":
        """The read with the blind answers, where there are any, in place of later ones."""
        first = (each.as_read_blind if each.blind_answer else each for each in self.reviews)
        return replace(self, reviews=tuple(first))

    @cached_property
    def without_opinions(self) -> "CaseRead":
        """The read without the model's opinions that its sign-outs froze."""
        return replace(self, reviews=tuple(each.without_opinions for each in self.reviews))

    @cached_property
    def answered_at(self) -> str:
        return max(review.answered_at for review in self.reviews)

    @property
    def largest_focus_um(self) -> float:
        """The length of the longest ruler on a positive slide, or 0."""
        rulers = ((e, self.slides[n].mpp) for n in self.positives for e in self.reviews[n].rulers)
        return max((ruler_px(ruler) * mpp for ruler, mpp in rulers if mpp), default=0.0)

    @property
    def counts(self) -> str:
        """The numbers of positive, unsure and unread slides, in words."""
        slides, focus = len(self.reviews), self.largest_focus_um
        unsure, unread = self.answers.count(UNSURE), self.answers.count("")
        parts = {
            f"{len(self.positives)} of {slides} positive": (
                self.classes.negative is not None and unread < slides
            ),
            f"{unsure} unsure": unsure,
            f"{unread} not {'settled' if self.owner == CONSENSUS else 'read'}": unread,
            f"largest focus {units.format_length(focus)}": focus,
        }
        return ", ".join(part for part, holds in parts.items() if holds)

    @cached_property
    def findings(self) -> ReportFindings:
        """The reader's part of a report that was signed at this moment."""
        slides = (
            SlideFindings(
                *(slide.name, slide.digest[:16], answer, review.note, slide.mpp),
                ", ".join(ruler_length(each, slide.mpp) for each in review.rulers),
                *(review.rulers, review.pictures),
            )
            for slide, review, answer in zip(self.slides, self.reviews, self.answers, strict=True)
        )
        said = (self.diagnosis, self.counts, self.blind)
        return ReportFindings(self.patient, self.classes, *said, tuple(slides), self.absent)

    @cached_property
    def sign_outs(self) -> list[SignOut]:
        """The reader's sign-out of this case, and then its amendments."""
        carried = {each.at: each for review in self.reviews for each in review.sign_outs}
        own = map(self._with_findings, filter(self._belongs_to_case, carried.values()))
        return sorted(own, key=lambda each: (each.amendment, each.at))

    @property
    def last_sign_out(self) -> SignOut | None:
        return self.sign_outs[-1] if self.sign_outs else None

    @cached_property
    def unsigned_changes(self) -> list[str]:
        """What has changed in the case or in the reviews since the last sign-out."""
        if (last := self.last_sign_out) is None:
            return []
        if last.findings is None:
            return ["the case was changed in an earlier release, which did not keep the report"]
        return replace(self, classes=last.findings.classes).findings.changes_since(last.findings)

    @property
    def signed(self) -> SignOut | None:
        """The last sign-out, unless the case or the reviews have changed since."""
        return None if self.unsigned_changes else self.last_sign_out

    @property
    def sign_out_state(self) -> str:
        """The state of the sign-out, in words."""
        if self.signed:
            return "amended" if self.signed.amendment else "signed out"
        return "changed since sign-out" if self.last_sign_out else "not signed out"

    def _belongs_to_case(self, signed: SignOut) -> bool:
        """Whether a sign-out is this case's. A slide may carry one from an earlier case."""
        if signed.findings is None:
            return True
        here = {slide.digest[:16] for slide in self.slides}
        if self.patient and normalise_name(signed.findings.patient) == normalise_name(self.patient):
            return True
        return all(slide.digest in here for slide in signed.slides)

    def _with_findings(self, signed: SignOut) -> SignOut:
        """Restore the findings of a version 3 sign-out, if the legacy reviews match it."""
        if signed.findings:
            return signed
        then = replace(self, reviews=tuple(each.legacy or Review() for each in self.reviews))
        slides = (
            (slide.digest, each.answer, each.note, [*map(ruler_px, each.rulers)])
            for slide, each in zip(self.slides, then.reviews, strict=True)
        )
        covered = sign_out_digest(self.patient, slides) == signed.covers
        return replace(signed, findings=then.findings) if covered else signed
