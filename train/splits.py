"""Splits by patient, stratified by class."""

import csv
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.export.csv_file import as_text, write_csv
from napari_ufcmil.settings import Classes

SPLITS = ("train", "validation", "calibration", "test")


class Labelled(Protocol):
    @property
    def slide_id(self) -> str: ...
    @property
    def patient_id(self) -> str: ...
    @property
    def label(self) -> int: ...


Slide = TypeVar("Slide", bound=Labelled)


def split_by_patient(
    slides: Sequence[Slide], classes: Classes, shares: Sequence[float], seed: int
) -> dict[str, list[Slide]]:
    """A patient with slides of several classes is stratified by the rarest of them."""
    counts = patients_per_class(slides, classes)
    for name, count in zip(classes.names, counts, strict=True):
        if count < len(SPLITS):
            raise UfcmilError(
                f"The class “{name}” has {count} usable patients, and needs one for each of "
                f"{', '.join(SPLITS)}. Add patients, or check its spelling in the label table."
            )
    labels = defaultdict(set)
    for slide in slides:
        labels[slide.patient_id].add(slide.label)
    strata = defaultdict(list)
    for patient in sorted(labels):
        strata[min(labels[patient], key=lambda label: (counts[label], label))].append(patient)

    random = np.random.default_rng(seed)
    split_of: dict[str, str] = {}
    for _, patients in sorted(strata.items()):
        places = np.repeat(SPLITS, _sizes(len(patients), shares))
        split_of.update(zip(patients, random.permutation(places).tolist(), strict=True))
    return {name: [s for s in slides if split_of[s.patient_id] == name] for name in SPLITS}


def patients_per_class(slides: Sequence[Labelled], classes: Classes) -> tuple[int, ...]:
    counts = Counter(label for _, label in {(slide.patient_id, slide.label) for slide in slides})
    return tuple(counts[label] for label in range(len(classes.names)))


def write_splits(path: Path, splits: dict[str, list[Slide]]) -> None:
    rows = [(s.slide_id, s.patient_id, name) for name, slides in splits.items() for s in slides]
    write_csv(path, ("slide_id", "patient_id", "split"), sorted(rows))


def read_splits(path: Path, slides: Sequence[Slide]) -> dict[str, list[Slide]]:
    splits: dict[str, list[Slide]] = {name: [] for name in SPLITS}
    try:
        with path.open(encoding="utf-8", newline="") as file:
            split_of = {row["slide_id"]: row["split"] for row in csv.DictReader(file)}
        for slide in slides:
            splits[split_of[as_text(slide.slide_id)]].append(slide)
    except (OSError, KeyError, ValueError, csv.Error) as error:
        raise UfcmilError(
            f"{path}: missing, or not the split of this cohort. Run `ufcmil-train fit` again."
        ) from error
    places = {(slide.patient_id, name) for name, members in splits.items() for slide in members}
    if not all(splits.values()) or len(places) != len({patient for patient, _ in places}):
        raise UfcmilError(
            f"{path}: a split is empty, or a patient is in two. Run `ufcmil-train fit` again."
        )
    return splits


def _sizes(patients: int, shares: Sequence[float]) -> np.ndarray:
    """Whole numbers near the shares, with a patient in every split as far as they go."""
    wanted = patients * np.array(shares) / sum(shares)
    sizes = (np.arange(len(shares)) < patients).astype(int)
    while sizes.sum() < patients:
        sizes[np.argmax(wanted - sizes)] += 1
    return sizes
