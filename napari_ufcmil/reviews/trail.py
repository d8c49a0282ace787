"""Where a reader has looked on a slide, and at what magnification."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..base.units import POWER_AT_1_MPP

# The magnifications that a trail tells apart. Below the first, nothing counts as seen.
POWERS = (2, 4, 10)
# A mouse wheel never hits a magnification exactly.
NEARLY = 0.9
CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
_SAMPLES = np.mgrid[-0.48:0.48:5j, -0.48:0.48:5j].reshape(2, -1).T
_FIELDS_AT_ONCE = 64


class Field(NamedTuple):
    """A view on which the reader has paused. Its centre and size are in base pixels.

    `angle` is that of its top edge, in degrees clockwise from the slide's. `downsample` is the
    base pixels per screen pixel, which stays true if the slide's scale is corrected later.
    """

    x: float
    y: float
    width: float
    height: float
    angle: float
    downsample: float

    @property
    def corners(self) -> np.ndarray:
        """`[4, 2]` (x, y), in order around it."""
        return self.points(CORNERS)

    def points(self, shares: np.ndarray) -> np.ndarray:
        """Place `[K, 2]` shares of its width and height, from its centre, on the slide."""
        across, down = (shares * (self.width, self.height)).T
        turned = (across + 1j * down) * np.exp(1j * np.radians(self.angle))
        return np.stack([turned.real + self.x, turned.imag + self.y], 1)

    def power(self, mpp: float) -> int:
        """The highest of `POWERS` that it reaches on a slide of that scale, or 0."""
        own = POWER_AT_1_MPP / (mpp * self.downsample)
        return max((each for each in POWERS if own >= NEARLY * each), default=0)


def were_seen(points: np.ndarray, trail: Iterable[Field], mpp: float, power: int) -> np.ndarray:
    """Which of `[K, 2]` points, in base pixels, lay in a field of at least that power."""
    fields = np.reshape([each for each in trail if each.power(mpp) >= power], (-1, 6))
    seen = np.zeros(len(points), bool)
    for block in np.split(fields, range(_FIELDS_AT_ONCE, len(fields), _FIELDS_AT_ONCE)):
        x, y, width, height, angle, _ = block.T
        offsets = (points[~seen] @ (1, 1j))[:, None] - (x + 1j * y)
        offsets *= np.exp(-1j * np.radians(angle))
        seen[~seen] = ((abs(offsets.real) <= width / 2) & (abs(offsets.imag) <= height / 2)).any(1)
    return seen


def adds_to(field: Field, trail: Iterable[Field], mpp: float) -> bool:
    """Whether a field shows anything at a higher power than the trail has it."""
    power = field.power(mpp)
    return bool(power) and not were_seen(field.points(_SAMPLES), trail, mpp, power).all()
