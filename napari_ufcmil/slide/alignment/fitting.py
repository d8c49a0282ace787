"""Bending one piece of tissue onto the other section, from coarse to fine, and weighing the fit.

The bend has a Gaussian-process prior, and is found by Gauss-Newton steps on the sections' detail.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from .section import SectionImage, level_of, sample, step_of
from .warp import Warp, bumps, scale_of, transformed

# In a trial, a piece is first seen this many pixels across, and then twice as many at each stage.
_FIRST_PX, _TRIAL_STEPS = 20, (5, 3, 2, 1)
_TRIAL_STAGES = len(_TRIAL_STEPS)
# The nodes of the bend's grid: across a piece in a trial, and across all tissue at the end.
_TRIAL_NODES, _FINAL_NODES = 5, 18
_MOST_SAMPLES, _MOST_NODES = 40_000, 500
# The pixels that together are worth one independent sample.
_PIXELS_A_SAMPLE = 8
# The prior's spreads: of a shift and a bend, as shares of the piece's size, and of strains.
_SHIFT, _BEND, _TURN_OR_SCALE, _STRETCH = 0.3, 0.03, 0.15, 0.04
_BEND_REACH = 0.35
# Outlines agree by chance more readily than textures do, and more so the more they are bent.
_OUTLINE_AND_TEXTURE, _STRAIN_COST = np.array([1, 2]), 0.25
# A trial ends once its evidence is below this for each stage.
_HOPELESS = 3.5
_WINDOW_PX = 15


class Fit(NamedTuple):
    """A warp in the sections' pixels, and by how many standard errors, summed, the two agree."""

    warp: Warp
    evidence: float


