"""What the fit of any model starts from: its slides, and a network that knows their scale."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from napari_ufcmil.base.device import usable_precision
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress, silent
from napari_ufcmil.base.settings import NetworkSettings
from napari_ufcmil.model.catalogue import new_network
from napari_ufcmil.model.network import Network
from napari_ufcmil.slide.tree import Chosen
from napari_ufcmil.trained.bundle import Bundle
from napari_ufcmil.trained.card import ModelCard

from ..cohort.bags import Bags
from ..cohort.cohort import Cohort, Member
from .checkpoints import Journal, Stage
from .descent import Descent
from .imbalance import class_weights
from .recipe import Recipe


@dataclass
class Fit:
    """A model that is to be fitted: on which slides, by which recipe and where.

    A first look takes two linear maps that were tuned with its encoder, each with its bias last.
    `head`, `[C, D + 1]`, scores the finest patches. `probes`, `[levels, D + 1]`, give the log-odds
    of tissue that was outlined as unfamiliar.
    """

    cohort: Cohort
    train: Sequence[Member]
    validation: Sequence[Member]
    recipe: Recipe
    device: torch.device
    progress: Progress = silent
    journal: Journal = field(default_factory=Journal)
    head: np.ndarray | None = None
    probes: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.precision = usable_precision(self.cohort.pipeline.precision, self.device)
        if not self.recipe.train_on_masks:
            self.train = [replace(member, annotation="") for member in self.train]
            self.validation = [replace(member, annotation="") for member in self.validation]

    def key(self, recipe: Recipe) -> object:
        """All that decides the outcome, which therefore names the checkpoints."""
        slides = (self.cohort.classes, self.cohort.pipeline, self.train, self.validation)
        return (*slides, recipe, self.precision, self.device.type)


class Learner(Fit, ABC):
    """A fit under way."""

    def __init__(self, fit: Fit) -> None:
        vars(self).update(vars(fit))
        self.bags, self.random = Bags(self.cohort), np.random.default_rng(self.recipe.seed)
        self.train, self.validation = map(self._familiar, (self.train, self.validation))
        labels, classes = [member.label for member in self.train], len(self.cohort.classes.names)
        self.class_weights = class_weights(labels, classes, self.recipe.max_imbalance)
        mean, std, self.patches_per_slide = self._feature_statistics()
        self.bundle = self._untrained(mean, std)

    @abstractmethod
    def learn(self) -> float:
        """Train the bundle's network, and return its temperature."""

    @abstractmethod
    def learn_guided(self, zoomed: dict[Member, Chosen]) -> tuple[Network, float]:
        """A copy of the network for trees that are pruned so, and its temperature."""

    def stage(self, name: str, recipe: Recipe, descent: Descent) -> Stage:
        return Stage(self.journal, name, self.key(recipe), descent, self.random)

    def _familiar(self, members: Sequence[Member]) -> list[Member]:
        kept = self.bags.with_tissue(members)
        if lost := {member.label for member in members} - {member.label for member in kept}:
            raise UfcmilError(
                f"In one split, all slides of “{self.cohort.classes.names[min(lost)]}” are "
                "outlined as unfamiliar throughout. Add other slides, or split with another --seed."
            )
        return kept

    def _untrained(self, mean: np.ndarray, std: np.ndarray) -> Bundle:
        cohort, recipe, (levels, feature_dim) = self.cohort, self.recipe, mean.shape
        settings = NetworkSettings(
            feature_dim,
            levels,
            len(cohort.classes.names),
            recipe.local_head,
            pooling=recipe.pooling,
            smoothing=recipe.neighbour_smoothing,
            architecture=recipe.architecture,
            position=recipe.position,
            negative=cohort.classes.negative,
        )
        network = new_network(settings)
        settings = replace(settings, finest_decides=network.finest_decides)
        network.feature_mean.copy_(torch.from_numpy(mean))
        network.feature_std.copy_(torch.from_numpy(std))
        card = ModelCard(
            cohort.classes,
            cohort.pipeline,
            settings,
            generated_tissue=cohort.generated_tissue,
            seed=recipe.seed,
            credit=cohort.credit,
        )
        return Bundle(card, network.to(self.device))

    def _feature_statistics(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The training patches' mean and standard deviation, `[levels, D]`; and patches a slide."""
        counts, sums, squares = np.zeros((3, 1, 1))
        for bag in self.bags.each(self.train, self.progress, "Reading features"):
            levels = [features.astype(np.float64) for features in bag.features]
            counts = counts + np.array([[len(features)] for features in levels])
            sums = sums + np.array([features.sum(0) for features in levels])
            squares = squares + np.array([np.square(features).sum(0) for features in levels])
        mean = sums / counts
        std = np.sqrt(np.maximum(squares / counts - mean**2, 0))
        # A channel that is all but silent in training must not explode on a slide that wakes it.
        std = np.maximum(std, 0.1 * std.mean(axis=1, keepdims=True) + 1e-6)
        return mean, std, counts.sum() / len(self.train)
