"""A model in words: what it is, what it learned from, and how its teaching did."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from ...base.errors import number_of, some_of
from ...base.units import area, power
from ...model.card import HeldOut, ModelCard, Population
from ...uncertainty.conformal import Calibration
from .promises import describe_luck, size_range

_NAMED_SOURCES = 6


def describe_patch_scores(card: ModelCard) -> str:
    if card.taught:
        return "It was taught from outlines, is not calibrated, and has no guarantee."
    if card.from_patches:
        return "It is scaled on mosaics of patches, with no guarantee."
    if card.network.has_scaled_maps:
        return "It is scaled on the training slides, with no guarantee."
    return (
        "Unlike the slide's, it is not calibrated." if card.calibration else "It is not calibrated."
    )


def describe_held_out(figures: HeldOut | None) -> str:
    """How teaching did on the outlines of slides that it was not taught on."""
    if figures is None:
        return "How well it does on other slides is unknown: that takes outlines on more of them."
    parts = []
    for n, words in enumerate(("finds {} of the {} lesion", "mistakes {} of the {} clean")):
        if patches := figures.patches[n]:
            part = words.format(figures.called_lesion[n], patches) + " patches"
            before = figures.called_before
            parts.append(part + (f" (before: {before[n]})" if before else ""))
    auc = "" if figures.auc is None else f" Patch AUC {figures.auc:.2f}."
    slides = number_of(figures.slides, "outlined slide")
    return f"Tested on {slides}, each left out in turn, it {' and '.join(parts)}.{auc}"


def model_facts(card: ModelCard) -> list[tuple[str, str]]:
    """The model's card, as headings and their text."""
    classes, calibration, tiling = card.classes, card.calibration, card.pipeline.tiling
    names = [
        f"{name} (negative)" if index == classes.negative else name
        for index, name in enumerate(classes.names)
    ]
    levels = ", ".join(f"{power(mpp)} ({mpp:.3g} µm/px)" for mpp in tiling.mpps)
    levels += f"; {tiling.patch_px} px patches"
    if not card.pipeline.scaled:
        levels = f"{len(tiling.mpps)}; the imported features do not state their scale"
    tuned = ", tuned" * card.pipeline.encoder.tuned
    encoder = f"{card.pipeline.encoder.name}{tuned}, {card.pipeline.precision}"
    if imported := card.pipeline.imported:
        encoder = f"{imported.encoder or card.pipeline.encoder.name}; features from another tool"
    calibrated = "none"
    if calibration:
        counts = zip(calibration.patients, classes.names, strict=True)
        patients = ", ".join(f"{count} “{name}”" for count, name in counts)
        calibrated = f"{calibration.rule} at α = {calibration.alpha:g}; patients: {patients}"
    if sizes := card.calibration_sizes:
        calibrated += f"; slides of {size_range(sizes)} finest patches"
    data = ["patches alone, and no whole slide"] * card.from_patches
    data += filter(None, [_describe_slides(card.training_slides, card), card.credit])
    if not (data or card.taught):
        data = ["not recorded, as an earlier release trained it"]
    return [
        *([("Trained on", "; ".join(data))] if data else []),
        *(
            (
                "Taught",
                f"outlines on {number_of(each.slides, 'slide')}. "
                f"{describe_held_out(each.held_out)[:-1]}",
            )
            for each in card.taught
        ),
        ("Classes", ", ".join(names)),
        ("Model", card.network.description),
        ("Levels", levels),
        ("Encoder", encoder),
        ("Calibration", f"{calibrated}; for {card.zoom} zoom" if calibration else calibrated),
        *(
            [("Calibrated on", on)]
            if (on := _describe_slides(card.calibration_slides, card))
            else []
        ),
        *([("Luck of calibration", luck)] if calibration and (luck := _luck(calibration)) else []),
    ]


def _luck(calibration: Calibration) -> str:
    if not (text := describe_luck(calibration)):
        return ""
    if calibration.of_cases and (of_cases := describe_luck(calibration.of_cases)):
        text += f" Whole cases: {of_cases}" * (of_cases != text)
    return f"the promise is an average over all draws of patients. {text[:-1]}"


def _describe_slides(slides: Population | None, card: ModelCard) -> str:
    if slides is None:
        return ""
    counts = zip(slides.patients, card.classes.names, strict=True)
    patients = " and ".join(f"{count} “{name}”" for count, name in counts)
    parts = [f"{slides.slides} slides of {patients} patients"]
    if slides.mpps:
        parts.append(f"scanned at {_span(f'{mpp:.3g}' for mpp in slides.mpps)} µm/px")
    if card.pipeline.scaled:
        mm2 = card.pipeline.tiling.patch_mm2
        sizes = (slides.sizes.fewest, slides.sizes.most)
        parts.append(f"{_span(area(each * mm2) for each in sizes)} of tissue each")
    for kind, pairs in groupby(slides.sources, itemgetter(0)):
        parts.append(f"{kind} {some_of([f'“{name}”' for _, name in pairs], _NAMED_SOURCES)}")
    return ", ".join(parts)


def _span(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))
