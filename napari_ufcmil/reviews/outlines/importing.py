"""Importing a file of outlines into a review."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree
from shapely.affinity import translate

from ...base.errors import UfcmilError, short_list
from ...results.outlines import FLAGGED_NAME
from ...slide.slide import WholeSlide
from ..marks.strokes import Stroke, StrokeKind
from ..review import Review
from .qupath import read_qupath

# QuPath writes two decimals.
_ROUNDING_PX = 0.01


class ImportedStrokes(NamedTuple):
    """The strokes that a file adds, those that it replaces, and a message for the user."""

    added: list[Stroke]
    replaced: list[Stroke]
    note: str


def read_strokes(path: Path, slide: WholeSlide, review: Review) -> ImportedStrokes:
    """Read GeoJSON's outlines. One that came from this review and was edited replaces the old."""
    origin, image = slide.source.info.bounds_origin, shapely.box(0, 0, *slide.size)
    found, ids, unclear = [], [], set()
    for outline in read_qupath(path):
        if (kind := StrokeKind.named(outline.name)) is None:
            unclear |= set() if outline.name.startswith(FLAGGED_NAME) else {f"“{outline.name}”"}
        elif stroke := Stroke.around(kind, translate(outline.shape, *origin), outline.name):
            if not stroke.shape.intersects(image):
                raise UfcmilError(
                    f"{path}: an outline lies outside {slide.path.name}. Choose the file that was "
                    "exported from this slide, in full-resolution pixels."
                )
            found.append(stroke)
            ids.append(outline.id)
    drawn, new = {each.id: each for each in review.strokes}, _new(found, review.all_strokes)
    note = f"{path.name}: {len(new)} of its {len(found)} outlines are new or changed."
    if unclear:
        note += (
            f" Those called {short_list(sorted(unclear))} were skipped: in QuPath, give them the "
            "class Lesion, Normal or Ignore*."
        )
    return ImportedStrokes(
        [found[n] for n in new], [drawn[ids[n]] for n in new if ids[n] in drawn], note
    )


def _new(strokes: Sequence[Stroke], present: Sequence[Stroke]) -> list[int]:
    """The indices of the strokes not yet `present`. Only those of equal bounds are compared."""
    if not (strokes and present):
        return list(range(len(strokes)))
    own, others = (shapely.bounds([each.shape for each in part]) for part in (strokes, present))
    near = KDTree(others).query_ball_point(own, 2 * _ROUNDING_PX, p=np.inf)
    return [
        n for n, each in enumerate(strokes) if not any(_same(each, present[k]) for k in near[n])
    ]


def _same(one: Stroke, other: Stroke) -> bool:
    """Whether two outlines differ by no more than QuPath's rounding and its order of points."""
    alike = (one.kind, one.name) == (other.kind, other.name)
    return alike and one.shape.normalize().equals_exact(other.shape.normalize(), _ROUNDING_PX)
