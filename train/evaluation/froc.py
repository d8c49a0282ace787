"""FROC, CAMELYON16's lesion-level score (Ehteshami Bejnordi et al., 2017), from drawn outlines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.slide.tree import PatchLevel

from ..calibration.conformal import ScoredSlide
from ..cohort.annotations.foci import grown_foci
from ..cohort.cohort import Cohort, CohortSlide

FALSE_POSITIVES = (0.25, 0.5, 1, 2, 4, 8)
_ISOLATED_CELLS_UM = 275
_SAMPLES_ALONG = 100


class Hits(NamedTuple):
    """One slide's hits: each lesion's best detection, -inf if none, and those outside any."""

    lesions: list[float]
    false_positives: list[float]


def evaluate_froc(
    cohort: Cohort, slides: Sequence[CohortSlide], scored: Sequence[ScoredSlide]
) -> dict[str, Any] | None:
    """The FROC over negative and fully outlined slides; None without a lesion that counts."""
    outlines = {}
    for slide in slides:
        if slide.exhaustive and (grid := cohort.lesion_grid(slide)) and grid.outline:
            outlines[slide] = grid.outline
    if not outlines:
        return None
    hits, negative = [], cohort.classes.negative
    for slide, scores in zip(slides, scored, strict=True):
        if scores.lesion is not None and (slide in outlines or slide.label == negative):
            found = detections(cohort.bag(slide).tree[-1], scores.lesion)
            hits.append(hits_of(*found, outlines.get(slide), slide.slide_mpp))
    return froc(hits)


def detections(level: PatchLevel, lesion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres, (x, y) in base pixels, and scores of the patches that no neighbour outscores."""
    grid = level.to_grid(lesion, -1.0)
    cells = level.cells[level.tissue]
    peaks = (grid == ndimage.maximum_filter(grid, 3))[tuple(cells.T)]
    return (cells[peaks, ::-1] + 0.5) * level.size_base_px, lesion[peaks]


def hits_of(
    points: np.ndarray, scores: np.ndarray, outline: BaseGeometry | None, mpp: float
) -> Hits:
    """Match detections to foci. Isolated tumour cells are neither hit nor missed."""
    best, anywhere = [], np.zeros(len(points), bool)
    for lesion in () if outline is None else grown_foci(outline, mpp):
        inside = shapely.intersects_xy(lesion, *points.T)
        anywhere |= inside
        if _major_axis(lesion) * mpp >= _ISOLATED_CELLS_UM:
            best.append(float(scores[inside].max(initial=-np.inf)))
    return Hits(best, scores[~anywhere].tolist())


def froc(hits: Sequence[Hits]) -> dict[str, Any] | None:
    """The mean sensitivity at the lowest thresholds that allow so many false positives a slide."""
    lesions = np.array([score for each in hits for score in each.lesions])
    if not lesions.size:
        return None
    wrong = sorted((score for each in hits for score in each.false_positives), reverse=True)
    allowed = (int(rate * len(hits)) for rate in FALSE_POSITIVES)
    found = [float(np.mean(lesions > (wrong[n] if n < len(wrong) else -np.inf))) for n in allowed]
    return {
        "score": float(np.mean(found)),
        "sensitivity": dict(zip(map(str, FALSE_POSITIVES), found, strict=True)),
        "lesions": len(lesions),
        "slides": len(hits),
    }


def _major_axis(shape: BaseGeometry) -> float:
    """The major axis of the ellipse with the same second moments."""
    left, top, right, bottom = shape.bounds
    steps = (np.arange(_SAMPLES_ALONG) + 0.5) / _SAMPLES_ALONG
    x, y = np.meshgrid(left + steps * (right - left), top + steps * (bottom - top))
    inside = shapely.intersects_xy(shape, x, y)
    return float(4 * np.sqrt(np.linalg.eigvalsh(np.cov(x[inside], y[inside], bias=True))[-1]))
