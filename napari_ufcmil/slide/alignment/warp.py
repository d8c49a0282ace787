"""How one piece of tissue has moved from one section to the other."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

_INVERSE_PX, _MOST_STEPS = 1e-3, 60
_FULL_STEPS = 6


@dataclass(frozen=True, eq=False)
class Warp:
    """A smooth bend and then an affine map; or, if `backwards`, the inverse of the two.

    Attributes:
        matrix: The affine map, 3 by 3.
        shifts: `[2, rows, columns]`: the bend in x and y, at the nodes of a grid that starts at
            `corner` and has steps of `spacing`. Beyond the grid, it stays as it is at the edge.
        pins: `[K, 4]`: the x and y of each further bump, and its height in x and y. A bump fades
            over the distance `reach`.
    """

    matrix: np.ndarray
    shifts: np.ndarray = field(default_factory=lambda: np.zeros((2, 1, 1)))
    corner: tuple[float, float] = (0.0, 0.0)
    spacing: float = 1.0
    pins: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    reach: float = 1.0
    backwards: bool = False

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if self.backwards:
            return self._unbent(transformed(np.linalg.inv(self.matrix), points))
        return transformed(self.matrix, points + self.bend(points))

    def inverse(self) -> Self:
        return replace(self, backwards=not self.backwards)

    def bend(self, points: np.ndarray) -> np.ndarray:
        """How far each point is shifted before the affine map."""
        nodes = ((points - self.corner) / self.spacing).T[::-1]
        shift = np.column_stack(
            [ndimage.map_coordinates(each, nodes, float, 1, "nearest") for each in self.shifts]
        )
        if len(self.pins):
            shift += bumps(points, self.pins[:, :2], self.reach) @ self.pins[:, 2:]
        return shift

    def similarity_at(self, points: np.ndarray) -> np.ndarray:
        """The turn, flip, scale and shift that best stand for the warp at these points."""
        few = points[:: len(points) // 100 + 1]
        return fit_similarity(few, self(few), is_flip(self.matrix))

    def straightened(self, points: np.ndarray) -> Self:
        """The same forward warp, with all that is affine about it at these points in its matrix."""
        ones = np.ones((len(points), 1))
        inner = np.eye(3)
        inner[:2] += np.linalg.lstsq(np.hstack([points, ones]), self.bend(points))[0].T
        nodes = np.argwhere(np.ones(self.shifts.shape[1:]))[:, ::-1] * self.spacing + self.corner
        shifts = transformed(np.linalg.inv(inner), nodes + self.bend(nodes)) - nodes
        return replace(self, matrix=self.matrix @ inner, shifts=shifts.T.reshape(self.shifts.shape))

    def between(self, source: np.ndarray, target: np.ndarray) -> Self:
        """The same unpinned warp in other units, to which two matrices scale and shift its ends."""
        if self.backwards:
            return self.inverse().between(target, source).inverse()
        scale, (x, y) = float(source[0, 0]), transformed(source, np.array(self.corner)).tolist()
        return replace(
            self,
            matrix=target @ self.matrix @ np.linalg.inv(source),
            shifts=(self.shifts * scale).astype(np.float32),
            corner=(x, y),
            spacing=float(self.spacing * scale),
        )

    def _unbent(self, bent: np.ndarray) -> np.ndarray:
        points = bent.copy()
        for step in range(_MOST_STEPS):
            error = points + self.bend(points) - bent
            if not (np.abs(error) > _INVERSE_PX).any():
                break
            # Full steps overshoot where the tissue is stretched to twice its length.
            points -= error if step < _FULL_STEPS else error / 2
        return points


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def bumps(points: np.ndarray, centres: np.ndarray, reach: float) -> np.ndarray:
    """`[N, K]`: the height of a smooth bump (a Matérn kernel) about each centre, at each point."""
    distance = cdist(points, centres) / reach
    return (1 + distance) * np.exp(-distance)


def similarity(factor: complex, flip: bool, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The matrix that flips y if asked, multiplies x + iy by `factor`, and joins the two points."""
    matrix = np.eye(3)
    matrix[:2, :2] = [[factor.real, -factor.imag], [factor.imag, factor.real]]
    matrix[:2, 1] *= -1 if flip else 1
    matrix[:2, 2] = target - matrix[:2, :2] @ source
    return matrix


def fit_similarity(source: np.ndarray, target: np.ndarray, flip: bool) -> np.ndarray:
    """The turn, scale and shift that best take points to their targets, after a flip if asked."""
    before = (source - source.mean(0)) @ [1, -1j if flip else 1j]
    after = (target - target.mean(0)) @ [1, 1j]
    factor = complex(np.vdot(before, after) / np.vdot(before, before))
    return similarity(factor, flip, source.mean(0), target.mean(0))


def scale_of(matrix: np.ndarray) -> float:
    return float(abs(np.linalg.det(matrix)) ** 0.5)


def is_flip(matrix: np.ndarray) -> bool:
    return bool(np.linalg.det(matrix) < 0)
