"""The tables of a comparison's report."""

from collections.abc import Iterable, Sequence
from itertools import combinations, compress

import numpy as np

from ..evaluation.metrics import ece_noise_floor, interval, weighted_metrics
from ..evaluation.predictions import Predictions
from ..evaluation.reports.slide_tables import METRIC_NAMES
from ..evaluation.reports.tables import Cell, Estimate, PValue, ReportTable
from .comparison import ComparisonResults, SlidePatchGaps
from .statistics import bootstrap_metrics, bootstrap_p, holm, mean_of_runs, t_tests

_TESTED = ("auc", "accuracy", "ece", "brier")
_WITH_INTERVALS = ("auc", "accuracy", "ece")
_PLAIN = ("ece_noise_floor", "brier", "r_at_10", "r_at_30", "needs_review")
_MAP_NAMES = {"patch_auc": "Patch AUC", "froc": "FROC"}
GAP_NAMES = {"coverage": "coverage", "false_negative_rate": "false-negative rate"}
_SHARE, _GAP, _DIFFERENCE_OF_GAPS = (0, 1), (-1, 1), (-2, 2)


class StudyTables:
    """Builds the tables of one study. Folds are pooled, and repeats averaged."""

    def __init__(self, results: ComparisonResults, title: str) -> None:
        self.title, self.entries = title, results.tables[title]
        self._folds, self._classes = results.folds, results.cohort.classes
        self._alpha, self._seed = results.alpha, results.folds[0].settings.seed
        repeats = np.array([fold.repeat for fold in results.folds])
        self._repeats = {
            name: [
                Predictions.pooled([row.predictions for row in compress(own, repeats == repeat)])
                for repeat in np.unique(repeats)
            ]
            for name, own in self.entries.items()
        }
        self._metrics = bootstrap_metrics(self._repeats, self._classes, self._seed)

    @property
    def first_repeat(self) -> dict[str, Predictions]:
        return {name: repeats[0] for name, repeats in self._repeats.items()}

    def estimates(self, key: str) -> list[Estimate]:
        return [_estimate(metrics[key]) for metrics in self._metrics.values()]

    def metrics(self) -> ReportTable:
        rows: list[list[Cell]] = []
        for name, metrics in self._metrics.items():
            random = np.random.default_rng(self._seed)
            floors = [ece_noise_floor(each.confidence, random) for each in self._repeats[name]]
            plain = metrics | {"ece_noise_floor": np.mean(floors, keepdims=True)}
            estimates = (_estimate(metrics[key]) for key in _WITH_INTERVALS)
            rows.append([name, *estimates, *(float(plain[key][0]) for key in _PLAIN)])
        return ReportTable(self.title, ["", *_names((*_WITH_INTERVALS, *_PLAIN))], rows)

    def differences(self) -> ReportTable:
        """Each row minus the first, with paired bootstrap tests."""
        (reference, base), *others = self._metrics.items()
        header, cells = [""], list[Sequence[Cell]]([[name for name, _ in others]])
        for key in _TESTED:
            changes = [metrics[key] - base[key] for _, metrics in others]
            header += [METRIC_NAMES[key], f"p, {METRIC_NAMES[key]}"]
            p_values = holm([bootstrap_p(change[1:]) for change in changes])
            cells += [list(map(_estimate, changes)), list(map(PValue, p_values))]
        note = (
            f"Each row minus {reference}, paired by patient. Lower is better for ECE and Brier. "
            "The p-values have Holm's correction within their column; the intervals have none."
        )
        return ReportTable(
            f"{self.title}: differences", header, list(zip(*cells, strict=True)), note
        )

    def coverage(self) -> ReportTable:
        rows: list[list[Cell]] = []
        for name, repeats in self._repeats.items():
            each = [list(p.coverage_by_class(self._classes).values()) for p in repeats]
            rows.append([name, 1 - self._alpha, *np.array(each, float).mean(0).tolist()])
        header = ["", "Promised", *(f"Observed, {name}" for name in self._classes.names)]
        note = "Class-conditional sets. The promise is an average: one cohort may fall below it."
        return ReportTable(f"{self.title}: coverage", header, rows, note)

    def maps(self) -> ReportTable:
        """The table of the maps' metrics, which is empty without annotations."""
        header, columns = [""], list[Sequence[Cell]]([list(self.entries)])
        for key, title in _MAP_NAMES.items():
            runs = [[(e.maps or {}).get(key) for e in own] for own in self.entries.values()]
            if any(value is not None for value in runs[0]):
                p_values = holm([t_tests(own, runs[0]).paired_p for own in runs[1:]])
                header += [title, f"p, {title}"]
                columns += [[mean_of_runs(own, _SHARE) for own in runs]]
                columns += [[None, *map(PValue, p_values)]]
        rows = list(zip(*columns, strict=True)) if len(columns) > 1 else []
        note = (
            "Within annotated slides; no model learned from the annotations. Means over the splits "
            "with Student's 95% interval, and paired t-tests against the first row with Holm's "
            "correction. Splits share training patients, so both are somewhat overconfident."
        )
        return ReportTable(f"{self.title}: maps", header, rows, note)

    def by_split(self) -> ReportTable:
        rows: list[list[Cell]] = []
        for name, own in self.entries.items():
            for fold, row in zip(self._folds, own, strict=True):
                once = np.ones((1, len(row.predictions)))
                metrics = weighted_metrics(row.predictions, self._classes, once)
                values = (float(metrics[key][0]) for key in _TESTED)
                rows.append([name, fold.repeat, fold.number, *values])
        return ReportTable(
            f"{self.title}: each split", ["", "Repeat", "Fold", *_names(_TESTED)], rows
        )


