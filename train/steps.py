"""The steps of a run. Each reads what the one before it left in the run's folder."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_ufcmil.analysis.batch.workers import Machine, Workers
from napari_ufcmil.base import cache
from napari_ufcmil.base.container import if_sound
from napari_ufcmil.base.device import choose_device, say_if_gpu_is_idle, usable_precision
from napari_ufcmil.base.errors import UfcmilError, some_of
from napari_ufcmil.base.files import require_writable, write_json
from napari_ufcmil.base.progress import Progress, silent
from napari_ufcmil.base.settings import EncoderSpec, Pipeline, PrecisionChoice, Tiling
from napari_ufcmil.base.text import plain
from napari_ufcmil.features.encoders.backends import precision_for
from napari_ufcmil.features.encoders.catalogue import DEFAULT_ENCODER
from napari_ufcmil.features.encoders.resolve import resolve_encoder
from napari_ufcmil.features.encoders.tuned import read_tuned
from napari_ufcmil.features.imported.importer import Importer
from napari_ufcmil.model.card import GENERATED_TISSUE
from napari_ufcmil.model.model import Bundle, load_bundle
from napari_ufcmil.reports.wording.promises import NOT_CALIBRATED
from napari_ufcmil.uncertainty.ranks import require_alpha
from napari_ufcmil.uncertainty.slide_rules import SlideRule, require_rule

from .calibration.thresholds import (
    calibrated,
    choose_rule,
    common_alpha,
    foresee_alpha,
    require_own_precision,
)
from .cohort.cohort import COHORT_FORMAT, Cohort, Labelled, LabelledSlide, Member, digest_of
from .cohort.extraction import extracted, unseen_by
from .cohort.intake import Intake
from .cohort.options import Inputs, Sources, Splitting
from .cohort.precision import checked, sample_patches
from .cohort.splits import describe_splits, fixed_splits, plan_splits, read_splits, write_splits
from .evaluation.evaluation import Evaluation, guided_figures, summary, tested
from .evaluation.reports.names import REPORT_NAME
from .fitting.checkpoints import Journal
from .fitting.curve import CURVE_FORMAT, Curve
from .fitting.fit import fit_model
from .fitting.learner import Fit
from .fitting.recipe import Recipe
from .run_folder import (
    CHECKPOINTS_NAME,
    COHORT_NAME,
    ENCODER_NAME,
    METRICS_NAME,
    MODEL_NAME,
    Fold,
    fitted_folds,
    fold_in,
    remove_figures,
    remove_further_folds,
)
from .tuning.heads import Heads
from .tuning.tuner import read_heads

_log = logging.getLogger("ufcmil")


class Run:
    """A run's folder and its steps. Only extraction is spread over the machine's workers."""

    def __init__(self, folder: Path, machine: Machine, progress: Progress = silent) -> None:
        self.folder, self.progress, self._machine = folder, progress, machine
        self.model_file = folder / MODEL_NAME
        self.metrics_file = folder / METRICS_NAME
        self._cohort_file = folder / COHORT_NAME
        elsewhere = machine.scheduler and machine.device != "cpu"  # the device is then the workers'
        own_device = "auto" if elsewhere else machine.device
        self.device = choose_device(own_device)
        say_if_gpu_is_idle(own_device)

    def extract(
        self,
        inputs: Inputs,
        plan: Splitting | None = None,
        rule: SlideRule = SlideRule.CLASS_CONDITIONAL,
        external: Sources | None = None,
    ) -> Cohort:
        """Encode or import every slide. The other arguments are those of `take_in`."""
        intake, slides, validation = self.take_in(inputs, plan, rule, external)
        if isinstance(intake.folder, Importer):
            survey = intake.folder.survey(inputs.mpps, inputs.patch_size)
            if inputs.encoder:
                encoder = self.encoder(inputs, survey.made_by)
                survey = replace(survey, pipeline=replace(survey.pipeline, encoder=encoder))
            return self.keep(extracted(intake, slides, survey, Workers("cpu")), inputs)
        encoder = self.encoder(inputs)
        return self.keep(self.encoded(inputs, intake, slides, encoder, validation), inputs)

    def take_in(
        self, inputs: Inputs, plan: Splitting | None, rule: SlideRule, external: Sources | None
    ) -> tuple[Intake, list[LabelledSlide], list[LabelledSlide] | None]:
        """Match the slides, say which α the `plan` supports, and check an `external` cohort.

        The second list is the plan's validation slides.
        """
        intake = Intake.for_training(inputs, self.progress)
        classes = intake.classes
        require_rule(rule, classes.negative)
        slides = intake.matched(inputs.tiling)
        require_writable(self.folder)
        if_sound(COHORT_FORMAT.read, self._cohort_file)  # a newer release's run is not replaced
        if external:
            others = Intake.for_model(external, classes, bool(inputs.features), self.progress)
            _require_other_patients(external.table, others.matched(inputs.tiling), slides)
        if not plan:
            return intake, slides, None
        folds = plan_splits(slides, classes, plan)
        foresee_alpha([splits["calibration"] for splits in folds], classes, plan.alpha, rule)
        return intake, slides, folds[0]["validation"]

    def keep(self, cohort: Cohort, inputs: Inputs) -> Cohort:
        """Make a cohort the one that the later steps read."""
        cohort = replace(cohort, generated_tissue=inputs.generated_tissue, credit=inputs.credit)
        COHORT_FORMAT.write(self._cohort_file, cohort, {})
        cache.keep_for(self._cohort_file, cohort.stored_files)
        return cohort

    def fit(self, recipe: Recipe) -> None:
        """Fit every fold. An old model stays until all are done."""
        cohort, checkpoints = self._cohort(), self.folder / CHECKPOINTS_NAME
        require_writable(self.folder)
        encoder, fitted = cohort.pipeline.encoder, []
        tuned = read_tuned(self.folder / ENCODER_NAME, encoder) if encoder.tuned else {}
        heads = read_heads(self.folder / ENCODER_NAME) if encoder.tuned else Heads()
        plan = fixed_splits if cohort.tuned_on_train else plan_splits
        folds = plan(cohort.members, cohort.classes, recipe)
        for number, splits in enumerate(folds, 1):
            if len(folds) > 1:
                _log.info(f"Fold {number} of {len(folds)}.")
            _log.info(describe_splits(splits, cohort.classes, recipe))
            journal, seen = Journal(checkpoints), (splits["train"], splits["validation"])
            fit = Fit(cohort, *seen, recipe, self.device, self.progress, journal)
            bundle = heads.guarding(fit_model(fit))
            fitted.append((fold_in(self.folder, number), splits, bundle, tuple(journal.curve)))
        remove_figures(self.folder)
        remove_further_folds(self.folder)
        for fold, splits, bundle, epochs in fitted:
            write_splits(fold.splits_file, splits)
            CURVE_FORMAT.write(fold.curve_file, Curve(epochs), {})
            replace(bundle, encoder_weights=tuned).save(fold.model_file)
            _log.info(f"Fitted, with temperature {bundle.card.temperature:.2f}: {fold.model_file}")
        Journal(checkpoints).clear()

    def calibrate(self, alpha: float | None, rule: SlideRule | None = None) -> SlideRule:
        """Set every fold's thresholds, and return the rule that was used."""
        require_alpha(alpha)
        cohort = self._cohort()
        folds = list(self._unseen(cohort))
        rule = choose_rule(folds[0][1].card, rule)
        held_back = [splits["calibration"] for _, _, splits in folds]
        alpha = alpha or common_alpha(held_back, cohort.classes, rule)
        require_writable(self.folder)
        remove_figures(self.folder)
        for (fold, bundle, _), members in zip(folds, held_back, strict=True):
            say = fold.folder == self.folder
            calibrated(bundle, cohort, members, alpha, rule, self.progress, say).save(
                fold.model_file
            )
        return rule

    def evaluate(self, external: Sources | None = None) -> dict[str, Any]:
        from .evaluation.reports.of_run import (
            write_run_report,  # matplotlib takes a second to import
        )

        cohort = self._cohort()
        folds = list(self._unseen(cohort))
        for fold, bundle, _ in folds:
            if bundle.card.calibration is None:
                raise UfcmilError(f"{fold.model_file}: {NOT_CALIBRATED}")
        _, first, first_splits = folds[0]
        evaluation = Evaluation(
            cohort,
            [tested(bundle, cohort, splits["test"], self.progress) for _, bundle, splits in folds],
            guided_figures(first, cohort, first_splits["test"], self.progress),
        )
        if external:
            others = self._external(external, first, cohort)
            outcome = tested(first, others, others.members, self.progress)
            evaluation = replace(evaluation, external=outcome, external_left_out=others.left_out)
        files = (fold.curve_file for fold, _, _ in folds)
        curves = [CURVE_FORMAT.read(path)[0].epochs for path in files if path.exists()]
        write_run_report(self.folder, evaluation, curves, first_splits)
        write_json(self.metrics_file, metrics := evaluation.metrics)
        kinds = {"test": "test", "cross_validation": "cross-validated", "external": "external"}
        for key, kind in kinds.items():
            if metrics[key]:
                _log.info(summary(metrics[key], f"{kind} slides"))
        _log.info(f"All figures: {self.folder / REPORT_NAME} and {self.metrics_file}")
        if first.card.generated_tissue:
            _log.info(GENERATED_TISSUE)
        self.finish()
        return metrics

    def finish(self) -> None:
        """Let the cache treat this run's features like any others."""
        cache.release(self._cohort_file)

    def encoder(self, inputs: Inputs, made_by: str = "") -> EncoderSpec:
        self.progress("Getting the encoder", 0, 0)
        return resolve_encoder(inputs.encoder or DEFAULT_ENCODER, inputs.encoder_weights, made_by)

    def encoded(
        self,
        inputs: Inputs,
        intake: Intake,
        slides: list[LabelledSlide],
        encoder: EncoderSpec,
        validation: list[LabelledSlide] | None,
    ) -> Cohort:
        """Encode the slides. Without `validation` ones, they may be trained on elsewhere."""
        earlier = self._earlier_precision(inputs.tiling, encoder)
        wanted = earlier if inputs.precision == "auto" else inputs.precision
        with self._machine.open() as workers:
            precision = workers.ask(choose_device, partial(precision_for, encoder, wanted))
            if validation and usable_precision(precision, self.device) != precision:
                raise UfcmilError(
                    f"The workers encode at {precision}, which the device {self.device} here "
                    "cannot train at. Run `extract` here and the other steps on a machine like "
                    "theirs, or choose --precision fp32."
                )
            pipeline = Pipeline(inputs.tiling, encoder, precision)
            if precision == "int8" != earlier:
                patches = sample_patches(validation or slides, inputs.tiling)
                weights = intake.sources.encoder_weights
                pipeline = checked(pipeline, patches, wanted == "int8", weights, self.progress)
            if self.device.type != "cpu" and not self._machine.scheduler:
                say_if_gpu_is_idle(str(self.device), pipeline)
            return extracted(intake, slides, pipeline, workers)

    def _external(self, sources: Sources, bundle: Bundle, cohort: Cohort) -> Cohort:
        sources = replace(sources, store=Path(cohort.store))
        if cohort.pipeline.encoder.tuned:
            sources = replace(sources, encoder_weights=self.model_file)
        intake = Intake.for_model(
            sources, cohort.classes, cohort.pipeline.imported is not None, self.progress
        )
        slides = intake.matched(cohort.pipeline.tiling)
        _require_other_patients(sources.table, slides, cohort.members)
        with self._machine.open() as workers:
            seen = {member.fingerprint for member in cohort.members}
            return unseen_by(bundle.card, intake, slides, seen, workers)

    def _earlier_precision(self, tiling: Tiling, encoder: EncoderSpec) -> PrecisionChoice:
        """The run's earlier precision, which it keeps with its features wherever it resumes."""
        if stored := if_sound(COHORT_FORMAT.read, self._cohort_file):
            earlier = stored[0].pipeline
            if (earlier.tiling, earlier.encoder, earlier.imported) == (tiling, encoder, None):
                return earlier.precision
        return "auto"

    def _cohort(self) -> Cohort:
        cohort, _ = COHORT_FORMAT.read(self._cohort_file)
        cache.keep_for(self._cohort_file, cohort.stored_files)
        if cohort.old_readers and not cohort.pipeline.imported:
            _log.warning(
                f"{self.folder}: was extracted by an earlier release, which misread some slides' "
                "colours and some outlines, and took ink for tissue. Run `ufcmil-train extract` "
                "again to read them anew."
            )
        return cohort

    def _unseen(self, cohort: Cohort) -> Iterator[tuple[Fold, Bundle, dict[str, list[Member]]]]:
        """Each fold, checked: its held-out splits are new to its model, and of its pipeline."""
        for fold in fitted_folds(self.folder):
            path = fold.model_file
            if not path.exists():
                raise UfcmilError(f"{path}: not there yet. Run `ufcmil-train fit` first.")
            bundle = load_bundle(path, self.device)
            splits, card = read_splits(fold.splits_file, cohort.members), bundle.card
            seen = digest_of(splits["train"] + splits["validation"])
            expected = (cohort.pipeline, cohort.classes, seen)
            if (card.pipeline, card.classes, card.fitted_digest) != expected:
                raise UfcmilError(
                    f"{path}: was fitted on other slides, labels or settings than those in "
                    f"{self.folder}. Run `ufcmil-train fit` again."
                )
            require_own_precision(path, bundle, self.device)
            yield fold, bundle, splits


def _require_other_patients(
    table: Path, external: Sequence[Labelled], own: Sequence[Labelled]
) -> None:
    theirs, ours = ({plain(slide.patient_id) for slide in each} for each in (external, own))
    if shared := sorted(theirs & ours):
        raise UfcmilError(
            f"{table}: {len(shared)} of its patients are in the run's own cohort too: "
            f"{some_of(shared)}. Delete their rows; or, if they are other people, rename them."
        )
