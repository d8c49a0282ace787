"""A model's probabilities and prediction sets for labelled slides, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.uncertainty.cases import never_negative
from napari_ufcmil.uncertainty.conformal import Calibration

from ..calibration.conformal import ScoredSlide


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row per slide. `probabilities` and the conformal `sets` are `[slides, C]`."""

    patients: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    sets: np.ndarray

    @classmethod
    def of(cls, slides: Sequence[ScoredSlide], calibration: Calibration | None) -> "Predictions":
        """Without a calibration, no class is excluded."""
        patients = np.array([slide.patient_id for slide in slides])
        labels = np.array([slide.label for slide in slides])
        probabilities = np.array([slide.probabilities for slide in slides])
        if calibration is None:
            return cls(patients, labels, probabilities, np.ones(probabilities.shape, bool))
        sets = calibration.prediction_sets(probabilities)
        for number, slide in enumerate(slides):
            if slide.never_negative:
                sets[number] = never_negative(sets[number], calibration.negative)
        return cls(patients, labels, probabilities, sets)

    @classmethod
    def pooled(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Concatenate the predictions of several folds."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def right(self) -> np.ndarray:
        """Whether each slide's most probable class is its label."""
        return self.probabilities.argmax(1) == self.labels

    @property
    def covered(self) -> np.ndarray:
        """Whether each slide's prediction set holds its label."""
        return self.sets[np.arange(len(self)), self.labels]

    def covered_by_patient(self, label: int) -> np.ndarray:
        """A class's coverage, averaged within each patient as the guarantee is."""
        own = self.labels == label
        patients = np.unique(self.patients[own], return_inverse=True)[1]
        return np.bincount(patients, self.covered[own]) / np.bincount(patients)

    def coverage_by_class(self, classes: Classes) -> dict[str, float | None]:
        by_patient = map(self.covered_by_patient, range(len(classes.names)))
        means = (float(each.mean()) if each.size else None for each in by_patient)
        return dict(zip(classes.names, means, strict=True))
