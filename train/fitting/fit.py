"""Fitting a model: its network with a temperature, what it finds familiar, and guided zoom."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch

from napari_ufcmil.base.device import on_one_core
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.card import GuidedZoom
from napari_ufcmil.model.model import Bundle

from ..cohort.cohort import digest_of
from ..cohort.population import population_of
from .known import lesion_examples, with_known
from .learner import Fit, TrainingSet
from .temperature import fit_temperature
from .ufcmil.fit import fit_ufcmil
from .whole_slides import fit_baseline, fit_paper

_log = logging.getLogger("ufcmil")
# Threads gain nothing on smaller bags, and on a busy machine they only wait for each other.
_FEW_PATCHES = 256


def fit_model(fit: Fit) -> Bundle:
    """Return a model with a temperature and no thresholds. It sees no other split."""
    with _training_set(fit) as data:
        bundle, seen = _fit_network(fit, data), (*fit.train, *fit.validation)
        card = replace(
            bundle.card,
            training_slides=population_of(
                fit.cohort, seen, (len(fit.cohort.bag(member).features[-1]) for member in seen)
            ),
            fitted_on=tuple(sorted(member.fingerprint for member in seen)),
            fitted_digest=digest_of(seen),
        )
        bundle = with_known(replace(bundle, card=card), data.bags, data.train, data.validation)
        bundle = replace(bundle, lesion_examples=lesion_examples(bundle, data.bags, data.train))
        guided = card.could_be_guided and fit.recipe.guided
        return _with_guided_zoom(bundle, data) if guided else bundle


def fit_network(fit: Fit) -> Bundle:
    """Return a model that is good for its maps alone. The default needs no validation slides."""
    with _training_set(fit) as data:
        return _fit_network(fit, data)


def _fit_network(fit: Fit, data: TrainingSet) -> Bundle:
    if fit.recipe.is_baseline:
        return fit_baseline(fit, data)
    return fit_paper(fit, data) if fit.recipe.preset == "paper" else fit_ufcmil(fit, data)


def _with_guided_zoom(bundle: Bundle, data: TrainingSet) -> Bundle:
    card = bundle.card
    zoom = GuidedZoom(1.0, card.temperature)
    guided = replace(bundle, card=replace(card, guided=zoom)).at_zoom(Zoom.GUIDED)
    shares, logits = [], []
    for bag in map(guided.seen, data.bags.each(data.validation)):
        shares.append(bag.share_encoded)
        logits.append(card.slide_logits(guided.score(bag).level_logits))
    zoom = replace(zoom, share_encoded=float(np.mean(shares)))
    # The default network has learned from the validation slides, and zooms into its own peaks.
    if not card.network.has_scaled_maps:
        labels = np.array([member.label for member in data.validation])
        zoom = replace(zoom, temperature=fit_temperature(np.array(logits), labels))
    _log.info(f"On the validation slides, guided zoom encodes {zoom.share_encoded:.0%} of patches.")
    return replace(bundle, card=replace(card, guided=zoom))


@contextmanager
def _training_set(fit: Fit) -> Iterator[TrainingSet]:
    with _reproducible(fit.recipe.seed, fit.device), ExitStack() as stack:
        data = TrainingSet(fit)
        if data.patches_per_slide < _FEW_PATCHES:
            stack.enter_context(on_one_core())
        yield data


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
