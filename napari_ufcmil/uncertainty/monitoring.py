"""A sequential test of an error rate, which stays valid when it is checked after every case."""

import numpy as np
from scipy.special import betaincinv, logsumexp

FALSE_ALARM_RATE = 0.05
# The alternatives, as multiples of the promised odds of an error.
_ODDS = np.array([1.5, 2, 3, 5, 10, 20])
# The prior of when a shift begins: half at the first case, half of the rest within this many.
_LATER_CASES = 50


def clopper_pearson(errors: int, cases: int) -> tuple[float, float]:
    """Return the exact 95% interval of a rate."""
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
    not_begun = 0.5 * _LATER_CASES / (_LATER_CASES + np.arange(errors.shape[-1]))
    log_prior = np.log(-np.diff(not_begun, prepend=1))[:, None]
    shifted = since_first + np.logaddexp.accumulate(log_prior - since_first + ratios, -2)
    return np.logaddexp(logsumexp(shifted, -1, 1 / len(_ODDS)), np.log(not_begun))


def alarm_raised(errors: np.ndarray, rate: float, chance: float = FALSE_ALARM_RATE) -> np.ndarray:
    """Return whether the alarm is raised after each case. `chance` bounds a false alarm ever."""
    if not errors.size:
        return errors.astype(bool)
    return np.logical_or.accumulate(log_evidence(errors, rate) >= -np.log(chance), -1)
