"""The words for a model's card: what the model is, what it learned from, and its calibration."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from ...base.errors import count_with_noun, short_list
from ...base.settings import Pipeline, Zoom
from ...base.units import format_area, format_magnification
from ...model.card import ModelCard, Population, TeachingEvaluation
from ...uncertainty.conformal import Calibration
from .guarantees import describe_sizes, describe_true_error_rate
from .vocabulary import TECHNICAL, Vocabulary

_MAX_NAMED_SOURCES = 6


def model_facts(card: ModelCard, words: Vocabulary = TECHNICAL) -> list[tuple[str, str]]:
    """Return a model's card as (heading, text) pairs. No text ends in a full stop."""
    classes, facts = card.classes, [("Trained on", _describe_training(card))]
    for teaching in card.taught:
        held_out = describe_held_out(teaching.held_out).removesuffix(".")
        facts.append(
            ("Taught", f"outlines on {count_with_noun(teaching.slides, 'slide')}. {held_out}")
        )
    names = [
        f"{name} (negative)" if index == classes.negative else name
        for index, name in enumerate(classes.names)
    ]
    facts += [
        ("Classes", ", ".join(names)),
        ("Stain", "H&E; it scores no other" * card.h_and_e),
        ("Model", card.network.description),
        ("Levels", _describe_levels(card.pipeline)),
        ("Encoder", _describe_encoder(card.pipeline)),
        ("Calibration", _describe_calibration(card, words)),
        ("Calibrated on", _describe_slides(card.calibration_slides, card)),
        ("Luck of calibration", _describe_luck(card.calibration)),
    ]
    return [(heading, text) for heading, text in facts if text]


def describe_held_out(figures: TeachingEvaluation | None, words: Vocabulary = TECHNICAL) -> str:
    """Say how teaching did on the outlines of slides that it was not taught on."""
    if figures is None:
        return "How well it does on other slides is unknown: that takes outlines on more of them."
    parts = []
    for n, (verb, kind) in enumerate((("finds", "lesion"), ("mistakes", "clean"))):
        if patches := figures.patches[n]:
            before = f" (before: {figures.called_before[n]})" if figures.called_before else ""
            parts.append(
                f"{verb} {figures.called_lesion[n]} of the {patches} {kind} patches{before}"
            )
    auc = "" if figures.auc is None or words.clinical else f" Patch AUC {figures.auc:.2f}."
    slides = count_with_noun(figures.slides, "outlined slide")
    return f"Tested on {slides}, each left out in turn, it {' and '.join(parts)}.{auc}"


def _describe_training(card: ModelCard) -> str:
    patches = "patches alone, and no whole slide" if card.from_patches else ""
    parts = filter(None, [patches, _describe_slides(card.training_slides, card), card.credit])
    unknown = "" if card.taught else "not recorded, as an earlier release trained it"
    return "; ".join(parts) or unknown


def _describe_levels(pipeline: Pipeline) -> str:
    tiling = pipeline.tiling
    if not pipeline.scaled:
        return f"{len(tiling.mpps)}; the imported features do not state their scale"
    levels = ", ".join(f"{format_magnification(mpp)} ({mpp:.3g} µm/px)" for mpp in tiling.mpps)
    return f"{levels}; {tiling.patch_px} px patches"


def _describe_encoder(pipeline: Pipeline) -> str:
    encoder = pipeline.encoder
    if pipeline.imported:
        return f"{pipeline.imported.encoder or encoder.name}; features from another tool"
    return f"{encoder.name}{', tuned' if encoder.tuned else ''}, {pipeline.precision}"


def _describe_calibration(card: ModelCard, words: Vocabulary) -> str:
    if (calibration := card.calibration) is None:
        return "none"
    patients = ", ".join(_per_class(calibration.patients, card))
    parts = [f"{calibration.rule} at {words.alpha_of(calibration.alpha)}", f"patients: {patients}"]
    if calibration.sizes:
        parts.append(f"slides of {describe_sizes(calibration.sizes)} finest patches")
    parts.append(f"for {words.guided_zoom if card.zoom == Zoom.GUIDED else words.full_zoom}")
    return "; ".join(parts)


def _describe_luck(calibration: Calibration | None) -> str:
    if calibration is None or calibration.abstains:
        return ""
    text = describe_true_error_rate(calibration)
    of_cases = describe_true_error_rate(calibration.of_cases) if calibration.of_cases else ""
    if of_cases not in ("", text):
        text += f" Whole cases: {of_cases}"
    return f"the promise is an average over all draws of patients. {text.removesuffix('.')}"


def _describe_slides(slides: Population | None, card: ModelCard) -> str:
    if slides is None:
        return ""
    parts = [
        f"{slides.slides} slides of {' and '.join(_per_class(slides.patients, card))} patients"
    ]
    if slides.mpps:
        parts.append(f"scanned at {_span(f'{mpp:.3g}' for mpp in slides.mpps)} µm/px")
    if card.pipeline.scaled:
        mm2 = card.pipeline.tiling.patch_mm2
        sizes = (slides.sizes.fewest, slides.sizes.most)
        parts.append(f"{_span(format_area(each * mm2) for each in sizes)} of tissue each")
    for kind, pairs in groupby(slides.sources, itemgetter(0)):
        parts.append(f"{kind} {short_list([f'“{name}”' for _, name in pairs], _MAX_NAMED_SOURCES)}")
    return ", ".join(parts)


def _per_class(counts: tuple[int, ...], card: ModelCard) -> list[str]:
    return [f"{count} “{name}”" for count, name in zip(counts, card.classes.names, strict=True)]


def _span(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))
