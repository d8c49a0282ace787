"""Outlines from QuPath's GeoJSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.errors import ShapelyError
from shapely.geometry import shape

from napari_ufcmil.base import limits
from napari_ufcmil.base.errors import UfcmilError

from ..spreadsheet import read_text
from .outlines import UNCLASSIFIED, Outline

_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(OverflowError, RecursionError, ShapelyError),
)


def read_qupath(path: Path, bounds_origin: tuple[int, int]) -> list[Outline]:
    """Read QuPath's annotations, but no detections: cells do not outline a lesion."""
    text = read_text(path, limits.ANNOTATION_BYTES)
    try:
        content = json.loads(text)
        features = content if isinstance(content, list) else content.get("features", [content])
        outlines = [
            _outline(feature, bounds_origin) for feature in features if _is_annotation(feature)
        ]
    except _MALFORMED as error:
        raise UfcmilError(
            f"{path}: not GeoJSON with outlines ({type(error).__name__}: {error}). "
            "In QuPath, use File > Export objects as GeoJSON."
        ) from error
    if features and not outlines:
        raise UfcmilError(f"{path}: holds only detections. Export QuPath's annotations instead.")
    return outlines


def _is_annotation(feature: dict[str, Any]) -> bool:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type")
    old_detection = feature.get("id") in ("PathDetectionObject", "PathCellObject", "PathTileObject")
    return kind in (None, "annotation") and not old_detection


def _outline(feature: dict[str, Any], bounds_origin: tuple[int, int]) -> Outline:
    given = (feature.get("properties") or {}).get("classification") or {}
    name = (
        given if isinstance(given, str) else given.get("name") or ": ".join(given.get("names", ()))
    )
    with np.errstate(invalid="ignore"):
        drawn = shape(feature["geometry"])
    if not (np.abs(shapely.get_coordinates(drawn)) < 1e9).all():
        raise ValueError("a coordinate is not a position in pixels")
    # QuPath crops a slide to its scanned bounds, and counts from their corner.
    return Outline(name.strip() or UNCLASSIFIED, translate(drawn, *bounds_origin))
