"""The model file: a card and weights in one safetensors file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..base.container import Arrays
from ..base.device import computing_at, usable_precision
from ..base.errors import UfcmilError
from ..base.settings import Zoom
from ..features.bag import Bag
from ..model.catalogue import ARCHITECTURES, new_network
from ..model.network import LevelInput, Network
from ..slide.tree import tissue_parents, unplaced_level
from ..uncertainty.familiarity import Reference
from .card import MODEL_FORMAT, ModelCard
from .guide import Guide

_REFERENCE_ARRAYS = ("reference.mean", "reference.whitening")
_PROBES, _GUIDED = "guide.probes", "guided."
_MISFIT = "its weights do not fit its settings"


class Scores(NamedTuple):
    level_logits: np.ndarray  # [levels, C]
    patch_logits: tuple[np.ndarray, ...]  # per level, [tissue patches, C]


@dataclass(frozen=True)
class Bundle:
    """A trained model. `guided_network` has learned further from what `guide` leaves of bags."""

    card: ModelCard
    network: Network
    reference: Reference | None = None
    guide: Guide | None = None
    guided_network: Network | None = None

    @property
    def device(self) -> torch.device:
        return self.network.feature_mean.device

    def at_zoom(self, zoom: Zoom) -> "Bundle":
        """The model for one zoom. It can score, and must not be saved."""
        if zoom == self.card.zoom:
            return self
        assert self.guided_network
        return replace(self, card=self.card.at_zoom(zoom), network=self.guided_network)

    def seen(self, bag: Bag) -> Bag:
        """What an analysis at this zoom would encode of a bag that is stored whole."""
        guided = self.card.zoom == Zoom.GUIDED
        return bag.only(self.guide.choose(bag)) if guided and self.guide else bag

    def score(self, bag: Bag) -> Scores:
        """The one forward pass behind calibration, evaluation and every analysis.

        A patch that is not encoded takes no part in it, and gets its parent's logits.
        """
        if not self.card.pipeline.placed:
            (features,) = bag.pruned().features
            bag = Bag((unplaced_level(len(features)),), (features,))
        precision = usable_precision(self.card.pipeline.precision, self.device)
        with torch.inference_mode(), computing_at(precision, self.device):
            outputs = self.network.eval()(network_input(bag, self.device))
        patch_logits = [output.patch_logits.cpu().numpy() for output in outputs]
        for level, mask in enumerate(bag.usable[1:], 1):
            inherited = patch_logits[level - 1][tissue_parents(bag.tree, level)]
            inherited[mask] = patch_logits[level]
            patch_logits[level] = inherited
        level_logits = torch.stack([output.slide_logits for output in outputs])
        return Scores(level_logits.cpu().numpy(), tuple(patch_logits))

    def distance(self, bag: Bag) -> float | None:
        """How unlike the training slides a bag's finest patches are.

        None if it has none yet, and for a model of format version 1.
        """
        features = bag.pruned().features
        if self.reference is None or len(features) < len(bag.tree):
            return None
        return self.reference.distance(features[-1])

    def save(self, path: Path) -> None:
        weights = _weights_of(self.network)
        if self.reference:
            weights |= dict(zip(_REFERENCE_ARRAYS, self.reference, strict=True))
        if self.guide and self.guided_network:
            weights |= _weights_of(self.guided_network, _GUIDED) | {_PROBES: self.guide.probes}
        MODEL_FORMAT.write(path, self.card, weights)


def load_bundle(path: Path, device: torch.device) -> Bundle:
    card, arrays = MODEL_FORMAT.read(path)
    if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays.values()):
        raise MODEL_FORMAT.damaged(path, "its weights are not all finite numbers")
    reference, guide, guided_network = _take_reference(path, card, arrays), None, None
    if card.guided:
        guide = Guide(arrays.pop(_PROBES, np.empty(0)), card.guided.thresholds)
        if guide.probes.shape != (card.network.levels, card.network.feature_dim + 1):
            raise MODEL_FORMAT.damaged(path, _MISFIT)
        names = [name for name in arrays if name.startswith(_GUIDED)]
        weights = {name.removeprefix(_GUIDED): arrays.pop(name) for name in names}
        guided_network = _network(path, card, weights).to(device)
    return Bundle(card, _network(path, card, arrays).to(device), reference, guide, guided_network)


def _weights_of(network: Network, prefix: str = "") -> Arrays:
    return {prefix + name: value.cpu().numpy() for name, value in network.state_dict().items()}


def _network(path: Path, card: ModelCard, arrays: Arrays) -> Network:
    if card.network.architecture not in ARCHITECTURES:
        raise UfcmilError(
            f"{path}: this release has no model “{card.network.architecture}”. "
            "Upgrade napari-ufcmil."
        )
    # Nothing is allocated for the sizes that the card claims until the weights bear them out.
    with torch.device("meta"):
        network = new_network(card.network)
    try:
        weights = {name: torch.tensor(array) for name, array in arrays.items()}
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise MODEL_FORMAT.damaged(path, _MISFIT) from error
    return network


def _take_reference(path: Path, card: ModelCard, arrays: Arrays) -> Reference | None:
    if not all(name in arrays for name in _REFERENCE_ARRAYS):
        return None
    mean, whitening = (arrays.pop(name) for name in _REFERENCE_ARRAYS)
    fits = mean.ndim == 1 and mean.size <= card.network.feature_dim
    if not fits or whitening.shape != mean.shape * 2:
        raise MODEL_FORMAT.damaged(path, _MISFIT)
    return Reference(mean, whitening)


def network_input(bag: Bag, device: torch.device) -> list[LevelInput]:
    bag, levels = bag.pruned(), []
    for n, features in enumerate(bag.features):
        level = bag.tree[n]
        arrays = (features, level.neighbours(), tissue_parents(bag.tree, n), level.places)
        levels.append(LevelInput(*(torch.from_numpy(array).to(device) for array in arrays)))
    return levels
