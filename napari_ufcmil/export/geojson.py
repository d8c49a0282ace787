"""Outlines of the flagged regions, for QuPath."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry import mapping

from ..files import write_text
from ..result import Result


def write_regions(path: Path, result: Result) -> None:
    collection = {"type": "FeatureCollection", "features": _flagged_regions(result)}
    write_text(path, json.dumps(collection))


def _flagged_regions(result: Result) -> list[dict[str, Any]]:
    flagged, lesion = result.flagged(), result.lesion_probability(-1)
    if flagged is None or lesion is None:
        return []
    level, slide = result.tree[-1], result.slide
    regions, count = ndimage.label(level.to_grid(flagged, False))
    region_of = regions[tuple(level.cells[level.tissue].T)]
    # QuPath crops a slide to its scanned bounds, and counts from their corner.
    boxes = np.minimum(level.boxes()[level.tissue], slide.size * 2) - slide.bounds_origin * 2
    name = result.card.mark_if_demo("UFC-MIL flagged")
    features = []
    for region in range(1, count + 1):
        inside = region_of == region
        outline = shapely.union_all(shapely.box(*boxes[inside].T)).simplify(0)
        properties = {
            "objectType": "annotation",
            "classification": {"name": name, "color": [240, 228, 66]},
            "measurements": {
                "Highest lesion probability": float(lesion[inside].max()),
                "Area mm^2": outline.area * (slide.mpp / 1000) ** 2,
            },
        }
        features.append({"type": "Feature", "geometry": mapping(outline), "properties": properties})
    return features
