"""End-to-end training of the paper's network or a baseline, on one slide per step."""

import copy
from dataclasses import replace

import numpy as np

from napari_ufcmil.base.device import computing_at
from napari_ufcmil.model.model import TrainedModel, network_input
from napari_ufcmil.networks.losses import SlideTarget
from napari_ufcmil.uncertainty.probability import entropy, softmax

from .inputs import FitInputs, TrainingSet
from .label_smoothing import srls_epsilon, udls_epsilon
from .optimiser import Optimiser, non_finite_loss_error
from .temperature import fit_temperature, tempered_log_loss

_NEAR_LOWEST = 0.02


class EndToEndTrainer:
    """Trains a model's network: main epochs with early stopping, then label smoothing."""

    def __init__(self, fit: FitInputs, data: TrainingSet, model: TrainedModel) -> None:
        self.fit, self.recipe, self.data, self.model = fit, fit.settings, data, model

    def run(self) -> TrainedModel:
        """Train the network, and return the model with its temperature."""
        recipe, model = self.recipe, self.model
        self._main_epochs()
        bags = self.data.bags.each(self.data.train)
        if recipe.last_epochs == "SRLS":
            maps = (model.score(bag).patch_logits for bag in bags)
            entropies = ([entropy(softmax(level)) for level in each] for each in maps)
            self._smoothed_epochs(srls_epsilon(entropies, recipe.smoothing, recipe.srls_std))
        elif recipe.last_epochs == "UDLS":
            self._smoothed_epochs(udls_epsilon(model, bags, recipe.smoothing, recipe.seed))
        temperature = fit_temperature(*self._validation_logits())
        return replace(model, card=replace(model.card, temperature=temperature))

    def _main_epochs(self) -> None:
        """Keep the last epoch whose validation loss is near the lowest."""
        network, recipe = self.model.network, self.recipe
        optimiser = self._optimiser(recipe.epochs + recipe.srls_epochs)
        stage = self.fit.stage("main", recipe.for_main_epochs, optimiser, self.data.random)
        state = stage.state
        for epoch in stage.remaining(recipe.epochs):
            stage.record(self._epoch(epoch, optimiser, None), loss := self._validation_loss())
            if loss <= state.lowest_loss + _NEAR_LOWEST:
                state.kept_epoch, stage.kept = epoch, copy.deepcopy(network.state_dict())
            elif epoch - state.kept_epoch >= recipe.patience:
                break
            stage.save_periodically()
        if stage.kept:
            network.load_state_dict(stage.kept)
        state.epochs[state.kept_epoch] = replace(state.epochs[state.kept_epoch], kept=True)
        stage.finish()

    def _smoothed_epochs(self, epsilon: np.ndarray) -> None:
        """Train with smoothed labels, on a new schedule since the main one ends near 0."""
        optimiser = self._optimiser(count := self.recipe.srls_epochs)
        stage = self.fit.stage(
            str(self.recipe.last_epochs), self.recipe, optimiser, self.data.random
        )
        for epoch in stage.remaining(count):
            stage.record(self._epoch(epoch, optimiser, epsilon), self._validation_loss())
            stage.save_periodically()
        stage.finish()

    def _validation_logits(self) -> tuple[np.ndarray, np.ndarray]:
        bags = self.data.bags.each(self.data.validation)
        by_level = [self.model.score(bag).level_logits for bag in bags]
        labels = np.array([member.label for member in self.data.validation])
        return self.model.card.slide_logits(np.array(by_level)), labels

    def _validation_loss(self) -> float:
        logits, labels = self._validation_logits()
        for member, each in zip(self.data.validation, logits, strict=True):
            if not np.isfinite(each).all():
                raise non_finite_loss_error(member.slide_id)
        return tempered_log_loss(logits, labels)

    def _optimiser(self, epochs: int) -> Optimiser:
        rate, steps = self.recipe.learning_rate, epochs * len(self.data.train)
        return Optimiser(self.model.network, rate, steps, self.fit.precision)

    def _epoch(self, epoch: int, optimiser: Optimiser, epsilon: np.ndarray | None) -> float:
        """Train on every slide once, with `epsilon` in the last epochs. Returns the mean loss."""
        network = self.model.network.train()
        plain = [self.recipe.label_smoothing] * self.model.card.network.levels, self.recipe.delta
        order = self.data.random.permutation(len(self.data.train))
        bags, losses = self.data.bags.each([self.data.train[index] for index in order]), []
        for step, (index, bag) in enumerate(zip(order, bags, strict=True), epoch * len(order)):
            self.fit.progress("Training", step, optimiser.steps)
            member = self.data.train[index]
            smoothing, delta = plain if epsilon is None else (epsilon[index], None)
            target = SlideTarget(member.label, self.data.class_weights, smoothing, delta)
            with computing_at(self.fit.precision, self.fit.device):
                loss = network.loss(network_input(bag, self.fit.device), target)
            losses.append(optimiser.step(step, loss, member.slide_id))
        return float(np.mean(losses))
