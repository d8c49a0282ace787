"""Outlines from GeoJSON, plain or compressed: QuPath's, or another program's."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import shapely
from shapely.affinity import affine_transform
from shapely.errors import ShapelyError
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ...base import limits
from ...base.errors import UfcmilError
from ...base.text import read_bytes
from ...results.outlines import Outline, ellipse
from .class_keys import COLLECTION, names_of

Feature = dict[str, Any]

_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(OverflowError, RecursionError, ShapelyError),
    *(OSError, EOFError, RuntimeError, BadZipFile, zlib.error),
)
_CONTAINERS = ("root", "pathrootobject")
_DETECTIONS = re.compile(r"(path)?(detection|cell|tile|tma_?core)(object)?")
_MEMBERS = ("type", "id", "geometry", "properties", "bbox", "coordinates", "geometries", "crs")


def read_qupath(path: Path) -> list[Outline]:
    """Read annotations at any depth, but no detections: cells do not outline a lesion."""
    try:
        content = json.loads(_unpacked(path))
        placed = (each for each in _features(content) if each["geometry"])
        features = [each for each in placed if _kind(each) not in _CONTAINERS]
        drawn = [each for each in features if not _DETECTIONS.fullmatch(_kind(each))]
        names = names_of([each["properties"] for each in drawn])
        outlines = [
            Outline(name, _shape(each), classified, str(each["id"]) * classified)
            for each, (name, classified) in zip(drawn, names, strict=True)
        ]
    except UnicodeDecodeError as error:
        raise UfcmilError(f"{path}: is not in a Unicode encoding. Save it as UTF-8.") from error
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


def _features(content: Any) -> Iterator[Feature]:
    """Each feature, at any depth of lists, collections and children. A bare geometry is one too."""
    waiting: list[tuple[Any, Feature]] = [(content, {})]
    while waiting:
        item, collection = waiting.pop()
        if isinstance(item, list):
            waiting += [(each, collection) for each in reversed(item)]
        elif "features" in item:
            waiting.append((item["features"], _collection(item)))
        else:
            is_bare = "geometry" not in item and ("coordinates" in item or "geometries" in item)
            own = dict(item.get("properties") or {})
            children = own.pop("childObjects", None) or own.pop("children", None)
            if isinstance(children, list):
                waiting.append((children, collection))
            properties = _beside(item) | own | {COLLECTION: collection}
            geometry = item if is_bare else item["geometry"]
            yield {"id": item.get("id", ""), "geometry": geometry, "properties": properties}


def _collection(item: Feature) -> Feature:
    """What a collection says of all its features."""
    # Digital Slide Archive keeps that in the first of them.
    first: Feature = (item["features"] or [{}])[0].get("properties") or {}
    layer = first.pop("annotation") if isinstance(first.get("annotation"), dict) else {}
    name = layer.get("name") or item.get("name")
    return {"name": name} | (item.get("properties") or {})


def _beside(item: Feature) -> Feature:
    """What some programs write beside a feature's properties."""
    return {key: value for key, value in item.items() if key not in _MEMBERS}


def _kind(feature: Feature) -> str:
    properties = feature["properties"]
    # Version 0.2 of QuPath kept the kind of object in its id.
    kind = properties.get("objectType") or properties.get("object_type")
    return str(kind or (feature["id"] if str(feature["id"]).endswith("Object") else "")).casefold()


def _shape(feature: Feature) -> BaseGeometry:
    with np.errstate(invalid="ignore"):
        drawn = shapely.force_2d(shape(feature["geometry"]))
    corners = shapely.get_coordinates(drawn)
    if not (np.abs(corners) < 1e9).all():
        raise ValueError("a coordinate is not a position in pixels")
    # Digital Slide Archive writes the box around an ellipse, which may be turned.
    properties = feature["properties"]
    sized = "radius" in properties or "width" in properties
    if sized and properties.get("type") in ("circle", "ellipse") and len(corners) == 5:
        axes = np.column_stack([corners[1] - corners[0], corners[3] - corners[0]])
        return affine_transform(ellipse((0.5, 0.5), (0.5, 0.5)), [*axes.ravel(), *corners[0]])
    return drawn
