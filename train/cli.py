"""The `ufcmil-train` command. torch is imported only once there is work to do."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_ufcmil.analysis.batch.compute_options import ComputeOptions
from napari_ufcmil.base import cache
from napari_ufcmil.base.errors import UfcmilError, short_list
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
    option_values,
    with_option_groups,
)
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from .cohort.options import AlphaOption, CohortOptions, CohortSource, ExternalTestOptions
from .compare.options import ComparisonOptions
from .fitting.settings import SharedTrainingSettings, TrainingSettings
from .settings_file import Config, write_calibration, write_settings
from .teaching.options import TeachOptions
from .tuning.options import TuningOptions

if TYPE_CHECKING:
    from .cohort.cohort import Cohort
    from .pipeline.run import Run

app = new_app("Fit and calibrate UFC-MIL on your own labelled slides.")

Out = Annotated[Path, option("The run's folder.")]


@app.command()
@with_option_groups
def check(
    inputs: CohortOptions,
    training: SharedTrainingSettings,
    rule: RuleOption = None,
    contact_sheet: Annotated[
        Path | None, option("Write the tissue masks to this HTML file.")
    ] = None,
    as_json: Annotated[bool, option("Print JSON.", "--json")] = False,
    device: DeviceOption = "auto",
    config: Config = None,
) -> None:
    """Check the labels, slides and annotations for problems, before anything is encoded."""
    from .check.checks import CohortCheck
    from .check.summary import describe

    with progress_bars() as progress:
        checking = CohortCheck(_with_dataset(inputs), training, device, progress)
        checked = checking.run(rule or SlideRule.CLASS_CONDITIONAL, contact_sheet)
    findings = json.dumps(vars(checked), indent=2) if as_json else printable(describe(checked))
    print(findings, flush=True)
    if contact_sheet:
        with progress_bars() as progress:
            checking.draw(contact_sheet, progress)
    if checked.problems:
        raise typer.Exit(UNUSABLE)


@app.command()
@with_option_groups
def run(
    out: Out,
    inputs: CohortOptions,
    settings: TrainingSettings,
    tuning: TuningOptions,
    external: ExternalTestOptions,
    machine: ComputeOptions,
    rule: RuleOption = None,
    config: Config = None,
) -> None:
    """Extract, fit, calibrate and evaluate. With --tune, first tune the encoder."""
    from .pipeline.first_look import FirstLook
    from .pipeline.tune import TunedRun

    rule, others = rule or SlideRule.CLASS_CONDITIONAL, external.sources(inputs.encoder_weights)
    chosen = option_values(settings) | option_values(tuning)
    with _open_run(out, machine) as steps:
        listed = _with_dataset(inputs)
        if tuning.first_look and others:
            raise UfcmilError("--first-look gives no verdict to test. Leave out --test-labels.")
        if tuning.first_look or (tuning.patches and not (listed.labels or listed.slides or others)):
            left_out = FirstLook(steps, listed, settings, tuning).train()
            write_settings(out, option_values(inputs) | chosen, replace_all=True)
            _exit_if_some(left_out)
            return
        if tuning.tune:
            cohort = TunedRun(steps, listed, settings, tuning).extract(rule, others)
        else:
            cohort = steps.extract(listed, settings, rule, others)
        steps.fit(settings)
        used = _resolved(inputs, cohort) | chosen | option_values(external) | {"rule": rule}
        write_settings(out, used, replace_all=True)
        steps.calibrate(settings.alpha, rule)
        metrics = steps.evaluate(others)
    _exit_if_some(cohort.left_out + _external_left_out(metrics))


@app.command()
@with_option_groups
def extract(
    out: Out, inputs: CohortOptions, machine: ComputeOptions, config: Config = None
) -> None:
    """Encode or import the slides into the feature store. It can be resumed."""
    with _open_run(out, machine) as steps:
        cohort = steps.extract(_with_dataset(inputs))
    write_settings(out, _resolved(inputs, cohort))
    _exit_if_some(cohort.left_out)


@app.command()
@with_option_groups
def fit(
    out: Out, settings: TrainingSettings, device: DeviceOption = "auto", config: Config = None
) -> None:
    """Split the extracted cohort by patient, train, and fit the temperature. It can be resumed."""
    with _open_run(out, ComputeOptions(device)) as steps:
        steps.fit(settings)
    write_settings(out, option_values(settings) | {"rule": None})


@app.command()
@with_option_groups
def calibrate(
    out: Annotated[Path, option("The run's folder; with --model, a new folder.")],
    others: CohortSource,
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

        from .pipeline.recalibration import recalibrate_file
        from .pipeline.run_folder import RunFolder

        with cache.in_use(), progress_bars() as progress:
            chosen, path = choose_device(device), model_path(model)
            left_out = recalibrate_file(path, others, RunFolder(out), alpha, rule, chosen, progress)
        _exit_if_some(left_out)
    elif model or (others != CohortSource() and not config):
        raise UfcmilError(
            "To recalibrate a model on other slides, give all of --model, --labels and --slides "
            "(or --features). To calibrate a run, give only --out, --alpha and --rule; its --masks "
            "go to `extract`."
        )
    else:
        with _open_run(out, ComputeOptions(device)) as steps:
            used = steps.calibrate(alpha, rule)
        write_calibration(out, alpha, used)


@app.command()
@with_option_groups
def teach(
    out: Annotated[Path, option("A new folder for model.ufcmil.")],
    options: TeachOptions,
    device: DeviceOption = "auto",
) -> None:
    """Make a model from outlines alone, or correct one with them. It is not calibrated."""
    from napari_ufcmil.base.device import choose_device

    from .pipeline.run_folder import RunFolder
    from .teaching.command import teach

    with cache.in_use(), progress_bars() as progress:
        left_out = teach(options, RunFolder(out).model, choose_device(device), progress)
    _exit_if_some(left_out)


@app.command()
@with_option_groups
def evaluate(
    out: Out,
    external: ExternalTestOptions,
    machine: ComputeOptions,
    encoder_weights: EncoderWeightsOption = None,
    config: Config = None,
) -> None:
    """Measure the model on the test split, and write metrics.json and report.html."""
    others = external.sources(encoder_weights)
    with _open_run(out, machine) as steps:
        metrics = steps.evaluate(others)
    write_settings(out, option_values(external))
    _exit_if_some(_external_left_out(metrics))


@app.command()
@with_option_groups
def compare(
    out: Annotated[Path, option("The comparison's folder.")],
    inputs: CohortOptions,
    options: ComparisonOptions,
    training: SharedTrainingSettings,
    machine: ComputeOptions,
    config: Config = None,
) -> None:
    """Compare models, calibration methods or ablations on the same splits. It can be resumed."""
    from .compare.command import default_folds, run_comparison

    listed = _with_dataset(inputs)
    training = replace(training, folds=training.folds or default_folds(listed))
    with _open_run(out, machine) as steps:
        cohort = run_comparison(steps, listed, TrainingSettings(**vars(training)), options)
    used = _resolved(inputs, cohort) | option_values(training) | option_values(options)
    write_settings(out, used, replace_all=True)
    _exit_if_some(cohort.left_out)


def main(arguments: list[str] | None = None) -> None:
    run_app(app, arguments)


@contextmanager
def _open_run(folder: Path, machine: ComputeOptions) -> Iterator["Run"]:
    from .pipeline.run import Run

    with cache.in_use(), progress_bars() as progress:
        yield Run(folder, machine, progress)


def _with_dataset(inputs: CohortOptions) -> CohortOptions:
    from .cohort.datasets.catalogue import with_dataset

    return with_dataset(inputs)


def _resolved(inputs: CohortOptions, cohort: "Cohort") -> dict[str, Any]:
    """The options, with the values that were chosen by this machine or this release's defaults."""
    pipeline = cohort.pipeline
    if pipeline.imported:
        return option_values(inputs)
    return option_values(inputs) | {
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
            f"Slides left out, for the reasons above: {short_list(left_out)}."
        )
        raise typer.Exit(SOME_FAILED)
