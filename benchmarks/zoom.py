"""Guided against full zoom on slide-sized mosaics with under 5% lesion, by folds of patients.

Each fold's model is trained on the other folds' regions and on small mosaics of them. The mosaics
are put together from stored features. Make choices with --development, which never reads the other
35 patients.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from cohorts import development_patients, fit, folds, ocelot
from guarantees import MOSAIC_SIDE, TRAINING_SIDE, print_promises, resplit
from mosaics import foci, mosaics

from napari_ufcmil.base.settings import Zoom
from ufcmil_train.calibration.patients import score_slides
from ufcmil_train.evaluation.guided_metrics import evaluate_zoom
from ufcmil_train.evaluation.metrics import auc
from ufcmil_train.fitting.recipe import Recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds labels.csv, slides/ and masks/")
    parser.add_argument("--masks", action="store_true", help="train on the masks too")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--draws", type=int, default=3, help="mosaics of each kind per patient")
    parser.add_argument("--side", type=int, default=MOSAIC_SIDE, help="in coarsest patches")
    options = parser.parse_args()

    cohort = ocelot(options.data, "resnet18", "int8")
    development = development_patients(cohort)
    members = [m for m in cohort.members if m.patient_id in development or not options.development]
    halves, table = folds(members, 2, 0), defaultdict(list)
    for seen, unseen in (halves, halves[::-1]):
        training = mosaics(cohort, seen, TRAINING_SIDE, 0, foci)
        bundle = fit(training, [*seen, *training.members], Recipe(), options.masks)
        pool = mosaics(cohort, unseen, options.side, 1, foci, options.draws)
        for label, name in enumerate(("negative", "positive")):
            slides = [member for member in pool.members if member.label == label]
            figures = evaluate_zoom(bundle.at_zoom(Zoom.GUIDED), pool, slides)
            print(f"{len(slides)} {name} mosaics:", json.dumps(figures, indent=1))
        for zoom in Zoom:
            model = bundle.at_zoom(zoom)
            scored = score_slides(model, pool, pool.members)
            labels = np.array([slide.label for slide in scored])
            slide_auc = auc(np.array([slide.probabilities for slide in scored]), labels)
            print(f"{zoom} zoom: slide AUC {slide_auc:.3f}", flush=True)
        resplit(replace(model.card, guided=None), scored, [0.1, 0.2], 100, table)
    print("Guided zoom, with its own calibration:")
    print_promises(table)


if __name__ == "__main__":
    main()
