"""Which of a TIFF's pages make up the slide, and whether they are brightfield."""

import math
import re
from typing import NamedTuple

import numpy as np
import tifffile

from ....base import limits
from ....base.errors import SlideError
from ...decoder import not_brightfield
from ...scale import is_plausible
from ..common.channels import Colour, rgb_order
from ..common.scenes import ImageMetadata, legacy_main_index, scan_indices
from .metadata import has_aperio_layout, ome_pixels, page_size, stated_mpp

JPEG_2000 = (33003, 33004, 33005, 34712)
_JPEG = (6, 7, *JPEG_2000)

# One page, or one for each of three planes.
Pages = list[tifffile.TiffPage]


class TiffLayout(NamedTuple):
    """Which pages of a TIFF are the slide.

    Attributes:
        levels: The largest scan's pyramid, finest first.
        others: The other images that may be scans, largest first, each with its number of planes.
        levels_in_doubt: Whether only their sizes suggest that the levels belong to this scan.
        differs_from_legacy: Whether release 8f66b44 opened another of the file's images.
    """

    levels: list[Pages]
    others: list[tuple[Pages, int]]
    levels_in_doubt: bool
    differs_from_legacy: bool


def layout_of(file: tifffile.TiffFile) -> TiffLayout:
    """Find a file's main scan and its other scans. Labels and macro images are left out."""
    first, *rest = file.series
    images = [first, *(s for s in rest if not (s.keyframe.is_reduced or s.keyframe.is_mask))]
    main, *others = (
        scan_indices([_metadata_of(file, each) for each in images]) if images[1:] else [0]
    )
    levels = _pyramid(file, images[main])
    if has_aperio_layout(levels[0][0]):  # one scan, then its thumbnail, label and macro, unnamed
        return TiffLayout(levels, [], False, False)
    # Three images that shrink by one factor are a pyramid, but two may be so by chance.
    is_pair = len(levels) == 2 and not (levels[1][0].is_reduced or levels[1][0].is_subifd)
    in_doubt = is_pair or bool(others and not file.is_ome)
    sizes = [page_size(each.keyframe) for each in images]
    legacy_main = legacy_main_index([each.name for each in images], sizes)
    unread = [_pages_and_plane_count(images[n]) for n in others]
    return TiffLayout(levels, unread, in_doubt, main != legacy_main)