class PieceFitter:
    """Fits the tissue in a `zone` of the source's cells, which includes the glass around it."""

    def __init__(self, source: SectionImage, target: SectionImage, zone: np.ndarray) -> None:
        self.source, self.target, self.zone = source, target, zone
        self.cells = zone & source.cells
        self.tissue = source.centres(self.cells)
        self.size = len(self.tissue) ** 0.5 * source.CELL
        self._trial_stages: dict[int, _Stage] = {}

    def trial(self, matrix: np.ndarray) -> Fit:
        """A quick and stiff fit, from a rough start."""
        warp, evidence, strain = Warp(matrix), 0.0, 0.0
        for number, level in enumerate(self._levels(matrix)[:_TRIAL_STAGES]):
            if level not in self._trial_stages:
                self._trial_stages[level] = _Stage(self, level, self.size / _TRIAL_NODES)
            warp, agreement, strain = self._trial_stages[level].run(warp, _TRIAL_STEPS[number])
            evidence += float(agreement @ _OUTLINE_AND_TEXTURE)
            if number and evidence < _HOPELESS * (number + 1):
                break
        return Fit(warp, evidence - _STRAIN_COST * strain)

    def refined(self, warp: Warp) -> Warp:
        """A close fit, from that of a trial."""
        spacing = min(self.size / _TRIAL_NODES, self.source.area**0.5 / _FINAL_NODES)
        levels = self._levels(warp.matrix)
        for level in levels[2:] or levels:
            warp = _Stage(self, level, spacing).run(warp, 3)[0]
        return warp

    def likeness(self, warp: Warp) -> np.ndarray:
        """The correlation of the two sections' textures, around each of the `tissue` points."""
        level = self._levels(warp.matrix)[:_TRIAL_STAGES][-1]
        step, other_level = step_of(level), level_of(step_of(level) * scale_of(warp.matrix))
        points, rows, columns = self.pixels(level)
        own = self.source.detail(level)[:, rows, columns]
        other = sample(self.target.detail(other_level), warp(points), step_of(other_level))
        top, left = rows.min(), columns.min()
        sums = np.zeros((3, np.ptp(rows) + 1, np.ptp(columns) + 1), np.float32)
        sums[:, rows - top, columns - left] = np.array([own * other, own**2, other**2]).sum(1)
        sums = ndimage.uniform_filter(sums, _WINDOW_PX, axes=(1, 2))
        both, first, second = sample(sums, self.tissue - np.array([left, top]) * step, step)
        return both / np.sqrt(np.abs(first * second) + 1e-6)

    def pixels(self, level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points, rows and columns of a level's pixels that are on the piece or beside it."""
        points, rows, columns, cells = self.source.near_tissue(level)
        own = self.zone.ravel()[cells]
        return points[own], rows[own], columns[own]

    def _levels(self, matrix: np.ndarray) -> list[int]:
        """From coarse to fine, as far as both sections have the detail."""
        finest = level_of(min(0.8 / scale_of(matrix), self.size / _FIRST_PX))
        return [*range(level_of(self.size / _FIRST_PX), finest, -2), finest]


class _Stage:
    """A piece's detail at one level, and the grid of nodes on which it bends."""

    def __init__(self, piece: PieceFitter, level: int, spacing: float) -> None:
        self.target, self.step, self.spacing = piece.target, step_of(level), spacing
        pixels = piece.pixels(level)
        self.points, rows, columns = (each[:: len(each) // _MOST_SAMPLES + 1] for each in pixels)
        detail = piece.source.detail(level)
        last_row, last_column = np.array(detail.shape[1:]) - 1
        self.values = detail[:, rows, columns]
        left, right = (detail[:, rows, (columns + n).clip(0, last_column)] for n in (-1, 1))
        above, below = (detail[:, (rows + n).clip(0, last_row), columns] for n in (-1, 1))
        self.slopes = np.array([right - left, below - above]) / np.float32(2 * self.step)

        self.corner = piece.tissue.min(0) - spacing
        self.shape = tuple(np.ceil(np.ptp(piece.tissue, axis=0) / spacing + 3).astype(int)[::-1])
        self.nodes = np.argwhere(np.ones(self.shape))[:, ::-1] * spacing + self.corner
        self.weights = _bilinear((self.points - self.corner) / spacing, self.shape)
        load = self.weights.sum(0)
        busiest = np.argsort(-load)[:_MOST_NODES]
        self.active = busiest[load[busiest] >= 0.03 * load.max()]
        self.spread = self.weights.T
        self.prior = _prior(self.nodes, self.active, piece.tissue.mean(0), piece.size)

    def run(self, warp: Warp, steps: int) -> tuple[Warp, np.ndarray, float]:
        """The better warp, the agreement of outlines and of textures, and the bend's energy."""
        level = level_of(self.step * scale_of(warp.matrix))
        detail, shifts = self.target.detail(level), warp.bend(self.nodes)
        prior = self.prior.reshape(2, len(self.nodes), -1)[:, self.active]

        def compare() -> tuple[np.ndarray, np.ndarray]:
            moved = transformed(warp.matrix, self.points + self.weights @ shifts)
            seen = self.target.shows(moved)
            return sample(detail, moved, step_of(level)) * seen, seen

        for _ in range(steps):
            stiffness, pull = self._data_terms(*compare())
            pull += (stiffness * shifts[self.active].T).sum(1)
            system = np.einsum("ijn,jnm->inm", stiffness, prior).reshape(pull.size, -1)
            forces = np.linalg.solve(system + np.eye(pull.size), pull.ravel())
            shifts = (self.prior @ forces).reshape(2, -1).T
        products = self.values * compare()[0]
        agreement = products.sum(1) / np.sqrt(_PIXELS_A_SAMPLE * ((products**2).sum(1) + 1))
        grid, (x, y) = shifts.T.reshape(2, *self.shape), self.corner
        bent = replace(warp, shifts=grid, corner=(x, y), spacing=self.spacing)
        return bent, agreement, float(forces @ shifts[self.active].T.ravel())

    def _data_terms(self, other: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each active node, how firmly the pictures hold it (2 by 2), and where they pull it.

        The other section is taken for a faint copy of this one plus noise. Where the copy is
        strong, the pictures decide; where the two have little in common, the prior does.
        """
        own, (x, y) = self.values * seen, self.slopes * seen
        products = [own * other, own**2, other**2, x * x, x * y, y * y]
        products += [x * own, y * own, x * other, y * other]
        sums = (self.spread @ np.concatenate(products).T).T.reshape(len(products), 2, -1)
        around = ndimage.uniform_filter(sums[:3].reshape(3, 2, *self.shape), 3, axes=(2, 3))
        sums, around = sums[..., self.active], around.reshape(3, 2, -1)[..., self.active]
        around += 0.3 * sums[:3].mean(-1, keepdims=True)
        likeness = (around[0] / np.sqrt(np.abs(around[1] * around[2]) + 1e-6)).clip(0.05, 0.9)
        trust = likeness / (1 - likeness**2) / _PIXELS_A_SAMPLE
        xx, xy, yy = (sums[3:6] * trust * likeness).sum(1)
        return np.array([[xx, xy], [xy, yy]]), ((likeness * sums[6:8] - sums[8:]) * trust).sum(1)


def _bilinear(points: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """The weight of each node of a grid, at points that are given in its steps."""
    height, width = shape
    points = points.clip(0, (width - 1.001, height - 1.001))
    (columns, rows), (x, y) = points.astype(int).T, (points % 1).T
    nodes = np.add.outer(rows * width + columns, [0, 1, width, width + 1])
    weights = np.column_stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
    starts = np.arange(len(points) + 1) * 4
    return sparse.csr_array(
        (weights.ravel().astype(np.float32), nodes.ravel(), starts), (len(points), height * width)
    )


def _prior(nodes: np.ndarray, active: np.ndarray, centre: np.ndarray, size: float) -> np.ndarray:
    """The covariance of all nodes' shifts, x and then y, with those of the active nodes."""
    offsets = (nodes - centre) @ [1, 1j]
    outer = offsets[:, None] * offsets[active].conj()
    bend = (_BEND * size) ** 2 * bumps(nodes, nodes[active], _BEND_REACH * size)
    same = (_SHIFT * size) ** 2 + (_TURN_OR_SCALE**2 + _STRETCH**2) * outer.real + bend
    across = _TURN_OR_SCALE**2 * outer.imag
    return np.block([[same, -across], [across, same]])
