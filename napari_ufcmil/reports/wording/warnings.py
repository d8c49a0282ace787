"""The sentences for a result's warnings, and for the reasons against a negative verdict."""

from collections.abc import Iterable, Iterator

from ...base.settings import Zoom
from ...base.units import format_area, format_score
from ...model.card import ModelCard
from ...results import ruling
from ...results.result import SlideScores
from ...results.warnings import Reason, ResultWarning, WarningKind
from ...slide.salvage import area_px
from ...slide.slide import describe_unread_images
from ...slide.tree import describe_obscured
from ...uncertainty.mahalanobis import MAX_UNFAMILIAR_SHARE
from .guarantees import describe_sizes
from .vocabulary import TECHNICAL, Vocabulary, capitalised, percent

GENERATED_TISSUE = "Demo model, trained on generated tissue: it says nothing about real tissue."

_OTHER_PRECISION = (
    "The model was calibrated at {0} precision and runs here at {1}, so its guarantees may not "
    "hold. "
)
# A number in braces is the index of one of the warning's values. `describe_warning` fills the rest.
_WARNINGS = {
    WarningKind.DEMO_MODEL: GENERATED_TISSUE,
    WarningKind.CALIBRATED_ON_IMPORTS: (
        "The model was calibrated on another tool's features, whose tissue masks and pixels differ "
        "from those used here, so its guarantees may not hold."
    ),
    WarningKind.PRECISION_UNAVAILABLE: (
        _OTHER_PRECISION + "Recalibrate it on this computer with {recalibrate}."
    ),
    WarningKind.PRECISION_OVERRIDDEN: _OTHER_PRECISION + "{use_own_precision}",
    WarningKind.NO_COORDINATES: (
        "The model was trained with its patches' coordinates, and these features have none, so its "
        "guarantees may not hold. Give --features the .h5 files."
    ),
    WarningKind.OTHER_ENCODER: (
        "The features name their encoder {0}, and only their folder names the model's, {1}. If "
        "these are two encoders, the result means nothing."
    ),
    WarningKind.PATCH_SIZE_ASSUMED: (
        "The features do not state their magnification: it is named as if their patches were "
        "{0:g} px. The positions and sizes on the maps do not depend on that."
    ),
    WarningKind.ENLARGED: (
        "The slide ({0:.3g} µm/px) is coarser than the model's finest level ({1:.3g} µm/px) and "
        "was enlarged."
    ),
    WarningKind.UNASSESSED_AREA: (
        "About {0:g} mm² that is not blank was not assessed. It may be pale tissue, ink or dirt: "
        "look at it."
    ),
    WarningKind.NO_OVERVIEW: (
        "Whether any tissue was not assessed is unknown: the overview cannot be decoded."
    ),
    WarningKind.TINTED_GLASS: "This model takes the slide's tinted glass for tissue. {train_again}",
    WarningKind.INK_AS_TISSUE: "This model scores about {0:g} mm² of ink as tissue. {train_again}",
    WarningKind.TRAINING_SLIDE: (
        "The model was fitted on this very slide, so its guarantees do not apply to it."
    ),
    WarningKind.CALIBRATION_SLIDE: (
        "The model's thresholds were set on this very slide, so its guarantees do not apply to it."
    ),
    WarningKind.UNFAMILIAR: (
        "This slide is unlike those the model was trained on (another stain, scanner or organ, or "
        "blur), so its {consequence}."
    ),
    WarningKind.UNUSUAL_COLOURS: (
        "The slide's colours are unusual for H&E, which the model learned from, so its "
        "{consequence}. Check its stain."
    ),
    WarningKind.FILE_CHANGED: (
        "The file has changed since it was analysed, or is read differently now. Analyse it again."
    ),
    WarningKind.FILE_MISSING: "The file is no longer at {0}. Give its new location.",
}
_REASONS = {
    Reason.DAMAGED: "part of the slide could not be read",
    Reason.OBSCURED: "part of the tissue is obscured",
    Reason.UNREAD_IMAGES: "the file holds further images, which were not read",
    Reason.UNASSESSED: "an area that may be tissue was not assessed",
    Reason.REPLACED: "the file has changed since it was analysed",
    Reason.GONE: "the file is no longer where it was analysed",
    Reason.LARGER: "the slide is much larger than the calibration slides",
    Reason.SMALLER: "the slide is much smaller than the calibration slides",
    Reason.UNFAMILIAR: "the tissue is unlike what the model learned from",
    Reason.COARSER: "the scan is coarser than the model needs",
    Reason.OTHER_PIPELINE: "the slide was not processed as the calibration slides were",
    Reason.KNOWN_SLIDE: "the model was fitted or calibrated on this very slide",
    Reason.FOUND_BY_HAND: "a region that was analysed by hand looks like lesion",
}
# The gravest come first.
_SHORT_REASONS = {
    Reason.REPLACED: "File has changed",
    Reason.GONE: "File is missing",
    Reason.UNFAMILIAR: "Unfamiliar tissue",
    Reason.DAMAGED: "File is damaged",
    Reason.UNREAD_IMAGES: "Images left unread",
    Reason.COARSER: "Scan too coarse",
    Reason.FOUND_BY_HAND: "Lesion passed over",
    Reason.LARGER: "No guarantee here",
    Reason.SMALLER: "No guarantee here",
    Reason.OTHER_PIPELINE: "No guarantee here",
    Reason.KNOWN_SLIDE: "Not new to the model",
    Reason.UNASSESSED: "Partly assessed",
    Reason.OBSCURED: "Partly assessed",
}


