"""Fitting the paper's network or a baseline, one whole slide a step: the main epochs, then SRLS."""

import copy
from dataclasses import replace

import numpy as np

from napari_ufcmil.base.device import computing_at
from napari_ufcmil.model.model import Bundle, network_input
from napari_ufcmil.networks.catalogue import baseline_named
from napari_ufcmil.networks.losses import Target
from napari_ufcmil.networks.settings import BaselineSettings, PaperSettings
from napari_ufcmil.uncertainty.probability import entropy, softmax

from .descent import Descent, not_finite
from .learner import Fit, TrainingSet
from .srls import smoothing_factors
from .temperature import fit_temperature, tempered_log_loss
from .udls import udls_factors

_NEAR_LOWEST = 0.02


def fit_paper(fit: Fit, data: TrainingSet) -> Bundle:
    settings = PaperSettings(*data.shape, position=fit.recipe.position)
    return _Epochs(fit, data, data.untrained(settings)).trained()


def fit_baseline(fit: Fit, data: TrainingSet) -> Bundle:
    name = fit.recipe.architecture
    finest_decides = baseline_named(name).finest_decides
    settings = BaselineSettings(*data.shape, architecture=name, finest_decides=finest_decides)
    return _Epochs(fit, data, data.untrained(settings)).trained()


class _Epochs:
    def __init__(self, fit: Fit, data: TrainingSet, bundle: Bundle) -> None:
        self.fit, self.recipe, self.data, self.bundle = fit, fit.recipe, data, bundle

    def trained(self) -> Bundle:
        recipe, bundle = self.recipe, self.bundle
        self._main_epochs()
        bags = self.data.bags.each(self.data.train)
        if recipe.last_epochs == "SRLS":
            maps = (bundle.score(bag).patch_logits for bag in bags)
            entropies = ([entropy(softmax(level)) for level in each] for each in maps)
            self._smoothed_epochs(smoothing_factors(entropies, recipe.smoothing, recipe.srls_std))
        elif recipe.last_epochs == "UDLS":
            self._smoothed_epochs(udls_factors(bundle, bags, recipe.smoothing, recipe.seed))
        temperature = fit_temperature(*self._validation_logits())
        return replace(bundle, card=replace(bundle.card, temperature=temperature))

    def _main_epochs(self) -> None:
        """Keep the last epoch whose validation loss is near the lowest."""
        network, recipe = self.bundle.network, self.recipe
        descent = self._descent(recipe.epochs + recipe.srls_epochs)
        stage = self.fit.stage("main", recipe.until_last_epochs, descent, self.data.random)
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

    def _smoothed_epochs(self, epsilon: np.ndarray) -> None:
        """Train with smoothed labels, on a new cosine: the main one's tail would change nothing."""
        descent = self._descent(count := self.recipe.srls_epochs)
        stage = self.fit.stage(str(self.recipe.last_epochs), self.recipe, descent, self.data.random)
        for epoch in stage.remaining(count):
            stage.record(self._epoch(epoch, descent, epsilon), self._validation_loss())
            stage.save_now_and_then()
        stage.finish()

    def _validation_logits(self) -> tuple[np.ndarray, np.ndarray]:
        bags = self.data.bags.each(self.data.validation)
        by_level = [self.bundle.score(bag).level_logits for bag in bags]
        labels = np.array([member.label for member in self.data.validation])
        return self.bundle.card.slide_logits(np.array(by_level)), labels

    def _validation_loss(self) -> float:
        logits, labels = self._validation_logits()
        for member, each in zip(self.data.validation, logits, strict=True):
            if not np.isfinite(each).all():
                raise not_finite(member.slide_id)
        return tempered_log_loss(logits, labels)

    def _descent(self, epochs: int) -> Descent:
        rate, steps = self.recipe.learning_rate, epochs * len(self.data.train)
        return Descent(self.bundle.network, rate, steps, self.fit.precision)

    def _epoch(self, epoch: int, descent: Descent, epsilon: np.ndarray | None) -> float:
        """Train on every slide once, with `epsilon` in the last epochs. Returns the mean loss."""
        network = self.bundle.network.train()
        plain = [self.recipe.label_smoothing] * self.bundle.card.network.levels, self.recipe.delta
        order = self.data.random.permutation(len(self.data.train))
        bags, losses = self.data.bags.each([self.data.train[index] for index in order]), []
        for step, (index, bag) in enumerate(zip(order, bags, strict=True), epoch * len(order)):
            self.fit.progress("Training", step, descent.steps)
            member = self.data.train[index]
            smoothing, delta = plain if epsilon is None else (epsilon[index], None)
            target = Target(member.label, self.data.class_weights, smoothing, delta)
            with computing_at(self.fit.precision, self.fit.device):
                loss = network.loss(network_input(bag, self.fit.device), target)
            losses.append(descent.take(step, loss, member.slide_id))
        return float(np.mean(losses))
