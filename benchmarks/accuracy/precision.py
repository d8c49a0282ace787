"""int8 against fp32 on OCELOT: the region AUC, and the guarantees across the two.

Half of the patients train a model at each precision, and the halves change places. A model is then
calibrated at its own precision and tested at the other.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.accuracy.guarantees import print_promises, resplit
from benchmarks.common.cohorts import OCELOT_TILING, fit, folds, ocelot
from napari_ufcmil.base.settings import Tiling
from ufcmil_train.calibration.conformal import score_slides
from ufcmil_train.evaluation.metrics import auc
from ufcmil_train.evaluation.patch_metrics import evaluate_maps
from ufcmil_train.fitting.settings import TrainingSettings

PRECISIONS = ("fp32", "int8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds labels.csv, slides/ and masks/")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--patch-size", type=int, default=OCELOT_TILING.patch_px)
    parser.add_argument("--seeds", type=int, default=2, help="each halves the patients anew")
    options = parser.parse_args()

    tiling = Tiling(OCELOT_TILING.mpps, options.patch_size)
    cohorts = {each: ocelot(options.data, options.encoder, each, tiling) for each in PRECISIONS}
    aucs, tables = defaultdict(list), {each: defaultdict(list) for each in PRECISIONS}
    for seed in range(options.seeds):
        halves = folds(cohorts["fp32"].members, 2, seed)
        for seen, unseen in (halves, halves[::-1]):
            for own, other in (PRECISIONS, PRECISIONS[::-1]):
                trained = fit(cohorts[own], seen, TrainingSettings(seed, guided=False), masks=False)
                scored = {used: score_slides(trained, cohorts[used], unseen) for used in PRECISIONS}
                for used, slides in scored.items():
                    probabilities = np.array([slide.probabilities for slide in slides])
                    region = auc(probabilities, np.array([slide.label for slide in slides]))
                    patch = evaluate_maps(slides, trained.card.classes)["auc"]
                    aucs[own, used].append((region, patch))
                random = np.random.default_rng(seed)
                resplit(
                    trained.card, scored[own], [0.1, 0.2], 50, tables[own], random, scored[other]
                )

    exact = np.array(aucs["fp32", "fp32"])
    for (own, used), values in aucs.items():
        (region, patch), changes = np.mean(values, 0), (values - exact)[:, 0]
        print(
            f"trained at {own}, run at {used}: region AUC {region:.4f}, patch AUC {patch:.4f}; "
            f"change of region AUC in each half {changes.round(4)}"
        )
    for own, table in tables.items():
        print(f"Calibrated at {own}, tested at the other:")
        print_promises(table)
