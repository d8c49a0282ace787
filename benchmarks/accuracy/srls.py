"""SRLS against a temperature, on slides from which a default may be chosen.

The mosaics are of held-out stains of train.zip. The kidney bags are five folds of the patients that
a default run trains and validates on. Neither reads a calibration or test split.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy.small_lesions import COUNTS, SIDE, draw_splits
from benchmarks.common.cohorts import MODELS, folds, kidney, recipe_named
from benchmarks.common.node_mosaics import FORMS, as_cohort
from benchmarks.common.pcam import load_patches
from napari_ufcmil.base.device import choose_device
from napari_ufcmil.uncertainty.probability import softmax
from ufcmil_train.cohort.cohort import Cohort, Member
from ufcmil_train.cohort.splits import plan_splits
from ufcmil_train.evaluation.metrics import auc, brier_score, calibration_error, ece_noise_floor
from ufcmil_train.fitting.checkpoints import Journal
from ufcmil_train.fitting.fit import fit_model
from ufcmil_train.fitting.learner import Fit
from ufcmil_train.fitting.recipe import Recipe

# A cohort, and its slides for training, for validation and for the choice.
Trial = tuple[Cohort, list[Member], list[Member], list[Member]]


def kidney_trials(data: Path, seed: int) -> Iterator[Trial]:
    cohort = kidney(data)
    (splits,) = plan_splits(cohort.members, cohort.classes, Recipe())
    parts = folds([*splits["train"], *splits["validation"]], 5, seed)
    for n in range(len(parts)):
        chosen_on, validation, *rest = parts[n:] + parts[:n]
        yield cohort, [member for part in rest for member in part], validation, chosen_on


def mosaic_trials(data: Path, seed: int) -> Iterator[Trial]:
    pools = load_patches(data / "train.zip").split_by_stain(seed)
    splits = draw_splits(pools, COUNTS, SIDE, FORMS[0], seed)
    cohort = as_cohort([mosaic for split in splits.values() for mosaic in split])
    names = ("train", "validation", "test")
    yield cohort, *([m for m in cohort.members if m.slide_id.startswith(n)] for n in names)


def probabilities(trial: Trial, recipe: Recipe) -> Iterator[tuple[str, np.ndarray]]:
    """The two fits share their main epochs, through a checkpoint."""
    cohort, train, validation, chosen_on = trial
    names = {"none": ("none", "temperature"), "SRLS": ("SRLS", "SRLS and temperature")}
    with tempfile.TemporaryDirectory() as folder:
        for last_epochs, (alone, tempered) in names.items():
            own = replace(recipe, last_epochs=last_epochs, guided=False)
            journal = Journal(Path(folder), announce=False)
            bundle = fit_model(
                Fit(cohort, train, validation, own, choose_device(), journal=journal)
            )
            by_level = [bundle.score(cohort.bag(member)).level_logits for member in chosen_on]
            logits = bundle.card.slide_logits(np.array(by_level))
            yield alone, softmax(logits)
            yield tempered, softmax(logits / bundle.card.temperature)


def figures(p: np.ndarray, labels: np.ndarray) -> tuple[float | None, ...]:
    return (
        auc(p, labels),
        calibration_error(p.max(1), p.argmax(1) == labels),
        ece_noise_floor(p.max(1), np.random.default_rng(0)),
        brier_score(p, labels),
        -np.log(p[np.arange(len(p)), labels]).mean(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("mosaics", "kidney"))
    parser.add_argument("data", type=Path, help="PatchCamelyon's folder, or the kidney bags'")
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()

    trials, table = kidney_trials if options.kind == "kidney" else mosaic_trials, defaultdict(list)
    for seed in options.seeds:
        pooled, labels = defaultdict(list), []
        for trial in trials(options.data, seed):
            labels += [member.label for member in trial[-1]]
            for method, p in probabilities(trial, recipe_named(options.model, seed)):
                pooled[method].append(p)
        for method, parts in pooled.items():
            table[method].append(figures(np.concatenate(parts), np.array(labels)))
    print(f"{'':24}AUC     ECE     floor   Brier   log loss")
    for method, rows in table.items():
        print(f"{method:24}" + "".join(f"{value:<8.4f}" for value in np.mean(rows, 0)))
