"""How well regions are classified and lesions found on OCELOT, 5-fold by patient.

Make choices with --development, which never reads the other 35 patients.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks.common.cohorts import (
    MODELS,
    development_patients,
    fit,
    folds,
    ocelot,
    settings_named,
)
from ufcmil_train.calibration.conformal import ScoredSlide, score_slides
from ufcmil_train.cohort.cohort import Cohort, CohortSlide
from ufcmil_train.cohort.lesion_grid import PatchShares
from ufcmil_train.evaluation.metrics import auc
from ufcmil_train.evaluation.patch_metrics import evaluate_maps


def patch_auc_with_glass(cohort: Cohort, slides: dict[CohortSlide, ScoredSlide]) -> float:
    """Over all 64 patches of each positive region: one taken as glass scores 0."""
    labels, scores = [], []
    for member, slide in slides.items():
        if grid := cohort.lesion_grid(member):
            shares = PatchShares(grid.lesion, grid.clean)
            judged = shares.is_lesion | shares.is_clean
            labels += shares.is_lesion[judged].tolist()
            scores += cohort.bag(member).tree[-1].to_grid(slide.lesion, 0)[judged].tolist()
    return float(roc_auc_score(labels, scores))


def figures(cohort: Cohort, slides: dict[CohortSlide, ScoredSlide]) -> dict[str, float]:
    scored = list(slides.values())
    probabilities = np.array([slide.probabilities for slide in scored])
    labels = np.array([slide.label for slide in scored])
    maps = evaluate_maps(scored, cohort.classes)
    return {
        "region AUC": auc(probabilities, labels),
        "Brier": brier_score_loss(labels, probabilities, scale_by_half=False),
        "patch AUC, with glass": patch_auc_with_glass(cohort, slides),
        "patch AUC, tissue only": maps.pop("auc"),
        **{name: value for name, value in maps.items() if name != "reliability"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds labels.csv, slides/ and masks/")
    parser.add_argument("--masks", action="store_true", help="train on the masks too")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    cohort = ocelot(options.data, options.encoder)
    development = development_patients(cohort)
    members = [m for m in cohort.members if m.patient_id in development or not options.development]
    settings = settings_named(options.model, options.seed)
    by_fold, untouched = [], {}
    for test in folds(members, 5, options.seed):
        trained = fit(cohort, [m for m in members if m not in test], settings, options.masks)
        slides = dict(zip(test, score_slides(trained, cohort, test), strict=True))
        by_fold.append(figures(cohort, slides))
        untouched |= {m: s for m, s in slides.items() if m.patient_id not in development}

    pooled = figures(cohort, untouched) if untouched else {}
    print(f"{'':24}mean ± sd over folds | the 35 other patients, pooled")
    for name in by_fold[0]:
        values = np.array([fold[name] for fold in by_fold])
        spread = f"{values.mean(0).round(3)} ± {values.std(0, ddof=1).round(3)}"
        print(f"{name:24}{spread} | {np.round(pooled.get(name, np.nan), 3)}")
