"""Slide-level outlier detection by the Mahalanobis distance from the training patches."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.settings import SMALL_NET, SMALL_NET_STAGES, EncoderSpec
from .quantiles import conformal_threshold, patients_needed

# The share of ordinary slides, or patches, that may be called unfamiliar.
WARNING_LEVEL = 0.05
# With too few calibration patients, a slide is unfamiliar if a larger share of its patches is.
MAX_UNFAMILIAR_SHARE = 0.15
# New slides stray further than validation slides, which come from the training lab.
_MARGIN = 1.3
_SHRINKAGE = 0.01
_PATCHES_PER_SLIDE = 512


class MahalanobisReference(NamedTuple):
    """The training patches' mean, `[K]`, and whitening, `[K, K]`, over their first K features."""

    mean: np.ndarray
    whitening: np.ndarray

    def distance(self, features: np.ndarray) -> float:
        """Return the Mahalanobis distance of a slide's mean patch, from its `[N, D]` features."""
        centre = features[:, : len(self.mean)].mean(0, np.float64)
        return float(np.linalg.norm((centre - self.mean) @ self.whitening))


def distance_channels(encoder: EncoderSpec, feature_dim: int) -> int:
    """Return how many leading features the distance is computed from.

    Early stages are what blur and colour change most. A ResNet's first is a seventh of them.
    """
    if encoder.architecture == SMALL_NET:
        return sum(SMALL_NET_STAGES[:-1])
    return feature_dim // 7 if encoder.pooling == "stages" else feature_dim


def fit_reference(slides: Iterable[np.ndarray], channels: int) -> MahalanobisReference:
    """Fit to the first `channels` of each slide's `[N, D]` features. Slides count alike."""
    count, sums, products = 0, np.zeros(channels), np.zeros((channels, channels))
    for features in slides:
        sample = features[:: -(-len(features) // _PATCHES_PER_SLIDE), :channels].astype(np.float64)
        count += 1
        sums += sample.mean(0)
        products += sample.T @ sample / len(sample)
    mean = sums / count
    covariance = products / count - np.outer(mean, mean)
    variance = np.diag(covariance).clip(0)
    # Directions that hardly vary in training must not count without bound.
    covariance += np.diag(_SHRINKAGE * np.maximum(variance, 0.01 * variance.mean()) + 1e-12)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return MahalanobisReference(mean.astype(np.float32), whitening.astype(np.float32))


def limit_from_validation(validation_distances: Sequence[float]) -> float | None:
    """Return a distance that ordinary slides seldom exceed, or None from too few. No guarantee."""
    if len(validation_distances) < patients_needed(WARNING_LEVEL):
        return None
    return _MARGIN * float(max(validation_distances))


def is_unfamiliar(distance: float, calibration_distances: Sequence[float]) -> bool | None:
    """Whether p = (1 + #{dᵢ ≥ d}) / (n + 1) is at most 0.05; None if it never can be."""
    threshold = conformal_threshold(calibration_distances, WARNING_LEVEL)
    return bool(distance > threshold) if math.isfinite(threshold) else None
