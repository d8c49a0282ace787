"""The linear heads that are trained with an encoder and stored beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from napari_ufcmil.base.file_format import Arrays
from napari_ufcmil.model.model import TrainedModel

from .views import UNFAMILIAR, TuningView


class TunedHeads(NamedTuple):
    """The finest level's classifier, and the detectors of unfamiliar tissue.

    `head` is `[C, D + 1]`. `probes`, `[levels, D + 1]`, detect tissue outlined as unfamiliar; they
    were trained with stain augmentation, which stored features lack. The fields' names are keys of
    the encoder's file.
    """

    head: np.ndarray | None = None
    probes: np.ndarray | None = None

    @classmethod
    def of(cls, maps: np.ndarray, views: Sequence[TuningView]) -> Self:
        """`maps` is `[levels, C + 1, D + 1]`: each class, and then unfamiliar tissue."""
        has_unfamiliar = any(view.label == UNFAMILIAR for view in views)
        return cls(maps[-1, :-1].copy(), maps[:, -1].copy() if has_unfamiliar else None)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*map(arrays.get, cls._fields))

    def to_arrays(self) -> Arrays:
        return {name: each for name, each in self._asdict().items() if each is not None}

    def added_to(self, model: TrainedModel) -> TrainedModel:
        """Return the model with the probes in its outlier detector."""
        assert model.outlier_detector
        detector = replace(model.outlier_detector, probes=self.probes)
        return replace(model, outlier_detector=detector)
