"""Examples for tuning from the training slides: as annotated, or as a first model is sure."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.progress import Progress, counted
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue import find_tree
from napari_ufcmil.slide.tree import PatchTree
from napari_ufcmil.uncertainty.probability import lesion_probability, softmax

from ..cohort.annotations.grid import LesionGrid, read_grid
from ..cohort.cohort import LabelledSlide
from ..fitting.fit import fit_network
from ..fitting.learner import Fit
from .examples import Examples, capacity

_log = logging.getLogger("ufcmil")
_SURELY_LESION, _SURELY_CLEAN = 0.7, 0.2


def needs_guesses(slides: Sequence[LabelledSlide], classes: Classes) -> bool:
    """Whether fewer than half of some lesion class's slides are annotated."""
    return classes.negative is not None and any(
        np.mean([bool(slide.annotation) for slide in slides if slide.label == label]) < 0.5
        for label in {slide.label for slide in slides} - {classes.negative}
    )


def guessed_grids(fit: Fit) -> dict[str, LesionGrid]:
    """Fit a first model, and by slide id annotate the positive slides where it is surest."""
    bundle, negative, grids = fit_network(fit), fit.cohort.classes.negative, {}
    assert negative is not None
    for member in fit.train:
        if member.label != negative and not member.annotation:
            bag = fit.cohort.bag(member)
            lesion = lesion_probability(softmax(bundle.score(bag).patch_logits[-1]), negative)
            surest = lesion >= min(_SURELY_LESION, lesion.max())  # the slide has some lesion
            sides = (surest, ~surest & (lesion < _SURELY_CLEAN))
            on_grid = (bag.tree[-1].to_grid(side.astype(np.float32), 0) for side in sides)
            grids[member.slide_id] = LesionGrid(next(on_grid), next(on_grid))
    return grids


def examples_from(
    slides: Sequence[LabelledSlide],
    classes: Classes,
    tiling: Tiling,
    store: Path,
    guessed: Mapping[str, LesionGrid],
    seed: int,
    progress: Progress,
) -> Examples:
    """Read finest patches whose class is known: equally many of each slide and class, at most."""
    random, negative = np.random.default_rng(seed), classes.negative
    whole = [slide for slide in slides if negative in (None, slide.label)]
    parted = [s for s in slides if s not in whole and (s.annotation or s.slide_id in guessed)]
    most = max(1, capacity(tiling.patch_px) // (len(whole) + 2 * len(parted)))
    shape = (tiling.patch_px, tiling.patch_px)
    # Rows take no memory until they are filled in.
    pixels = np.empty((most * (len(whole) + 2 * len(parted)), *shape, 3), np.uint8)
    labels: list[int] = []
    for labelled in counted([*whole, *parted], progress, "Reading patches"):
        grid = guessed.get(labelled.slide_id)
        if labelled in parted and grid is None:
            grid = read_grid(store, labelled.annotation)
        try:
            with open_slide(labelled.path, labelled.given_mpp) as opened:
                slide, _ = opened.as_read_for(tiling).salvaged()
                tree = find_tree(slide, tiling)
                corners = tree[-1].cells[tree[-1].tissue] * tree[-1].size_base_px
                for label, rows in _rows_by_label(tree, labelled.label, negative, grid).items():
                    for y, x in corners[np.sort(random.permutation(rows)[:most])].tolist():
                        pixels[len(labels)] = slide.read_patches([(x, y, tree[-1].mpp)], shape)[0]
                        labels.append(label)
        except SlideError as error:
            _log.warning(f"Not tuned on: {error}")
    for label, name in enumerate(classes.names):
        if label not in labels:
            raise UfcmilError(
                f"The training slides gave no patch of “{name}” to tune on. A patch needs over a "
                "quarter of lesion: use a smaller --patch-size, or leave out --tune."
            )
    return Examples(pixels[: len(labels)], np.array(labels))


def _rows_by_label(
    tree: PatchTree, label: int, negative: int | None, grid: LesionGrid | None
) -> dict[int, np.ndarray]:
    if grid is None or negative is None:
        return {label: np.arange(tree[-1].tissue.sum())}
    shares = grid.shares(tree, -1)
    return {label: np.flatnonzero(shares.is_lesion), negative: np.flatnonzero(shares.is_clean)}
