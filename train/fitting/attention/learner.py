"""Fitting the paper's model or a baseline: local heads if any, the main epochs, then SRLS."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from napari_ufcmil.base.device import computing_at
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.losses import Target
from napari_ufcmil.model.network import Network
from napari_ufcmil.slide.tree import Chosen
from napari_ufcmil.trained.bundle import network_input
from napari_ufcmil.uncertainty.probability import entropy, softmax

from ...cohort.cohort import Member
from ..descent import Descent, not_finite
from ..learner import Learner
from ..srls import smoothing_factors
from ..temperature import fit_temperature, tempered_log_loss
from ..udls import udls_factors
from .local_heads import fit_local_heads

_NEAR_LOWEST = 0.02


class AttentionLearner(Learner):
    """The learner that takes one slide a step, through the whole network."""

    _zoomed: dict[Member, Chosen] | None = None

    def learn(self) -> float:
        if self.recipe.local_head:
            fit_local_heads(self)
        self._main_epochs()
        recipe = self.recipe
        if recipe.last_epochs == "SRLS":
            self._smoothed_epochs("SRLS", recipe.srls_epochs, self._smoothing_factors())
        elif recipe.last_epochs == "UDLS":
            epsilon = udls_factors(
                self.bundle, self._seen(self.train), recipe.smoothing, recipe.seed
            )
            self._smoothed_epochs("UDLS", recipe.srls_epochs, epsilon)
        return fit_temperature(*self._validation_logits())

    def learn_guided(self, zoomed: dict[Member, Chosen]) -> tuple[Network, float]:
        self._zoomed = zoomed
        self.bundle = replace(self.bundle, network=copy.deepcopy(self.bundle.network))
        self._smoothed_epochs("guided", self.recipe.guided_epochs, self._smoothing_factors())
        return self.bundle.network, fit_temperature(*self._validation_logits())

    def _main_epochs(self) -> None:
        """Keep the last epoch whose validation loss is near the lowest."""
        network, recipe = self.bundle.network, self.recipe
        descent = self._descent(recipe.epochs + recipe.srls_epochs)
        stage = self.stage("main", recipe.until_last_epochs, descent)
        standing = stage.standing
        for epoch in stage.remaining(recipe.epochs):
            stage.record(self._epoch(epoch, descent, None), loss := self._validation_loss())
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

    def _smoothed_epochs(self, name: str, count: int, epsilon: np.ndarray) -> None:
        """Train with smoothed labels, on a new cosine: the main one's tail would change nothing."""
        descent = self._descent(count)
        stage = self.stage(name, self.recipe, descent)
        for epoch in stage.remaining(count):
            stage.record(self._epoch(epoch, descent, epsilon), self._validation_loss())
            stage.save_now_and_then()
        stage.finish()

    def _validation_logits(self) -> tuple[np.ndarray, np.ndarray]:
        by_level = [self.bundle.score(bag).level_logits for bag in self._seen(self.validation)]
        labels = np.array([member.label for member in self.validation])
        return self.bundle.card.slide_logits(np.array(by_level)), labels

    def _validation_loss(self) -> float:
        logits, labels = self._validation_logits()
        for member, each in zip(self.validation, logits, strict=True):
            if not np.isfinite(each).all():
                raise not_finite(member.slide_id)
        return tempered_log_loss(logits, labels)

    def _seen(self, members: Sequence[Member]) -> Iterator[Bag]:
        for member, bag in zip(members, self.bags.each(members), strict=True):
            yield bag.only(self._zoomed[member]) if self._zoomed else bag

    def _descent(self, epochs: int) -> Descent:
        rate, steps = self.recipe.learning_rate, epochs * len(self.train)
        return Descent(self.bundle.network, rate, steps, self.precision)

    def _smoothing_factors(self) -> np.ndarray:
        scores = map(self.bundle.score, self._seen(self.train))
        entropies = ([entropy(softmax(level)) for level in s.patch_logits] for s in scores)
        return smoothing_factors(entropies, self.recipe.smoothing, self.recipe.srls_std)

    def _epoch(self, epoch: int, descent: Descent, epsilon: np.ndarray | None) -> float:
        """Train on every slide once, with `epsilon` in the last epochs. Returns the mean loss."""
        network = self.bundle.network.train()
        plain = [self.recipe.label_smoothing] * self.bundle.card.network.levels, self.recipe.delta
        order = self.random.permutation(len(self.train))
        bags, losses = self._seen([self.train[index] for index in order]), []
        stage = "Training guided zoom" if self._zoomed else "Training"
        for step, (index, bag) in enumerate(zip(order, bags, strict=True), epoch * len(order)):
            self.progress(stage, step, descent.steps)
            member = self.train[index]
            smoothing, delta = plain if epsilon is None else (epsilon[index], None)
            target = Target(member.label, self.class_weights, smoothing, delta)
            with computing_at(self.precision, self.device):
                loss = network.loss(network_input(bag, self.device), target)
            losses.append(descent.take(step, loss, member.slide_id))
        return float(np.mean(losses))
