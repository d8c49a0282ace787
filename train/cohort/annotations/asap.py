"""Outlines from ASAP's XML."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import shapely

from napari_ufcmil.base.text import plain
from napari_ufcmil.results.outlines import UNCLASSIFIED, UNGROUPED, Outline, areas

from .xml_file import parsed, position

_WITHOUT_AREA = {"Dot", "PointSet", "Measurement"}
_CAMELYON_LESION = {"_0", "_1", "tumor", "metastases"}


def read_asap(path: Path) -> list[Outline]:
    """Read ASAP's outlines. A spline is read as the polygon through its points."""
    with parsed(path, "ASAP_Annotations", "ASAP or ImageScope XML") as root:
        outlines = [_outline(annotation) for annotation in root.iter("Annotation")]
    if not any(plain(each.name) in _CAMELYON_LESION and areas(each) for each in outlines):
        return outlines
    # ASAP writes None for no group. Beside CAMELYON's groups, that is a hole in the lesion.
    return [each if each.classified else replace(each, name=UNGROUPED) for each in outlines]


def _outline(annotation: Element) -> Outline:
    ordered = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
    points = [[position(point.attrib[axis]) for axis in "XY"] for point in ordered]
    has_area = len(points) > 2 and annotation.get("Type") not in _WITHOUT_AREA
    shape = shapely.Polygon(points) if has_area else shapely.MultiPoint(points)
    group = annotation.get("PartOfGroup", "").strip()
    return Outline(UNCLASSIFIED, shape, False) if group in ("", "None") else Outline(group, shape)
