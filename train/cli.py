"""The `ufcmil-train` command. torch is imported only once there is work to do."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_ufcmil.console import (
    SOME_FAILED,
    UNUSABLE,
    DeviceOption,
    EncoderWeightsOption,
    RuleOption,
    new_app,
    printable,
    progress_bars,
    run_app,
)
from napari_ufcmil.errors import UfcmilError, some_of
from napari_ufcmil.uncertainty.rules import SlideRule

from .compare.plan import Plan
from .options import (
    CohortOptions,
    CompareOptions,
    ExternalOptions,
    FitOptions,
    MachineOptions,
    SourceOptions,
    TrainingOptions,
    with_groups,
)
from .settings_file import Config, write_calibration, write_settings

if TYPE_CHECKING:
    from .cohort import Cohort
    from .recipe import Recipe
    from .steps import Run

app = new_app("Fit and calibrate UFC-MIL on your own labelled slides.")

Out = Annotated[Path, typer.Option(help="The run's folder.")]


@app.command()
@with_groups
def check(
    cohort: CohortOptions,
    training: TrainingOptions,
    rule: RuleOption = None,
    contact_sheet: Annotated[
        Path | None, typer.Option(help="Write the tissue masks to this HTML file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    device: DeviceOption = "auto",
    config: Config = None,
) -> None:
    """Find what would stop or spoil a run, before anything is encoded."""
    inputs, recipe, rule = cohort.inputs(), training.recipe(), rule or SlideRule.CLASS_CONDITIONAL
    from .check.findings import Check
    from .check.words import describe

    with progress_bars() as progress:
        checked = Check(inputs, recipe, device, progress).run(training.alpha, rule, contact_sheet)
    print(json.dumps(vars(checked), indent=2) if as_json else printable(describe(checked)))
    if checked.problems:
        raise typer.Exit(UNUSABLE)


@app.command()
@with_groups
def run(
    out: Out,
    cohort: CohortOptions,
    fitting: FitOptions,
    external: ExternalOptions,
    machine: MachineOptions,
    rule: RuleOption = None,
    config: Config = None,
) -> None:
    """Extract, fit, calibrate and evaluate."""
    inputs, recipe, rule = cohort.inputs(), fitting.recipe(), rule or SlideRule.CLASS_CONDITIONAL
    others = external.sources(cohort.encoder_weights)
    with _open_run(out, machine) as steps:
        extracted = steps.extract(inputs, (recipe, fitting.alpha), rule, others)
        fitted = _as_followed(fitting, steps.fit(recipe))
        settings = _resolved(cohort, extracted) | fitted | vars(external) | {"rule": rule}
        write_settings(out, settings, afresh=True)
        steps.calibrate(fitting.alpha, rule)
        metrics = steps.evaluate(others)
    _exit_if_some(extracted.left_out + _external_left_out(metrics))


@app.command()
@with_groups
def extract(
    out: Out, cohort: CohortOptions, machine: MachineOptions, config: Config = None
) -> None:
    """Encode or import the slides into the feature store. Run again, it carries on."""
    inputs = cohort.inputs()
    with _open_run(out, machine) as steps:
        extracted = steps.extract(inputs)
    write_settings(out, _resolved(cohort, extracted))
    _exit_if_some(extracted.left_out)


@app.command()
@with_groups
def fit(
    out: Out, fitting: FitOptions, device: DeviceOption = "auto", config: Config = None
) -> None:
    """Split the extracted cohort by patient, train, and fit the temperature. It can be resumed."""
    recipe = fitting.recipe()
    with _open_run(out, MachineOptions(device)) as steps:
        fitted = _as_followed(fitting, steps.fit(recipe))
    write_settings(out, fitted | {"rule": None})


@app.command()
@with_groups
def calibrate(
    out: Annotated[Path, typer.Option(help="The run's folder; with --model, a new folder.")],
    others: SourceOptions,
    alpha: Annotated[
        float | None,
        typer.Option(help="The error rate. Default: the smallest supported of 0.05, 0.1 and 0.2."),
    ] = None,
    rule: RuleOption = None,
    model: Annotated[
        Path | None, typer.Option(help="Recalibrate this model on --labels and their slides.")
    ] = None,
    device: DeviceOption = "auto",
    config: Config = None,
) -> None:
    """Set the conformal thresholds: on a run's calibration split, or on another lab's slides."""
    if model and others.labels and (others.slides or others.features):
        from napari_ufcmil.device import choose_device

        from .recalibration import recalibrate

        with progress_bars() as progress:
            chosen = choose_device(device)
            _exit_if_some(recalibrate(model, others.sources(), out, alpha, rule, chosen, progress))
    elif model or (others != SourceOptions() and not config):
        raise UfcmilError(
            "To recalibrate a model on other slides, give all of --model, --labels and --slides "
            "(or --features). To calibrate a run, give only --out, --alpha and --rule; its --masks "
            "go to `extract`."
        )
    else:
        with _open_run(out, MachineOptions(device)) as steps:
            used = steps.calibrate(alpha, rule)
        write_calibration(out, alpha, used)


@app.command()
@with_groups
def evaluate(
    out: Out,
    external: ExternalOptions,
    machine: MachineOptions,
    encoder_weights: EncoderWeightsOption = None,
    config: Config = None,
) -> None:
    """Measure the model on the test split, and write metrics.json and report.html."""
    others = external.sources(encoder_weights)
    with _open_run(out, machine) as steps:
        metrics = steps.evaluate(others)
    write_settings(out, vars(external))
    _exit_if_some(_external_left_out(metrics))


@app.command()
@with_groups
def compare(
    out: Annotated[Path, typer.Option(help="The comparison's folder.")],
    cohort: CohortOptions,
    chosen: CompareOptions,
    training: TrainingOptions,
    machine: MachineOptions,
    config: Config = None,
) -> None:
    """Compare models, calibration methods or ablations on the same splits. It can be resumed."""
    plan = Plan.parse(chosen.studies, chosen.models, chosen.repeats, training.alpha)
    inputs, recipe = cohort.inputs(), training.recipe()
    from .compare.command import compare_on, usual_folds

    recipe = replace(recipe, folds=training.folds or usual_folds(inputs))
    with _open_run(out, machine) as steps:
        extracted = compare_on(steps, inputs, recipe, plan)
    own = vars(chosen) | {"folds": recipe.folds}
    write_settings(out, _resolved(cohort, extracted) | vars(training) | own, afresh=True)
    _exit_if_some(extracted.left_out)


def main(arguments: list[str] | None = None) -> None:
    run_app(app, arguments)


@contextmanager
def _open_run(folder: Path, machine: MachineOptions) -> Iterator["Run"]:
    from .steps import Run

    with progress_bars() as progress:
        yield Run(folder, machine.device, progress, machine.workers, machine.scheduler)


def _as_followed(fitting: FitOptions, recipe: "Recipe") -> dict[str, Any]:
    return vars(fitting) | ({"pooling": recipe.pooling} if recipe.local_head else {})


def _resolved(options: CohortOptions, cohort: "Cohort") -> dict[str, Any]:
    """With what depended on this machine or on this release's defaults."""
    pipeline = cohort.pipeline
    if pipeline.imported:
        return vars(options)
    return vars(options) | {
        "mpps": list(pipeline.tiling.mpps),
        "patch_size": pipeline.tiling.patch_px,
        "encoder": options.encoder or pipeline.encoder.name,
        "precision": pipeline.precision,
    }


def _external_left_out(metrics: dict[str, Any]) -> tuple[str, ...]:
    return metrics["external"]["left_out"] if metrics["external"] else ()


def _exit_if_some(left_out: tuple[str, ...]) -> None:
    if left_out:
        logging.getLogger("ufcmil").warning(
            f"Slides left out, for the reasons above: {some_of(left_out)}."
        )
        raise typer.Exit(SOME_FAILED)
