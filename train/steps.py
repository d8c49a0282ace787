"""The steps of a run. Each reads what the one before it left in the run's folder."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_ufcmil.bundle import Bundle, load_bundle
from napari_ufcmil.card import GENERATED_TISSUE
from napari_ufcmil.device import choose_device, usable_precision
from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.features.backends import precision_for
from napari_ufcmil.features.catalogue import LICENCE_NOTES
from napari_ufcmil.features.resolve import resolve_encoder
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.files import require_writable, write_text
from napari_ufcmil.progress import Progress, silent
from napari_ufcmil.settings import EncoderSpec, Pipeline, Precision, Tiling, Zoom
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.uncertainty.promises import NOT_CALIBRATED, all_promises
from napari_ufcmil.uncertainty.ranks import require_alpha
from napari_ufcmil.uncertainty.rules import SlideRule, require_rule
from napari_ufcmil.workers import open_workers, require_one_way

from .annotations.folder import annotate
from .calibration import score_slides
from .cohort import (
    COHORT_FORMAT,
    Cohort,
    Member,
    check_scales,
    digest_of,
    encode_cohort,
    match_slides,
)
from .fitting import fit_model
from .guided_metrics import evaluate_zoom
from .labels import classes_of, read_labels
from .metrics import evaluate_slides
from .observed import observe_transfer
from .patch_metrics import evaluate_maps
from .recipe import Inputs, Recipe
from .splits import patients_per_class, read_splits, split_by_patient, write_splits
from .thresholds import calibrated, choose_rule, foresee_alpha, require_precision

MODEL_NAME, COHORT_NAME = "model.ufcmil", "cohort.safetensors"

_log = logging.getLogger("ufcmil")
_METRICS_VERSION = 1


class Run:
    def __init__(
        self,
        folder: Path,
        device: str = "auto",
        progress: Progress = silent,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> None:
        """Only extraction is spread over workers. With a scheduler, `device` is theirs."""
        require_one_way(workers, scheduler)
        self.folder = folder
        self.model_file = folder / MODEL_NAME
        self.metrics_file = folder / "metrics.json"
        self._cohort_file = folder / COHORT_NAME
        self._splits_file = folder / "splits.csv"
        self._device = choose_device("auto" if scheduler and device != "cpu" else device)
        self._open_workers = partial(open_workers, device, workers, scheduler)
        self._progress = progress

    def all_steps(
        self,
        inputs: Inputs,
        recipe: Recipe,
        alpha: float | None,
        rule: SlideRule = SlideRule.CLASS_CONDITIONAL,
    ) -> Cohort:
        require_alpha(alpha)
        cohort = self.extract(inputs, (recipe, alpha), rule)
        self.fit(recipe)
        self.calibrate(alpha, rule)
        self.evaluate()
        return cohort

    def extract(
        self,
        inputs: Inputs,
        plan: tuple[Recipe, float | None] | None = None,
        rule: SlideRule = SlideRule.CLASS_CONDITIONAL,
    ) -> Cohort:
        """Encode every slide. Given the `plan` for later steps, first say what it will support."""
        require_plausible(inputs.mpp)
        rows = read_labels(inputs.labels)
        classes = classes_of(inputs.labels, rows, inputs.negative)
        require_rule(rule, classes.negative)
        slides = match_slides(inputs.labels, rows, classes, inputs.slides, inputs.mpp)
        check_scales(slides, inputs.tiling, self._progress)
        store = FeatureStore(inputs.store).folder
        for folder in (self.folder, store):
            require_writable(folder)
        if inputs.masks:
            slides = annotate(slides, inputs.masks, classes, inputs.tiling, store, self._progress)
        if plan:
            recipe, alpha = plan
            splits = split_by_patient(slides, classes, recipe.shares, recipe.seed)
            foresee_alpha(splits["calibration"], classes, alpha, rule)

        self._progress("Getting the encoder", 0, 0)
        encoder = resolve_encoder(inputs.encoder, inputs.encoder_weights)
        if encoder.name in LICENCE_NOTES:
            _log.info(LICENCE_NOTES[encoder.name])
        wanted = inputs.precision or (None if inputs.mixed_precision else "fp32")
        with self._open_workers() as workers:
            wanted = wanted or self._earlier_precision(inputs.tiling, encoder)
            precision = workers.ask(choose_device, partial(precision_for, encoder, wanted))
            if plan and usable_precision(precision, self._device) != precision:
                raise UfcmilError(
                    f"The workers encode at {precision}, which the device {self._device} here "
                    "cannot train at. Run `extract` here and the other steps on a machine like "
                    "theirs, or choose --precision fp32."
                )
            pipeline = Pipeline(inputs.tiling, encoder, precision)
            cohort = encode_cohort(
                slides, classes, inputs.sources, pipeline, workers, self._progress
            )
        cohort = replace(cohort, generated_tissue=inputs.generated_tissue)
        COHORT_FORMAT.write(self._cohort_file, cohort, {})
        return cohort

    def fit(self, recipe: Recipe) -> None:
        cohort = self._cohort()
        require_writable(self.folder)
        splits = split_by_patient(cohort.members, cohort.classes, recipe.shares, recipe.seed)
        for name, members in splits.items():
            counts = zip(
                cohort.classes.names, patients_per_class(members, cohort.classes), strict=True
            )
            patients = ", ".join(f"{count} “{label}”" for label, count in counts)
            _log.info(f"{name}: {len(members)} slides; patients: {patients}")
        bundle = fit_model(
            cohort, splits["train"], splits["validation"], recipe, self._device, self._progress
        )
        write_splits(self._splits_file, splits)
        self._save(bundle)
        _log.info(f"Fitted, with temperature {bundle.card.temperature:.2f}: {self.model_file}")

    def calibrate(self, alpha: float | None, rule: SlideRule | None = None) -> None:
        require_alpha(alpha)
        cohort, bundle, members = self._unseen("calibration")
        rule = choose_rule(bundle.card, rule)
        self._save(calibrated(bundle, cohort, members, alpha, rule, self._progress))

    def evaluate(self) -> dict[str, Any]:
        cohort, bundle, members = self._unseen("test")
        card = bundle.card
        if card.calibration is None:
            raise UfcmilError(f"{self.model_file}: {NOT_CALIBRATED}")
        scored = score_slides(bundle, cohort, members, self._progress)
        test = evaluate_slides(scored, card.classes, card.calibration, card.seed)
        test["maps"] = evaluate_maps(scored, card.classes)
        test["transfer"] = observe_transfer(
            scored, card.classes, card.calibration, card.temperature
        )
        negative = card.classes.negative
        metrics = {
            "version": _METRICS_VERSION,
            "generated_tissue": card.generated_tissue,
            "classes": card.classes.names,
            "negative_class": None if negative is None else card.classes.names[negative],
            "seed": card.seed,
            "temperature": card.temperature,
            "alpha": card.calibration.alpha,
            "rule": card.calibration.rule,
            "abstains": card.calibration.abstains,
            "calibration_patients": dict(
                zip(card.classes.names, card.calibration.patients, strict=True)
            ),
            "promises": all_promises(card.calibration, card.classes),
            "left_out": cohort.left_out,
            "test": test,
            "guided": self._evaluate_guided(bundle, cohort, members),
        }
        write_text(self.metrics_file, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
        _log.info(f"{_test_summary(test)} All figures: {self.metrics_file}")
        if card.generated_tissue:
            _log.info(GENERATED_TISSUE)
        return metrics

    def _evaluate_guided(
        self, bundle: Bundle, cohort: Cohort, members: list[Member]
    ) -> dict[str, Any] | None:
        if bundle.guide is None:
            return None
        guided = bundle.at_zoom(Zoom.GUIDED)
        card = guided.card
        assert card.calibration
        scored = score_slides(guided, cohort, members, self._progress)
        figures = evaluate_slides(scored, card.classes, card.calibration, card.seed)
        return figures | evaluate_zoom(bundle.guide, cohort, members)

    def _earlier_precision(self, tiling: Tiling, encoder: EncoderSpec) -> Precision | None:
        """A run keeps its precision, and so its features and its model, wherever it is resumed."""
        with suppress(UfcmilError):
            earlier = self._cohort().pipeline
            if (earlier.tiling, earlier.encoder) == (tiling, encoder):
                return earlier.precision
        return None

    def _cohort(self) -> Cohort:
        cohort, _ = COHORT_FORMAT.read(self._cohort_file)
        return cohort

    def _save(self, bundle: Bundle) -> None:
        # Figures for an earlier model must not stand beside this one.
        require_writable(self.folder)
        self.metrics_file.unlink(missing_ok=True)
        bundle.save(self.model_file)

    def _unseen(self, split: str) -> tuple[Cohort, Bundle, list[Member]]:
        """A held-out split, checked to be new to the model and made by the model's pipeline."""
        cohort = self._cohort()
        if not self.model_file.exists():
            raise UfcmilError(f"{self.model_file}: not there yet. Run `ufcmil-train fit` first.")
        bundle = load_bundle(self.model_file, self._device)
        splits = read_splits(self._splits_file, cohort.members)
        card = bundle.card
        seen = digest_of(splits["train"] + splits["validation"])
        expected = (cohort.pipeline, cohort.classes, seen)
        if (card.pipeline, card.classes, card.fitted_digest) != expected:
            raise UfcmilError(
                f"{self.model_file}: was fitted on other slides, labels or settings than those in "
                f"{self.folder}. Run `ufcmil-train fit` again."
            )
        require_precision(self.model_file, bundle, self._device)
        return cohort, bundle, splits[split]


def _test_summary(test: dict[str, Any]) -> str:
    auc = "not defined" if test["auc"] is None else f"{test['auc']:.3f}"
    maps = test["maps"]["auc"]
    found = "" if maps is None else f" Patch AUC within annotated slides {maps:.3f}."
    return (
        f"On {test['slides']} test slides of {test['patients']} patients: AUC {auc}, accuracy "
        f"{test['accuracy']:.3f}, ECE {test['ece']:.3f} "
        f"(noise floor {test['ece_noise_floor']:.3f}), Brier {test['brier']:.3f}, "
        f"coverage {test['coverage']:.3f}, {test['needs_review']:.0%} need review.{found}"
    )
