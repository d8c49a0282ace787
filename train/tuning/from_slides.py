"""Reading views for tuning from the training slides, by annotations or pseudo-labels."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.errors import SlideError
from napari_ufcmil.base.progress import Progress, with_progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.tissue import find_tree
from napari_ufcmil.slide.slide import WholeSlide, open_slide
from napari_ufcmil.slide.tree import PatchTree

from ..cohort.cohort import LabelledSlide
from ..cohort.lesion_grid import LesionGrid, read_grid
from ..fitting.fit import fit_network
from ..fitting.inputs import FitInputs
from .labelled_patches import capacity
from .views import UNFAMILIAR, VIEW_SIDE, TuningView

_log = logging.getLogger("ufcmil")
_SURELY_LESION, _SURELY_CLEAN = 0.7, 0.2
_KNOWN_SHARE = 0.6  # of the tissue in a clean view, which must be known to be clean
_FEWER_UNFAMILIAR = 5  # times fewer views are drawn of unfamiliar tissue
_JPEG_SAVING, _VIEWS_PER_READ = 4, 64


def needs_pseudo_labels(slides: Sequence[LabelledSlide], classes: Classes) -> bool:
    """Whether fewer than half of some lesion class's slides are annotated."""
    return classes.negative is not None and any(
        np.mean([bool(slide.annotation) for slide in slides if slide.label == label]) < 0.5
        for label in {slide.label for slide in slides} - {classes.negative}
    )


def pseudo_label_grids(fit: FitInputs) -> dict[str, LesionGrid]:
    """Fit a first model, and return its confident patches as annotations, by slide id.

    Only positive slides without an annotation get one.
    """
    model, negative, grids = fit_network(fit), fit.cohort.classes.negative, {}
    assert negative is not None
    for slide in fit.train:
        if slide.label != negative and not slide.annotation:
            bag = fit.cohort.bag(slide)
            lesion = model.score(bag).lesion_probability(negative)
            surest = lesion >= min(_SURELY_LESION, lesion.max())  # the slide has some lesion
            sides = (surest, ~surest & (lesion < _SURELY_CLEAN))
            on_lesion, on_clean = (bag.tree[-1].to_grid(s.astype(np.float32), 0) for s in sides)
            grids[slide.slide_id] = LesionGrid(on_lesion, on_clean)
    return grids


