"""What the XML formats of outlines share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from napari_ufcmil.base import limits
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.text import read_text

_MALFORMED = (ParseError, ValueError, LookupError)


def root_tag(path: Path) -> str:
    """The name of a file's first element, or nothing if it is not XML."""
    try:
        _, root = next(ElementTree.iterparse(io.StringIO(_text(path)), ("start",)))
    except _MALFORMED:
        return ""
    return root.tag


@contextmanager
def parsed(path: Path, tag: str, kind: str) -> Iterator[Element]:
    """A file's root. What goes wrong while it is read becomes an error that names the file."""
    try:
        root = ElementTree.fromstring(_text(path))
        if root.tag != tag:
            raise ValueError(f"it starts with <{root.tag}>")
        yield root
    except _MALFORMED as error:
        raise UfcmilError(
            f"{path}: not {kind} with outlines ({type(error).__name__}: {error}). "
            "Save it again from its program, or give QuPath GeoJSON or a label image."
        ) from error


def position(text: str | None) -> float:
    value = float((text or "").replace(",", "."))
    if not abs(value) < 1e9:
        raise ValueError(f"{text} is not a position")
    return value


def _text(path: Path) -> str:
    return read_text(path, limits.ANNOTATION_BYTES).lstrip()
