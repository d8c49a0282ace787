"""A TIFF's size, scale and magnification, from its OME header, description or resolution tags."""

import re
from contextlib import suppress
from typing import Any

import tifffile
from defusedxml import ElementTree

from ...scale import MICRONS_PER_UNIT, is_plausible

_MICRONS_BY_TAG = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}


def page_size(page: tifffile.TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def stated_mpp(file: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[float, float] | None:
    if mpp_xy := _ome_mpp(ome_pixels(file, page)):
        return mpp_xy
    tagged, mpp = _tagged_mpp(file, page), description_value(page, "MPP")
    # A resized copy can keep the description of its original.
    is_current = f"{page.imagewidth}x{page.imagelength}" in page.description
    if mpp and (is_current or not (tagged and is_plausible(tagged[0]))):
        return mpp, mpp
    return tagged


def has_aperio_layout(page: tifffile.TiffPage) -> bool:
    """Whether a scan is described as in Aperio's files, which Motic's and others' follow."""
    return page.is_tiled and bool(re.search(r"\|\s*(AppMag|MPP)\s*=", page.description))


def description_value(page: tifffile.TiffPage, name: str) -> float | None:
    """A number from a description such as `Motic V1.0.0 ...|AppMag = 40|MPP = 0.26`."""
    found = re.search(rf"\|\s*{name}\s*=\s*(\d+(?:[.,]\d+)?)", page.description)
    return float(found[1].replace(",", ".")) if found and page.is_tiled else None


def ome_pixels(file: tifffile.TiffFile, page: tifffile.TiffPage) -> Any:
    """The OME header's element for the image of this page's size, or None."""
    with suppress(ElementTree.ParseError, TypeError, ValueError):
        for pixels in ElementTree.fromstring(file.ome_metadata or "").iterfind(".//{*}Pixels"):
            if (int(pixels.get("SizeX")), int(pixels.get("SizeY"))) == page_size(page):
                return pixels
    return None


def _ome_mpp(pixels: Any) -> tuple[float, float] | None:
    if pixels is None:
        return None
    try:
        mpp_x, mpp_y = (
            float(pixels.get(name)) * MICRONS_PER_UNIT[pixels.get(f"{name}Unit", "µm")]
            for name in ("PhysicalSizeX", "PhysicalSizeY")
        )
    except (KeyError, TypeError, ValueError):
        return None
    return mpp_x, mpp_y


def _tagged_mpp(file: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[float, float] | None:
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    microns = _MICRONS_BY_TAG.get(page.resolutionunit)
    if file.is_imagej and microns is None:
        microns = MICRONS_PER_UNIT.get(file.imagej_metadata.get("unit"))
    return (microns / page.resolution[0], microns / page.resolution[1]) if microns else None
