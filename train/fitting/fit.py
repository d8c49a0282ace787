"""Fitting a model: its network, temperature, outlier detector and guided zoom."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch

from napari_ufcmil.base.device import on_one_core
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.card import GuidedZoom
from napari_ufcmil.model.model import TrainedModel
from napari_ufcmil.networks.baselines.settings import BaselineSettings
from napari_ufcmil.networks.catalogue import baseline_named
from napari_ufcmil.networks.paper.settings import PaperSettings
from napari_ufcmil.networks.settings import TrainableSettings
from napari_ufcmil.networks.ufcmil.settings import UfcMilSettings

from ..cohort.cohort import cohort_digest
from ..cohort.population import population_of
from .end_to_end import EndToEndTrainer
from .inputs import FitInputs, TrainingSet
from .outliers import lesion_examples, with_outlier_detector
from .temperature import fit_temperature
from .ufcmil.fit import fit_ufcmil

_log = logging.getLogger("ufcmil")
# Threads gain nothing on smaller bags, and on a busy machine they only wait for each other.
_FEW_PATCHES = 256


def fit_model(fit: FitInputs) -> TrainedModel:
    """Return a model that has all but its conformal thresholds."""
    with _training_set(fit) as data:
        model, seen = _fit_network(fit, data), (*fit.train, *fit.validation)
        card = replace(
            model.card,
            training_slides=population_of(
                fit.cohort, seen, (len(fit.cohort.bag(member).features[-1]) for member in seen)
            ),
            fitted_on=tuple(sorted(member.fingerprint for member in seen)),
            fitted_digest=cohort_digest(seen),
        )
        model = with_outlier_detector(
            replace(model, card=card), data.bags, data.train, data.validation
        )
        model = replace(model, lesion_examples=lesion_examples(model, data.bags, data.train))
        guided = card.could_be_guided and fit.settings.guided
        return _with_guided_zoom(model, data) if guided else model


def fit_network(fit: FitInputs) -> TrainedModel:
    """Return a model with only its network and temperature, which is enough for maps.

    The default network needs no validation slides for this.
    """
    with _training_set(fit) as data:
        return _fit_network(fit, data)


def _fit_network(fit: FitInputs, data: TrainingSet) -> TrainedModel:
    settings = _network_settings(fit, data)
    if isinstance(settings, UfcMilSettings):
        return fit_ufcmil(fit, data, settings)
    return EndToEndTrainer(fit, data, data.untrained(settings)).run()


def _network_settings(fit: FitInputs, data: TrainingSet) -> TrainableSettings:
    """Turn the options --architecture, --preset and --pooling into one network's own settings."""
    recipe, name = fit.settings, fit.settings.architecture
    if recipe.is_baseline:
        finest_decides = baseline_named(name).finest_decides
        return BaselineSettings(*data.shape, architecture=name, finest_decides=finest_decides)
    if recipe.preset == "paper":
        return PaperSettings(*data.shape, position=recipe.position)
    parts = recipe.parts if fit.cohort.pipeline.placed else ()
    return UfcMilSettings(*data.shape, parts=parts, pooling=recipe.pooling)


def _with_guided_zoom(model: TrainedModel, data: TrainingSet) -> TrainedModel:
    card = model.card
    zoom = GuidedZoom(1.0, card.temperature)
    guided = replace(model, card=replace(card, guided=zoom)).at_zoom(Zoom.GUIDED)
    shares, logits = [], []
    for bag in map(guided.encoded_part, data.bags.each(data.validation)):
        shares.append(bag.share_encoded)
        logits.append(card.slide_logits(guided.score(bag).level_logits))
    zoom = replace(zoom, share_encoded=float(np.mean(shares)))
    # The default network was trained on the validation slides, so it keeps its temperature.
    if not card.network.has_scaled_maps:
        labels = np.array([member.label for member in data.validation])
        zoom = replace(zoom, temperature=fit_temperature(np.array(logits), labels))
    _log.info(f"On the validation slides, guided zoom encodes {zoom.share_encoded:.0%} of patches.")
    return replace(model, card=replace(card, guided=zoom))


@contextmanager
def _training_set(fit: FitInputs) -> Iterator[TrainingSet]:
    with _reproducible(fit.settings.seed, fit.device), ExitStack() as stack:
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
