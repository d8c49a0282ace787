"""Signing out a case, which freezes its report, and amending that report."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from ...base import units
from ...base.errors import UfcmilError, short_list
from ...results.case_verdict import CaseVerdict
from ...reviews.case import Case
from ...reviews.entry import Entry
from ...reviews.review import UNSURE, Review
from ...reviews.sign_out import Opinion, ReportFindings, SignOut
from ...reviews.storage.log import time_now
from ..wording.model_facts import model_facts
from ..wording.verdicts import (
    case_counts,
    case_headline,
    case_verdict_promise,
    case_why_review,
    describe_places,
)
from ..wording.vocabulary import CLINICAL
from ..wording.warnings import all_warnings

_OVERVIEWS, _NAMED = 3, 4
_FOCUS_CAVEAT = "Its focus is the extent of whole suspicious patches, not a measurement."


def require_signable(case: Case) -> None:
    if case.unsettled:
        raise UfcmilError("Your reviews are still being read. Try again in a moment.")
    if problem := next(filter(None, (entry.review_problem for entry in case.entries)), ""):
        raise UfcmilError(f"{case.name} cannot be signed out yet. {problem}")
    answers = zip(case.entries, case.own.answers, strict=True)
    if unread := [entry.name for entry, answer in answers if not answer]:
        raise UfcmilError(
            f"Before you sign out {case.name}, give each slide a diagnosis or “unsure”. Not read: "
            f"{short_list(unread, _NAMED)}."
        )
    if split := [entry.name for entry in case.entries if entry.review.conflicts]:
        raise UfcmilError(
            f"First settle what two windows gave differently for {short_list(split, _NAMED)}."
        )


def sign_out(case: Case, comment: str) -> None:
    """Sign the reader's findings and the model's opinion as they stand, in each slide's review."""
    own, last = case.own, case.own.last_sign_out
    if last and own.signed and last.comment == comment:
        return
    amendment = last.amendment + 1 if last else 0
    signed = SignOut(time_now(), "", comment, amendment, own.findings, opinion_of(case))
    shown = pictured(own.findings)
    for n, entry in enumerate(case.entries):
        outlines = own.reviews[n].all_strokes if n in shown else ()
        copy = replace(signed, outlines=outlines)
        entry.edit_review(partial(_signed, copy, own.slides[n].mpp, entry.file_mpp))


def pictured(findings: ReportFindings) -> list[int]:
    """The indices of the slides to picture: those with chosen views, else the first positive."""
    other = ("", UNSURE, findings.classes.negative_name)
    chosen = [n for n, slide in enumerate(findings.slides) if slide.pictures]
    positive = [n for n, slide in enumerate(findings.slides) if slide.answer not in other]
    return chosen or positive[:_OVERVIEWS] or [0]


def opinion_of(case: Case) -> Opinion | None:
    """The model's part of a report. It reads the results of the positive slides."""
    if (answer := case.answer) is None:
        return None
    calibrated = answer.card.calibration is not None
    slides = defaultdict(list)
    for entry in case.entries:
        for warning in all_warnings(entry.scores, CLINICAL) if entry.scores else ():
            slides[warning].append(entry.name)
    warnings = (
        f"{short_list(names, _NAMED)}: " * (len(names) < len(case.entries)) + warning
        for warning, names in slides.items()
    )
    return Opinion(
        case_headline(answer),
        answer.outcome,
        describe_opinion(answer, case.largest_focus_um) if calibrated else case_counts(answer),
        tuple(warnings),
        case_verdict_promise(answer, CLINICAL),
        _FOCUS_CAVEAT * bool(case.largest_focus_um),
        (("File", answer.model.label), *model_facts(answer.card, CLINICAL)),
        tuple(_slide_opinion(answer, n, entry) for n, entry in enumerate(case.entries)),
    )


def describe_opinion(answer: CaseVerdict, focus_um: float) -> str:
    """The line below a case's verdict. `focus_um` is 0 if it is not known."""
    focus = f"largest focus about {units.format_length(focus_um)}" if focus_um else ""
    counts = ", ".join(filter(None, (case_counts(answer), focus)))
    possible = ", ".join(f"“{name}”" for name in answer.possible_classes) or "no class fits well"
    sentences = (counts and f"{counts}.", f"Not excluded: {possible}.", case_why_review(answer))
    return " ".join(filter(None, sentences))


def _slide_opinion(answer: CaseVerdict, index: int, entry: Entry) -> str:
    if (places := answer.slide_places[index]) is not None:
        return describe_places(places)
    return answer.slide_verdict(index) or ("failed" if entry.error else "")


def _signed(signed: SignOut, mpp: float | None, file_mpp: float | None, review: Review) -> Review:
    """A review with a sign-out. The scale becomes its own, so that no colleague's replaces it."""
    if not (review.mpp or review.own_scale):
        review = replace(review, own_scale=True) if mpp == file_mpp else replace(review, mpp=mpp)
    return replace(review, sign_outs=(*review.sign_outs, signed))
