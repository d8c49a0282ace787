"""The XML files of a DeepZoom slide."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from ...base import limits


def root_of(path: Path) -> Element:
    """The root element. A ValueError says what is wrong with the file."""
    if path.stat().st_size > limits.DEEP_ZOOM_XML_BYTES:
        raise ValueError(f"it is over {limits.DEEP_ZOOM_XML_BYTES / 1e6:.0f} MB")
    try:
        return ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, LookupError) as error:  # the second is an unknown encoding
        raise ValueError(str(error)) from error
