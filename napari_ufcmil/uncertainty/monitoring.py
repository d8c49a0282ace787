"""Watching an error rate case by case, with a rule that any number of looks cannot fool."""

import numpy as np
from scipy.special import betaincinv, logsumexp

FALSE_WARNINGS = 0.05
# The shifts that are bet on, as multiples of the promised odds of an error.
_ODDS = np.array([1.5, 2, 3, 5, 10, 20])
# Half of the stake is bet from the first case on, and half of the rest within this many cases.
_LATER_CASES = 50


def clopper_pearson(errors: int, cases: int) -> tuple[float, float]:
    """The exact 95% interval of a rate."""
    low = betaincinv(errors, cases - errors + 1, 0.025) if errors else 0
    high = betaincinv(errors + 1, cases - errors, 0.975) if errors < cases else 1
    return float(low), float(high)


def log_evidence(errors: np.ndarray, rate: float) -> np.ndarray:
    """After each of `[..., cases]` booleans, the log of the evidence for a rate above `rate`.

    It mixes likelihood ratios over the size of a shift and the case at which it began. While the
    rate holds, that is a supermartingale, which ever reaches 1 / x with a chance of at most x.
    """
    ratios = errors[..., None] * np.log(_ODDS) - np.log1p(rate * (_ODDS - 1))
    since_first = ratios.cumsum(-2)
    unspent = 0.5 * _LATER_CASES / (_LATER_CASES + np.arange(errors.shape[-1]))
    stakes = np.log(-np.diff(unspent, prepend=1))[:, None]
    bets = since_first + np.logaddexp.accumulate(stakes - since_first + ratios, -2)
    return np.logaddexp(logsumexp(bets, -1, 1 / len(_ODDS)), np.log(unspent))


def warned(errors: np.ndarray, rate: float, chance: float = FALSE_WARNINGS) -> np.ndarray:
    """Whether a warning stands after each case. If the rate holds, one ever does by `chance`."""
    if not errors.size:
        return errors.astype(bool)
    return np.logical_or.accumulate(log_evidence(errors, rate) >= -np.log(chance), -1)
