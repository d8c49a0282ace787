"""UDLS (Park et al.): each slide's label is smoothed by its entropy under patch dropout."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.uncertainty.probability import entropy, softmax

from .srls import min_max_scaled

_DRAWS, _DROPPED = 10, 0.1


def udls_factors(bundle: Bundle, bags: Iterable[Bag], smoothing: float, seed: int) -> np.ndarray:
    """UDLS's ε, `[slides, levels]`, which is the same at every level."""
    random, means = np.random.default_rng(seed), bundle.network.feature_mean.cpu().numpy()

    def with_dropout(bag: Bag) -> np.ndarray:
        # The mean is zero once standardised.
        features = tuple(
            np.where(random.random((len(rows), 1)) < _DROPPED, mean.astype(rows.dtype), rows)
            for rows, mean in zip(bag.features, means, strict=True)
        )
        scores = bundle.score(replace(bag, features=features))
        return softmax(bundle.card.slide_logits(scores.level_logits))

    doubt = [entropy(np.mean([with_dropout(bag) for _ in range(_DRAWS)], 0)) for bag in bags]
    return smoothing * min_max_scaled(np.array(doubt))[:, None].repeat(len(means), 1)
