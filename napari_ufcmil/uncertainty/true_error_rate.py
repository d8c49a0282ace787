"""How far the random draw of calibration patients can move the true error rate from α."""

from typing import NamedTuple

from scipy.special import betainc, betaincinv

from .quantiles import as_fraction, conformal_rank
from .slide_rules import Support


class TrueErrorRate(NamedTuple):
    """The true error rate, which follows Beta(n + 1 - r, r) for a threshold at rank r of n."""

    support: Support
    alpha: float

    @property
    def _shape(self) -> tuple[int, int]:
        patients, tests = self.support
        rank = conformal_rank(patients, as_fraction(self.alpha) / tests)
        return patients + 1 - rank, rank

    @property
    def chance_above(self) -> float:
        """The share of calibrations in which one test errs more often than it promises."""
        return float(1 - betainc(*self._shape, self.alpha / self.support.tests))

    def limit(self, confidence: float = 0.95) -> float:
        """Return the rate that the true one stays below, with that confidence."""
        tests = self.support.tests
        return min(1.0, tests * float(betaincinv(*self._shape, 1 - (1 - confidence) / tests)))