def views_of_slides(
    slides: Sequence[LabelledSlide],
    classes: Classes,
    tiling: Tiling,
    store: Path,
    pseudo_labels: Mapping[str, LesionGrid],
    most: int,
    random: np.random.Generator,
    progress: Progress,
) -> list[TuningView]:
    """Read up to about `most` views whose class is known, at every level of the slides.

    `store` is the feature store that holds their annotations. `pseudo_labels` stand in for missing
    annotations, by slide id.
    """
    negative, side_px = classes.negative, round(VIEW_SIDE * tiling.patch_px)
    usable = [s for s in slides if negative in (None, s.label) or _grid(s, store, pseudo_labels)]
    patients = sorted({slide.patient_id for slide in usable})
    each = max(1, min(most, _JPEG_SAVING * capacity(side_px)) // (2 * max(len(usable), 1)))
    views: list[TuningView] = []
    for labelled in with_progress(usable, progress, "Reading patches"):
        patient = patients.index(labelled.patient_id)
        try:
            with open_slide(labelled.path, labelled.given_mpp) as opened:
                slide, _ = opened.as_read_for(tiling).tolerating_damage()
                tree = find_tree(slide, tiling)
                grid = _grid(labelled, store, pseudo_labels)
                grids = _masks_by_label(tree, labelled.label, negative, grid)
                for level, label in product(range(len(tree)), grids):
                    span = tiling.span(level)
                    weights = _centre_weights(grids, label, negative, tree[-1].assessed, span)
                    fewer = min(span, 2) ** 2 * (_FEWER_UNFAMILIAR if label == UNFAMILIAR else 1)
                    cells = _sample_cells(weights, math.ceil(each / fewer), span, random)
                    outline = grid.outline if grid and label not in (negative, UNFAMILIAR) else None
                    centres = _centres(cells, tree[-1].size_base_px, outline)
                    pictures = _read_views(slide, centres, tiling.mpp(level), side_px)
                    views += [TuningView.of(picture, label, level, patient) for picture in pictures]
        except SlideError as error:
            _log.warning(f"Not tuned on: {error}")
    return views


def _centres(cells: np.ndarray, side_base_px: float, outline: BaseGeometry | None) -> np.ndarray:
    """`[N, 2]` (x, y) in base pixels: each cell's middle, or that of the lesion in it."""
    corners = cells[:, ::-1] * side_base_px
    if outline is None or not outline.area:
        return corners + side_base_px / 2
    parts = [shapely.clip_by_rect(outline, *xy, *(xy + side_base_px)) for xy in corners]
    return shapely.get_coordinates(shapely.centroid(parts))


def _read_views(
    slide: WholeSlide, centres: np.ndarray, mpp: float, side_px: int
) -> Iterator[np.ndarray]:
    places = [(x, y, mpp) for x, y in (centres - side_px / 2 * mpp / slide.mpp).tolist()]
    for at in range(0, len(places), _VIEWS_PER_READ):
        yield from slide.read_patches(places[at : at + _VIEWS_PER_READ], (side_px, side_px))


def _grid(
    slide: LabelledSlide, store: Path, pseudo_labels: Mapping[str, LesionGrid]
) -> LesionGrid | None:
    if slide.annotation:
        return read_grid(store, slide.annotation)
    return pseudo_labels.get(slide.slide_id)


def _masks_by_label(
    tree: PatchTree, label: int, negative: int | None, grid: LesionGrid | None
) -> dict[int, np.ndarray]:
    """For each label that a slide has, the finest grid with True for its patches."""
    known = {label: np.ones(tree[-1].tissue.sum(), bool)}
    if grid:
        if negative not in (None, label):
            shares = grid.shares(tree, -1)
            known = {label: shares.is_lesion, negative: shares.is_clean}
        unfamiliar = grid.unfamiliar_patches(tree)
        known = {name: own & ~unfamiliar for name, own in known.items()} | {UNFAMILIAR: unfamiliar}
    return {name: tree[-1].to_grid(own, False) for name, own in known.items()}


def _centre_weights(
    grids: Mapping[int, np.ndarray], label: int, negative: int | None, tissue: np.ndarray, span: int
) -> np.ndarray:
    """Weigh the finest patches as centres of views that are `span` of them wide.

    A clean view must be clean throughout. The rim of a lesion, or a small one, weighs as much as
    it would on the coarse level's own grid.
    """

    def around(grid: np.ndarray) -> np.ndarray:
        return ndimage.convolve(grid.astype(int), np.ones((span | 1,) * 2, int), mode="constant")

    own = grids[label]
    if label == UNFAMILIAR:  # the rim of its outline is glass, or tissue that is familiar
        own = ndimage.binary_erosion(own)
    if label == negative:
        others = sum(around(grid) for name, grid in grids.items() if name != label)
        own = own & (others == 0) & (around(own) > _KNOWN_SHARE * around(tissue))
    return own / around(grids[label]).clip(1)


def _sample_cells(
    weights: np.ndarray, most: int, span: int, random: np.random.Generator
) -> np.ndarray:
    """`[N, 2]` cells, in the order of the grid. Coarse views overlap, so fewer are drawn."""
    cells = np.argwhere(weights > 0)
    if not len(cells):
        return cells
    odds = weights[weights > 0]
    count = min(most, math.ceil(len(cells) / span))
    return cells[np.sort(random.choice(len(cells), count, replace=False, p=odds / odds.sum()))]