def _pyramid(file: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> list[Pages]:
    base = series.keyframe
    if flaw := _why_not_brightfield(series):
        raise not_brightfield(flaw)
    if base.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SlideError(
            f"its TIFF compression ({int(base.compression)}) is unknown. "
            "Export the slide again with JPEG, JPEG 2000, LZW or Deflate compression."
        )
    if math.prod(base.chunks) * base.dtype.itemsize > limits.TIFF_BLOCK_BYTES:
        raise SlideError("stored in blocks of over 1 GB. Export it as a tiled TIFF.")
    levels = [_pages(level) for level in series.levels]
    if len(levels) == 1 and base.description.startswith("Aperio"):  # each tiled page is a level
        pages = (page.aspage() for page in file.pages)
        levels += [[page] for page in pages if _is_tiled_like(page, base)]
    elif len(levels) == 1:
        # Some writers store the reduced levels as images of their own.
        levels += [_pages(s) for s in file.series if _is_reduced_copy(s.keyframe, base)]
    whole = (level for level in levels if len(level) == len(levels[0]))
    return sorted(whole, key=lambda level: -level[0].imagewidth)


def plane_order(file: tifffile.TiffFile, page: tifffile.TiffPage) -> list[int] | None:
    """Which of three grey planes hold red, green and blue; None for an image tagged as colour."""
    if page.photometric != tifffile.PHOTOMETRIC.MINISBLACK:
        return None
    names: list[str] = []
    colours: list[Colour] = []
    if (pixels := ome_pixels(file, page)) is not None:
        channels = pixels.findall("{*}Channel")
        names = [each.get("Name") or each.get("Fluor") or "" for each in channels]
        rgba = (int(each.get("Color", -1)) % 2**32 for each in channels)
        colours = [tuple(colour.to_bytes(4)[:3]) for colour in rgba]
    elif stated := file.imagej_metadata:
        names = [label.partition("\n")[0] for label in stated.get("Labels", ())]
        colours = [tuple(table[:, -1].tolist()) for table in stated.get("LUTs", ())]
    return rgb_order(names if len(names) == 3 else [], colours)


def _pages(series: tifffile.TiffPageSeries) -> Pages:
    if not _is_three_planes(series) or series.keyframe.samplesperpixel == 3:
        return [series.keyframe]
    pages = [page.aspage() for page in series if page is not None]
    if len(pages) != 3:
        raise SlideError(
            "its three channels are not all pages of this file. Export it as one RGB OME-TIFF."
        )
    return pages


def _is_three_planes(series: tifffile.TiffPageSeries) -> bool:
    others = [(axis, n) for axis, n in zip(series.axes, series.shape, strict=True) if n > 1]
    page = series.keyframe
    return (
        [each for each in others if each[0] not in "YX"] in ([("C", 3)], [("S", 3)])
        and page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        and (page.dtype, page.bitspersample) == (np.uint8, 8)
        and not any(page.extrasamples)
    )


def _why_not_brightfield(series: tifffile.TiffPageSeries) -> str | None:
    page, kinds = series.keyframe, tifffile.PHOTOMETRIC
    if _is_three_planes(series):
        return None
    if series.size != page.imagewidth * page.imagelength * page.samplesperpixel:
        return f"it has several planes or channels ({series.axes} {series.shape})"
    if page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE):
        return "it is greyscale" if page.samplesperpixel < 3 else "its channels are not named RGB"
    if page.dtype not in (np.uint8, np.uint16) or np.min(page.bitspersample) < 8:
        return f"its samples are {page.bitspersample}-bit {page.dtype}, not 8 to 16-bit integers"
    in_rgb = page.photometric == kinds.RGB or (
        page.photometric == kinds.YCBCR and page.compression in _JPEG
    )
    if page.samplesperpixel in ((3, 4) if in_rgb else (1,) * (page.photometric == kinds.PALETTE)):
        return None
    return f"its colours are {getattr(page.photometric, 'name', page.photometric)}"


def _metadata_of(file: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> ImageMetadata:
    page = series.keyframe
    mpp = (stated_mpp(file, page) or (0,))[0]
    # A plain TIFF names a page in its tags, which on the first describe the whole file.
    tagged = f"{page.tags.valueof('PageName', '')} {page.description:.80}" if page.index else ""
    name = series.name or (tagged if series.kind == "generic" else "")
    return ImageMetadata(name, page_size(page), mpp if is_plausible(mpp) else None)


def _pages_and_plane_count(series: tifffile.TiffPageSeries) -> tuple[Pages, int]:
    """The pages of an image's first plane, and its number of focal planes and time points."""
    sides = zip(series.axes, series.shape, strict=True)
    planes = math.prod(n for axis, n in sides if axis not in "YXSC")
    pages = [page.aspage() for page in series if page] if _is_three_planes(series) else []
    return pages if len(pages) == 3 else [series.keyframe], planes


def _is_reduced_copy(page: tifffile.TiffPage, base: tifffile.TiffPage) -> bool:
    expected_height = base.imagelength * page.imagewidth / base.imagewidth
    in_proportion = abs(page.imagelength - expected_height) <= 2
    return page.is_reduced and in_proportion and _is_tiled_like(page, base)


def _is_tiled_like(page: tifffile.TiffPage, base: tifffile.TiffPage) -> bool:
    return bool(
        page.is_tiled
        and not re.search("label|macro", page.description, re.IGNORECASE)
        and page.imagewidth < base.imagewidth
        and (page.samplesperpixel, page.dtype) == (base.samplesperpixel, base.dtype)
    )
