"""The words for the verdict on a slide or a case, and for what goes with it."""

import numpy as np

from ...base import units
from ...base.errors import count_with_noun
from ...model.card import ModelCard
from ...results import ruling
from ...results.case_verdict import CaseVerdict
from ...results.result import SlideScores
from ...results.ruling import Outcome
from ...slide.stains.names import OTHER_STAIN
from .guarantees import NO_WHOLE_SLIDE, case_promise, joined_promise, not_calibrated, slide_promise
from .vocabulary import TECHNICAL, Vocabulary, percent
from .warnings import why_review

NO_OPINION = "No model's opinion is part of this report."
# The background and the text colour of a headline, on screen and on paper.
OUTCOME_COLOURS = {
    Outcome.NEEDS_REVIEW: ("#f0c53d", "black"),
    Outcome.POSITIVE: ("#b84a00", "white"),
    Outcome.NEGATIVE: ("#0072b2", "white"),
    Outcome.NOT_CALIBRATED: ("#5a5f6b", "white"),
}


def slide_headline(result: SlideScores) -> str:
    """Return the verdict as a title; without thresholds, the number of places to check."""
    if result.card.calibration is None:
        return describe_places(result.evidence.places if result.evidence else None)
    return _verdict_headline(result.card, ruling.prediction_set(result))


def describe_confidence(result: SlideScores) -> str:
    """Return what follows a headline: the probability, and why there is no verdict if so."""
    calibration, verdict = result.calibration, ruling.verdict(result)
    if calibration is None:
        source = "Taught" if result.card.taught else "First look"
        text = f"{source}: {'unfamiliar tissue' if ruling.unfamiliar(result) else 'no verdict'}."
        if result.evidence and not result.evidence.places:
            text += " Lesion is not ruled out."
        return text
    name, probability = ruling.shown_probability(result)
    text = f"Calibrated probability of “{name}”: {percent(probability)}."
    if ruling.is_withheld(result):
        text += f" {why_review(ruling.reasons_against_negative(result))}"
    elif verdict is None and not calibration.abstains:
        several = ruling.prediction_set(result).any()
        text += " Several classes remain possible." if several else " No class fits well."
    elif verdict is not None and verdict != result.prediction:
        text += " Another class is more probable, but the thresholds exclude it."
    return text


def describe_verdict(result: SlideScores) -> str:
    """Return the verdict and its confidence in one line, for the terminal."""
    verdict = ruling.verdict_name(result) if result.calibration else slide_headline(result)
    return f"{verdict}. {describe_confidence(result)}"


def in_one_line(result: SlideScores) -> str:
    """Return `describe_verdict`, labelled as a verdict if it is one."""
    return f"{'Verdict: ' if result.calibration else ''}{describe_verdict(result)}"


def verdict_promise(result: SlideScores, words: Vocabulary = TECHNICAL) -> str:
    """Return the guarantee of a slide's verdict, or why there is none."""
    if result.calibration:
        return slide_promise(result.calibration, result.card.classes, words)
    if result.card.from_patches and not result.card.taught:
        return f"{NO_WHOLE_SLIDE} {not_calibrated(words)}"
    return not_calibrated(words)


def describe_places(count: int | None) -> str:
    """Write a number of places to check. A model without a negative class has None."""
    if count is None:
        return "Not calibrated"
    return f"{count_with_noun(count, 'place') if count else 'No place'} to check"


def case_headline(case: CaseVerdict) -> str:
    """Return a case's verdict as a title; without thresholds, the number of places to check."""
    if case.card.calibration:
        return _verdict_headline(case.card, case.prediction_set)
    if case.places == 0 and case.slides_without_result:
        return "Not all analysed"  # a slide without a result may have places
    return describe_places(case.places)


def case_counts(case: CaseVerdict) -> str:
    """Say how many of a case's slides are positive, need review, or have no result."""
    parts = []
    if case.card.calibration and case.card.classes.negative is not None:
        parts.append(
            f"{len(case.positives)} of {count_with_noun(len(case.slide_sets), 'slide')} positive"
        )
    if case.card.calibration and case.slides_to_review:
        parts.append(f"{case.slides_to_review} to review")
    if case.slides_without_result:
        parts.append(f"{case.slides_without_result} without a result")
    return ", ".join(parts)


def describe_other_stains(slides: int) -> str:
    """Say how many of a case's slides the model leaves out for their stain, if any."""
    return f"It does not score {count_with_noun(slides, 'slide')} of another stain." * bool(slides)


def stain_label(stain: str) -> str:
    """Return the words for a stain that is not H&E."""
    return "Not H&E" if stain == OTHER_STAIN else stain


def describe_opinion(case: CaseVerdict, focus_um: float) -> str:
    """Return the line below a case's verdict. `focus_um` is 0 if it is not known."""
    focus = f"largest focus about {units.format_length(focus_um)}" if focus_um else ""
    counts = ", ".join(filter(None, (case_counts(case), focus)))
    possible = ", ".join(f"“{name}”" for name in case.possible_classes) or "no class fits well"
    sentences = (counts and f"{counts}.", f"Not excluded: {possible}.", case_why_review(case))
    return " ".join(filter(None, sentences))


def case_why_review(case: CaseVerdict) -> str:
    """Say why a case needs review, if more than its score keeps it from a verdict."""
    if case.too_weak:
        cause = f"no slide is positive surely enough for a case of {len(case.slide_sets)} slides"
        return why_review((), cause)
    if case.card.calibration is None or case.verdict is not None:
        return ""
    if case.slides_without_result:
        cause = f"it lacks the result of {count_with_noun(case.slides_without_result, 'slide')}"
        return why_review(case.reasons, cause)
    return why_review(case.reasons) if case.reasons else ""


def case_verdict_promise(case: CaseVerdict, words: Vocabulary = TECHNICAL) -> str:
    """Return the guarantee of a case's verdict, or why there is none."""
    calibration, classes = case.card.calibration, case.card.classes
    slides = len(case.slide_sets)
    if calibration is None:
        return not_calibrated(words)
    if calibration.for_case_of(slides) and not case.calibrated_on_cases:
        return f"Judged by single slides. {joined_promise(calibration, classes, slides, words)}"
    return case_promise(calibration, classes, slides, words)


def _verdict_headline(card: ModelCard, prediction_set: np.ndarray) -> str:
    outcome = ruling.outcome_of_set(card, prediction_set)
    if outcome == Outcome.NEEDS_REVIEW:
        return "Needs review"
    label = "Verdict" if card.classes.negative is None else outcome.capitalize()
    return f"{label}: {ruling.name_of_set(card, prediction_set)}"
