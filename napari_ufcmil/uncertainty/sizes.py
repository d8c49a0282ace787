"""How large the calibration slides were. A slide's highest score grows with its area."""

from dataclasses import dataclass
from typing import Literal

from ..base.errors import UfcmilError

Misfit = Literal["larger", "smaller"]

_TIMES_BEYOND = 2


@dataclass(frozen=True)
class SizeRange:
    """The fewest and the most finest tissue patches of a calibration slide."""

    fewest: int
    most: int
    estimated: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.fewest <= self.most:
            raise UfcmilError("The calibration slides' sizes are not a range.")

    def misfit(self, patches: int) -> Misfit | None:
        """Whether a slide is more than twice beyond the range, and on which side."""
        if patches > _TIMES_BEYOND * self.most:
            return "larger"
        return "smaller" if _TIMES_BEYOND * patches < self.fewest else None
