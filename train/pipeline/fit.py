"""The fit step: from the features of the training and validation slides to a model."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from napari_ufcmil.model.model import TrainedModel

from ..fitting.fit import fit_model
from ..fitting.inputs import FitInputs
from ..tuning.heads import TunedHeads
from .encoder import weights_to_embed


def fit(job: FitInputs, weights_file: Path | None, heads: TunedHeads | None = None) -> TrainedModel:
    """Train a model that is ready to be saved. It has a temperature, and no thresholds yet.

    If the cohort's encoder is tuned, the model gets its weights from `weights_file`. The `heads`
    that were tuned with it let the model mark unfamiliar tissue.
    """
    weights = weights_to_embed(job.cohort.pipeline.encoder, weights_file)
    model = replace(fit_model(job), encoder_weights=weights)
    return heads.added_to(model) if heads else model


def with_inherited_slides(model: TrainedModel, digests: Iterable[str]) -> TrainedModel:
    """Record further slides that the encoder has learned from, so that they never calibrate it."""
    fitted_on = tuple(sorted({*model.card.fitted_on, *digests}))
    return replace(model, card=replace(model.card, fitted_on=fitted_on))
