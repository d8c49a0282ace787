"""A reader's own outlines: lesion, not lesion, and what is to be ignored."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..results.outlines import (
    CLEAN_NAMES,
    IGNORED_NAMES,
    LESION_NAMES,
    cut,
    mended,
    polygons,
    spellings,
    union,
)

# Rounding lets an outline be moved to QuPath's origin and back without a change.
_DECIMALS = 4


class Kind(StrEnum):
    """The label of the tissue inside an outline. The values are stored."""

    LESION = "lesion"
    NOT_LESION = "not lesion"
    IGNORE = "ignore"

    @classmethod
    def named(cls, name: str) -> "Kind | None":
        """The kind that another program's class stands for, if its name is a usual one."""
        kinds = zip(cls, (LESION_NAMES, CLEAN_NAMES, IGNORED_NAMES), strict=True)
        return next((kind for kind, names in kinds if spellings(name) & names), None)


# Names that QuPath and `--masks` understand, and colours for any kind of colour blindness.
CLASS_NAMES = {Kind.LESION: "Lesion", Kind.NOT_LESION: "Normal", Kind.IGNORE: "Ignore*"}
COLOURS = {Kind.LESION: "#d55e00", Kind.NOT_LESION: "#0072b2", Kind.IGNORE: "#606060"}


@dataclass(frozen=True)
class Stroke:
    """One outline, as WKT in base pixels. `name` is its class in the file that it came from."""

    kind: Kind
    wkt: str
    name: str = ""

    @classmethod
    def around(cls, kind: Kind, shape: BaseGeometry, name: str = "") -> "Stroke | None":
        """Make a valid outline of all that a shape encloses; None if that is nothing."""
        if not (shape := rounded(shape)).is_valid:
            shape = rounded(shapely.set_precision(mended(shape), 10**-_DECIMALS))
        parts = [part for part in polygons(shape) if part.area]
        if not parts:
            return None
        whole = parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)
        wkt = shapely.to_wkt(whole, rounding_precision=-1)
        return cls(kind, wkt, "" if name == CLASS_NAMES[kind] else name)

    @cached_property
    def shape(self) -> BaseGeometry:
        return shapely.from_wkt(self.wkt)

    @property
    def id(self) -> str:
        """An id that QuPath keeps while the outline is edited there."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.kind} {self.wkt}"))


def rounded(shape: BaseGeometry) -> BaseGeometry:
    return shapely.transform(shape, lambda points: np.round(points, _DECIMALS))


def areas(strokes: Iterable[Stroke]) -> dict[Kind, BaseGeometry]:
    """The area of each kind. Other outlines cut holes in the lesion that encloses them."""
    parts: dict[Kind, list[BaseGeometry]] = {kind: [] for kind in Kind}
    for stroke in strokes:
        parts[stroke.kind] += polygons(stroke.shape)
    holes = parts[Kind.NOT_LESION] + parts[Kind.IGNORE]
    lesion = union(cut(parts[Kind.LESION], holes))
    ignored = union(parts[Kind.IGNORE]) - lesion
    clean = union(parts[Kind.NOT_LESION]) - lesion - ignored
    return {Kind.LESION: lesion, Kind.NOT_LESION: clean, Kind.IGNORE: ignored}


def area_of(strokes: Iterable[Stroke], *kinds: Kind) -> BaseGeometry:
    found = areas(strokes)
    return union([found[kind] for kind in kinds])
