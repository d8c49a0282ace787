"""Cohen's κ between two sets of answers, with an interval that takes patients as the unit."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_DRAWS = 2000
# A prior, spread over all pairs of answers. Without it, a few pairs that all agree
# would give an interval of no width.
_PRIOR_PATIENTS = 2


class Kappa(NamedTuple):
    """A value of κ with its 95% interval."""

    value: float
    low: float
    high: float


def cohens_kappa(patients: Sequence[Sequence[tuple[str, str]]]) -> Kappa | None:
    """Return κ of each patient's pairs of answers, with its 95% interval by a Bayesian bootstrap.

    It is None unless two different answers occur.
    """
    names = sorted({name for pairs in patients for pair in pairs for name in pair})
    if len(names) < 2:
        return None
    cells = [(one, other) for one in names for other in names]
    kinds = Counter(tuple(map(pairs.count, cells)) for pairs in patients if pairs)
    tables, counts = map(np.array, zip(*sorted(kinds.items()), strict=True))
    value = float(_kappa((counts @ tables).reshape(len(names), -1)))
    random = np.random.default_rng(0)
    drawn = random.gamma(counts, size=(_DRAWS, len(counts))) @ tables
    pairs_each = (counts @ tables).sum() / counts.sum()
    drawn += pairs_each * random.gamma(_PRIOR_PATIENTS / len(cells), size=drawn.shape)
    low, high = np.quantile(_kappa(drawn.reshape(_DRAWS, len(names), -1)), [0.025, 0.975])
    return Kappa(value, min(float(low), value), max(float(high), value))


def _kappa(tables: np.ndarray) -> np.ndarray:
    shares = tables / tables.sum((-2, -1), keepdims=True)
    by_chance = (shares.sum(-1) * shares.sum(-2)).sum(-1)
    return (np.trace(shares, axis1=-2, axis2=-1) - by_chance) / (1 - by_chance)
