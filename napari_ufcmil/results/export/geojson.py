"""Outlines for QuPath: the flagged regions, and those that a review decided on."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from shapely.affinity import translate
from shapely.geometry import mapping

from ...base.files import write_text
from ..regions import Region, flagged_regions
from ..result import Result
from ..review import Review

Feature = dict[str, Any]

_FLAGGED_COLOUR = (240, 228, 66)
# Names that `ufcmil-train --masks` takes for lesion, and for what is cut out of it.
_DECIDED = {"confirmed": ("Lesion", (213, 94, 0)), "rejected": ("Normal", (0, 114, 178))}


def write_regions(path: Path, result: Result, review: Review | None = None) -> None:
    slide, name = result.slide, result.card.mark_if_demo("UFC-MIL flagged")
    flagged, review, features = flagged_regions(result), review or Review(), []
    for number, region in enumerate(flagged, 1):
        feature = _feature(region, slide.bounds_origin, name, _FLAGGED_COLOUR)
        decision = review.decision(region)
        feature["properties"] |= {
            "name": f"Region {number}, {decision}" if decision else f"Region {number}",
            "measurements": {
                "Highest lesion probability": region.score,
                "Area mm^2": region.area_mm2(slide.mpp),
                "Extent mm": region.extent_um(slide.mpp) / 1000,
            },
        }
        features.append(feature)
    written = {region.wkt for region in flagged}
    _write(path, features + _decided(review, slide.bounds_origin, written))


def write_decisions(path: Path, review: Review, bounds_origin: tuple[int, int]) -> None:
    _write(path, _decided(review, bounds_origin))


def _decided(
    review: Review, bounds_origin: tuple[int, int], but: Container[str] = ()
) -> list[Feature]:
    return [
        _feature(region, bounds_origin, *_DECIDED[review.decision(region)])
        for region in review.decided_regions()
        if region.wkt not in but
    ]


def _feature(
    region: Region, bounds_origin: tuple[int, int], name: str, colour: tuple[int, int, int]
) -> Feature:
    # QuPath crops a slide to its scanned bounds, and counts from their corner.
    outline = translate(region.outline, -bounds_origin[0], -bounds_origin[1])
    properties = {"objectType": "annotation", "classification": {"name": name, "color": colour}}
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties}


def _write(path: Path, features: list[Feature]) -> None:
    write_text(path, json.dumps({"type": "FeatureCollection", "features": features}))
