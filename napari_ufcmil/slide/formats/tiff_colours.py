"""The colour space of a TIFF's JPEG and JPEG 2000 tiles."""

import numpy as np
import tifffile

from .tiff_layout import JPEG_2000
from .ycbcr import CODESTREAM, SAMPLED_TILES, Coding, Tile, undoes_its_own_colours

_JPEG = 7
# Bio-Formats uses both codes too, for RGB in a JP2 box.
_APERIO_YCBCR, _LIBVIPS = 33003, 33004
_APERIO_RGB = 33005
_NOT_APERIO = set(JPEG_2000) - {_APERIO_YCBCR, _APERIO_RGB}


def coding_of(page: tifffile.TiffPage) -> Coding | None:
    """How a page's tiles are stored; None where its tags leave no doubt."""
    if page.compression not in (_JPEG, *JPEG_2000) or page.shaped[-1] != 3:
        return None
    tiles = _some_tiles(page)
    is_ycbcr = page.photometric == tifffile.PHOTOMETRIC.YCBCR
    if tiles and page.compression in JPEG_2000:
        is_ycbcr &= not undoes_its_own_colours(tiles[0].data)
        # libvips applies JPEG 2000's own transform on top of its YCbCr.
        is_bare = tiles[0].data.startswith(CODESTREAM)
        is_ycbcr |= is_bare and page.compression in (_APERIO_YCBCR, _LIBVIPS)

    def library(data: bytes) -> np.ndarray:
        if page.compression == _JPEG:
            return page.decode(data, 0, jpegtables=page.jpegtables)[0][0]
        return tifffile.TIFF.DECOMPRESSORS[page.compression](data)

    return Coding(library, is_ycbcr, page.jpegtables, page.bitspersample).judged(tiles)


def has_colours_beyond_openslide(file: tifffile.TiffFile) -> bool:
    """Whether a converter has written an Aperio file that OpenSlide would refuse or misread."""
    return file.pages.first.compression in _NOT_APERIO or _is_misread_by_openslide(file)


def was_misread(
    file: tifffile.TiffFile, base: tifffile.TiffPage, codings: list[Coding | None]
) -> bool:
    """Whether the first release, which went by the tags, gave wrong colours and no error."""
    first = file.pages.first
    if first.is_tiled and first.description.startswith("Aperio"):
        return first.compression not in _NOT_APERIO and _is_misread_by_openslide(file)
    was_refused = (
        base.compression in JPEG_2000
        and base.photometric == tifffile.PHOTOMETRIC.YCBCR
        and (base.is_subsampled or base.compression == _LIBVIPS)
    )
    return not was_refused and any(coding and coding.misread for coding in codings)


def _is_misread_by_openslide(file: tifffile.TiffFile) -> bool:
    """Whether an Aperio file's tags, which OpenSlide goes by, belie its tiles."""
    for page in (each.aspage() for each in file.pages):
        tagged = {
            _JPEG: page.photometric == tifffile.PHOTOMETRIC.YCBCR,
            _APERIO_YCBCR: True,
            _APERIO_RGB: False,
        }.get(page.compression)
        coding = coding_of(page) if page.is_tiled and tagged is not None else None
        if coding and coding.ycbcr != tagged:
            return True
    return False


def _some_tiles(page: tifffile.TiffPage) -> list[Tile]:
    """A page's largest tiles, which show the most tissue."""
    file, (step_y, step_x) = page.parent.filehandle, page.chunks[:2]
    tiles = []
    for index in np.argsort(page.databytecounts, stable=True)[::-1][:SAMPLED_TILES].tolist():
        offset, size = page.dataoffsets[index], page.databytecounts[index]
        if size and offset + size <= file.size:
            row, column = divmod(index, -(-page.imagewidth // step_x))
            file.seek(offset)
            inside = (page.imagewidth - column * step_x, page.imagelength - row * step_y)
            tiles.append(Tile(file.read(size), *inside))
    return tiles
