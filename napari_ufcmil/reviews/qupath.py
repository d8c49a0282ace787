"""Outlines from QuPath's GeoJSON, plain or compressed."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from ..base import limits
from ..base.errors import UfcmilError
from ..base.text import decoded, read_bytes
from ..results.outlines import UNCLASSIFIED, Outline, meaningful

Feature = dict[str, Any]

_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(OverflowError, RecursionError, ShapelyError),
    *(OSError, EOFError, RuntimeError, BadZipFile, zlib.error),
)
_ANNOTATIONS = (None, "annotation", "PathAnnotationObject")
_CONTAINERS = ("root", "PathRootObject")
# Version 0.2 kept the kind of object in its id.
_OLD_IDS = (
    *("PathDetectionObject", "PathCellObject", "PathTileObject"),
    *("PathRootObject", "TMACoreObject"),
)


def read_qupath(path: Path) -> list[Outline]:
    """Read QuPath's annotations at any depth, but no detections: cells do not outline a lesion."""
    try:
        content = json.loads(decoded(path, _unpacked(path)).content)
        top = content if isinstance(content, list) else content.get("features", [content])
        features = [each for each in _with_children(top) if _kind(each) not in _CONTAINERS]
        outlines = [_outline(feature) for feature in features if _kind(feature) in _ANNOTATIONS]
    except _MALFORMED as error:
        raise UfcmilError(
            f"{path}: not GeoJSON with outlines ({type(error).__name__}: {error}). "
            "In QuPath, use File > Export objects as GeoJSON."
        ) from error
    if features and not outlines:
        raise UfcmilError(f"{path}: holds only detections. Export QuPath's annotations instead.")
    return outlines


def _unpacked(path: Path) -> bytes:
    most = limits.ANNOTATION_BYTES
    data = read_bytes(path, most)
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(most + 1)
    elif data.startswith(b"PK"):
        with ZipFile(io.BytesIO(data)) as archive, archive.open(_only_member(archive)) as member:
            data = member.read(most + 1)
    if len(data) > most:
        raise UfcmilError(
            f"{path}: unpacked, it is over the limit of {most / 1e6:,.0f} MB. "
            "Export only the annotations, without detections."
        )
    return data


def _only_member(archive: ZipFile) -> str:
    members = [
        each
        for each in archive.infolist()
        if each.filename.lower().endswith("json") and not Path(each.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} GeoJSON files, not one")
    # Python unpacks the other methods without a bound.
    if members[0].compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError("it is not compressed with deflate")
    return members[0].filename


def _with_children(features: list[Feature]) -> Iterator[Feature]:
    waiting = list(reversed(features))
    while waiting:
        yield (feature := waiting.pop())
        properties = feature.get("properties") or {}
        children = properties.get("childObjects", properties.get("children"))
        if isinstance(children, list):
            waiting += reversed(children)


def _kind(feature: Feature) -> str | None:
    properties = feature.get("properties") or {}
    old = feature["id"] if feature.get("id") in _OLD_IDS else None
    return properties.get("objectType") or properties.get("object_type") or old


def _outline(feature: Feature) -> Outline:
    properties = feature.get("properties") or {}
    given = properties.get("classification") or {}
    name = (
        given if isinstance(given, str) else given.get("name") or ": ".join(given.get("names", ()))
    )
    with np.errstate(invalid="ignore"):
        drawn = shape(feature["geometry"])
    if not (np.abs(shapely.get_coordinates(drawn)) < 1e9).all():
        raise ValueError("a coordinate is not a position in pixels")
    if name.strip():
        return Outline(name.strip(), drawn, id=str(feature.get("id", "")))
    return Outline(meaningful(str(properties.get("name") or "")) or UNCLASSIFIED, drawn, False)
