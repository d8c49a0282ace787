"""Telling lymphoid tissue by its even crowd of small nuclei, whatever the stain's strength."""

import numpy as np
from scipy import ndimage

from ..slide import WholeSlide
from .glass import optical_density

COARSEST_MPP = 2.5
_MPP, _SIDE_PX = 1.0, 80
_NUCLEUS_SIGMA_PX, _NUCLEUS_PX, _GRAIN_SIGMA_PX = 2, 5, 1.5
# A nucleus must stand out by this share of the patch's darkest stain.
_LEAST_CONTRAST, _LEAST_DENSITY = 0.02, 0.05
# The limit for a patch of the usual evenness, and the weight of evenness. A logistic regression
# gave them, on patches of the atlas and of PatchCamelyon that were also blurred and restained.
_LEAST_NUCLEI_PER_MM2, _USUAL_EVENNESS, _EVENNESS_POWER = 15_000, 0.8, 4
# Red cells are as small and as crowded, but they absorb little red light beside green.
_LEAST_RED_TO_GREEN = 0.35


def lymphoid_at(slide: WholeSlide, points: np.ndarray) -> np.ndarray:
    """Whether the tissue is lymphoid around each of `[N, 2]` points in base pixels."""
    side_px = _SIDE_PX * _MPP / slide.mpp
    corners = np.minimum(points - side_px / 2, np.subtract(slide.size, side_px)).clip(0).round()
    places = [(x, y, _MPP) for x, y in corners.tolist()]
    return is_lymphoid(slide.tolerating_damage()[0].read_patches(places, (_SIDE_PX, _SIDE_PX)))


def is_lymphoid(patches: np.ndarray) -> np.ndarray:
    """Whether each of `[N, H, W, 3]` patches at 1 µm/px is crowded with lymphocytes."""
    density = optical_density(patches)
    weight = (_evenness(density[0]) / _USUAL_EVENNESS) ** _EVENNESS_POWER
    crowded = weight * _nuclei_per_mm2(density.mean(0)) >= _LEAST_NUCLEI_PER_MM2
    red, green, _ = density.mean((2, 3))
    return crowded & (red > _LEAST_RED_TO_GREEN * green)


def _nuclei_per_mm2(density: np.ndarray) -> np.ndarray:
    """Count the dark spots of a lymphocyte's size."""
    smooth = ndimage.gaussian_filter(density, _NUCLEUS_SIGMA_PX, axes=(1, 2))
    down, across = _curvatures(smooth)
    twist = np.gradient(np.gradient(smooth, axis=1), axis=2)[:, 1:-1, 1:-1]
    # The lesser principal curvature is large at a spot, and nil along a fibre or an edge.
    spots = ((down + across) / 2 - np.hypot((down - across) / 2, twist)) * _NUCLEUS_SIGMA_PX**2
    darkest = np.percentile(smooth, 95, axis=(1, 2), keepdims=True).clip(_LEAST_DENSITY)
    peaks = spots == ndimage.maximum_filter(spots, _NUCLEUS_PX, axes=(1, 2))
    return (peaks & (spots > _LEAST_CONTRAST * darkest)).mean((1, 2)) * (1000 / _MPP) ** 2


def _evenness(density: np.ndarray) -> np.ndarray:
    """Mean over root-mean-square curvature: low where nuclei are scattered, even in a blur."""
    curvature = np.add(*_curvatures(ndimage.gaussian_filter(density, _GRAIN_SIGMA_PX, axes=(1, 2))))
    return np.abs(curvature).mean((1, 2)) / np.sqrt((curvature**2).mean((1, 2)) + 1e-12)


def _curvatures(smooth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return -np.diff(smooth, 2, 1)[:, :, 1:-1], -np.diff(smooth, 2, 2)[:, 1:-1]
