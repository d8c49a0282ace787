"""What a model said of labelled slides."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row per slide. `probabilities` and the conformal `sets` are `[slides, C]`."""

    patients: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    sets: np.ndarray

    @classmethod
    def pooled(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def right(self) -> np.ndarray:
        return self.probabilities.argmax(1) == self.labels

    @property
    def covered(self) -> np.ndarray:
        return self.sets[np.arange(len(self)), self.labels]
