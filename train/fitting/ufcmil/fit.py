"""The default network's fit: committees from fine to coarse, then readouts from coarse to fine.

It learns from the validation slides too, since each slide has a member that never sees it.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.model.model import Bundle
from napari_ufcmil.networks.settings import UfcMilSettings
from napari_ufcmil.networks.ufcmil.context import Parents
from napari_ufcmil.networks.ufcmil.network import Readout, UfcMil, handed_down
from napari_ufcmil.slide.tree import highest_below, tissue_parents

from ...cohort.annotations.grid import PatchShares
from ..learner import Fit, TrainingSet
from ..recipe import Recipe
from ..temperature import fit_temperature
from ..udls import udls_factors
from . import readout as scalings
from .committees import Committees
from .context import fit_context, in_context, srls_factors
from .lessons import known_shares
from .pseudo_labels import clarity_of, estimated_lesion
from .slides import Slide, folds_of, labels_of, slides_of
from .two_groups import focality
from .windows import Example

# A first look must draw a small focus, though its slides may all have large lesions.
_KEPT_BY_TUNED_HEAD = 0.65
# Another lab's slides have more stray scores than held-out ones, and far more than seen ones.
_SINGLE_ERROR, _ERRORS_OF_TUNED_HEAD = 2.0, (2.0, 4.0)
# Where patches are clear by themselves, context would only get a lesion's neighbours flagged.
# It fades with the square of their clarity, since fairly clear patches still have stray scores.
_FADED_IF_CLEAR = 0.95


class _Known(NamedTuple):
    """For each slide and level, whether each patch is lesion or holds some, and if it is clean.

    In `completed`, an estimate says what a closer look finds where an annotation is silent.
    """

    shares: list[list[PatchShares]]
    completed: list[list[PatchShares]]
    focal: float


class _Level:
    """The fit of a level's readout, on the CPU, to its committee's held-out logits."""

    def __init__(
        self,
        readout: Readout,
        n: int,
        slides: Sequence[Slide],
        logits: Sequence[Tensor],
        recipe: Recipe,
        random: np.random.Generator,
    ) -> None:
        self.readout, self._n = copy.deepcopy(readout).cpu().eval(), n
        self._slides, self._labels, self._logits = slides, labels_of(slides), logits
        self._recipe, self._random = recipe, random
        self._maps: list[Tensor] = []

    def fit_map(
        self,
        targets: Sequence[Tensor],
        above: Sequence[Parents | None],
        focal: float,
        tuned_head: bool,
    ) -> list[Parents]:
        """Train the context, and return what each slide hands to the next level.

        A `tuned_head` has met every stain, and has seen these very slides.
        """
        readout, n, context = self.readout, self._n, self.readout.context
        windows = [slide.windows(n) for slide in self._slides]
        if (by_peak := readout.negative is not None) and not tuned_head:
            in_windows = zip(map(readout.log_odds, self._logits), windows, strict=True)
            clean = compress(in_windows, self._labels == readout.negative)
            scalings.fit_levelling(readout.levelling, clean, focal)
        evidence = list(map(readout.levelled, self._logits, windows))
        scalings.fit_map(readout.own_scaling, evidence, targets)
        own = (readout.own_scaling(each[:, None]) for each in evidence)
        neighbours = (slide.neighbours[n] for slide in self._slides)
        parents = (torch.from_numpy(tissue_parents(slide.tree, n)) for slide in self._slides)
        examples = list(map(Example, own, targets, above, neighbours, windows, parents))
        if context.parts:
            finest = n == len(self._slides[0].tree) - 1
            errors = _ERRORS_OF_TUNED_HEAD if tuned_head else (_SINGLE_ERROR * focal * finest, 0)
            learning = (context, examples, self._recipe, self._random)
            fit_context(*learning, by_peak=by_peak, finest=finest, errors=errors)
            if tuned_head:
                context.weaken(_KEPT_BY_TUNED_HEAD)
            elif by_peak and finest:
                log_odds = [each[:, 1] for each in evidence]
                clear = clarity_of(log_odds, self._labels != readout.negative)
                context.weaken(1 - _FADED_IF_CLEAR * clear**2)
        scores, tokens = zip(*(in_context(context, each)[:2] for each in examples), strict=True)
        scalings.fit_map(readout.map_scaling, scores, targets)
        self._maps = [readout.map_scaling(each[:, None]) for each in scores]
        return list(map(handed_down, tokens, map(readout.patch_logits, self._maps, self._logits)))

    def fit_pooling(self, focal: float) -> None:
        readout, maps, recipe = self.readout, self._maps, self._recipe
        scalings.fit_attention_pooling(readout, maps, self._labels, self._random)
        scalings.fit_subtypes(readout, maps, self._logits, self._labels)
        srls = recipe.last_epochs == "SRLS"
        self.fit_slides(srls_factors(maps, recipe) if srls else recipe.label_smoothing, focal)

    def fit_slides(self, epsilon: np.ndarray | float, focal: float) -> None:
        scalings.fit_slides(self.readout, self._maps, self._labels, epsilon, focal)

    @torch.no_grad()
    def slide_logits(self) -> Tensor:
        return torch.stack(list(map(self.readout.slide_logits, self._maps, self._logits)))


def fit_ufcmil(fit: Fit, data: TrainingSet) -> Bundle:
    recipe, members = fit.recipe, (*data.train, *data.validation)
    parts = recipe.parts if fit.cohort.pipeline.placed else ()
    settings = UfcMilSettings(*data.shape, parts=parts, pooling=recipe.pooling)
    bundle = data.untrained(settings)
    network = cast(UfcMil, bundle.network)
    slides = slides_of(data.bags, members, folds_of(members, settings.members, recipe.seed))

    committees = Committees(fit, data, network, slides)
    finest = committees.train_finest()
    known = _known(network.readout_of(-1), slides, finest)
    coarser = range(settings.levels - 1)
    logits = [committees.train_coarse(n, [each[n] for each in known.completed]) for n in coarser]

    # An encoder is too sure of the slides that it was tuned on.
    has_all = {member.label for member in data.validation} == set(range(settings.classes))
    unseen = slice(len(data.train) if fit.cohort.tuned_on_train and has_all else 0, None)
    slides, levels = slides[unseen], []
    above: Sequence[Parents | None] = [None] * len(slides)
    for n, own in enumerate([*logits, finest]):
        fit.progress("Training the context", n, settings.levels)
        targets = [_targets(each[n]) for each in known.shares[unseen]]
        targets = targets or [_slide_targets(slide, n, settings.classes) for slide in slides]
        level = _Level(network.readout_of(n), n, slides, own[unseen], recipe, data.random)
        levels.append(level)
        tuned_head = own is finest and fit.head is not None and settings.negative is not None
        above = level.fit_map(targets, above, known.focal, tuned_head)
        level.fit_pooling(known.focal)
    _store(levels, network)

    if recipe.last_epochs == "UDLS":
        bags = data.bags.each([slide.member for slide in slides])
        epsilon = udls_factors(bundle, bags, recipe.smoothing, recipe.seed)[:, 0]
        for level in levels:
            level.fit_slides(epsilon, known.focal)
        _store(levels, network)
    by_level = torch.stack([level.slide_logits() for level in levels], 1).numpy()
    temperature = fit_temperature(bundle.card.slide_logits(by_level), labels_of(slides))
    return replace(bundle, card=replace(bundle.card, temperature=temperature))


def _store(levels: Sequence[_Level], network: UfcMil) -> None:
    for n, level in enumerate(levels):
        network.readout_of(n).load_state_dict(level.readout.state_dict())


def _known(readout: Readout, slides: Sequence[Slide], logits: Sequence[Tensor]) -> _Known:
    if (negative := readout.negative) is None:
        return _Known([], [], 0)
    estimates = estimated_lesion(list(map(readout.log_odds, logits)), slides, negative)
    shares, completed = [], []
    for slide, estimate in zip(slides, estimates, strict=True):
        known = known_shares(slide, negative) or PatchShares(estimate, 1 - estimate)
        lesion = np.where(known.lesion + known.clean > 0, known.lesion, estimate)
        shares.append(_by_level(slide, known))
        completed.append(_by_level(slide, PatchShares(lesion, 1 - lesion)))
    positive = [own[-1] for own, s in zip(completed, slides, strict=True) if s.label != negative]
    clean = np.concatenate([each.clean for each in positive]).mean()
    return _Known(shares, completed, focality(float(clean)))


def _by_level(slide: Slide, finest: PatchShares) -> list[PatchShares]:
    below = (highest_below(slide.tree, each) for each in (finest.lesion, 1 - finest.clean))
    return [PatchShares(lesion, 1 - unclean) for lesion, unclean in zip(*below, strict=True)]


def _targets(shares: PatchShares) -> Tensor:
    return torch.from_numpy(np.stack([shares.clean, shares.lesion], 1)).float()


def _slide_targets(slide: Slide, n: int, classes: int) -> Tensor:
    """Without a negative class, each patch learns its slide's class, and slides count alike."""
    size = len(slide.neighbours[n])
    return (torch.eye(classes)[slide.label] / size).expand(size, -1)
