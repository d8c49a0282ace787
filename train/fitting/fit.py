"""Fitting a model: its network, a temperature, then guided zoom."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch

from napari_ufcmil.base.device import on_one_core
from napari_ufcmil.trained.bundle import Bundle
from napari_ufcmil.trained.card import GuidedZoom

from ..cohort.cohort import digest_of
from ..cohort.population import population_of
from .attention.learner import AttentionLearner
from .attention.local_heads import FIRST_STAGE
from .focal.learner import FocalLearner
from .guide import fit_guide
from .known import lesion_examples, with_known
from .learner import Fit, Learner
from .recipe import Recipe

_log = logging.getLogger("ufcmil")
# Threads gain nothing on smaller bags, and on a busy machine they only wait for each other.
_FEW_PATCHES = 256


def fit_model(fit: Fit) -> Bundle:
    """Return a model with a temperature and no thresholds. It sees no other split."""
    with _learner_of(fit) as learner:
        seen = (*fit.train, *fit.validation)
        card = replace(
            learner.bundle.card,
            temperature=learner.learn(),
            training_slides=population_of(
                fit.cohort, seen, (len(fit.cohort.bag(member).features[-1]) for member in seen)
            ),
            fitted_on=tuple(sorted(member.fingerprint for member in seen)),
            fitted_digest=digest_of(seen),
        )
        bundle = Bundle(card, learner.bundle.network)
        bundle = with_known(bundle, learner.bags, learner.train, learner.validation)
        lesion = lesion_examples(bundle, learner.bags, learner.train)
        bundle = replace(bundle, lesion_examples=lesion)
        has_lesion = any(member.label != card.classes.negative for member in fit.validation)
        guided = card.could_be_guided and has_lesion and fit.recipe.guided_epochs
        return _with_guide(bundle, learner) if guided else bundle


def fit_network(fit: Fit) -> Bundle:
    """Return a model that is good for its maps alone. It needs no validation slides."""
    with _learner_of(fit) as learner:
        learner.learn()
        return learner.bundle


def recipe_under_way(fit: Fit) -> Recipe:
    """Return the fit's recipe, or that of a checkpoint from when the default was conjunctive."""
    earlier = replace(fit.recipe, pooling="conjunctive")
    path = fit.journal.path(FIRST_STAGE, fit.key(earlier))
    if not (fit.recipe.pooling == "focal" and path and path.exists()):
        return fit.recipe
    _log.warning(
        f"{path.parent}: holds an interrupted fit with --pooling conjunctive, which is carried on. "
        "To get the default model, delete that folder, or fit again afterwards."
    )
    return earlier


def _with_guide(full: Bundle, learner: Learner) -> Bundle:
    """Add guided zoom. A copy of the network learns it, so that full zoom loses nothing."""
    guide, share, reach = fit_guide(full, learner)
    _log.info(
        f"On the validation slides, guided zoom encodes {share:.0%} of the patches and "
        f"reaches {reach:.0%} of the lesion."
    )
    members = (*learner.train, *learner.validation)
    zoomed = dict(zip(members, map(guide.choose, learner.bags.each(members)), strict=True))
    network, temperature = learner.learn_guided(zoomed)
    card = replace(full.card, guided=GuidedZoom((), share, temperature, shares=guide.shares))
    return replace(full, card=card, guide=guide, guided_network=network)


@contextmanager
def _learner_of(fit: Fit) -> Iterator[Learner]:
    with _reproducible(fit.recipe.seed, fit.device), ExitStack() as stack:
        learner = (FocalLearner if fit.recipe.pooling == "focal" else AttentionLearner)(fit)
        if learner.patches_per_slide < _FEW_PATCHES:
            stack.enter_context(on_one_core())
        yield learner


@contextmanager
def _reproducible(seed: int, device: torch.device) -> Iterator[None]:
    torch.manual_seed(seed)
    if device.type != "cuda":
        yield
        return
    # CUDA's default kernels add in no fixed order.
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)
