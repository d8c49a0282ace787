"""Fitting the default network, in stages.

First the finest ensemble is trained, which gives every patch a label or a pseudo-label. Then come
the coarser ensembles, each level's readout from coarse to fine, and the temperature. Readouts are
fitted to out-of-fold scores, so the validation slides are trained on too.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.model.model import TrainedModel
from napari_ufcmil.networks.layers.uncertainty_mask import ParentTokens
from napari_ufcmil.networks.ufcmil.network import Readout, UfcMil, as_parents
from napari_ufcmil.networks.ufcmil.settings import UfcMilSettings
from napari_ufcmil.slide.tree import highest_below, tissue_parents

from ...cohort.lesion_grid import PatchShares
from ..inputs import TrainingSet
from ..label_smoothing import udls_epsilon
from ..temperature import fit_temperature
from . import readout as readout_layers
from .context import fit_context, srls_epsilon_of_maps, with_context
from .ensembles import EnsembleTrainer
from .mixture import focality
from .pseudo_labels import estimated_lesion, known_shares, separability_of
from .slides import TrainingSlide, labels_of, training_slides
from .window_batches import LevelExample

# The share of the corrections kept with --first-look, whose slides may lack small foci.
_KEPT_BY_TUNED_HEAD = 0.65
# Noise for the context's training, since another lab's slides give noisier scores.
_PATCH_NOISE, _NOISE_OF_TUNED_HEAD = 2.0, (2.0, 4.0)
# Where single patches are separable, context would only get a lesion's neighbours flagged.
# It fades with the square of the separability, since some false positives remain until near 1.
_FADED_IF_SEPARABLE = 0.95


class _PatchLabels(NamedTuple):
    """The lesion and clean shares of each patch, by slide and then by level.

    In `completed`, pseudo-labels fill in where an annotation says nothing. `focal` is the cohort's
    `focality`.
    """

    shares: list[list[PatchShares]]
    completed: list[list[PatchShares]]
    focal: float


class _ReadoutTrainer:
    """Fits a copy of level `n`'s readout to the ensemble's out-of-fold logits."""

    def __init__(
        self,
        readout: Readout,
        n: int,
        slides: Sequence[TrainingSlide],
        logits: Sequence[Tensor],
        data: TrainingSet,
    ) -> None:
        self.readout, self._n = copy.deepcopy(readout).eval(), n
        self._slides, self._labels, self._logits = slides, labels_of(slides), logits
        self._settings, self._random, self._pool = data.settings, data.random, data.bags.pool
        self._share_of_slides = len(slides) / (len(data.train) + len(data.validation))
        self._maps: list[Tensor] = []

    def fit_map(
        self,
        targets: Sequence[Tensor],
        above: Sequence[ParentTokens | None],
        focal: float,
        tuned_head: bool,
    ) -> list[ParentTokens]:
        """Fit the layers that give the map, and return each slide's tokens for the next level.

        `targets` are each slide's `[N, columns]` soft labels, and `above` its tokens from the
        previous level. With `tuned_head`, the logits come from the encoder's own head, which was
        trained on these slides with stain augmentation.
        """
        readout, n, context = self.readout, self._n, self.readout.context
        windows = [slide.windows(n) for slide in self._slides]
        if (max_pooled := readout.negative is not None) and not tuned_head:
            in_windows = zip(map(readout.log_odds, self._logits), windows, strict=True)
            clean = compress(in_windows, self._labels == readout.negative)
            readout_layers.fit_stain_offset(readout.levelling, clean, focal)
        evidence = list(map(readout.without_offset, self._logits, windows))
        readout_layers.fit_map(readout.own_scaling, evidence, targets)
        own = (readout.own_scaling(each[:, None]) for each in evidence)
        neighbours = (slide.neighbours[n] for slide in self._slides)
        parents = (torch.from_numpy(tissue_parents(slide.tree, n)) for slide in self._slides)
        examples = list(map(LevelExample, own, targets, above, neighbours, windows, parents))
        if context.parts:
            finest = n == len(self._slides[0].tree) - 1
            noise = _NOISE_OF_TUNED_HEAD if tuned_head else (_PATCH_NOISE * focal * finest, 0)
            fit_context(
                context,
                examples,
                self._settings,
                self._random,
                self._pool,
                max_pooled=max_pooled,
                finest=finest,
                noise=noise,
            )
            if finest:  # on the validation slides alone, the context overfits
                context.scale_corrections(self._share_of_slides)
            if tuned_head:
                context.scale_corrections(_KEPT_BY_TUNED_HEAD)
            elif max_pooled and finest:
                log_odds = [each[:, 1] for each in evidence]
                separable = separability_of(log_odds, self._labels != readout.negative)
                context.scale_corrections(1 - _FADED_IF_SEPARABLE * separable**2)
        outputs = self._pool.map(lambda each: with_context(context, each)[:2], examples)
        scores, tokens = zip(*outputs, strict=True)
        readout_layers.fit_map(readout.map_scaling, scores, targets)
        self._maps = [readout.map_scaling(each[:, None]) for each in scores]
        return list(map(as_parents, tokens, map(readout.patch_logits, self._maps, self._logits)))

    def fit_pooling(self, focal: float) -> None:
        readout, maps, settings = self.readout, self._maps, self._settings
        readout_layers.fit_attention_pooling(readout, maps, self._labels, self._random)
        readout_layers.fit_subtypes(readout, maps, self._logits, self._labels)
        srls = settings.last_epochs == "SRLS"
        self.fit_slide_score(
            srls_epsilon_of_maps(maps, settings) if srls else settings.label_smoothing, focal
        )

    def fit_slide_score(self, epsilon: np.ndarray | float, focal: float) -> None:
        readout_layers.fit_slide_score(self.readout, self._maps, self._labels, epsilon, focal)

    @torch.no_grad()
    def slide_logits(self) -> Tensor:
        return torch.stack(list(map(self.readout.slide_logits, self._maps, self._logits)))


def fit_ufcmil(data: TrainingSet, model: TrainedModel, shape: UfcMilSettings) -> TrainedModel:
    """Train a new `model`, whose network has this `shape`, and return it with its temperature."""
    fit, settings, network = data.inputs, data.settings, cast(UfcMil, model.network)
    slides = training_slides(data, shape.members)

    trainer = EnsembleTrainer(data, network, slides)
    finest = trainer.train_finest()
    patch_labels = _patch_labels(network.readout_at(-1), slides, finest)
    logits = [
        trainer.train_coarse(n, [each[n] for each in patch_labels.completed])
        for n in range(shape.levels - 1)
    ]

    # An encoder is overconfident on the slides that it was tuned on, so the readouts then use the
    # validation slides alone, if those have every class.
    has_all = {slide.label for slide in data.validation} == set(range(shape.classes))
    unseen = slice(len(data.train) if fit.cohort.tuned_on_train and has_all else 0, None)
    slides, levels = slides[unseen], []
    above: Sequence[ParentTokens | None] = [None] * len(slides)
    for n, own in enumerate([*logits, finest]):
        fit.progress("Training the context", n, shape.levels)
        targets = [_targets(each[n]) for each in patch_labels.shares[unseen]]
        targets = targets or [_slide_targets(slide, n, shape.classes) for slide in slides]
        level = _ReadoutTrainer(network.readout_at(n), n, slides, own[unseen], data)
        levels.append(level)
        tuned_head = own is finest and fit.head is not None and shape.negative is not None
        above = level.fit_map(targets, above, patch_labels.focal, tuned_head)
        level.fit_pooling(patch_labels.focal)
    _copy_readouts(levels, network)

    if settings.last_epochs == "UDLS":
        bags = data.bags.each([slide.source for slide in slides])
        epsilon = udls_epsilon(model, bags, settings.smoothing, settings.seed)[:, 0]
        for level in levels:
            level.fit_slide_score(epsilon, patch_labels.focal)
        _copy_readouts(levels, network)
    by_level = torch.stack([level.slide_logits() for level in levels], 1).numpy()
    temperature = fit_temperature(model.card.slide_logits(by_level), labels_of(slides))
    return replace(model, card=replace(model.card, temperature=temperature))


def _copy_readouts(levels: Sequence[_ReadoutTrainer], network: UfcMil) -> None:
    for n, level in enumerate(levels):
        network.readout_at(n).load_state_dict(level.readout.state_dict())


def _patch_labels(
    readout: Readout, slides: Sequence[TrainingSlide], logits: Sequence[Tensor]
) -> _PatchLabels:
    if (negative := readout.negative) is None:
        return _PatchLabels([], [], 0)
    estimates = estimated_lesion(list(map(readout.log_odds, logits)), slides, negative)
    shares, completed = [], []
    for slide, estimate in zip(slides, estimates, strict=True):
        own = known_shares(slide, negative) or PatchShares(estimate, 1 - estimate)
        lesion = np.where(own.lesion + own.clean > 0, own.lesion, estimate)
        shares.append(_by_level(slide, own))
        completed.append(_by_level(slide, PatchShares(lesion, 1 - lesion)))
    positive = [own[-1] for own, s in zip(completed, slides, strict=True) if s.label != negative]
    clean = np.concatenate([each.clean for each in positive]).mean()
    return _PatchLabels(shares, completed, focality(float(clean)))


def _by_level(slide: TrainingSlide, finest: PatchShares) -> list[PatchShares]:
    """Carry the finest patches' labels up: a coarse patch holds lesion if any child does."""
    below = (highest_below(slide.tree, each) for each in (finest.lesion, 1 - finest.clean))
    return [PatchShares(lesion, 1 - unclean) for lesion, unclean in zip(*below, strict=True)]


def _targets(shares: PatchShares) -> Tensor:
    return torch.from_numpy(np.stack([shares.clean, shares.lesion], 1)).float()


def _slide_targets(slide: TrainingSlide, n: int, classes: int) -> Tensor:
    """Without a negative class, each patch learns its slide's class, and slides count alike."""
    size = len(slide.neighbours[n])
    return (torch.eye(classes)[slide.label] / size).expand(size, -1)
