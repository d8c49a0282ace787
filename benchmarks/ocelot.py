"""Accuracy and coverage on the OCELOT regions, over several splits by patient.

python benchmarks/ocelot.py DATA [--seeds 0 1 2 3 4] [--preset paper] [--on validation]

DATA holds labels.csv, slides/<id>.jpg and masks/<id>.png (2 is cancer, 255 unknown).
Make choices with --on validation; the test split is for reporting only.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from napari_ufcmil.bundle import Bundle, load_bundle
from napari_ufcmil.device import choose_device
from napari_ufcmil.settings import Tiling
from napari_ufcmil.uncertainty.probability import softmax
from ufcmil_train.calibration import score_slides
from ufcmil_train.cohort import Cohort, Member
from ufcmil_train.metrics import evaluate_slides
from ufcmil_train.recipe import Inputs, Recipe
from ufcmil_train.splits import read_splits
from ufcmil_train.steps import Run

FIGURES = ("auc", "accuracy", "brier", "ece", "ece_noise_floor", "coverage", "needs_review")


def patch_auc(bundle: Bundle, cohort: Cohort, members: list[Member], masks: Path) -> float:
    """Finest patches of positive regions only: over 25% cancer against none."""
    shares, scores = [], []
    for member in (member for member in members if member.label != cohort.classes.negative):
        bag, mask = cohort.bag(member), np.asarray(Image.open(masks / f"{member.slide_id}.png"))
        finest, lesion = bag.tree[-1], softmax(bundle.score(bag).patch_logits[-1])[:, 1]
        for (x0, y0, x1, y1), score in zip(finest.boxes()[finest.tissue], lesion, strict=True):
            patch = mask[y0:y1, x0:x1]
            share = (patch == 2).mean()
            if share > 0.25 or (share == 0 and (patch == 255).mean() < 0.5):
                shares.append(share)
                scores.append(score)
    return float(roc_auc_score(np.array(shares) > 0, scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--preset", choices=("default", "paper"), default="default")
    parser.add_argument("--on", choices=("test", "validation"), default="test")
    options = parser.parse_args()

    tiling = Tiling((3.112, 1.556, 0.778), 128)
    inputs = Inputs(options.data / "labels.csv", options.data / "slides", tiling, "resnet18")
    print("seed", *FIGURES, "covered:normal", "covered:tumour", "normal_flagged", "patch_auc")
    table = []
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder))
        cohort = run.extract(inputs)
        for seed in options.seeds:
            run.fit(Recipe(seed, local_head=options.preset == "default"))
            run.calibrate(0.2)
            bundle = load_bundle(run.model_file, choose_device())
            members = read_splits(run.folder / "splits.csv", cohort.members)[options.on]
            scored = score_slides(bundle, cohort, members)
            assert bundle.card.calibration
            figures = evaluate_slides(scored, cohort.classes, bundle.card.calibration, seed)
            row = [figures[name] for name in FIGURES]
            row += [*figures["coverage_by_class"].values(), figures["negative_slides_flagged"]]
            table.append([*row, patch_auc(bundle, cohort, members, options.data / "masks")])
            print(seed, *(f"{value:.3f}" for value in table[-1]), flush=True)
    print("mean", *(f"{value:.3f}" for value in np.mean(table, axis=0)))
    if len(table) > 1:
        print("sd", *(f"{value:.3f}" for value in np.std(table, axis=0, ddof=1)))


if __name__ == "__main__":
    main()
