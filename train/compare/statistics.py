"""Means, intervals and paired tests for a comparison."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from napari_ufcmil.base.settings import Classes

from ..evaluation.bootstrap import patient_draws
from ..evaluation.metrics import weighted_metrics
from ..evaluation.predictions import Predictions
from ..evaluation.reports.tables import Estimate, PValue

DRAWS = 2000


def bootstrap_metrics(
    rows: Mapping[str, Sequence[Predictions]], classes: Classes, seed: int
) -> dict[str, dict[str, np.ndarray]]:
    """Bootstrap the metrics of a table's rows, each of which has predictions for every repeat.

    The result, by row and metric, is `[1 + DRAWS]`: the mean of the repeats on the slides as they
    are, and then on each resample of the patients. All rows see the same resamples, so the
    difference of two rows is paired by patient.
    """
    repeats = next(iter(rows.values()))
    drawn = patient_draws([each.patients for each in repeats], DRAWS, seed)
    weights = [np.vstack([np.ones(each.shape[1]), each]) for each in drawn]
    metrics = {}
    for name, own in rows.items():
        by_repeat = [weighted_metrics(p, classes, w) for p, w in zip(own, weights, strict=True)]
        metrics[name] = {key: np.mean([f[key] for f in by_repeat], 0) for key in by_repeat[0]}
    return metrics


def bootstrap_p(differences: np.ndarray) -> float:
    """The two-sided p-value: how often a resample's difference lies on the far side of zero."""
    usable = differences[np.isfinite(differences)]
    rarer = min((usable <= 0).sum(), (usable >= 0).sum())
    return min(1.0, 2 * (rarer + 1) / (usable.size + 1)) if usable.size else np.nan


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values by Holm's method. NaN stays NaN, and is not counted."""
    raw = np.array(p_values, float)
    order = np.argsort(raw)[: np.isfinite(raw).sum()]
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def mean_of_runs(runs: Sequence[float | None], possible: tuple[float, float]) -> Estimate:
    """The mean with Student's 95% interval, cut to the `possible` range.

    Runs that could not give the metric are left out.
    """
    values = np.array([value for value in runs if value is not None])
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else None)
    mean = float(values.mean())
    half = float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1))
    return Estimate(mean, [max(mean - half, possible[0]), min(mean + half, possible[1])])


class TTests(NamedTuple):
    """The `differences` of two methods, run by run, and the p-values of two t-tests."""

    differences: list[float]
    two_sample_p: PValue
    paired_p: PValue


def t_tests(first: Sequence[float | None], second: Sequence[float | None]) -> TTests:
    """Two-sample and paired t-tests, over the runs in which both have a value."""
    pairs = np.array([first, second], float)
    ones, others = pairs[:, np.isfinite(pairs).all(0)]
    with warnings.catch_warnings(action="ignore"):  # too few or identical runs give NaN
        tests = (stats.ttest_ind(ones, others), stats.ttest_rel(ones, others))
    return TTests((ones - others).tolist(), *(PValue(test.pvalue) for test in tests))
