"""Label smoothing by uncertainty: each training slide's ε under SRLS or UDLS."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.model import TrainedModel
from napari_ufcmil.uncertainty.probability import entropy, softmax

_DROPOUT_DRAWS, _DROPOUT_RATE = 10, 0.1


def srls_epsilon(
    entropies: Iterable[Sequence[np.ndarray]], smoothing: float, with_std: bool = True
) -> np.ndarray:
    """Sample- and resolution-wise label smoothing (Eq. 9): ε as `[slides, levels]`.

    `entropies` has each slide's patch entropies at each level. ε = smoothing · (mean + std) / 2,
    with both min-max scaled over the slides; or smoothing · mean, without `with_std`.
    """
    moments = np.array([[(level.mean(), level.std()) for level in slide] for slide in entropies])
    return smoothing * _min_max_scaled(moments)[..., : 1 + with_std].mean(axis=-1)


def udls_epsilon(
    model: TrainedModel, bags: Iterable[Bag], smoothing: float, seed: int
) -> np.ndarray:
    """UDLS (Park et al.): `[slides, levels]` ε, by the entropy under patch dropout."""
    random, means = np.random.default_rng(seed), model.network.feature_mean.cpu().numpy()

    def with_dropout(bag: Bag) -> np.ndarray:
        # The mean is zero once standardised.
        features = tuple(
            np.where(random.random((len(rows), 1)) < _DROPOUT_RATE, mean.astype(rows.dtype), rows)
            for rows, mean in zip(bag.features, means, strict=True)
        )
        scores = model.score(replace(bag, features=features))
        return softmax(model.card.slide_logits(scores.level_logits))

    entropies = [
        entropy(np.mean([with_dropout(bag) for _ in range(_DROPOUT_DRAWS)], 0)) for bag in bags
    ]
    return smoothing * _min_max_scaled(np.array(entropies))[:, None].repeat(len(means), 1)


def _min_max_scaled(values: np.ndarray) -> np.ndarray:
    """Scale to between 0 and 1 along the first axis. What is constant scales to 0."""
    above_lowest = values - values.min(axis=0)
    spread = above_lowest.max(axis=0)
    return np.divide(above_lowest, spread, out=np.zeros_like(values), where=spread > 0)
