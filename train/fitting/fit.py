"""Fitting a model: its network, a temperature, then guided zoom."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch

from napari_ufcmil.base.device import on_one_core
from napari_ufcmil.base.progress import Progress, silent
from napari_ufcmil.trained.bundle import Bundle
from napari_ufcmil.trained.card import GuidedZoom
from napari_ufcmil.uncertainty.familiarity import fit_reference, telling_channels

from ..cohort.cohort import Cohort, Member, digest_of
from .attention.learner import FIRST_STAGE, AttentionLearner
from .checkpoints import Journal
from .focal.learner import FocalLearner
from .guide import fit_guide
from .learner import Learner, checkpoint_key
from .recipe import Recipe

_log = logging.getLogger("ufcmil")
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
    train, validation = _taught(train, recipe), _taught(validation, recipe)
    kind = FocalLearner if recipe.pooling == "focal" else AttentionLearner
    with _reproducible(recipe.seed, device), ExitStack() as stack:
        learner = kind(cohort, train, validation, recipe, device, progress, journal or Journal())
        if learner.patches_per_slide < _FEW_PATCHES:
            stack.enter_context(on_one_core())
        seen = (*train, *validation)
        card = replace(
            learner.bundle.card,
            temperature=learner.learn(),
            fitted_on=tuple(sorted(member.fingerprint for member in seen)),
            fitted_digest=digest_of(seen),
        )
        channels = telling_channels(card.pipeline.encoder, card.network.feature_dim)
        reference = fit_reference((bag.features[-1] for bag in learner.bags.each(train)), channels)
        bundle = Bundle(card, learner.bundle.network, reference)
        has_lesion = any(member.label != card.classes.negative for member in validation)
        guided = card.could_be_guided and has_lesion and recipe.guided_epochs
        return _with_guide(bundle, learner) if guided else bundle


def recipe_under_way(
    cohort: Cohort,
    train: Sequence[Member],
    validation: Sequence[Member],
    recipe: Recipe,
    device: torch.device,
    journal: Journal,
) -> Recipe:
    """A fit that was begun while conjunctive pooling was the default is finished as it began."""
    if recipe.pooling != "focal":
        return recipe
    earlier = replace(recipe, pooling="conjunctive")
    key = checkpoint_key(
        cohort, _taught(train, recipe), _taught(validation, recipe), earlier, device
    )
    if not ((path := journal.path(FIRST_STAGE, key)) and path.exists()):
        return recipe
    _log.warning(
        f"{journal.folder}: holds an interrupted fit with --pooling conjunctive, which is carried "
        "on. To get the default model, delete that folder, or fit again afterwards."
    )
    return earlier


def _taught(members: Sequence[Member], recipe: Recipe) -> Sequence[Member]:
    return members if recipe.train_on_masks else [replace(m, annotation="") for m in members]


def _with_guide(full: Bundle, learner: Learner) -> Bundle:
    """A copy of the network learns from pruned trees, so that full zoom loses nothing by it."""
    bags, train, validation = learner.bags, learner.train, learner.validation
    guide, share, reach = fit_guide(full, bags, train, validation, learner.progress)
    _log.info(
        f"On the validation slides, guided zoom encodes {share:.0%} of the patches and "
        f"reaches {reach:.0%} of the lesion."
    )
    members = (*train, *validation)
    zoomed = dict(zip(members, map(guide.choose, bags.each(members)), strict=True))
    network, temperature = learner.learn_guided(zoomed)
    card = replace(full.card, guided=GuidedZoom(guide.thresholds, share, temperature))
    return replace(full, card=card, guide=guide, guided_network=network)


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
