"""Outlines from the NDPA files of Hamamatsu's NDP.view."""

from pathlib import Path
from xml.etree.ElementTree import Element

import shapely
from shapely.affinity import affine_transform
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.results.outlines import UNCLASSIFIED, Outline, ellipse, meaningful
from napari_ufcmil.slide.source import SourceInfo

from .xml_file import parsed, position


def read_ndpa(path: Path) -> list[Outline]:
    """Read the outlines, in nm from the glass's centre. One without a title goes by its colour."""
    outlines = []
    with parsed(path, "annotations", "Hamamatsu NDPA") as root:
        for state in root.iter("ndpviewstate"):
            if (unit := state.findtext("coordformat", "nanometers").strip()) != "nanometers":
                raise ValueError(f"its positions are in {unit}, not in nanometers")
            for drawn in state.findall("annotation"):
                name = meaningful(state.findtext("title")) or drawn.get("color", "").lower()
                outlines.append(Outline(name or UNCLASSIFIED, _shape(drawn)))
    return outlines


def in_pixels(path: Path, shape: BaseGeometry, slide: SourceInfo) -> BaseGeometry:
    """A shape in base pixels. It was drawn at the file's own scale, whatever the user's is."""
    if slide.glass_centre is None or slide.mpp_xy is None:
        raise UfcmilError(
            f"{path}: counts from the centre of the glass, and its slide does not state where that "
            "is. Use the scanner's own .ndpi file, or export the outlines as GeoJSON."
        )
    x, y = (1 / (1000 * mpp) for mpp in slide.mpp_xy)
    return affine_transform(shape, [x, 0, 0, y, *slide.glass_centre])


def _shape(drawn: Element) -> BaseGeometry:
    if drawn.get("type") == "circle":
        return ellipse(_point(drawn), [position(drawn.findtext("radius"))] * 2)
    # A rectangle is a closed freehand line. Pins, arrows and rulers have no list of points.
    points = [_point(point) for point in drawn.iterfind("pointlist/point")]
    closed = drawn.findtext("closed", "1").strip() != "0"
    return shapely.Polygon(points) if closed and len(points) > 2 else shapely.MultiPoint(points)


def _point(element: Element) -> list[float]:
    return [position(element.findtext(axis)) for axis in "xy"]
