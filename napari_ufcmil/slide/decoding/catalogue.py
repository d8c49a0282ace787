"""Which decoder opens a file."""

from pathlib import Path

from ... import limits
from ...errors import SlideError
from ..source import PixelSource
from .dicom_source import DicomSource
from .image_source import ImageSource
from .openslide_source import OpenSlideSource
from .tiff_source import TiffSource

# The first that claims a file gets it.
_SOURCES = (DicomSource, OpenSlideSource, TiffSource, ImageSource)


def open_source(path: Path) -> PixelSource:
    """Its errors give the cause and the way out. The caller names the file."""
    signature = b""
    if not path.is_dir():
        with path.open("rb") as file:
            signature = file.read(4)
    kind = next((kind for kind in _SOURCES if kind.claims(path, signature)), None)
    if kind is None:
        raise SlideError(
            "not in a known slide format, or incomplete. Use a scanner format that OpenSlide "
            "reads (with its data folder, if it has one), DICOM, TIFF, OME-TIFF, JPEG or PNG."
        )
    source: PixelSource = kind(path)
    width, height = source.info.level_sizes[0]
    if not 0 < min(width, height) <= max(width, height) <= limits.SLIDE_SIDE_PX:
        source.close()
        raise SlideError(
            f"it claims {width:,} x {height:,} px, and a side may have 1 to "
            f"{limits.SLIDE_SIDE_PX:,}. Copy or export it again."
        )
    return source