def gap_estimates(gaps: SlidePatchGaps, key: str) -> list[Estimate]:
    possible = _GAP if key.endswith("_gap") else _SHARE
    by_pooling = ([run[key] for run in runs] for runs in gaps.runs.values())
    return [mean_of_runs(runs, possible) for runs in by_pooling]


def gap_table(name: str, gaps: SlidePatchGaps) -> ReportTable:
    header, columns = ["Pooling"], list[Sequence[Cell]]([list(gaps.runs)])
    for key in GAP_NAMES:
        header += [f"Slide {GAP_NAMES[key]}", f"Patch {GAP_NAMES[key]}", f"Gap in {GAP_NAMES[key]}"]
        columns += [
            [e.value for e in gap_estimates(gaps, f"{of}_{key}")] for of in ("slide", "patch")
        ]
        columns.append(gap_estimates(gaps, f"{key}_gap"))
    runs = len(next(iter(gaps.runs.values())))
    note = f"α = {gaps.alpha:g}. Means of {runs} runs, with Student's 95% interval."
    return ReportTable(f"Gap on {name}", header, list(zip(*columns, strict=True)), note)


def gap_tests(name: str, gaps: SlidePatchGaps) -> ReportTable:
    rows: list[list[Cell]] = []
    for key in GAP_NAMES:
        for pair in combinations(gaps.runs, 2):
            tests = t_tests(*([run[f"{key}_gap"] for run in gaps.runs[each]] for each in pair))
            difference = mean_of_runs(tests.differences, _DIFFERENCE_OF_GAPS)
            compared = (GAP_NAMES[key], " − ".join(pair), len(tests.differences))
            rows.append([*compared, difference, tests.two_sample_p, tests.paired_p])
    header = ["Gap in", "Poolings", "Runs", "Difference", "p, two-sample", "p, paired"]
    note = "The two-sample t-test is the paper's. No p-value is corrected for the others."
    if not gaps.generated:
        note += " The runs share patients, so the tests are somewhat overconfident."
    return ReportTable(f"Gap on {name}: t-tests", header, rows, note)


def _estimate(values: np.ndarray) -> Estimate:
    """A value with its interval, from one array of `bootstrap_metrics`."""
    return Estimate(float(values[0]), interval(values[1:]))


def _names(keys: Iterable[str]) -> list[str]:
    return [METRIC_NAMES[key] for key in keys]
