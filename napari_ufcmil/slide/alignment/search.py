"""Proposing how two sections may fit, from discs of tissue that look alike at any turn or size."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import fft

from ...base.progress import Progress
from .section import SectionImage, level_of, sample, step_of
from .warp import fit_similarity

STAGE = "Aligning the slides"
# A disc is described by the first few harmonics around each of its rings.
_RINGS, _HARMONICS, _RING_SAMPLES = np.arange(1, 6) / 5, (3, 5, 7, 8, 8), 24
_RING_OF, _ORDER = np.array([(r, k) for r, n in enumerate(_HARMONICS) for k in range(n)]).T
_CIRCLE = np.exp(2j * np.pi * np.arange(_RING_SAMPLES) / _RING_SAMPLES)
_TURNS = np.exp(2j * np.pi * np.arange(24) / 24)
_PIXELS_A_RADIUS, _STEPS_A_RADIUS = 5, 5
_TEXTURE_WEIGHT = 3.0
_BEST_FEW = 5
# As shares of the root of the tissue's area.
_FEW_RADII, _MANY_RADII = 1 / np.array([2.2, 3.3, 5, 7.5]), 2 ** (np.arange(9) / 3) / 10
_PART_RADII, _WHOLE_RADII = 1 / np.array([3.5, 5, 7]), 2 ** (np.arange(5) / 3) / 19


@dataclass(frozen=True)
class Discs:
    """Discs of one section. Their centres are x + iy."""

    centres: np.ndarray
    radii: np.ndarray
    looks: np.ndarray

    @classmethod
    def cover(
        cls,
        section: SectionImage,
        radii: np.ndarray,
        most: int,
        dense: bool,
        area: np.ndarray | None = None,
        fine: bool = False,
    ) -> Self:
        """Up to `most` discs of each radius, on all tissue or on the cells of an `area`.

        If `dense`, any disc of the other section has one that nearly coincides with it. If `fine`,
        they describe the detail, and not the broad shapes and shades.
        """
        centres, sizes, looks = [], [], []
        tissue = section.centres(section.cells if area is None else area)
        for radius in radii:
            spacing = radius / (_STEPS_A_RADIUS if dense else 1.5)
            while len(own := _thinned(tissue, spacing)) > most:
                spacing *= 1.15
            centres.append(own)
            sizes.append(np.full(len(own), radius))
            looks.append(_looks(section, own, radius, fine))
        return cls(*map(np.concatenate, (centres, sizes, looks)))


@dataclass(frozen=True)
class Likenesses:
    """Pairs of discs that look alike. Positions are x + iy.

    The offset from `source`, conjugated where `flip`, times `factor` is that from `target`.
    """

    source: np.ndarray
    target: np.ndarray
    factor: np.ndarray
    flip: np.ndarray
    radius: np.ndarray
    weight: np.ndarray

    @classmethod
    def everywhere(cls, source: SectionImage, target: SectionImage, progress: Progress) -> Self:
        """Look for some discs of each section all over the other, at any scale."""
        found = []
        for one, other in ((source, target), (target, source)):
            few = Discs.cover(one, one.area**0.5 * _FEW_RADII, 30, dense=False)
            many = Discs.cover(other, other.area**0.5 * _MANY_RADII, 4000, dense=True)
            found.append(cls.between(few, many, progress))
        return found[0] + found[1].inverted()

    @classmethod
    def within(cls, part: SectionImage, whole: SectionImage, progress: Progress) -> Self:
        """Look for the texture of smaller discs, as where one section is a part of the other."""
        few = Discs.cover(part, part.area**0.5 * _PART_RADII, 24, dense=False, fine=True)
        many = Discs.cover(whole, whole.area**0.5 * _WHOLE_RADII, 10000, dense=True, fine=True)
        return cls.between(few, many, progress)

    @classmethod
    def between(cls, few: Discs, many: Discs, progress: Progress) -> Self:
        """For each of the few discs, the most alike among the many, each at a different place."""
        found, looks = [], many.looks.reshape(len(many.looks), -1).view(np.float32)
        turns = (_TURNS[:, None, None] ** -_ORDER).astype(np.complex64)
        for centre, radius, look in zip(few.centres, few.radii, few.looks, strict=True):
            progress(STAGE, 0, 0)
            poses = np.concatenate([look * turns, look.conj() * turns])
            scores = poses.reshape(len(poses), -1).view(np.float32) @ looks.T
            best, own = scores.max(0), []
            for _ in range(_BEST_FEW):
                own.append((at := best.argmax(), best[at]))
                best[np.abs(many.centres - many.centres[at]) < many.radii[at] / 2] = -1
            for rank, (at, score) in enumerate(own):
                flip, turn = divmod(scores[:, at].argmax(), len(_TURNS))
                factor = _TURNS[turn] * many.radii[at] / radius
                # A disc that looks like many places, as a straight edge does, says little.
                weight = np.log((1.01 - own[-1][1]) / (1.01 - score)) + 0.1 / (rank + 1)
                found.append((centre, many.centres[at], factor, bool(flip), radius, weight))
        return cls(*map(np.array, zip(*found, strict=True)))

    def inverted(self) -> Self:
        factor = np.where(self.flip, 1 / self.factor.conj(), 1 / self.factor)
        radius = self.radius * np.abs(self.factor)
        return type(self)(self.target, self.source, factor, self.flip, radius, self.weight)

    def __add__(self, other: Self) -> Self:
        names = (each.name for each in fields(self))
        return type(self)(*(np.append(getattr(self, n), getattr(other, n)) for n in names))

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[kept] for each in fields(self)))

    def proposals(self) -> Iterator[tuple[float, np.ndarray]]:
        """The matrices on which pairs agree, each after its support, from the best."""
        offsets = self.source - self.source[:, None]
        offsets = np.where(self.flip[:, None], offsets.conj(), offsets)
        missed = np.abs(self.target[:, None] + self.factor[:, None] * offsets - self.target)
        allowed = np.abs(self.factor) * (
            0.25 * (self.radius + self.radius[:, None]) + 0.2 * np.abs(offsets)
        )
        agree = (missed < allowed) & (np.abs(self.factor / self.factor[:, None] - 1) < 0.4)
        agree &= self.flip == self.flip[:, None]
        votes, weight = (agree & agree.T).astype(np.float32), self.weight.astype(np.float32)
        while weight.any():
            support = (votes @ weight) * (weight > 0)
            own = self.where(members := votes[support.argmax()] * weight > 0)
            weight[members] = 0
            rim = own.radius[:, None] * _CIRCLE[::6] / 2
            source = own.source[:, None] + (rim.conj() if own.flip[0] else rim)
            target = own.target[:, None] + own.factor[:, None] * rim
            yield (
                support.max(),
                fit_similarity(as_points(source.ravel()), as_points(target.ravel()), own.flip[0]),
            )


def as_points(numbers: np.ndarray) -> np.ndarray:
    return np.stack([numbers.real, numbers.imag], -1)


def _thinned(points: np.ndarray, spacing: float) -> np.ndarray:
    """The mean of the points in each square of a grid that holds a fair number, as x + iy."""
    columns, rows = (points // spacing).astype(int).T
    squares = rows * (columns.max() + 1) + columns
    counts = np.bincount(squares)
    kept = counts >= 0.3 * counts.max()
    x, y = (np.bincount(squares, each)[kept] / counts[kept] for each in points.T)
    return x + 1j * y


def _looks(section: SectionImage, centres: np.ndarray, radius: float, fine: bool) -> np.ndarray:
    """`[N, 2, harmonics]`: the outline and the texture in each disc, of length 1 together."""
    level = level_of(radius / _PIXELS_A_RADIUS)
    points = as_points(centres[:, None, None] + radius * _RINGS[:, None] * _CIRCLE)
    if fine:
        rings = sample(section.detail(level), points, step_of(level))
        rings[0] /= 2
    else:
        share, density = rings = sample(section.planes(level), points, step_of(level))
        density -= share * (density.sum((1, 2)) / (share.sum((1, 2)) + 1e-3))[:, None, None]
        share -= share.mean((1, 2), keepdims=True)
        density *= _TEXTURE_WEIGHT
    looks = fft.rfft(rings)[..., _RING_OF, _ORDER].swapaxes(0, 1)
    looks = looks * np.sqrt(_RINGS[_RING_OF] * (_ORDER + 0.5))
    length = np.linalg.norm(looks, axis=(1, 2), keepdims=True)
    return np.ascontiguousarray(looks / (length + 1e-3), np.complex64)
