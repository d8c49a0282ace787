"""Reads outlines from the XML files of ASAP, Aperio ImageScope and Hamamatsu NDP.view (NDPA)."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import ElementTree
from shapely.affinity import affine_transform
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base import limits
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.text import normalise_name, read_bytes
from napari_ufcmil.results.outlines import (
    UNCLASSIFIED,
    UNGROUPED,
    Outline,
    ellipse,
    meaningful_title,
    split_outline,
    subtract_holes,
)
from napari_ufcmil.slide.decoder import SlideMetadata

_ASAP_WITHOUT_AREA = {"Dot", "PointSet", "Measurement"}
_CAMELYON_LESION = {"_0", "_1", "tumor", "metastases"}
# ImageScope's region types. Those without an area are arrows, rulers and counter marks.
_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"
_IMAGESCOPE_WITHOUT_AREA = ("3", "4", "5")


def is_ndpa(path: Path) -> bool:
    return path.suffix.lower() == ".ndpa"


def read_xml_outlines(path: Path) -> list[Outline]:
    """Read a file's outlines: in base pixels, or for NDPA in nm from the centre of the glass."""
    if is_ndpa(path):
        kind, readers = "Hamamatsu NDPA", {"annotations": _read_ndpa}
    else:
        kind = "ASAP or ImageScope XML"
        readers = {"ASAP_Annotations": _read_asap, "Annotations": _read_imagescope}
    try:
        root = ElementTree.fromstring(read_bytes(path, limits.ANNOTATION_BYTES).lstrip())
        if root.tag not in readers:
            raise ValueError(f"it starts with <{root.tag}>")
        return readers[root.tag](root)
    except (ParseError, ValueError, LookupError) as error:
        raise UfcmilError(
            f"{path}: not {kind} with outlines ({type(error).__name__}: {error}). Save it again "
            "from its program or as UTF-8, or give QuPath GeoJSON or a label image."
        ) from error


def ndpa_to_pixels(path: Path, shape: BaseGeometry, slide: SlideMetadata) -> BaseGeometry:
    """Convert an NDPA shape to base pixels, by the slide file's own scale and not by --mpp."""
    if slide.glass_centre is None or slide.mpp_xy is None:
        raise UfcmilError(
            f"{path}: counts from the centre of the glass, and its slide does not state where that "
            "is. Use the scanner's own .ndpi file, or export the outlines as GeoJSON."
        )
    x, y = (1 / (1000 * mpp) for mpp in slide.mpp_xy)
    return affine_transform(shape, [x, 0, 0, y, *slide.glass_centre])


def _read_asap(root: Element) -> list[Outline]:
    outlines = [_asap_outline(annotation) for annotation in root.iter("Annotation")]
    if not any(
        normalise_name(each.name) in _CAMELYON_LESION and split_outline(each) for each in outlines
    ):
        return outlines
    # In a file with CAMELYON's groups, an outline without a group is a hole in the lesion.
    return [each if each.classified else replace(each, name=UNGROUPED) for each in outlines]


def _asap_outline(annotation: Element) -> Outline:
    """Read one annotation. A spline is read as the polygon through its points."""
    ordered = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
    points = [[_coordinate(point.attrib[axis]) for axis in "XY"] for point in ordered]
    has_area = len(points) > 2 and annotation.get("Type") not in _ASAP_WITHOUT_AREA
    shape = shapely.Polygon(points) if has_area else shapely.MultiPoint(points)
    group = annotation.get("PartOfGroup", "").strip()
    return Outline(UNCLASSIFIED, shape, False) if group in ("", "None") else Outline(group, shape)


def _read_imagescope(root: Element) -> list[Outline]:
    if root.find("Annotation/Coordinates") is not None:
        raise ValueError("it has ASAP's outlines without <ASAP_Annotations> around them")
    return [outline for layer in root.iter("Annotation") for outline in _imagescope_layer(layer)]


def _imagescope_layer(layer: Element) -> list[Outline]:
    """Read a layer's regions, and subtract those that were drawn with the negative pen."""
    name = meaningful_title(layer.get("Name")) or _imagescope_description(layer)
    unnamed = f"Layer {layer.get('Id', 1)}"
    drawn: list[Outline] = []
    holes: list[Outline] = []
    for region in layer.iter("Region"):
        own = name or meaningful_title(region.get("Text")) or _imagescope_description(region)
        is_hole = region.get("NegativeROA", "0").lower() in ("1", "true")
        (holes if is_hole else drawn).append(Outline(own or unnamed, _imagescope_shape(region)))
    if not drawn:  # a layer that has only holes applies to the other layers
        return [replace(hole, name="Exclusion") for hole in holes]
    shapes = subtract_holes([each.shape for each in drawn], [hole.shape for hole in holes])
    return [replace(each, shape=shape) for each, shape in zip(drawn, shapes, strict=True)]


def _imagescope_description(element: Element) -> str:
    attribute = element.find("Attributes/Attribute")
    return "" if attribute is None else meaningful_title(attribute.get("Value"))


def _imagescope_shape(region: Element) -> BaseGeometry:
    kind = region.get("Type", _FREEHAND)
    if kind not in (_FREEHAND, _RECTANGLE, _ELLIPSE, *_IMAGESCOPE_WITHOUT_AREA):
        raise ValueError(f"a region is of the unknown type {kind}")
    points = np.array(
        [[_coordinate(v.attrib[axis]) for axis in "XY"] for v in region.iter("Vertex")]
    )
    if kind in _IMAGESCOPE_WITHOUT_AREA or len(points) < (3 if kind == _FREEHAND else 2):
        return shapely.MultiPoint(points)
    if kind == _FREEHAND or len(points) > 5:
        return shapely.Polygon(points)
    # An ellipse is stored as opposite corners of its box.
    low, high = points.min(0), points.max(0)
    if kind == _ELLIPSE:
        return ellipse((low + high) / 2, (high - low) / 2)
    return shapely.box(*low, *high) if len(points) == 2 else shapely.MultiPoint(points).convex_hull


def _read_ndpa(root: Element) -> list[Outline]:
    """Read the outlines. One without a title is named by its colour."""
    outlines = []
    for state in root.iter("ndpviewstate"):
        if (unit := state.findtext("coordformat", "nanometers").strip()) != "nanometers":
            raise ValueError(f"its positions are in {unit}, not in nanometers")
        for drawn in state.findall("annotation"):
            name = meaningful_title(state.findtext("title")) or drawn.get("color", "").lower()
            outlines.append(Outline(name or UNCLASSIFIED, _ndpa_shape(drawn)))
    return outlines


def _ndpa_shape(drawn: Element) -> BaseGeometry:
    if drawn.get("type") == "circle":
        return ellipse(_ndpa_point(drawn), [_coordinate(drawn.findtext("radius"))] * 2)
    # A rectangle is a closed freehand line. Pins, arrows and rulers have no list of points.
    points = [_ndpa_point(point) for point in drawn.iterfind("pointlist/point")]
    closed = drawn.findtext("closed", "1").strip() != "0"
    return shapely.Polygon(points) if closed and len(points) > 2 else shapely.MultiPoint(points)


def _ndpa_point(element: Element) -> list[float]:
    return [_coordinate(element.findtext(axis)) for axis in "xy"]


def _coordinate(text: str | None) -> float:
    value = float((text or "").replace(",", "."))
    if not abs(value) < 1e9:
        raise ValueError(f"{text} is not a position")
    return value
