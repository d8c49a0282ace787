"""The report of one run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.reports.wording.guarantees import NO_PATCH_GUARANTEE
from napari_ufcmil.reports.wording.model_facts import model_facts
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from ...cohort.cohort import CohortSlide
from ...cohort.splitting.splits import patients_per_class
from ...fitting.curve import Epoch
from ..evaluation import ModelEvaluation, RunEvaluation
from ..metrics import calibration_error, ece_noise_floor
from ..predictions import Predictions
from . import plots, slide_tables
from .page import Plot, ReportSection, write_report
from .slide_tables import LEARNING_NOTE, METRIC_NAMES, REVIEW_NOTE
from .tables import Cell, Estimate, ReportTable

_ALPHAS = np.arange(1, 31) / 100
_RELIABILITY = (
    "The finest patches of negative and of annotated slides, grouped by their probability. On the "
    "diagonal, the probabilities mean what they say. Patches at a lesion's edge are left out."
)
_ABSTAINS = "A model has too few calibration patients for its α, and abstains on every slide."
_EXTERNAL = (
    "The external cohort is scored by model.ufcmil. Its guarantees are promised only for slides "
    "like those it was calibrated on: the coverage here shows whether they carry over."
)


def write_run_report(
    folder: Path,
    evaluation: RunEvaluation,
    curves: Sequence[Sequence[Epoch]],
    first_splits: dict[str, list[CohortSlide]],
) -> None:
    """Write report.html. `curves` has each fold's epochs."""
    cohort, folds = evaluation.cohort, evaluation.folds
    left_out = cohort.left_out + evaluation.external_left_out
    warnings = slide_tables.cohort_warnings(cohort, left_out, first_splits)
    if any(fold.calibration.abstains for fold in folds):
        warnings.append(_ABSTAINS)
    sections = [
        _summary(evaluation),
        *_slides(folds, cohort.classes, ""),
        *_maps(folds),
        _training(evaluation, curves, first_splits),
    ]
    if evaluation.external:
        sections.append(ReportSection("External cohort", [_EXTERNAL]))
        sections += _slides([evaluation.external], cohort.classes, ", external")
    write_report(folder, "Training report", warnings, sections)


def _summary(evaluation: RunEvaluation) -> ReportSection:
    metrics, folds = evaluation.metrics, len(evaluation.folds)
    columns = {
        f"All {folds} folds": metrics["cross_validation"],
        "Test split" + " of fold 1" * (folds > 1): metrics["test"],
        "With guided zoom": metrics["guided"],
        "External cohort": metrics["external"],
    }
    present = {title: values for title, values in columns.items() if values}
    rows: list[list[Cell]] = [
        [name, *(_cell(values, key) for values in present.values())]
        for key, name in METRIC_NAMES.items()
    ]
    texts = ["Every metric is of patients that its model never saw in training or calibration."]
    if folds > 1:
        texts.append(
            "Each fold has a model of its own, and model.ufcmil is the first's. The sections below "
            "pool the folds' test slides."
        )
    return ReportSection(
        "Summary", texts, [ReportTable("Summary", ["", *present], rows, slide_tables.KEY)]
    )


def _cell(metrics: dict[str, Any], key: str) -> Cell:
    interval = metrics.get(f"{key}_interval")
    return Estimate(metrics[key], interval) if interval else metrics[key]


def _slides(folds: Sequence[ModelEvaluation], classes: Classes, suffix: str) -> list[ReportSection]:
    pooled, names = Predictions.pooled([fold.predictions for fold in folds]), classes.names
    slides, seed = [slide for fold in folds for slide in fold.slides], folds[0].card.seed
    before = replace(
        pooled, probabilities=np.concatenate([_before_temperature(fold) for fold in folds])
    )
    floor = ece_noise_floor(pooled.confidence, np.random.default_rng(seed))
    stages = {
        f"{name}: ECE {calibration_error(each.confidence, each.right):.3f}": each
        for name, each in (("Before the temperature", before), ("After", pooled))
    }
    figures = [
        Plot("ROC", plots.roc({"": pooled}, names), "One class against the rest."),
        Plot("Confusion", plots.confusion_matrix(pooled, names), "Before any conformal rule."),
        Plot(
            "Reliability",
            plots.reliability_diagrams(stages),
            f"A dot's area follows its slides. By chance alone, a perfectly calibrated model would "
            f"show an ECE of about {floor:.3f} on these slides.",
        ),
        Plot("Accuracy against share reviewed", plots.review_curves({"": pooled}), REVIEW_NOTE),
    ]
    sections = [ReportSection("Accuracy and calibration", plots=figures), _coverage(folds, classes)]
    if groups := slide_tables.by_group(slides, pooled, classes):
        sections.append(ReportSection("By group", tables=groups))
    tables = [
        slide_tables.worst_mistakes(slides, pooled, classes),
        slide_tables.every_slide(slides, pooled, classes),
    ]
    sections.append(ReportSection("Slides", tables=[table for table in tables if table.rows]))
    return [_suffixed(section, suffix) for section in sections]


