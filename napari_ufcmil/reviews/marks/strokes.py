"""A reader's own outlines: lesion, not lesion, and what is to be ignored."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ...results.outlines import (
    CLEAN_NAMES,
    IGNORED_NAMES,
    LESION_NAMES,
    name_variants,
    polygons,
    repair_shape,
    subtract_holes,
    union,
)

# Rounding lets an outline be moved to QuPath's origin and back without a change.
_DECIMALS = 4


class StrokeKind(StrEnum):
    """The label of the tissue inside an outline. The values are stored."""

    LESION = "lesion"
    NOT_LESION = "not lesion"
    IGNORE = "ignore"

    @classmethod
    def named(cls, name: str) -> "StrokeKind | None":
        """The kind that another program's class stands for, if its name is a usual one."""
        kinds = zip(cls, (LESION_NAMES, CLEAN_NAMES, IGNORED_NAMES), strict=True)
        return next((kind for kind, names in kinds if name_variants(name) & names), None)


# Names that QuPath and `--masks` understand, and colours for any kind of colour blindness.
CLASS_NAMES = {
    StrokeKind.LESION: "Lesion",
    StrokeKind.NOT_LESION: "Normal",
    StrokeKind.IGNORE: "Ignore*",
}
COLOURS = {
    StrokeKind.LESION: "#d55e00",
    StrokeKind.NOT_LESION: "#0072b2",
    StrokeKind.IGNORE: "#606060",
}


@dataclass(frozen=True)
class Stroke:
    """One outline, as WKT in base pixels. `name` is its class in the file that it came from.

    One that was `carried` from another stain names its mark there, where it was measured.
    """

    kind: StrokeKind
    wkt: str
    name: str = ""
    carried: str = ""

    @classmethod
    def around(cls, kind: StrokeKind, shape: BaseGeometry, name: str = "") -> "Stroke | None":
        """Make a valid outline of all that a shape encloses; None if that is nothing."""
        if not (shape := rounded(shape)).is_valid:
            shape = rounded(shapely.set_precision(repair_shape(shape), 10**-_DECIMALS))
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


def areas(strokes: Iterable[Stroke]) -> dict[StrokeKind, BaseGeometry]:
    """The area of each kind. Other outlines cut holes in the lesion that encloses them."""
    parts: dict[StrokeKind, list[BaseGeometry]] = {kind: [] for kind in StrokeKind}
    for stroke in strokes:
        parts[stroke.kind] += polygons(stroke.shape)
    holes = parts[StrokeKind.NOT_LESION] + parts[StrokeKind.IGNORE]
    lesion = union(subtract_holes(parts[StrokeKind.LESION], holes))
    ignored = union(parts[StrokeKind.IGNORE]) - lesion
    clean = union(parts[StrokeKind.NOT_LESION]) - lesion - ignored
    return {StrokeKind.LESION: lesion, StrokeKind.NOT_LESION: clean, StrokeKind.IGNORE: ignored}


def area_of(strokes: Iterable[Stroke], *kinds: StrokeKind) -> BaseGeometry:
    found = areas(strokes)
    return union([found[kind] for kind in kinds])
