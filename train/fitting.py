"""Fitting a model: the local heads, the main epochs, SRLS, a temperature, then guided zoom."""

import copy
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from napari_ufcmil.bundle import Bundle, network_input
from napari_ufcmil.card import GuidedZoom, ModelCard
from napari_ufcmil.device import computing_at, on_one_core, usable_precision
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.catalogue import new_network
from napari_ufcmil.model.ufcmil import UfcMil
from napari_ufcmil.progress import Progress, silent
from napari_ufcmil.settings import Architecture, NetworkSettings
from napari_ufcmil.slide.tree import Chosen
from napari_ufcmil.uncertainty.familiarity import Reference, fit_reference, telling_channels
from napari_ufcmil.uncertainty.probability import entropy, softmax

from .bags import Bags
from .checkpoints import Journal, Stage
from .cohort import Cohort, Member, digest_of
from .descent import Descent, not_finite
from .guide_fitting import fit_guide
from .imbalance import class_weights
from .local_fitting import fit_local_heads
from .losses import patch_wise_loss, soft_cross_entropy
from .recipe import Recipe
from .srls import smoothing_factors
from .temperature import fit_temperature, tempered_log_loss
from .udls import udls_factors

_log = logging.getLogger("ufcmil")
_NEAR_LOWEST = 0.02
# Threads gain nothing on smaller bags, and on a busy machine they only wait for each other.
_FEW_PATCHES = 256


def fit_model(
    cohort: Cohort,
    train: Sequence[Member],
    validation: Sequence[Member],
    recipe: Recipe,
    device: torch.device,
    progress: Progress = silent,
    journal: Journal | None = None,
) -> Bundle:
    """A model with a temperature and no thresholds. It sees no other split."""
    if not recipe.train_on_masks:
        train, validation = ([replace(m, annotation="") for m in ms] for ms in (train, validation))
    with _reproducible(recipe.seed, device), ExitStack() as stack:
        fit = _Fit(cohort, train, validation, recipe, device, progress, journal or Journal())
        if fit.patches_per_slide < _FEW_PATCHES:
            stack.enter_context(on_one_core())
        reference = fit.reference()
        fit.local_epochs()
        fit.main_epochs()
        fit.last_epochs()
        seen = (*train, *validation)
        card = replace(
            fit.bundle.card,
            temperature=fit_temperature(*fit.validation_logits()),
            fitted_on=tuple(sorted(member.fingerprint for member in seen)),
            fitted_digest=digest_of(seen),
        )
        bundle = Bundle(card, fit.bundle.network, reference)
        has_lesion = any(member.label != card.classes.negative for member in validation)
        guided = card.could_be_guided and has_lesion and recipe.guided_epochs
        return fit.guided_epochs(bundle) if guided else bundle


