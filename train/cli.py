"""The `ufcmil-train` command. torch is imported only once there is work to do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_ufcmil.console import (
    SOME_FAILED,
    DeviceOption,
    EncoderWeightsOption,
    MppOption,
    PrecisionChoice,
    RuleOption,
    SchedulerOption,
    StoreOption,
    WorkersOption,
    new_app,
    progress_bars,
    run_app,
)
from napari_ufcmil.errors import UfcmilError, some_of
from napari_ufcmil.features.catalogue import DEFAULT_ENCODER, ENCODERS
from napari_ufcmil.settings import Tiling
from napari_ufcmil.uncertainty.rules import SlideRule

from .recipe import Inputs, Masks, Recipe, Sources

if TYPE_CHECKING:
    from .steps import Run

app = new_app("Fit and calibrate UFC-MIL on your own labelled slides.")


class Preset(StrEnum):
    default = "default"
    paper = "paper"


class PoolingChoice(StrEnum):
    conjunctive = "conjunctive"
    attention = "attention"
    additive = "additive"


def _listed(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


_MPPS, _SHARES = _listed(Tiling.mpps), _listed(Recipe.shares)

Labels = Annotated[Path, typer.Option(help="CSV, TSV or xlsx: slide_id, patient_id, label, mpp.")]
Slides = Annotated[Path, typer.Option(help="The folder that holds the slides.")]
Out = Annotated[Path, typer.Option(help="The run's folder.")]
Mpps = Annotated[str, typer.Option(help="Each level's µm/px, coarse to fine.")]
PatchSize = Annotated[int, typer.Option(help="The side of a patch in pixels.")]
EncoderName = Annotated[
    str, typer.Option(help=f"{', '.join(ENCODERS)}; a timm name or hub id; or local weights.")
]
Negative = Annotated[
    str | None,
    typer.Option(
        help="The class that holds no lesion, or 'none'. Default: from names like normal."
    ),
]
PrecisionOption = Annotated[
    PrecisionChoice,
    typer.Option(help="The encoder's; the model then runs at it. Choose int8 for use on laptops."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32, help="Fixes the splits and the training.")]
Split = Annotated[str, typer.Option(help="Patient shares: train, validation, calibration, test.")]
PresetOption = Annotated[Preset, typer.Option(help="paper leaves out the local head.")]
PoolingOption = Annotated[PoolingChoice, typer.Option(help="How the local head pools its patches.")]
MasksOption = Annotated[
    Path | None,
    typer.Option(help="Annotations named after the slides: label images, GeoJSON or ASAP XML."),
]
MaskLesion = Annotated[
    str, typer.Option(help="The pixel values or outline names that are lesion, joined by commas.")
]
MaskIgnore = Annotated[str, typer.Option(help="Likewise, those that are unknown, or 'none'.")]
Epochs = Annotated[int, typer.Option(min=1, help="The most epochs before SRLS.")]
Alpha = Annotated[
    float | None,
    typer.Option(help="The error rate. Default: the smallest supported of 0.05, 0.1 and 0.2."),
]


@app.command()
def run(
    labels: Labels,
    slides: Slides,
    out: Out,
    masks: MasksOption = None,
    mask_lesion: MaskLesion = "",
    mask_ignore: MaskIgnore = "",
    mpps: Mpps = _MPPS,
    patch_size: PatchSize = Tiling.patch_px,
    encoder: EncoderName = DEFAULT_ENCODER,
    encoder_weights: EncoderWeightsOption = None,
    mpp: MppOption = None,
    negative: Negative = None,
    store: StoreOption = None,
    precision: PrecisionOption = PrecisionChoice.auto,
    seed: Seed = Recipe.seed,
    split: Split = _SHARES,
    preset: PresetOption = Preset.default,
    pooling: PoolingOption = PoolingChoice.conjunctive,
    epochs: Epochs = Recipe.epochs,
    alpha: Alpha = None,
    rule: RuleOption = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = 1,
    scheduler: SchedulerOption = None,
) -> None:
    """Extract, fit, calibrate and evaluate."""
    tiling = Tiling(_numbers("--mpps", mpps), patch_size)
    annotations = _masks(masks, mask_lesion, mask_ignore)
    inputs = Inputs(labels, slides, tiling, encoder, encoder_weights, mpp, negative, store)
    inputs = replace(inputs, masks=annotations, precision=precision.chosen)
    recipe = _recipe(seed, split, preset, pooling, epochs)
    with _open_run(out, device, workers, scheduler) as steps:
        _exit_if_some(
            steps.all_steps(inputs, recipe, alpha, rule or SlideRule.CLASS_CONDITIONAL).left_out
        )


@app.command()
def extract(
    labels: Labels,
    slides: Slides,
    out: Out,
    masks: MasksOption = None,
    mask_lesion: MaskLesion = "",
    mask_ignore: MaskIgnore = "",
    mpps: Mpps = _MPPS,
    patch_size: PatchSize = Tiling.patch_px,
    encoder: EncoderName = DEFAULT_ENCODER,
    encoder_weights: EncoderWeightsOption = None,
    mpp: MppOption = None,
    negative: Negative = None,
    store: StoreOption = None,
    precision: PrecisionOption = PrecisionChoice.auto,
    device: DeviceOption = "auto",
    workers: WorkersOption = 1,
    scheduler: SchedulerOption = None,
) -> None:
    """Encode the slides into the feature store. Run again, it carries on."""
    tiling = Tiling(_numbers("--mpps", mpps), patch_size)
    annotations = _masks(masks, mask_lesion, mask_ignore)
    inputs = Inputs(labels, slides, tiling, encoder, encoder_weights, mpp, negative, store)
    inputs = replace(inputs, masks=annotations, precision=precision.chosen)
    with _open_run(out, device, workers, scheduler) as steps:
        _exit_if_some(steps.extract(inputs).left_out)


@app.command()
def fit(
    out: Out,
    seed: Seed = Recipe.seed,
    split: Split = _SHARES,
    preset: PresetOption = Preset.default,
    pooling: PoolingOption = PoolingChoice.conjunctive,
    epochs: Epochs = Recipe.epochs,
    device: DeviceOption = "auto",
) -> None:
    """Split the extracted cohort by patient, train, and fit the temperature."""
    recipe = _recipe(seed, split, preset, pooling, epochs)
    with _open_run(out, device) as steps:
        steps.fit(recipe)


@app.command()
def calibrate(
    out: Annotated[Path, typer.Option(help="The run's folder; with --model, a new folder.")],
    alpha: Alpha = None,
    rule: RuleOption = None,
    model: Annotated[
        Path | None, typer.Option(help="Recalibrate this model on --labels and --slides.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="With --model: the label table.")] = None,
    slides: Annotated[Path | None, typer.Option(help="With --model: the slides' folder.")] = None,
    masks: MasksOption = None,
    mask_lesion: MaskLesion = "",
    mask_ignore: MaskIgnore = "",
    encoder_weights: EncoderWeightsOption = None,
    mpp: MppOption = None,
    store: StoreOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Set the conformal thresholds: on a run's calibration split, or on another lab's slides."""
    annotations = _masks(masks, mask_lesion, mask_ignore)
    if model and labels and slides:
        from napari_ufcmil.device import choose_device

        from .recalibration import recalibrate

        sources = Sources(labels, slides, encoder_weights, mpp, store, annotations)
        with progress_bars() as progress:
            chosen = choose_device(device)
            _exit_if_some(recalibrate(model, sources, out, alpha, rule, chosen, progress))
    elif any((model, labels, slides, masks, encoder_weights, mpp, store)):
        raise UfcmilError(
            "To recalibrate a model on other slides, give all of --model, --labels and --slides. "
            "To calibrate a run, give only --out, --alpha and --rule; its --masks go to `extract`."
        )
    else:
        with _open_run(out, device) as steps:
            steps.calibrate(alpha, rule)


