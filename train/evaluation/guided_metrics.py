"""Metrics of guided zoom: the share of patches that it encodes, and the lesion that it reaches."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.base.units import SIZE_CLASSES, size_class
from napari_ufcmil.model.model import TrainedModel
from napari_ufcmil.slide.tissue.deposits import greatest_extent, join_patches
from napari_ufcmil.slide.tree import PatchLevel, row_runs

from ..cohort.cohort import Cohort, CohortSlide


class Lesion(NamedTuple):
    """A connected group of finest patches with lesion: its size class, and areas in patches."""

    size: str
    area: float
    area_reached: float


def evaluate_zoom(
    guided: TrainedModel, cohort: Cohort, slides: Sequence[CohortSlide]
) -> dict[str, Any]:
    """Measure guided zoom. Lesion is reached where it is encoded, whatever it then scores."""
    shares, by_slide, tiling = [], [], cohort.pipeline.tiling
    for slide in slides:
        bag = guided.encoded_part(cohort.bag(slide))
        assert bag.encoded
        shares.append(bag.share_encoded)
        if (grid := cohort.lesion_grid(slide)) and grid.lesion.any():
            found = lesions_of(grid.lesion, bag.tree[-1], bag.encoded[-1], tiling, grid.outline)
            by_slide.append(list(found))
    by_size = {
        size: [lesion for found in by_slide for lesion in found if lesion.size == size]
        for size in SIZE_CLASSES
    }
    return {
        "share_encoded": float(np.mean(shares)),
        "lesion_area_reached": float(np.mean(list(map(_share_reached, by_slide))))
        if by_slide
        else None,
        "by_lesion_size": {
            size: {
                "lesions": len(lesions),
                "reached_at_all": float(np.mean([each.area_reached > 0 for each in lesions])),
                "area_reached": _share_reached(lesions),
            }
            for size, lesions in by_size.items()
            if lesions
        },
    }


def lesions_of(
    lesion: np.ndarray,
    finest: PatchLevel,
    chosen: np.ndarray,
    tiling: Tiling,
    outline: BaseGeometry | None = None,
) -> Iterator[Lesion]:
    """Find the lesions in a finest grid of `lesion` shares, and how much of each is `chosen`.

    `chosen` is a mask over the finest tissue patches. A lesion's size is the greatest extent of
    the `outline`, in base pixels, within its patches; or else that of the patches.
    """
    side, pieces = finest.size_base_px, shapely.STRtree(shapely.get_parts(outline))
    reached = finest.to_grid(chosen, False)[: lesion.shape[0], : lesion.shape[1]]
    groups = join_patches(lesion > 0)
    for number, place in enumerate(ndimage.find_objects(groups), 1):
        areas = lesion[place] * (groups[place] == number)
        cells = row_runs(areas > 0) + (place[1].start, place[0].start) * 2
        patches = shapely.union_all(shapely.box(*(side * cells).T))
        drawn = shapely.intersection(pieces.geometries[pieces.query(patches)], patches)
        extent_px = greatest_extent(shapely.geometrycollections(drawn)) or greatest_extent(patches)
        size = size_class(extent_px / side * tiling.patch_um)
        yield Lesion(size, float(areas.sum()), float(areas[reached[place]].sum()))


def _share_reached(lesions: list[Lesion]) -> float:
    return sum(each.area_reached for each in lesions) / sum(each.area for each in lesions)