def short_warning(result: SlideScores) -> str:
    """Return the gravest of a result's warnings in a few words, or nothing if it has none."""
    if result.has_warning(WarningKind.DEMO_MODEL):
        return "Demo model"
    reasons = ruling.reasons_against_negative(result)
    if gravest := next((words for each, words in _SHORT_REASONS.items() if each in reasons), ""):
        return gravest
    if result.card.zoom == Zoom.GUIDED:
        return "Quick scan"
    return "Read the warning" if all_warnings(result) else ""


def why_review(reasons: Iterable[Reason], *other_causes: str) -> str:
    """Return the sentence that says why a slide or a case needs review."""
    causes = [*other_causes, *(_REASONS[reason] for reason in reasons)]
    return f"It needs review because {', and '.join(causes)}."


def all_warnings(result: SlideScores, words: Vocabulary = TECHNICAL) -> list[str]:
    """Return every warning about a result: those it records, and those that its numbers imply."""
    return [
        *(describe_warning(each, result.card, words) for each in result.warnings),
        *_about_tissue(result, words),
        *zoom_warnings(result.card, words),
        *_about_later_changes(result, words),
    ]


def describe_warning(warning: ResultWarning, card: ModelCard, words: Vocabulary = TECHNICAL) -> str:
    """Return the sentence for one recorded warning about the model of `card`."""
    if warning.text or warning.kind == WarningKind.OTHER:
        return warning.text
    if warning.kind == WarningKind.UNREAD_IMAGES:
        return describe_unread_images(int(warning.values[0]))
    return _WARNINGS[warning.kind].format(
        *warning.values,
        recalibrate=words.calibrate if words.clinical else "`ufcmil-train calibrate --model`",
        use_own_precision="Analyse it again." if words.clinical else "Leave out --precision.",
        train_again="A model that is trained with this release would not.",
        consequence="guarantees may not hold" if card.calibration else "scores may mislead",
    )


def zoom_warnings(card: ModelCard, words: Vocabulary = TECHNICAL) -> list[str]:
    """Return the warning about guided zoom, if the card is for it."""
    if card.zoom != Zoom.GUIDED:
        return []
    return [
        f"{capitalised(words.guided_zoom)}: tissue that looked clean at low power was "
        f"{words.not_zoomed}, so small lesions can be missed. The promises are calibrated with "
        "that included."
    ]


def _about_tissue(result: SlideScores, words: Vocabulary) -> Iterator[str]:
    card = result.card
    if (mismatch := ruling.size_mismatch(result)) and card.calibration_sizes:
        flags = f", and nothing is promised of its {words.flags}"
        yield (
            f"This slide is much {mismatch} than those the model was calibrated on: "
            f"{result.finest_patches:,} finest patches against "
            f"{describe_sizes(card.calibration_sizes)}. Its guarantees may not hold"
            f"{'' if card.classes.negative is None else flags}. Calibrate the model on slides of "
            "this size."
        )
    if result.lost:
        mm2 = area_px(result.lost) * (result.slide.mpp / 1000) ** 2
        yield (
            f"About {format_area(mm2)} of the image cannot be decoded, and was not assessed. "
            "Lesion there is not ruled out, and the promises do not cover it. Copy or scan it "
            "again."
        )
    if result.obscured_share:
        causes = describe_obscured(result.obscured_patches, card.pipeline.tiling)
        yield (
            f"Of the tissue, {percent(result.obscured_share)} is obscured and was not assessed: "
            f"{causes}. Lesion there is not ruled out: look at it."
        )
    if result.unfamiliar_share > MAX_UNFAMILIAR_SHARE:
        yield (
            f"Of the tissue, {percent(result.unfamiliar_share)} is unfamiliar. The scores there "
            "mean little, and lesion there is not ruled out."
        )


def _about_later_changes(result: SlideScores, words: Vocabulary) -> Iterator[str]:
    if explored := result.exploration:
        yield (
            f"Explored by hand: {explored.patches} more patches, with a lesion probability of up "
            f"to {format_score(explored.highest)}. The verdict and the {words.flags} do not "
            "include them."
        )
    if result.first_alpha and result.calibration:
        yield (
            f"{capitalised(words.alpha)} was changed from {words.rate(result.first_alpha)} to "
            f"{words.rate(result.calibration.alpha)}. The promises do not hold for a rate picked "
            "to suit a verdict."
        )
