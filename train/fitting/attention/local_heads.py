"""Fitting the local heads, which draw the maps: from slide labels, masks and pseudo-labels."""

import numpy as np
import torch
from scipy.special import expit

from napari_ufcmil.base.device import computing_at
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.losses import Target
from napari_ufcmil.model.ufcmil import UfcMil
from napari_ufcmil.slide.tree import tissue_parents
from napari_ufcmil.trained.bundle import network_input

from ...cohort.annotations.grid import PatchShares
from ...cohort.cohort import Member
from ..checkpoints import Stage
from ..descent import Descent
from ..learner import Learner
from .map_scale import follow, undo_bias
from .pseudo_labels import pseudo_labels

FIRST_STAGE = "maps"
_RATE_FACTOR = 3
_WARM_UP_SHARE = 0.2


def fit_local_heads(learner: Learner) -> None:
    """Train them first and alone: stopping early by the slide loss would leave maps unfinished."""
    lessons, recipe, train = _Lessons(learner), learner.recipe, learner.train
    heads, steps = lessons.network.local_heads, recipe.epochs * len(train)
    descent = Descent(heads, _RATE_FACTOR * recipe.learning_rate, steps, learner.precision)
    random = np.random.default_rng(recipe.seed)
    stage = Stage(learner.journal, FIRST_STAGE, learner.key(recipe), descent, random)
    for epoch in stage.remaining(recipe.epochs):
        if recipe.pseudo_labels and epoch >= _WARM_UP_SHARE * recipe.epochs:
            heads.eval()
            lessons.renew_pseudo_labels()
        heads.train()
        order = [train[index] for index in random.permutation(len(train))]
        slides, losses = zip(order, learner.bags.each(order), strict=True), []
        for step, (member, bag) in enumerate(slides, epoch * len(train)):
            learner.progress("Training the maps", step, steps)
            losses.append(descent.take(step, lessons.loss(member, bag), member.slide_id))
        stage.record(float(np.mean(losses)))
        stage.save_now_and_then()
    stage.finish()
    heads.requires_grad_(False)
    heads.eval()
    if recipe.pseudo_labels:
        lessons.rescale_maps()


class _Lessons:
    """What is known of each training slide's patches, level by level, and the loss against it."""

    def __init__(self, learner: Learner) -> None:
        bundle, train = learner.bundle, learner.train
        assert isinstance(bundle.network, UfcMil)
        self.network, self._weights = bundle.network, learner.class_weights
        self._bundle, self._bags, self._precision = bundle, learner.bags, learner.precision
        self._negative = bundle.card.classes.negative
        self._clean = [member for member in train if member.label == self._negative]
        positive = [member for member in train if member.label != self._negative]
        self._labels = {member: known for member in positive if (known := self._annotated(member))}
        self._unannotated = [member for member in positive if member not in self._labels]

    def loss(self, member: Member, bag: Bag) -> torch.Tensor:
        target = Target(member.label, self._weights, shares=self._labels.get(member, ()))
        with computing_at(self._precision, self._bundle.device):
            return self.network.map_loss(network_input(bag, self._bundle.device), target)

    def renew_pseudo_labels(self) -> None:
        if self._negative is None:
            return
        for label in {member.label for member in self._unannotated}:
            members = [member for member in self._unannotated if member.label == label]
            by_level = zip(*map(self._lesion_log_odds, self._bags.each(members)), strict=True)
            by_slide = zip(*map(pseudo_labels, by_level), strict=True)
            self._labels.update(zip(members, by_slide, strict=True))

    def rescale_maps(self) -> None:
        network = self.network
        if network.map_scale is None or not (self._clean and self._unannotated):
            return
        members, clean = (*self._clean, *self._unannotated), len(self._clean)
        *coarser, finest = zip(*map(self._lesion_log_odds, self._bags.each(members)), strict=True)
        scale, shift = undo_bias(finest[:clean], finest[clean:])
        fits, below = [(scale, shift)], [expit(scale * odds + shift) for odds in finest]
        trees = [self._bags[member].tree for member in members]
        for n in reversed(range(len(coarser))):
            parents = (tissue_parents(tree, n + 1) for tree in trees)
            below = [
                np.bincount(parent, lesion) / np.bincount(parent)
                for parent, lesion in zip(parents, below, strict=True)
            ]
            fits.insert(0, follow(coarser[n], below))
        for n, (scale, shift) in enumerate(fits):
            network.map_scale[n], network.map_shift[n, self._negative] = scale, -shift

    def _annotated(self, member: Member) -> tuple[PatchShares, ...] | None:
        grid = self._bags.cohort.lesion_grid(member)
        return grid.by_level(self._bags[member].tree) if grid else None

    def _lesion_log_odds(self, bag: Bag) -> list[np.ndarray]:
        network, device = self.network, self._bundle.device
        odds = []
        with torch.inference_mode(), computing_at(self._precision, device):
            for n, level in enumerate(network_input(bag, device)):
                logits, _ = network.local_scores(n, network.standardised(n, level), level)
                lesion = logits[:, np.arange(logits.shape[1]) != self._negative].logsumexp(1)
                odds.append((lesion - logits[:, self._negative]).cpu().numpy())
        return odds
