"""A result in words, the same in the viewer, in pictures and on the command line."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import PureWindowsPath

from ..base.settings import Classes, Zoom
from ..base.units import area, power, score
from ..model.card import NO_WHOLE_SLIDE
from ..reports.wording.promises import (
    NOT_CALIBRATED,
    familiarity_promise,
    patch_promise,
    size_warning,
    slide_promise,
)
from ..slide.salvage import area_px
from ..slide.tree import describe_obscured
from ..uncertainty.conformal import PatchRule
from ..uncertainty.familiarity import MOST_UNFAMILIAR
from ..uncertainty.probability import entropy, softmax
from . import exploring, ruling
from .places import describe_places
from .reasons import Reason, describe_reasons
from .result import ModelRecord, Result, SlideScores

NEEDS_REVIEW, NOT_ZOOMED, NO_VERDICT = "needs review", "not zoomed", "not calibrated"
GUIDED = (
    "Guided zoom: tissue that looked clean at low power was not zoomed, so small lesions can be "
    "passed over. The promises are calibrated with that included."
)
PICKED = {
    PatchRule.FLAGGED: "flagged",
    PatchRule.CANNOT_RULE_OUT: "ruled out",
    PatchRule.FLAGGED_AREA: "marked",
    PatchRule.LOOK_HERE: "highlighted",
}


class Outcome(StrEnum):
    NEEDS_REVIEW = NEEDS_REVIEW
    POSITIVE = "positive"
    NEGATIVE = "negative"
    NOT_CALIBRATED = NO_VERDICT


WITHOUT_VERDICT = (Outcome.NEEDS_REVIEW, Outcome.NOT_CALIBRATED)
# Background and ink, the same on screen and on paper.
OUTCOME_COLOURS = {
    Outcome.NEEDS_REVIEW: ("#f0c53d", "black"),
    Outcome.POSITIVE: ("#b84a00", "white"),
    Outcome.NEGATIVE: ("#0072b2", "white"),
    Outcome.NOT_CALIBRATED: ("#5a5f6b", "white"),
}


@dataclass(frozen=True)
class Summary:
    """Without thresholds, `verdict` counts the places and `confidence` says what that is worth."""

    verdict: str
    confidence: str
    promise: str
    flags: str
    ruled_out: str = ""
    familiarity: str = ""


def summarise(result: Result) -> Summary:
    classes, calibration, verdict = result.card.classes, result.calibration, ruling.verdict(result)
    if calibration is None:
        promise = (
            f"{NO_WHOLE_SLIDE} " * (result.card.from_patches and not result.card.taught)
            + NOT_CALIBRATED
        )
        return Summary(headline(result)[0], _caveat(result), promise, "")
    name, probability = shown_probability(result)
    confidence = f"Calibrated probability of “{name}”: {percent(probability)}."
    if ruling.is_withheld(result):
        confidence += f" {why_withheld(result)}"
    elif verdict is None and not calibration.abstains:
        several = ruling.prediction_set(result).any()
        confidence += " Several classes remain possible." if several else " No class fits well."
    elif verdict is not None and verdict != result.prediction:
        confidence += " Another class is more probable, but the thresholds exclude it."

    return Summary(
        verdict_name(result),
        confidence,
        slide_promise(calibration, classes),
        describe_marks(result, PatchRule.FLAGGED),
        "" if classes.negative is None else describe_marks(result, PatchRule.CANNOT_RULE_OUT),
        familiarity_promise(calibration),
    )


def why_withheld(result: SlideScores) -> str:
    """Why a slide needs review although its scores would give a verdict."""
    reasons = describe_reasons(ruling.reasons_against_negative(result))
    return f"It needs review because {reasons}."


def _caveat(result: SlideScores) -> str:
    source = "Taught" if result.card.taught else "First look"
    about = "unfamiliar tissue" if ruling.unfamiliar(result) else "no verdict"
    nothing_found = result.evidence is not None and not result.evidence.places
    return f"{source}: {about}." + " Lesion is not ruled out." * nothing_found


def in_one_line(result: Result) -> str:
    summary, label = summarise(result), "Verdict: " if result.calibration else ""
    return f"{label}{summary.verdict}. {summary.confidence}"


def headline(result: SlideScores) -> tuple[str, Outcome]:
    if result.card.calibration is None:
        return places_headline(result.evidence.places if result.evidence else None)
    return verdict_headline(result.card.classes, ruling.verdict(result))


def places_headline(places: int | None) -> tuple[str, Outcome]:
    """The headline without thresholds. A model without a negative class has no places to count."""
    text = NO_VERDICT.capitalize() if places is None else describe_places(places)
    return text, Outcome.NOT_CALIBRATED


def verdict_headline(classes: Classes, verdict: int | None) -> tuple[str, Outcome]:
    if verdict is None:
        return "Needs review", Outcome.NEEDS_REVIEW
    if classes.negative is None:
        return f"Verdict: {classes.names[verdict]}", Outcome.POSITIVE
    outcome = Outcome.NEGATIVE if verdict == classes.negative else Outcome.POSITIVE
    return f"{outcome.capitalize()}: {classes.names[verdict]}", outcome


def shown_probability(result: SlideScores) -> tuple[str, float]:
    """The verdict's class, or else the most probable, with its probability. It takes thresholds."""
    assert result.prediction is not None
    verdict = ruling.verdict(result)
    shown = result.prediction if verdict is None else verdict
    return result.card.classes.names[shown], float(result.probabilities[shown])