def _before_temperature(fold: ModelEvaluation) -> np.ndarray:
    log_p = np.log(np.maximum(fold.predictions.probabilities, 1e-300))
    return softmax(log_p * fold.card.temperature, axis=-1)


def _suffixed(section: ReportSection, suffix: str) -> ReportSection:
    return replace(
        section,
        title=section.title + suffix,
        tables=[replace(table, title=table.title + suffix) for table in section.tables],
        plots=[plot._replace(title=plot.title + suffix) for plot in section.plots],
    )


def _coverage(folds: Sequence[ModelEvaluation], classes: Classes) -> ReportSection:
    def at(alpha: float) -> Predictions:
        sets = [
            replace(fold.calibration, alpha=alpha).prediction_sets(fold.predictions.probabilities)
            for fold in folds
        ]
        return replace(pooled, sets=np.concatenate(sets))

    pooled, calibration = Predictions.pooled([f.predictions for f in folds]), folds[0].calibration
    by_alpha = np.array([list(at(a).coverage_by_class(classes).values()) for a in _ALPHAS], float)
    by_class = calibration.rule == SlideRule.CLASS_CONDITIONAL
    caveat = f"The rule {calibration.rule} does not promise every class's coverage."
    promise = "" if by_class else caveat
    figure = Plot(
        "Promised against observed coverage",
        plots.coverage_curves(1 - _ALPHAS, dict(zip(classes.names, by_alpha.T, strict=True))),
        f"Where α is too small for the calibration patients, the model abstains. {promise}",
    )
    promised = 1 - calibration.alpha if by_class else None
    table = slide_tables.coverage(pooled, classes, promised)
    return ReportSection("Coverage", folds[0].promises, [table], [figure])


def _maps(folds: Sequence[ModelEvaluation]) -> list[ReportSection]:
    names = {
        "patch_auc": "Patch AUC within annotated slides",
        "froc": "FROC",
        "lesion_over_half": "Lesion patches over 0.5",
        "negative_over_half": "Patches of negative slides over 0.5",
        "patch_ece": "ECE of the patch probabilities",
        "negative_slides_flagged": "Negative slides with a flag (promised: at most α)",
        "negative_area_flagged": "Negative tissue marked (at most α)",
        "positive_slides_without_highlight": "Positive slides without a highlight (at most α)",
        "lesion_left_outside": "Lesion ruled out or not assessed (at most α)",
        "foci_left_outside": "Foci wholly ruled out or not assessed (at most α)",
        "positive_slides_flagged": "Positive slides with a flag",
        "clean_ruled_out": "Clean tissue ruled out",
        "coverage_gap": f"Coverage of slides minus that of patches ({NO_PATCH_GUARANTEE})",
    }
    columns = [
        (each["transfer"] or {})
        | each
        | each["maps"]
        | {"patch_ece": each["maps"].get("ece")}
        | {"patch_auc": each["maps"]["auc"], "froc": each["froc"] and each["froc"]["score"]}
        for each in (fold.metrics for fold in folds)
    ]
    rows = [[name, *(column.get(key) for column in columns)] for key, name in names.items()]
    rows = [row for row in rows if set(row[1:]) != {None}]
    header = [f"Fold {n + 1}" for n in range(len(folds))] if len(folds) > 1 else ["Test split"]
    note = f"α = {folds[0].calibration.alpha:g}. The promises are averages: one split may exceed α."
    table = ReportTable("Maps", ["", *header], rows, note)
    bins = [each["reliability"] for each in columns if each.get("reliability")]
    figures = []
    if bins:
        svg = plots.patch_reliability(np.sum(bins, 0))
        figures.append(Plot("Reliability of patches", svg, _RELIABILITY))
    return [ReportSection("Maps", tables=[table], plots=figures)] if rows else []


def _training(
    evaluation: RunEvaluation,
    curves: Sequence[Sequence[Epoch]],
    splits: dict[str, list[CohortSlide]],
) -> ReportSection:
    classes, by_fold = evaluation.cohort.classes, {f"Fold {n}": c for n, c in enumerate(curves, 1)}
    rows: list[list[Cell]] = [
        [name, len(slides), *patients_per_class(slides, classes)] for name, slides in splits.items()
    ]
    header = ["Split", "Slides", *(f"Patients, {name}" for name in classes.names)]
    table = ReportTable("Splits", header, rows, "Of the first fold." * (len(evaluation.folds) > 1))
    facts = [f"{heading}: {text}." for heading, text in model_facts(evaluation.folds[0].card)]
    figures = []
    if curves:
        figures.append(Plot("Learning curves", plots.learning_curves(by_fold), LEARNING_NOTE))
    return ReportSection("Training", [" ".join(facts)], [table], figures)
