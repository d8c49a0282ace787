"""Outlines from Aperio ImageScope's XML."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.results.outlines import Outline, cut, ellipse, meaningful

from .xml_file import parsed, position

ROOT_TAG = "Annotations"
_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"
_WITHOUT_AREA = ("3", "4", "5")  # arrows, rulers and counter marks


def read_imagescope(path: Path) -> list[Outline]:
    with parsed(path, ROOT_TAG, "ImageScope XML") as root:
        if root.find("Annotation/Coordinates") is not None:
            raise ValueError("it has ASAP's outlines without <ASAP_Annotations> around them")
        return [outline for layer in root.iter("Annotation") for outline in _layer(layer)]


def _layer(layer: Element) -> list[Outline]:
    """A layer's regions, without what its negative pen took out of them."""
    name = meaningful(layer.get("Name")) or _description(layer)
    unnamed = f"Layer {layer.get('Id', 1)}"
    drawn: list[Outline] = []
    holes: list[Outline] = []
    for region in layer.iter("Region"):
        own = name or meaningful(region.get("Text")) or _description(region)
        is_hole = region.get("NegativeROA", "0").lower() in ("1", "true")
        (holes if is_hole else drawn).append(Outline(own or unnamed, _shape(region)))
    if not drawn:  # a layer of nothing but holes is meant for the other layers
        return [replace(hole, name="Exclusion") for hole in holes]
    shapes = cut([each.shape for each in drawn], [hole.shape for hole in holes])
    return [replace(each, shape=shape) for each, shape in zip(drawn, shapes, strict=True)]


def _description(element: Element) -> str:
    attribute = element.find("Attributes/Attribute")
    return "" if attribute is None else meaningful(attribute.get("Value"))


def _shape(region: Element) -> BaseGeometry:
    kind = region.get("Type", _FREEHAND)
    if kind not in (_FREEHAND, _RECTANGLE, _ELLIPSE, *_WITHOUT_AREA):
        raise ValueError(f"a region is of the unknown type {kind}")
    points = np.array([[position(v.attrib[axis]) for axis in "XY"] for v in region.iter("Vertex")])
    if kind in _WITHOUT_AREA or len(points) < (3 if kind == _FREEHAND else 2):
        return shapely.MultiPoint(points)
    if kind == _FREEHAND or len(points) > 5:
        return shapely.Polygon(points)
    # An ellipse is stored as opposite corners of its box.
    low, high = points.min(0), points.max(0)
    if kind == _ELLIPSE:
        return ellipse((low + high) / 2, (high - low) / 2)
    return shapely.box(*low, *high) if len(points) == 2 else shapely.MultiPoint(points).convex_hull
