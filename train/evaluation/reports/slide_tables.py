"""Tables of test slides, and the labels and notes that runs and comparisons share."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from napari_ufcmil.base.errors import count_with_noun, short_list
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.reports.wording.warnings import GENERATED_TISSUE

from ...cohort.cohort import Cohort, CohortSlide
from ...cohort.label_table.rows import GROUPINGS
from ...cohort.splitting.splits import OTHER_SITES, on_other_sites
from ..metrics import class_coverage_interval, weighted_metrics
from ..predictions import Predictions
from .tables import Cell, Estimate, ReportTable

METRIC_NAMES = {
    "slides": "Slides",
    "patients": "Patients",
    "auc": "AUC",
    "accuracy": "Accuracy",
    "ece": "ECE",
    "ece_noise_floor": "ECE's noise floor",
    "brier": "Brier",
    "log_loss": "Log loss",
    "r_at_10": "R@10%",
    "r_at_30": "R@30%",
    "coverage": "Coverage",
    "needs_review": "Need review",
}
KEY = (
    "Intervals are of 95%, from resampling whole patients. AUC is the mean of each class against "
    "the rest. The noise floor is the ECE that a perfectly calibrated model would show by chance; "
    "resampling adds such noise, so ECE's interval lies too high. R@k% is the mean recall of the "
    "lesion classes among the k% most confident slides. A slide needs review unless its conformal "
    "set holds one class. A slide that is partly obscured, unfamiliar or of an unusual size is "
    "never negative."
)
REVIEW_NOTE = "The least confident slides are set aside first."
LEARNING_NOTE = (
    "The default model keeps its last round. For the others a dot marks the epoch that was kept, "
    "and any SRLS epochs go on from it with a loss of their own. The validation loss is after a "
    "temperature."
)
_WORST = 15
_BY_GROUP = ("auc", "accuracy", "coverage", "needs_review")


def cohort_warnings(
    cohort: Cohort, left_out: Sequence[str], splits: dict[str, list[CohortSlide]]
) -> list[str]:
    """The warnings at the top of a report. `left_out` has the ids of the unusable slides."""
    warnings = [GENERATED_TISSUE] if cohort.generated_tissue else []
    if left_out:
        count = count_with_noun(len(left_out), "slide")
        warnings.append(f"{count} could not be used: {short_list(left_out)}.")
    return [*warnings, OTHER_SITES] if on_other_sites(splits) else warnings


def coverage(predictions: Predictions, classes: Classes, promised: float | None) -> ReportTable:
    rows: list[list[Cell]] = []
    for label, (name, observed) in enumerate(predictions.coverage_by_class(classes).items()):
        patients = len(set(predictions.patients[predictions.labels == label]))
        interval = class_coverage_interval(predictions, label)
        rows.append([name, patients, promised, Estimate(observed, interval)])
    note = (
        "The share of a class's patients whose conformal set holds that class, with Wilson's 95% "
        "interval. The promise is an average over calibration sets, which the interval leaves out."
    )
    return ReportTable(
        "Coverage by class", ["Class", "Patients", "Promised", "Observed"], rows, note
    )


def by_group(
    slides: Sequence[CohortSlide], predictions: Predictions, classes: Classes
) -> list[ReportTable]:
    """A table of metrics by site, by scanner and so on, for each grouping that is given."""
    tables = []
    for grouping in GROUPINGS:
        of_slide = np.array([dict(slide.groups).get(grouping, "") for slide in slides])
        names, counts = np.unique(of_slide, return_counts=True)
        if not any(names):
            continue
        names = names[np.argsort(-counts, kind="stable")]
        within = of_slide == names[:, None]
        metrics = weighted_metrics(predictions, classes, within.astype(float))
        rows: list[list[Cell]] = [
            [
                str(name) or "(not given)",
                int(within[n].sum()),
                len(set(predictions.patients[within[n]])),
                *(float(metrics[key][n]) for key in _BY_GROUP),
            ]
            for n, name in enumerate(names)
        ]
        header = [grouping.title(), "Slides", "Patients", *map(METRIC_NAMES.__getitem__, _BY_GROUP)]
        note = f"Coverage is not promised for each {grouping}. An AUC takes slides of every class."
        tables.append(ReportTable(f"By {grouping}", header, rows, note))
    return tables


def worst_mistakes(
    slides: Sequence[CohortSlide], predictions: Predictions, classes: Classes
) -> ReportTable:
    true_class = predictions.probabilities[np.arange(len(slides)), predictions.labels]
    order = [at for at in np.argsort(true_class, kind="stable") if not predictions.right[at]]
    table = every_slide(slides, predictions, classes)
    note = (
        "Those with the lowest probability of their own class come first. Check their labels too."
    )
    return ReportTable(
        "The worst mistakes", table.header, [table.rows[at] for at in order[:_WORST]], note
    )


def every_slide(
    slides: Sequence[CohortSlide], predictions: Predictions, classes: Classes
) -> ReportTable:
    names, columns = classes.names, (slides, predictions.probabilities, predictions.sets)
    rows: list[list[Cell]] = [
        [
            *(slide.slide_id, slide.patient_id, names[slide.label], names[p.argmax()]),
            *p.tolist(),
            ";".join(compress(names, kept)),
        ]
        for slide, p, kept in zip(*columns, strict=True)
    ]
    probabilities = (f"p_{name}" for name in names)
    header = ["slide_id", "patient_id", "label", "prediction", *probabilities, "prediction_set"]
    return ReportTable("Predictions", header, rows)
