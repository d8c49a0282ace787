"""Teaching on OCELOT: from a few outlined regions, and as a correction of a model."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common.cohorts import development_patients, ocelot
from napari_ufcmil.analysis.batch.workers import Workers
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.base.settings import SMALL_NET
from napari_ufcmil.model.kernel_correction import KernelCorrection, log_odds
from ufcmil_train.cohort.cohort import Cohort, CohortSlide
from ufcmil_train.cohort.lesion_grid import LesionGrid
from ufcmil_train.cohort.loader import CohortLoader
from ufcmil_train.cohort.options import AnnotationOptions, CohortOptions
from ufcmil_train.fitting.outliers import interleaved
from ufcmil_train.pipeline.encoder import StartingPoint
from ufcmil_train.pipeline.extract import extract
from ufcmil_train.teaching.examples import SlideExamples
from ufcmil_train.teaching.head import can_teach, fit_head

REGIONS, BASE_PATIENTS, WORST_REGIONS = 8, 20, 3


def encoded(data: Path, encoder: str) -> Cohort:
    if encoder != SMALL_NET:
        return ocelot(data, encoder, "int8")
    start, masks = StartingPoint.included(), AnnotationOptions(data / "masks")
    inputs = CohortOptions(data / "labels.csv", data / "slides", annotations=masks)
    loader = CohortLoader.for_training(
        replace(inputs, encoder_weights=start.weights_file), no_progress
    )
    return extract(loader, loader.matched(start.pipeline.tiling), start.pipeline, Workers("cpu"))


class Region:
    """One of OCELOT's regions, with its whole annotation."""

    def __init__(self, cohort: Cohort, member: CohortSlide) -> None:
        self.patient, self.bag = member.patient_id, cohort.bag(member)
        ones = np.ones(self.bag.tree[-1].grid_shape, np.float32)
        self.grid = cohort.lesion_grid(member) or LesionGrid(0 * ones, ones)
        shares = self.grid.shares(self.bag.tree, -1)
        self.lesion, self.clean = shares.is_lesion, shares.is_clean

    def scores(self, *heads: KernelCorrection) -> np.ndarray:
        scores = np.zeros((3, 2)), tuple(np.zeros((len(rows), 2)) for rows in self.bag.features)
        for head in heads:
            scores = head.apply(self.bag, *scores, 0)
        return log_odds(scores[1][-1], 0)

    def examples(self, *heads: KernelCorrection, grid: LesionGrid | None = None) -> SlideExamples:
        return SlideExamples.of("", self.patient, self.bag, self.scores(*heads), grid or self.grid)


def figures(regions: list[Region], *heads: KernelCorrection) -> tuple[float, float, float]:
    """The patch AUC, and the shares of lesion and of clean patches that are called lesion."""
    scores = np.concatenate([region.scores(*heads) for region in regions])
    lesion = scores[np.concatenate([region.lesion for region in regions])]
    clean = scores[np.concatenate([region.clean for region in regions])]
    auc = roc_auc_score(np.repeat([1, 0], [len(lesion), len(clean)]), [*lesion, *clean])
    return auc, (lesion > 0).mean(), (clean > 0).mean()


def drawn(
    regions: list[Region], patients: int, random: np.random.Generator
) -> tuple[list[Region], list[Region]]:
    """One region of each of so many patients, and the regions of all other patients."""
    chosen = random.permutation(sorted({region.patient for region in regions}))[:patients]
    own = [random.choice([r for r in regions if r.patient == patient]) for patient in chosen]
    return own, [region for region in regions if region.patient not in chosen]


def first_model(regions: list[Region]) -> tuple[KernelCorrection, np.ndarray | None]:
    """A head that stands for a model, and the examples of lesion that the model would keep."""
    taught = [region.examples() for region in regions]
    return fit_head(taught, False), interleaved([each.lesion for each in taught])


def correct_with_both_kinds(
    teaching: list[Region], others: list[Region], count: int, random: np.random.Generator
) -> tuple[float, ...]:
    """Correct a model with whole masks: its figures before, after, and after without the guard."""
    own, rest = drawn(teaching, BASE_PATIENTS, random)
    base, lesion = first_model(own)
    further, rest = drawn([each for each in rest if each.lesion.any()], count, random)
    head, tested = fit_head([each.examples(base) for each in further], True, lesion), others or rest
    rounds = ((base,), (base, head), (base, replace(head, constraint=None)))
    return tuple(value for heads in rounds for value in figures(tested, *heads))


def correct_mistakes(
    teaching: list[Region], others: list[Region], random: np.random.Generator
) -> Iterator[tuple[float, ...]]:
    """Mark half of a region's false alarms as not lesion, and nothing else."""
    own, rest = drawn(teaching, BASE_PATIENTS, random)
    base, lesion = first_model(own)
    alarms = {region: np.flatnonzero(region.clean & (region.scores(base) > 0)) for region in rest}
    for region in sorted(rest, key=lambda region: -len(alarms[region]))[:WORST_REGIONS]:
        marked, unmarked = np.array_split(alarms[region], 2)
        clean = region.bag.tree[-1].to_grid(np.isin(np.arange(len(region.clean)), marked), False)
        examples = region.examples(base, grid=LesionGrid(0.0 * clean, 1.0 * clean))
        head = fit_head([examples], True, lesion)
        tested = others or [each for each in rest if each.patient != region.patient]
        left = region.scores(base, head) > 0
        shares = (left[marked].mean(), left[unmarked].mean())
        yield *shares, *figures(tested, base), *figures(tested, base, head)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("--encoders", default=f"resnet18,{SMALL_NET}")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--development", action="store_true", help="Leave the test patients alone.")
    arguments = parser.parse_args()
    for encoder in arguments.encoders.split(","):
        cohort, random = encoded(arguments.data, encoder), np.random.default_rng(0)
        regions = [Region(cohort, member) for member in cohort.members]
        development = development_patients(cohort)
        teaching = [region for region in regions if region.patient in development]
        others = [] if arguments.development else [r for r in regions if r not in teaching]
        for count in (2, 4, REGIONS, 16):
            aucs, start = [], time.perf_counter()
            for _ in range(arguments.draws):
                own, rest = drawn(teaching, count, random)
                if can_teach(taught := [region.examples() for region in own], False):
                    aucs.append(figures(others or rest, fit_head(taught, False))[0])
            print(
                f"{encoder}, {count} regions, {len(aucs)} draws: patch AUC {np.mean(aucs):.3f}, "
                f"from {min(aucs):.3f} to {max(aucs):.3f} ({time.perf_counter() - start:.0f} s)"
            )
        rows = [row for _ in range(4) for row in correct_mistakes(teaching, others, random)]
        print(
            "{}, false alarms left: {:.0%} of the marked, {:.0%} of the region's others. On other "
            "patients, AUC, lesion found and clean mistaken: {:.3f}, {:.0%}, {:.0%} before; "
            "{:.3f}, {:.0%}, {:.0%} after.".format(encoder, *np.mean(rows, 0))
        )
        for count in (2, REGIONS):
            rows = [correct_with_both_kinds(teaching, others, count, random) for _ in range(8)]
            print(
                "{}, corrected with {} whole masks: {:.3f}, {:.0%}, {:.0%} before; {:.3f}, {:.0%}, "
                "{:.0%} after; {:.3f}, {:.0%}, {:.0%} without the guard.".format(
                    encoder, count, *np.mean(rows, 0)
                )
            )