def all_warnings(result: SlideScores) -> list[str]:
    warnings = list(result.warnings)
    if Reason.REPLACED in result.reasons:
        warnings.append(
            "The file has changed since it was analysed, or is read differently now. "
            "Analyse it again."
        )
    if Reason.GONE in result.reasons:
        warnings.append(f"The file is no longer at {result.slide.path}. Give it where it now is.")
    if (misfit := ruling.misfit(result)) and (sizes := result.card.calibration_sizes):
        classes = result.card.classes
        warnings.append(size_warning(misfit, result.finest_patches, sizes, classes))
    if result.lost:
        mm2 = area_px(result.lost) * (result.slide.mpp / 1000) ** 2
        warnings.append(
            f"About {area(mm2)} of the image cannot be decoded, and was not assessed. Lesion "
            "there is not ruled out, and the promises do not cover it. Copy or scan it again."
        )
    if share := result.obscured_share:
        obscured = describe_obscured(result.obscured_patches, result.card.pipeline.tiling)
        warnings.append(
            f"Of the tissue, {percent(share)} is obscured and was not assessed: {obscured}. "
            "Lesion there is not ruled out: look at it."
        )
    if result.unfamiliar_share > MOST_UNFAMILIAR:
        warnings.append(
            f"Of the tissue, {percent(result.unfamiliar_share)} is unfamiliar. The scores there "
            "mean little, and lesion there is not ruled out."
        )
    if result.card.zoom == Zoom.GUIDED:
        warnings.append(GUIDED)
    if explored := result.exploration:
        warnings.append(
            f"Explored by hand: {explored.patches} more patches, with a lesion probability of up "
            f"to {score(explored.highest)}. The verdict, flags and sets do not take them in."
        )
    if result.first_alpha and result.calibration:
        warnings.append(
            f"α was changed from {result.first_alpha:g} to {result.calibration.alpha:g}. The "
            "promises do not hold for an α picked to suit a verdict."
        )
    return warnings


def inherited_name(result: Result) -> str:
    """The name for patches that show their parent's score."""
    return "still to come" if result.provisional else NOT_ZOOMED


def describe_model(model: ModelRecord) -> str:
    name = "/".join(PureWindowsPath(model.path).parts[-2:])  # splits at either slash
    return f"{name} ({model.sha256[:8]})"


def describe_patch(result: Result, index: int, x: float, y: float) -> str:
    """The numbers of one level's patch at a point in base pixels."""
    if cause := result.tree[-1].obscured_at(x, y):
        return f"Obscured: {cause.words} · not assessed · not ruled out"
    level = result.tree[index]
    row = level.shown_at(y // level.size_base_px, x // level.size_base_px)
    if row is None:
        reach = level.size_base_px
        lost = any(
            left - reach < x < right + reach and top - reach < y < bottom + reach
            for left, top, right, bottom in result.lost
        )
        return f"Not assessed: {'damaged in the file' if lost else 'taken as glass'}"
    probabilities, classes = softmax(result.patch_logits[index][row]), result.card.classes
    scores = [
        f"{name} {score(probabilities[n])}"
        for n, name in enumerate(classes.names)
        if n != classes.negative
    ]
    parts = [f"{power(level.mpp)} patch", f"entropy {entropy(probabilities):.2f}", *scores]
    if not result.encoded_at(index)[row]:
        parts[0] = f"{inherited_name(result).capitalize()}: a coarser patch's score"
    flagged, possible = ruling.flagged(result), ruling.marks(result, PatchRule.CANNOT_RULE_OUT)
    finest = index == len(result.tree) - 1
    if finest and result.unfamiliar is not None and result.unfamiliar[row]:
        parts.insert(1, "unfamiliar, so these scores mean little")
    if finest and exploring.by_hand(result)[row]:
        parts.append("explored by hand: no rule has seen this score")
    elif finest and flagged is not None and possible is not None:
        parts.append("flagged" if flagged[row] else "not flagged")
        parts.append("not ruled out" if possible[row] else "ruled out")
    return " · ".join(parts)


def describe_marks(result: Result, rule: PatchRule) -> str:
    """How many finest patches a rule picks, and its promise."""
    calibration, marks = result.calibration, ruling.marks(result, rule)
    if calibration is None:
        return NOT_CALIBRATED
    promise = patch_promise(rule, calibration, result.card.classes, ruling.misfit(result))
    if marks is None or calibration.patch_threshold(rule) is None:
        return promise
    picked = (~marks if rule == PatchRule.CANNOT_RULE_OUT else marks).sum()
    count = f"{picked} of {len(marks)} finest patches are" if picked else "No patch is"
    return f"{count} {PICKED[rule]}. {promise}"


def verdict_name(result: SlideScores) -> str:
    if result.card.calibration is None:
        return NO_VERDICT
    verdict = ruling.verdict(result)
    return NEEDS_REVIEW if verdict is None else result.card.classes.names[verdict]


def percent(probability: float) -> str:
    """Write a probability, but never as 0% or 100%: no validation split supports certainty."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"
