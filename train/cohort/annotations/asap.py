"""Outlines from ASAP's XML."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import shapely
from defusedxml import ElementTree

from napari_ufcmil.base import limits
from napari_ufcmil.base.errors import UfcmilError

from ..spreadsheet import read_text
from .outlines import UNCLASSIFIED, Outline

_WITHOUT_AREA = {"Dot", "PointSet", "Measurement"}


def read_asap(path: Path) -> list[Outline]:
    """Read ASAP's outlines. A spline is read as the polygon through its points."""
    text = read_text(path, limits.ANNOTATION_BYTES)
    try:
        root = ElementTree.fromstring(text.lstrip())
        if root.tag != "ASAP_Annotations":
            raise ValueError(f"it starts with <{root.tag}>")
        return [_outline(annotation) for annotation in root.iter("Annotation")]
    except (ParseError, ValueError, LookupError) as error:
        raise UfcmilError(
            f"{path}: not ASAP XML with outlines ({type(error).__name__}: {error}). "
            "Save it again from ASAP, or give QuPath GeoJSON or a label image."
        ) from error


def _outline(annotation: Element) -> Outline:
    ordered = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
    points = [[_position(point.attrib[axis]) for axis in "XY"] for point in ordered]
    has_area = len(points) > 2 and annotation.get("Type") not in _WITHOUT_AREA
    group = annotation.get("PartOfGroup", "").strip()
    return Outline(
        UNCLASSIFIED if group in ("", "None") else group,
        shapely.Polygon(points) if has_area else shapely.MultiPoint(points),
    )


def _position(text: str) -> float:
    value = float(text.replace(",", "."))
    if not abs(value) < 1e9:
        raise ValueError(f"{text} is not a position in pixels")
    return value