@app.command()
def evaluate(out: Out, device: DeviceOption = "auto") -> None:
    """Measure the model on the test split and write metrics.json."""
    with _open_run(out, device) as steps:
        steps.evaluate()


def main(arguments: list[str] | None = None) -> None:
    run_app(app, arguments)


@contextmanager
def _open_run(
    folder: Path, device: str, workers: int = 1, scheduler: str | None = None
) -> Iterator["Run"]:
    from .steps import Run

    with progress_bars() as progress:
        yield Run(folder, device, progress, workers, scheduler)


def _recipe(seed: int, split: str, preset: Preset, pooling: PoolingChoice, epochs: int) -> Recipe:
    shares = _numbers("--split", split)
    return Recipe(seed, shares, preset != Preset.paper, epochs, pooling=pooling.value)


def _masks(folder: Path | None, lesion: str, ignore: str) -> Masks | None:
    if folder is None and (lesion or ignore):
        raise UfcmilError("--mask-lesion and --mask-ignore describe annotations. Add --masks.")
    words = (tuple(filter(None, map(str.strip, text.split(",")))) for text in (lesion, ignore))
    return Masks(folder, *words) if folder else None


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError as error:
        raise UfcmilError(f"{flag} takes numbers joined by commas, not “{text}”.") from error


def _exit_if_some(left_out: tuple[str, ...]) -> None:
    if left_out:
        logging.getLogger("ufcmil").warning(
            f"Slides left out, for the reasons above: {some_of(left_out)}."
        )
        raise typer.Exit(SOME_FAILED)
