"""The sizes of the calibration slides, which matter as a slide's top score grows with its area."""

from dataclasses import dataclass
from typing import Literal

from ..base.errors import UfcmilError

SizeMismatch = Literal["larger", "smaller"]

_TIMES_BEYOND = 2


@dataclass(frozen=True)
class SizeRange:
    """The fewest and the most finest tissue patches of a calibration slide."""

    fewest: int
    most: int
    estimated: bool = False  # for a model of format 5, which did not record them

    def __post_init__(self) -> None:
        if not 0 < self.fewest <= self.most:
            raise UfcmilError("The calibration slides' sizes are not a range.")

    def mismatch(self, patches: int) -> SizeMismatch | None:
        """Return the side on which a slide of so many patches is over twice beyond the range."""
        if patches > _TIMES_BEYOND * self.most:
            return "larger"
        return "smaller" if _TIMES_BEYOND * patches < self.fewest else None
