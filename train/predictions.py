"""What a model said of labelled slides, and how its training went."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from napari_ufcmil.container import Format


@dataclass(frozen=True)
class Epoch:
    """`validation_loss` is the log loss after a temperature. Training went on from a `kept` one."""

    stage: str
    loss: float
    validation_loss: float | None = None
    kept: bool = False


@dataclass(frozen=True)
class Curve:
    epochs: tuple[Epoch, ...]


CURVE_FORMAT = Format("learning curve", 1, Curve, "Run `ufcmil-train fit` again.")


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
