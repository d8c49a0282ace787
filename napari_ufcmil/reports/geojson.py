"""Outlines for QuPath, and back: the flagged regions, and a reader's own."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from PIL import ImageColor
from shapely.affinity import translate
from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry

from ..base.errors import UfcmilError, some_of
from ..base.files import write_text
from ..results.outlines import FLAGGED_NAME
from ..results.regions import Region, flagged_regions
from ..results.result import Result
from ..reviews.qupath import read_qupath
from ..reviews.review import Review
from ..reviews.strokes import CLASS_NAMES, COLOURS, Kind, Stroke, area_of, rounded
from ..slide.slide import Slide

Feature = dict[str, Any]
Origin = tuple[int, int]

_FLAGGED_COLOUR = "#f0e442"


class Imported(NamedTuple):
    """What a file adds to a review, which outlines of that it replaces, and what was skipped."""

    added: list[Stroke]
    replaced: list[Stroke]
    note: str


def write_regions(
    path: Path, origin: Origin, result: Result | None, review: Review | None = None
) -> None:
    """Write the flagged regions that the reader has not judged, and all that she has marked."""
    review = review or Review()
    own = {wkt: _of_stroke(each, origin) for wkt, each in review.decided_strokes().items()}
    features = list(_flagged(result, review, own)) if result else []
    features += [*own.values(), *(_of_stroke(each, origin) for each in review.strokes)]
    write_text(path, json.dumps({"type": "FeatureCollection", "features": features}))


def read_strokes(path: Path, slide: Slide, review: Review) -> Imported:
    """Read QuPath's outlines. One that came from this review and was edited replaces the old."""
    origin, image = slide.source.info.bounds_origin, shapely.box(0, 0, *slide.size)
    drawn, known = {each.id: each for each in review.strokes}, set(review.all_strokes)
    added, replaced, unclear, found = [], [], set(), 0
    for outline in read_qupath(path):
        if (kind := Kind.named(outline.name)) is None:
            unclear |= set() if outline.name.startswith(FLAGGED_NAME) else {f"“{outline.name}”"}
        elif stroke := Stroke.around(kind, translate(outline.shape, *origin), outline.name):
            if not stroke.shape.intersects(image):
                raise UfcmilError(
                    f"{path}: an outline lies outside {slide.path.name}. Choose the file that was "
                    "exported from this slide, in full-resolution pixels."
                )
            found += 1
            if not any(_same(stroke, each) for each in known):
                added.append(stroke)
                replaced += [drawn[outline.id]] if outline.id in drawn else []
    note = f"{path.name}: {len(added)} of its {found} outlines are new or changed."
    if unclear:
        note += (
            f" Those called {some_of(sorted(unclear))} were skipped: in QuPath, give them the "
            "class Lesion, Normal or Ignore*."
        )
    return Imported(added, replaced, note)


def _same(one: Stroke, other: Stroke) -> bool:
    """Whether two outlines differ by no more than QuPath's rounding and its order of points."""
    alike = (one.kind, one.name) == (other.kind, other.name)
    return alike and one.shape.normalize().equals_exact(other.shape.normalize(), 0.01)


def _flagged(result: Result, review: Review, own: dict[str, Feature]) -> Iterator[Feature]:
    """Yield the flagged regions. One that was decided on is taken out of `own`."""
    slide, name = result.slide, result.card.mark_if_demo(FLAGGED_NAME)
    dismissed = _dismissed(result, review)
    for number, region in enumerate(flagged_regions(result), 1):
        title = f"Region {number}"
        if decision := review.decision(region):
            feature, title = own.pop(region.wkt, None), f"{title}, {decision}"
        else:
            if region.outline.intersection(dismissed).area:
                region = Region(region.outline - dismissed, region.kind, region.score)
            feature = None
            if region.outline.area:
                feature = _feature(region.outline, slide.bounds_origin, name, _FLAGGED_COLOUR)
        if feature:
            feature["properties"] |= {
                "name": title,
                "measurements": {
                    "Highest lesion probability": region.score,
                    "Area mm^2": region.area_mm2(slide.mpp),
                    "Extent mm": region.extent_um(slide.mpp) / 1000,
                },
            }
            yield feature


def _dismissed(result: Result, review: Review) -> BaseGeometry:
    """The finest patches whose centres the reader has marked as not lesion, or to be ignored."""
    area = area_of(review.all_strokes, Kind.NOT_LESION, Kind.IGNORE)
    if area.is_empty:
        return area
    boxes = result.tree[-1].boxes()
    inside = shapely.contains_xy(area, *((boxes[:, :2] + boxes[:, 2:]) / 2).T)
    return shapely.union_all(shapely.box(*boxes[inside].T))


def _of_stroke(stroke: Stroke, origin: Origin) -> Feature:
    name = stroke.name or CLASS_NAMES[stroke.kind]
    return _feature(stroke.shape, origin, name, COLOURS[stroke.kind]) | {"id": stroke.id}


def _feature(shape: BaseGeometry, origin: Origin, name: str, colour: str) -> Feature:
    # QuPath crops a slide to its scanned bounds, and counts from their corner.
    outline = rounded(translate(shape, -origin[0], -origin[1]))
    classification = {"name": name, "color": ImageColor.getrgb(colour)}
    properties = {"objectType": "annotation", "classification": classification}
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties}
