"""A result in words, the same in the viewer, in pictures and on the command line."""

from dataclasses import dataclass

from .result import Result
from .uncertainty.promises import (
    NOT_CALIBRATED,
    familiarity_promise,
    patch_promise,
    slide_promise,
)
from .uncertainty.rules import PatchRule

NEEDS_REVIEW = "needs review"
PICKED = {
    PatchRule.FLAGGED: "flagged",
    PatchRule.CANNOT_RULE_OUT: "ruled out",
    PatchRule.FLAGGED_AREA: "marked",
    PatchRule.LOOK_HERE: "highlighted",
}


@dataclass(frozen=True)
class Summary:
    verdict: str
    confidence: str
    promise: str
    flags: str
    ruled_out: str = ""
    familiarity: str = ""


def summarise(result: Result) -> Summary:
    classes, calibration = result.card.classes, result.calibration
    # The verdict can differ from the most probable class: show the verdict's own probability.
    shown = result.prediction if result.verdict is None else result.verdict
    probability = percent(result.probabilities[shown])
    confidence = f"Calibrated probability of “{classes.names[shown]}”: {probability}."
    if calibration is None:
        return Summary(NEEDS_REVIEW, confidence, NOT_CALIBRATED, "")
    if result.verdict is None and not calibration.abstains:
        several = result.prediction_set.any()
        confidence += " Several classes remain possible." if several else " No class fits well."
    elif result.verdict is not None and result.verdict != result.prediction:
        confidence += " Another class is more probable, but the thresholds exclude it."

    return Summary(
        verdict_name(result),
        confidence,
        slide_promise(calibration, classes),
        describe_marks(result, PatchRule.FLAGGED),
        "" if classes.negative is None else describe_marks(result, PatchRule.CANNOT_RULE_OUT),
        familiarity_promise(calibration),
    )


def describe_marks(result: Result, rule: PatchRule) -> str:
    """How many finest patches a rule picks, and its promise."""
    calibration, marks = result.calibration, result.marks(rule)
    if calibration is None:
        return NOT_CALIBRATED
    promise = patch_promise(rule, calibration, result.card.classes)
    if marks is None or calibration.patch_threshold(rule) is None:
        return promise
    picked = (~marks if rule == PatchRule.CANNOT_RULE_OUT else marks).sum()
    count = f"{picked} of {len(marks)} finest patches are" if picked else "No patch is"
    return f"{count} {PICKED[rule]}. {promise}"


def verdict_name(result: Result) -> str:
    return NEEDS_REVIEW if result.verdict is None else result.card.classes.names[result.verdict]


def percent(probability: float) -> str:
    """Never 0% or 100%: no validation split can support certainty."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"
