"""A result in words, the same in the viewer, in pictures and on the command line."""

from dataclasses import dataclass

from .result import Result
from .uncertainty.promises import NOT_CALIBRATED, flag_promise, slide_promise

NEEDS_REVIEW = "needs review"


@dataclass(frozen=True)
class Summary:
    verdict: str
    confidence: str
    promise: str
    flags: str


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
        confidence += " Another class is more probable, but falls below its own threshold."

    flags = flag_promise(calibration, classes)
    if (flagged := result.flagged()) is not None and flagged.any():
        flags = f"{flagged.sum()} of {len(flagged)} finest patches are flagged. {flags}"
    elif flagged is not None and calibration.can_flag:
        flags = f"No patch is flagged. {flags}"
    return Summary(verdict_name(result), confidence, slide_promise(calibration, classes), flags)


def verdict_name(result: Result) -> str:
    return NEEDS_REVIEW if result.verdict is None else result.card.classes.names[result.verdict]


def percent(probability: float) -> str:
    """Never 0% or 100%: no validation split can support certainty."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"
