"""One reader's reviews of a case's slides, and the diagnosis that they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...base.errors import count_with_noun
from ...base.settings import Classes
from ...base.text import normalise_name
from ...legacy.review_format import sign_out_digest
from ..diagnosis import diagnosis_label
from ..marks.findings import Deposit
from ..marks.rulers import ruler_length, ruler_px
from ..node_count import NodeCount
from ..node_edits import stating_extension
from ..reads import CONSENSUS
from ..review import UNSURE, Review, positive_answers
from ..sign_out import ReportFindings, SignOut, SlideFindings
from .counting import NodeCounter, ReadSlide


class MeasuredSlide(NamedTuple):
    """A slide of a case, with the scale (µm/px) of one reader's measurements on it."""

    name: str
    digest: str
    mpp: float | None


@dataclass(frozen=True, eq=False)
class CaseRead:
    """One reader's reviews of a case, one for each slide. An unread slide has an empty one.

    The reviews are `Entry.labelled`. `absent` and `unsettled` are those of the `Case`.
    It is `of_nodes` under a model of lymph nodes, whether or not it has any.
    """

    owner: str
    title: str
    reviews: tuple[Review, ...]
    classes: Classes
    slides: tuple[MeasuredSlide, ...]
    patient: str
    absent: tuple[str, ...]
    unsettled: bool
    of_nodes: bool

    @cached_property
    def answers(self) -> tuple[str, ...]:
        return tuple(each.answer_among(self.classes) for each in self.reviews)

    @cached_property
    def positives(self) -> tuple[int, ...]:
        """The indices of the slides with a verdict other than the negative one."""
        return positive_answers(self.answers, self.classes)

    @cached_property
    def other_stains(self) -> tuple[int, ...]:
        """The indices of the slides that are not counted, since they only add to the H&E."""
        others = tuple(n for n, review in enumerate(self.reviews) if review.stain)
        return others if len(others) < len(self.reviews) else ()

    @property
    def positive_slides(self) -> int:
        return len({*self.positives} - {*self.other_stains})

    @cached_property
    def diagnosis(self) -> str:
        """The classes of lesion found; otherwise negative or unsure, once all slides are read."""
        if found := sorted({self.answers[n] for n in self.positives}):
            return "; ".join(found)
        if not all(self.answers) or self.absent or self.unsettled:
            return ""
        return UNSURE if UNSURE in self.answers else self.answers[0]

    def label(self, answer: str) -> str:
        return diagnosis_label(answer, self.classes, self.of_nodes)

    @property
    def blind(self) -> bool:
        return all(review.blind for review in self.reviews)

    @property
    def counted_blind(self) -> bool:
        """Whether it is `blind`, and any count of nodes is still the one that was made blind."""
        return self.blind and not (self.count.nodes and self.tally != self.as_read_blind.tally)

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
    def unstated_deposits(self) -> list[list[Deposit]]:
        """Each slide's deposits in positive nodes, of which no extranodal extension is stated."""
        asked = {node.names[0] for node in self.count.positive if node.extension is None}
        return [
            [e for e in review.deposits if self.counter.home_of(n, e) in asked]
            for n, review in enumerate(self.reviews)
        ]

    @property
    def without_extension(self) -> "CaseRead":
        """The read with extranodal extension stated as absent, wherever it was not stated."""
        pairs = zip(self.reviews, self.unstated_deposits, strict=True)
        return replace(self, reviews=tuple(stating_extension(*pair, False) for pair in pairs))

    @cached_property
    def answered_at(self) -> str:
        return max(review.answered_at for review in self.reviews)

    @cached_property
    def counter(self) -> NodeCounter:
        pairs = zip(self.slides, self.reviews, strict=True)
        return NodeCounter([ReadSlide(*slide, review) for slide, review in pairs])

    @property
    def count(self) -> NodeCount:
        """The nodes and the deposits. A case without nodes has a plain diagnosis."""
        return self.counter.count

    @cached_property
    def tally(self) -> str:
        """The counts and the size classes, by which readers are compared."""
        return _tally(self.count, any(each.nodes_listed for each in self.reviews))

    @cached_property
    def tallies(self) -> tuple[str, ...]:
        """The `tally` of each slide that has a diagnosis."""
        return tuple(
            _tally(self.count.on_slide(n), review.nodes_listed) if review.answer else ""
            for n, review in enumerate(self.reviews)
        )

    @cached_property
    def counts(self) -> tuple[str, ...]:
        """What was found, in words: in nodes if the case has any, and else in slides."""
        slides, count = len(self.reviews), self.count
        unsure, unread = self.answers.count(UNSURE), self.answers.count("")
        found = count.summary
        if count.nodes:
            if other := sum(not (e.sections or e.deposits) for e in self._positive_reviews):
                found.append(f"tumour on {count_with_noun(other, 'slide')} without nodes")
            if unlisted := sum(
                bool(e.answer and not (e.nodes_listed or e.stain)) for e in self.reviews
            ):
                found.append(f"nodes not counted on {count_with_noun(unlisted, 'slide')}")
        elif self.classes.negative is not None and unread < slides:
            found = [*self._slide_counts, *found]
        lacking = {
            "unsure": unsure,
            "not settled" if self.owner == CONSENSUS else "not read": unread,
            "missing": len(self.absent),
        }
        found += (f"{count_with_noun(n, 'slide')} {why}" for why, n in lacking.items() if n)
        return tuple(found)

    @property
    def _slide_counts(self) -> Iterator[str]:
        others, positive = len(self.other_stains), self.positive_slides
        slides = count_with_noun(len(self.reviews) - others, "H&E slide" if others else "slide")
        yield f"{positive} of {slides} positive"
        if on_stain := len(self.positives) - positive:
            seen = "also seen" if positive else "seen only"
            yield f"{seen} on {count_with_noun(on_stain, 'slide')} of another stain"

    @property
    def _positive_reviews(self) -> list[Review]:
        """Those of the positive slides that add nodes, if they have any."""
        return [self.reviews[n] for n in self.positives if n in self.counter.counted_slides]

    @cached_property
    def findings(self) -> ReportFindings:
        """The reader's part of a report that was signed at this moment."""
        slides = (
            SlideFindings(
                *(slide.name, slide.digest[:16], answer, review.note, slide.mpp),
                ", ".join(ruler_length(each, slide.mpp) for each in review.rulers),
                *(review.rulers, review.pictures, review.block.strip(), review.stain.strip()),
            )
            for slide, review, answer in zip(self.slides, self.reviews, self.answers, strict=True)
        )
        said = (self.diagnosis, self.counts, self.counted_blind)
        return ReportFindings(
            self.patient, self.classes, *said, tuple(slides), self.absent, self.count, self.of_nodes
        )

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
        legacy = tuple(each.legacy or Review() for each in self.reviews)
        then = replace(self, reviews=legacy, of_nodes=False)
        slides = (
            (slide.digest, each.answer, each.note, [*map(ruler_px, each.rulers)])
            for slide, each in zip(self.slides, then.reviews, strict=True)
        )
        if sign_out_digest(self.patient, slides) != signed.covers:
            return signed
        # That version knew no blocks or stains, so learning them changes nothing that was signed.
        pairs = zip(then.findings.slides, self.findings.slides, strict=True)
        labelled = tuple(replace(old, block=now.block, stain=now.stain) for old, now in pairs)
        return replace(signed, findings=replace(then.findings, slides=labelled))


def _tally(count: NodeCount, nodes_listed: bool) -> str:
    """Having listed no node is a count, while never having looked for any is none."""
    none = "no node counted" if nodes_listed and not count.nodes else ""
    return ", ".join(filter(None, (none, count.tally)))
