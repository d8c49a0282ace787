"""Promised against observed for every rule, over many calibration and test splits by patient.

Half of the patients train a model. The other half are split at random, again and again, three
quarters for calibration and the rest for testing. Then the halves change places. The error shown
is the standard error over those splits. A rule that abstains makes no error, so each has a row that
says how often it does.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common.cohorts import MODELS, fit, folds, kidney, ocelot, settings_named
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.uncertainty.conformal import PatchRule
from napari_ufcmil.uncertainty.slide_rules import SlideRule
from ufcmil_train.calibration.conformal import (
    ScoredSlide,
    by_patient,
    compute_calibration,
    score_slides,
)
from ufcmil_train.evaluation.metrics import auc
from ufcmil_train.evaluation.observed import observe_patches, observe_slides, observe_transfer
from ufcmil_train.evaluation.patch_metrics import evaluate_maps

PATCH_PROMISES = {
    PatchRule.FLAGGED: "negative_slides_flagged",
    PatchRule.FLAGGED_AREA: "negative_area_flagged",
    PatchRule.LOOK_HERE: "positive_slides_without_highlight",
    PatchRule.CANNOT_RULE_OUT: "lesion_left_outside",
}

# (name, whether α bounds it, value)
Figure = tuple[str, bool, float | None]
# By α, name, and whether α bounds it.
Table = defaultdict[tuple[float, str, bool], list[float]]


def one_split(
    calibrating: list[ScoredSlide],
    test: list[ScoredSlide],
    card: ModelCard,
    alphas: list[float],
    seed: int,
) -> Iterator[tuple[float, Figure]]:
    card = replace(card, calibration=compute_calibration(calibrating, card.classes, None, seed))
    has_negative = card.classes.negative is not None
    rules = [rule for rule in SlideRule if has_negative or rule != SlideRule.FALSE_NEGATIVE]
    for alpha in alphas:
        for rule in rules:
            model = card.at_alpha(alpha, rule)
            yield from ((alpha, figure) for figure in slide_figures(test, model))
        if has_negative:
            model = card.at_alpha(alpha)
            yield from ((alpha, figure) for figure in patch_figures(test, model))


def patch_figures(test: list[ScoredSlide], card: ModelCard) -> Iterator[Figure]:
    observed = observe_patches(test, card.classes, card.calibration)
    for rule, name in PATCH_PROMISES.items():
        yield f"{rule}: {name}", True, observed.pop(name)
        yield f"{rule}: abstains", False, card.calibration.patch_threshold(rule) is None
    yield "cannot_rule_out: foci_left_outside", True, observed.pop("foci_left_outside")
    yield from ((name, False, value) for name, value in observed.items())


def slide_figures(test: list[ScoredSlide], card: ModelCard) -> Iterator[Figure]:
    calibration, rule = card.calibration, card.calibration.rule
    observed = observe_slides(test, card.classes, calibration)
    if rule == SlideRule.CLASS_CONDITIONAL:
        for name, coverage in observed["coverage_by_class"].items():
            yield f"{rule}: {name} not covered", True, None if coverage is None else 1 - coverage
    elif rule == SlideRule.FALSE_NEGATIVE:
        yield f"{rule}: positive called negative", True, observed["false_negative_rate"]
        cleared = observed["coverage_by_class"][card.classes.names[card.classes.negative]]
        yield f"{rule}: negative called positive", False, None if cleared is None else 1 - cleared
    else:
        yield f"{rule}: not covered", True, 1 - observed["coverage_by_patient"]
    sets = calibration.prediction_sets(np.array([slide.probabilities for slide in test]))
    yield f"{rule}: needs review", False, (sets.sum(1) != 1).mean()
    yield f"{rule}: abstains", False, calibration.abstains
    if rule in (SlideRule.MARGINAL, SlideRule.FALSE_NEGATIVE):
        transfer = observe_transfer(test, card.classes, calibration, card.temperature) or {}
        kind = "coverage" if rule == SlideRule.MARGINAL else "false_negative"
        yield from ((f"{rule}, transfer: {k}", False, v) for k, v in transfer.items() if kind in k)


def resplit(
    card: ModelCard,
    slides: list[ScoredSlide],
    alphas: list[float],
    times: int,
    table: Table,
    random: np.random.Generator | None = None,
    tested: list[ScoredSlide] | None = None,
) -> None:
    """Add each split's figures to the table. `tested` are the same slides, scored another way."""
    random = random or np.random.default_rng(0)
    pools = (by_patient(slides), by_patient(tested or slides))
    patients = len(pools[0])
    for seed in range(times):
        parts = np.split(random.permutation(patients), [round(0.75 * patients)])
        calibrating, test = (
            [slide for index in part for slide in pool[index]]
            for pool, part in zip(pools, parts, strict=True)
        )
        for alpha, (name, promised, value) in one_split(calibrating, test, card, alphas, seed):
            if value is not None:
                table[alpha, name, promised].append(value)


def print_promises(table: Table) -> None:
    for (alpha, name, promised), values in table.items():
        mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
        verdict = "kept" if mean <= alpha + 2 * error else "BROKEN"
        print(f"α = {alpha:g}  {name:56}{mean:6.3f} ± {error:.3f}  {verdict if promised else ''}")


def scored_halves(options: argparse.Namespace) -> Iterator[tuple[ModelCard, list[ScoredSlide]]]:
    cohort = (
        kidney(options.data) if options.kind == "kidney" else ocelot(options.data, options.encoder)
    )
    halves = folds(cohort.members, 2, options.seed)
    for seen, unseen in (halves, halves[::-1]):
        trained = fit(cohort, seen, settings_named(options.model, options.seed), options.masks)
        yield trained.card, score_slides(trained, cohort, unseen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("ocelot", "kidney"))
    parser.add_argument("data", type=Path, help="OCELOT's folder, or that of the kidney bags")
    parser.add_argument("--masks", action="store_true", help="train on masks, not only calibrate")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument("--alphas", type=float, nargs="+", default=[0.1, 0.2])
    parser.add_argument("--resplits", type=int, default=250, help="for each half")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    random, table = np.random.default_rng(0), defaultdict(list)
    for card, slides in scored_halves(options):
        patients = by_patient(slides)
        slide_auc = auc(
            np.array([s.probabilities for s in slides]), np.array([s.label for s in slides])
        )
        patch_auc = evaluate_maps(slides, card.classes)["auc"] or np.nan
        print(
            f"{len(slides)} slides of {len(patients)} patients: "
            f"slide AUC {slide_auc:.3f}, patch AUC {patch_auc:.3f}"
        )
        resplit(card, slides, options.alphas, options.resplits, table, random)
    print_promises(table)
