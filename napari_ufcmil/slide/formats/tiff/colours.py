"""The colour space of a TIFF's JPEG and JPEG 2000 tiles."""

import numpy as np
import tifffile

from ..common.ycbcr import (
    CODESTREAM,
    SAMPLED_TILES,
    CompressedTile,
    TileColourSpace,
    decodes_to_rgb,
)
from .layout import JPEG_2000

_JPEG = 7
# Bio-Formats uses both codes too, for RGB in a JP2 box.
_APERIO_YCBCR, _LIBVIPS = 33003, 33004
_APERIO_RGB = 33005
_NOT_APERIO = set(JPEG_2000) - {_APERIO_YCBCR, _APERIO_RGB}


def colour_space_of(page: tifffile.TiffPage) -> TileColourSpace | None:
    """The colour space of a page's tiles; None where its tags leave no doubt."""
    if page.compression not in (_JPEG, *JPEG_2000) or page.shaped[-1] != 3:
        return None
    tiles = _largest_tiles(page)
    is_ycbcr = page.photometric == tifffile.PHOTOMETRIC.YCBCR
    if tiles and page.compression in JPEG_2000:
        is_ycbcr &= not decodes_to_rgb(tiles[0].data)
        # libvips applies JPEG 2000's own transform on top of its YCbCr.
        is_bare = tiles[0].data.startswith(CODESTREAM)
        is_ycbcr |= is_bare and page.compression in (_APERIO_YCBCR, _LIBVIPS)

    def library(data: bytes) -> np.ndarray:
        if page.compression == _JPEG:
            return page.decode(data, 0, jpegtables=page.jpegtables)[0][0]
        return tifffile.TIFF.DECOMPRESSORS[page.compression](data)

    tagged = TileColourSpace(library, is_ycbcr, page.jpegtables, page.bitspersample)
    return tagged.checked_against(tiles)


def openslide_fails_on_colours(file: tifffile.TiffFile) -> bool:
    """Whether a converter has written an Aperio file that OpenSlide would refuse or misread."""
    return file.pages.first.compression in _NOT_APERIO or _is_misread_by_openslide(file)


def first_release_misread(
    file: tifffile.TiffFile, base: tifffile.TiffPage, colour_spaces: list[TileColourSpace | None]
) -> bool:
    """Whether the first release, which trusted the tags, gave wrong colours and no error."""
    first = file.pages.first
    if first.is_tiled and first.description.startswith("Aperio"):
        return first.compression not in _NOT_APERIO and _is_misread_by_openslide(file)
    was_refused = (
        base.compression in JPEG_2000
        and base.photometric == tifffile.PHOTOMETRIC.YCBCR
        and (base.is_subsampled or base.compression == _LIBVIPS)
    )
    return not was_refused and any(each and each.misread for each in colour_spaces)


def _is_misread_by_openslide(file: tifffile.TiffFile) -> bool:
    """Whether an Aperio file's tags, which OpenSlide trusts, contradict its tiles."""
    for page in (each.aspage() for each in file.pages):
        tagged = {
            _JPEG: page.photometric == tifffile.PHOTOMETRIC.YCBCR,
            _APERIO_YCBCR: True,
            _APERIO_RGB: False,
        }.get(page.compression)
        colour_space = colour_space_of(page) if page.is_tiled and tagged is not None else None
        if colour_space and colour_space.ycbcr != tagged:
            return True
    return False


def _largest_tiles(page: tifffile.TiffPage) -> list[CompressedTile]:
    """A page's largest tiles, which show the most tissue."""
    file, (step_y, step_x) = page.parent.filehandle, page.chunks[:2]
    tiles = []
    for index in np.argsort(page.databytecounts, stable=True)[::-1][:SAMPLED_TILES].tolist():
        offset, size = page.dataoffsets[index], page.databytecounts[index]
        if size and offset + size <= file.size:
            row, column = divmod(index, -(-page.imagewidth // step_x))
            file.seek(offset)
            inside = (page.imagewidth - column * step_x, page.imagelength - row * step_y)
            tiles.append(CompressedTile(file.read(size), *inside))
    return tiles
