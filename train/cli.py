"""The `ufcmil-train` command. torch is imported only once there is work to do."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_ufcmil.analysis.batch.workers import Machine
from napari_ufcmil.base import cache
from napari_ufcmil.base.errors import UfcmilError, some_of
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.terminal.console import (
    SOME_FAILED,
    UNUSABLE,
    RuleOption,
    new_app,
    printable,
    progress_bars,
    run_app,
)
from napari_ufcmil.terminal.options import (
    DeviceOption,
    EncoderWeightsOption,
    option,
    values_of,
    with_groups,
)
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from .cohort.options import AlphaOption, External, Inputs, Sources
from .compare.plan import Plan
from .fitting.recipe import Recipe, Training
from .settings_file import Config, write_calibration, write_settings
from .teaching.options import Teaching
from .tuning.options import Tuning

if TYPE_CHECKING:
    from .cohort.cohort import Cohort
    from .steps import Run

app = new_app("Fit and calibrate UFC-MIL on your own labelled slides.")

Out = Annotated[Path, option("The run's folder.")]


@app.command()
@with_groups
def check(
    inputs: Inputs,
    training: Training,
    rule: RuleOption = None,
    contact_sheet: Annotated[
        Path | None, option("Write the tissue masks to this HTML file.")
    ] = None,
    as_json: Annotated[bool, option("Print JSON.", "--json")] = False,
    device: DeviceOption = "auto",
    config: Config = None,
) -> None:
    """Find what would stop or spoil a run, before anything is encoded."""
    from .check.findings import Check
    from .check.words import describe

    with progress_bars() as progress:
        checking = Check(_with_dataset(inputs), training, device, progress)
        checked = checking.run(rule or SlideRule.CLASS_CONDITIONAL, contact_sheet)
    findings = json.dumps(vars(checked), indent=2) if as_json else printable(describe(checked))
    print(findings, flush=True)
    if contact_sheet:
        with progress_bars() as progress:
            checking.draw(contact_sheet, progress)
    if checked.problems:
        raise typer.Exit(UNUSABLE)


@app.command()
@with_groups
def run(
    out: Out,
    inputs: Inputs,
    recipe: Recipe,
    tuning: Tuning,
    external: External,
    machine: Machine,
    rule: RuleOption = None,
    config: Config = None,
) -> None:
    """Extract, fit, calibrate and evaluate. With --tune, first tune the encoder."""
    from .first_look import FirstLook
    from .tuned_runs import TunedRun

    rule, others = rule or SlideRule.CLASS_CONDITIONAL, external.sources(inputs.encoder_weights)
    with _open_run(out, machine) as steps:
        listed = _with_dataset(inputs)
        if tuning.first_look and others:
            raise UfcmilError("--first-look gives no verdict to test. Leave out --test-labels.")
        if tuning.first_look or (tuning.patches and not (listed.labels or listed.slides or others)):
            left_out = FirstLook(steps, listed, recipe, tuning).make()
            write_settings(out, values_of(inputs) | values_of(recipe) | values_of(tuning), True)
            _exit_if_some(left_out)
            return
        tuned = TunedRun(steps, listed, recipe, tuning) if tuning.tune else None
        extracted = (
            tuned.extract(rule, others) if tuned else steps.extract(listed, recipe, rule, others)
        )
        steps.fit(recipe)
        fitted = values_of(recipe) | values_of(tuning)
        settings = _resolved(inputs, extracted) | fitted | values_of(external) | {"rule": rule}
        write_settings(out, settings, afresh=True)
        steps.calibrate(recipe.alpha, rule)
        metrics = steps.evaluate(others)
    _exit_if_some(extracted.left_out + _external_left_out(metrics))


@app.command()
@with_groups
def extract(out: Out, inputs: Inputs, machine: Machine, config: Config = None) -> None:
    """Encode or import the slides into the feature store. Run again, it carries on."""
    with _open_run(out, machine) as steps:
        extracted = steps.extract(_with_dataset(inputs))
    write_settings(out, _resolved(inputs, extracted))
    _exit_if_some(extracted.left_out)


@app.command()
@with_groups
def fit(out: Out, recipe: Recipe, device: DeviceOption = "auto", config: Config = None) -> None:
    """Split the extracted cohort by patient, train, and fit the temperature. It can be resumed."""
    with _open_run(out, Machine(device)) as steps:
        steps.fit(recipe)
        fitted = values_of(recipe)
    write_settings(out, fitted | {"rule": None})


@app.command()
@with_groups
def calibrate(
    out: Annotated[Path, option("The run's folder; with --model, a new folder.")],
    others: Sources,
    alpha: AlphaOption = None,
    rule: RuleOption = None,
    model: Annotated[
        Path | None,
        option(f"Calibrate this model file, or {LYMPH_NODE}, on --labels and their slides."),
    ] = None,
    device: DeviceOption = "auto",
    config: Config = None,
) -> None:
    """Set the conformal thresholds: on a run's calibration split, or on another lab's slides."""
    if model and others.labels and (others.slides or others.features):
        from napari_ufcmil.base.device import choose_device

        from .recalibration import recalibrate

        with cache.in_use(), progress_bars() as progress:
            chosen = choose_device(device)
            _exit_if_some(
                recalibrate(model_path(model), others, out, alpha, rule, chosen, progress)
            )
    elif model or (others != Sources() and not config):
        raise UfcmilError(
            "To recalibrate a model on other slides, give all of --model, --labels and --slides "
            "(or --features). To calibrate a run, give only --out, --alpha and --rule; its --masks "
            "go to `extract`."
        )
    else:
        with _open_run(out, Machine(device)) as steps:
            used = steps.calibrate(alpha, rule)
        write_calibration(out, alpha, used)


@app.command()
@with_groups
def teach(
    out: Annotated[Path, option("A new folder for model.ufcmil.")],
    teaching: Teaching,
    device: DeviceOption = "auto",
) -> None:
    """Make a model from outlines alone, or correct one with them. It promises nothing yet."""
    from napari_ufcmil.base.device import choose_device

    from .run_folder import MODEL_NAME
    from .teaching.command import teach

    with cache.in_use(), progress_bars() as progress:
        _exit_if_some(teach(teaching, out / MODEL_NAME, choose_device(device), progress))


@app.command()
@with_groups
def evaluate(
    out: Out,
    external: External,
    machine: Machine,
    encoder_weights: EncoderWeightsOption = None,
    config: Config = None,
) -> None:
    """Measure the model on the test split, and write metrics.json and report.html."""
    others = external.sources(encoder_weights)
    with _open_run(out, machine) as steps:
        metrics = steps.evaluate(others)
    write_settings(out, values_of(external))
    _exit_if_some(_external_left_out(metrics))


@app.command()
@with_groups
def compare(
    out: Annotated[Path, option("The comparison's folder.")],
    inputs: Inputs,
    plan: Plan,
    training: Training,
    machine: Machine,
    config: Config = None,
) -> None:
    """Compare models, calibration methods or ablations on the same splits. It can be resumed."""
    from .compare.command import compare_on, usual_folds

    listed = _with_dataset(inputs)
    training = replace(training, folds=training.folds or usual_folds(listed))
    with _open_run(out, machine) as steps:
        extracted = compare_on(steps, listed, Recipe(**vars(training)), plan)
    settings = _resolved(inputs, extracted) | values_of(training) | values_of(plan)
    write_settings(out, settings, afresh=True)
    _exit_if_some(extracted.left_out)


def main(arguments: list[str] | None = None) -> None:
    run_app(app, arguments)


@contextmanager
def _open_run(folder: Path, machine: Machine) -> Iterator["Run"]:
    from .steps import Run

    with cache.in_use(), progress_bars() as progress:
        yield Run(folder, machine, progress)


def _with_dataset(inputs: Inputs) -> Inputs:
    from .cohort.datasets.catalogue import with_dataset

    return with_dataset(inputs)


def _resolved(inputs: Inputs, cohort: "Cohort") -> dict[str, Any]:
    """The options, with what depended on this machine or on this release's defaults."""
    pipeline = cohort.pipeline
    if pipeline.imported:
        return values_of(inputs)
    return values_of(inputs) | {
        "mpps": list(pipeline.tiling.mpps),
        "patch_size": pipeline.tiling.patch_px,
        "encoder": inputs.encoder or pipeline.encoder.name,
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