class _Fit:
    def __init__(
        self,
        cohort: Cohort,
        train: Sequence[Member],
        validation: Sequence[Member],
        recipe: Recipe,
        device: torch.device,
        progress: Progress,
        journal: Journal,
    ) -> None:
        self._cohort, self._train, self._validation = cohort, train, validation
        self._recipe, self._device, self._progress = recipe, device, progress
        self._journal = journal
        self._bags = Bags(cohort)
        self._random = np.random.default_rng(recipe.seed)
        self._precision = usable_precision(cohort.pipeline.precision, device)
        self._zoomed: dict[Member, Chosen] = {}
        labels, classes = [member.label for member in train], len(cohort.classes.names)
        self._weights = class_weights(labels, classes, recipe.max_imbalance)
        mean, std, self.patches_per_slide = self._feature_statistics()
        self.bundle = self._untrained(mean, std)
        self._descent = self._new_descent(recipe.epochs + recipe.srls_epochs)

    def reference(self) -> Reference:
        finest = (bag.features[-1] for bag in self._bags.each(self._train))
        card = self.bundle.card
        channels = telling_channels(card.pipeline.encoder, card.network.feature_dim)
        return fit_reference(finest, channels)

    def local_epochs(self) -> None:
        """First and alone: stopping early by the slide loss would leave the maps unfinished."""
        if self._recipe.local_head:
            new_stage = partial(Stage, self._journal, "maps", self._settings(self._recipe))
            learning = (self._bags, self._train, self._recipe, self._precision)
            fit_local_heads(self.bundle, *learning, new_stage, self._progress)

    def main_epochs(self) -> None:
        """Keep the last epoch whose validation loss is near the lowest."""
        network, recipe = self.bundle.network, self._recipe
        stage = self._stage("main", recipe.until_last_epochs)
        standing = stage.standing
        for epoch in stage.remaining(recipe.epochs):
            stage.record(self._epoch(epoch, None), loss := self._validation_loss())
            if loss <= standing.lowest + _NEAR_LOWEST:
                standing.kept_epoch, stage.kept = epoch, copy.deepcopy(network.state_dict())
            elif epoch - standing.kept_epoch >= recipe.patience:
                break
            stage.save_now_and_then()
        if stage.kept:
            network.load_state_dict(stage.kept)
        standing.epochs[standing.kept_epoch] = replace(
            standing.epochs[standing.kept_epoch], kept=True
        )
        stage.finish()

    def last_epochs(self) -> None:
        recipe = self._recipe
        if recipe.last_epochs == "none":
            return
        epsilon = (
            self._smoothing_factors()
            if recipe.last_epochs == "SRLS"
            else udls_factors(self.bundle, self._seen(self._train), recipe.smoothing, recipe.seed)
        )
        self._smoothed_epochs(recipe.last_epochs, recipe.epochs, recipe.srls_epochs, epsilon)

    def guided_epochs(self, full: Bundle) -> Bundle:
        """A copy of the network learns from pruned trees, so that full zoom loses nothing by it."""
        guide, share, reach = fit_guide(
            full, self._bags, self._train, self._validation, self._progress
        )
        _log.info(
            f"On the validation slides, guided zoom encodes {share:.0%} of the patches and "
            f"reaches {reach:.0%} of the lesion."
        )
        members = (*self._train, *self._validation)
        self._zoomed = dict(zip(members, map(guide.choose, self._bags.each(members)), strict=True))
        self.bundle = replace(full, network=copy.deepcopy(full.network))
        self._descent = self._new_descent(self._recipe.guided_epochs)
        self._smoothed_epochs("guided", 0, self._recipe.guided_epochs, self._smoothing_factors())
        guided = GuidedZoom(guide.thresholds, share, fit_temperature(*self.validation_logits()))
        card = replace(full.card, guided=guided)
        return replace(full, card=card, guide=guide, guided_network=self.bundle.network)

    def validation_logits(self) -> tuple[np.ndarray, np.ndarray]:
        by_level = [self.bundle.score(bag).level_logits for bag in self._seen(self._validation)]
        labels = np.array([member.label for member in self._validation])
        return self.bundle.card.slide_logits(np.array(by_level)), labels

    def _validation_loss(self) -> float:
        logits, labels = self.validation_logits()
        for member, each in zip(self._validation, logits, strict=True):
            if not np.isfinite(each).all():
                raise not_finite(member.slide_id)
        return tempered_log_loss(logits, labels)

    def _settings(self, recipe: Recipe) -> object:
        data = (self._cohort.classes, self._cohort.pipeline, self._train, self._validation)
        return (*data, recipe, self._precision, self._device.type)

    def _stage(self, name: str, recipe: Recipe) -> Stage:
        learning = (self.bundle.network, self._descent, self._random)
        return Stage(self._journal, name, self._settings(recipe), *learning)

    def _smoothed_epochs(self, name: str, first: int, count: int, epsilon: np.ndarray) -> None:
        stage = self._stage(name, self._recipe)
        for epoch in stage.remaining(count):
            stage.record(self._epoch(first + epoch, epsilon), self._validation_loss())
            stage.save_now_and_then()
        stage.finish()

    def _seen(self, members: Sequence[Member]) -> Iterator[Bag]:
        for member, bag in zip(members, self._bags.each(members), strict=True):
            yield bag.only(self._zoomed[member]) if self._zoomed else bag

    def _new_descent(self, epochs: int) -> Descent:
        rate, steps = self._recipe.learning_rate, epochs * len(self._train)
        return Descent(self.bundle.network, rate, steps, self._precision)

    def _smoothing_factors(self) -> np.ndarray:
        scores = map(self.bundle.score, self._seen(self._train))
        entropies = ([entropy(softmax(level)) for level in s.patch_logits] for s in scores)
        return smoothing_factors(entropies, self._recipe.smoothing, self._recipe.srls_std)

    def _epoch(self, epoch: int, epsilon: np.ndarray | None) -> float:
        """Returns the mean loss."""
        network = self.bundle.network.train()
        if isinstance(network, UfcMil):
            network.local_heads.eval()
        order = self._random.permutation(len(self._train))
        bags, losses = self._seen([self._train[index] for index in order]), []
        stage = "Training guided zoom" if self._zoomed else "Training"
        for step, (index, bag) in enumerate(zip(order, bags, strict=True), epoch * len(order)):
            self._progress(stage, step, self._descent.steps)
            member = self._train[index]
            loss = self._loss(bag, member.label, None if epsilon is None else epsilon[index])
            losses.append(self._descent.take(step, loss, member.slide_id))
        return float(np.mean(losses))

    def _loss(self, bag: Bag, label: int, epsilon: np.ndarray | None) -> torch.Tensor:
        """Eq. 4; or, for a baseline or given an ε for each level, cross-entropy without Eq. 3."""
        negative, recipe = self._cohort.classes.negative, self._recipe
        with computing_at(self._precision, self._device):
            outputs = self.bundle.network(network_input(bag, self._device))
        loss = torch.zeros((), device=self._device)
        for level, output in enumerate(outputs):
            smoothing = recipe.label_smoothing if epsilon is None else float(epsilon[level])
            loss += soft_cross_entropy(output.token_logits, label, smoothing, self._weights)
            if epsilon is None and recipe.architecture == Architecture.UFC_MIL:
                loss += patch_wise_loss(output.shared_logits, label, negative, recipe.delta)
        return loss

    def _untrained(self, mean: np.ndarray, std: np.ndarray) -> Bundle:
        cohort, (levels, feature_dim) = self._cohort, mean.shape
        classes = len(cohort.classes.names)
        settings = NetworkSettings(
            feature_dim,
            levels,
            classes,
            self._recipe.local_head,
            pooling=self._recipe.pooling,
            activation="relu",
            smoothing=self._recipe.neighbour_smoothing,
            local_vote="finest",
            rescaled_maps=self._recipe.local_head,
            architecture=self._recipe.architecture,
            position=self._recipe.position,
        )
        network = new_network(settings)
        network.feature_mean.copy_(torch.from_numpy(mean))
        network.feature_std.copy_(torch.from_numpy(std))
        card = ModelCard(
            cohort.classes,
            cohort.pipeline,
            settings,
            generated_tissue=cohort.generated_tissue,
            seed=self._recipe.seed,
        )
        return Bundle(card, network.to(self._device))

    def _feature_statistics(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The training patches' mean and standard deviation, `[levels, D]`; and patches a slide."""
        counts, sums, squares = np.zeros((3, 1, 1))
        for bag in self._bags.each(self._train, self._progress, "Reading features"):
            levels = [features.astype(np.float64) for features in bag.features]
            counts = counts + np.array([[len(features)] for features in levels])
            sums = sums + np.array([features.sum(0) for features in levels])
            squares = squares + np.array([np.square(features).sum(0) for features in levels])
        mean = sums / counts
        std = np.sqrt(np.maximum(squares / counts - mean**2, 0))
        # A channel that is all but silent in training must not explode on a slide that wakes it.
        std = np.maximum(std, 0.1 * std.mean(axis=1, keepdims=True) + 1e-6)
        return mean, std, counts.sum() / len(self._train)


@contextmanager
def _reproducible(seed: int, device: torch.device) -> Iterator[None]:
    torch.manual_seed(seed)
    if device.type != "cuda":
        yield
        return
    # CUDA's default kernels add in no fixed order.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)
