"""The model file: a card and weights in one safetensors file."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .card import MODEL_FORMAT, ModelCard
from .container import Arrays
from .device import computing_at, usable_precision
from .features.bag import Bag
from .model.ufcmil import LevelInput, UfcMil
from .slide.tree import tissue_parents
from .uncertainty.familiarity import Reference

_REFERENCE_ARRAYS = ("reference.mean", "reference.whitening")


class Scores(NamedTuple):
    level_logits: np.ndarray  # [levels, C]
    patch_logits: tuple[np.ndarray, ...]  # per level, [tissue patches, C]


@dataclass(frozen=True)
class Bundle:
    card: ModelCard
    network: UfcMil
    reference: Reference | None = None

    @property
    def device(self) -> torch.device:
        return self.network.feature_mean.device

    def score(self, bag: Bag) -> Scores:
        """The one forward pass behind calibration, evaluation and every analysis."""
        precision = usable_precision(self.card.pipeline.precision, self.device)
        with torch.inference_mode(), computing_at(precision, self.device):
            outputs = self.network.eval()(network_input(bag, self.device))
        return Scores(
            torch.stack([output.slide_logits for output in outputs]).cpu().numpy(),
            tuple(output.patch_logits.cpu().numpy() for output in outputs),
        )

    def distance(self, bag: Bag) -> float | None:
        """How unlike the training slides a whole bag is; None for a model of format version 1."""
        if self.reference is None or not bag.complete:
            return None
        return self.reference.distance(bag.features[-1])

    def save(self, path: Path) -> None:
        weights = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        if self.reference:
            weights |= dict(zip(_REFERENCE_ARRAYS, self.reference, strict=True))
        MODEL_FORMAT.write(path, self.card, weights)


def load_bundle(path: Path, device: torch.device) -> Bundle:
    card, arrays = MODEL_FORMAT.read(path)
    if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays.values()):
        raise MODEL_FORMAT.damaged(path, "its weights are not all finite numbers")
    reference = _take_reference(path, card, arrays)
    # Nothing is allocated for the sizes that the card claims until the weights bear them out.
    with torch.device("meta"):
        network = UfcMil(card.network)
    try:
        weights = {name: torch.tensor(array) for name, array in arrays.items()}
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise MODEL_FORMAT.damaged(path, "its weights do not fit its settings") from error
    return Bundle(card, network.to(device), reference)


def _take_reference(path: Path, card: ModelCard, arrays: Arrays) -> Reference | None:
    if not all(name in arrays for name in _REFERENCE_ARRAYS):
        return None
    mean, whitening = (arrays.pop(name) for name in _REFERENCE_ARRAYS)
    fits = mean.ndim == 1 and mean.size <= card.network.feature_dim
    if not fits or whitening.shape != mean.shape * 2:
        raise MODEL_FORMAT.damaged(path, "its weights do not fit its settings")
    return Reference(mean, whitening)


def network_input(bag: Bag, device: torch.device) -> list[LevelInput]:
    levels = []
    for n, features in enumerate(bag.features):
        arrays = (features, bag.tree[n].neighbours(), tissue_parents(bag.tree, n))
        levels.append(LevelInput(*(torch.from_numpy(array).to(device) for array in arrays)))
    return levels
