"""Drawn outlines: which of them are lesion, and how much of each patch they cover."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.errors import UfcmilError, some_of
from napari_ufcmil.settings import Classes

from ..recipe import Masks
from .grid import Frame, LesionGrid

UNCLASSIFIED = "unclassified"

_LESION = {"tumor", "tumour", "lesion", "cancer", "carcinoma", "metastasis", "metastases"}
_LESION |= {"_0", "_1"}  # CAMELYON16
_CUT_OUT = {"_2", "exclusion", "normal"}
_UNKNOWN = {"ignore", "ignore*", "unknown"}
_OTHER = {"stroma", "immune cells", "necrosis", "other", "region*", "tissue"}


@dataclass(frozen=True)
class Outline:
    """`shape` is in base pixels. It is a point or a line if that is what was drawn."""

    name: str
    shape: BaseGeometry


class Role(Enum):
    LESION = "lesion"
    CUT_OUT = "cut out of lesion"
    UNKNOWN = "ignored"
    OTHER = "not lesion"


def roles_of(path: Path, names: set[str], masks: Masks, classes: Classes) -> dict[str, Role]:
    """What each class of outline in one file means. A name that could mean either is an error."""
    own = [name.casefold() for name in classes.names]
    negative = set() if classes.negative is None else {own[classes.negative]}
    meanings = (
        (Role.LESION, {name.casefold() for name in masks.lesion}),
        (Role.UNKNOWN, {name.casefold() for name in masks.ignore} or _UNKNOWN),
        (Role.CUT_OUT, negative),
        (Role.LESION, set() if masks.lesion else _LESION | set(own)),
        (Role.CUT_OUT, _CUT_OUT),
        (Role.OTHER, _OTHER),
    )
    roles = {}
    for name in names:
        # QuPath's "Tumor: Positive" is a kind of "Tumor".
        spellings = {name.casefold(), name.casefold().partition(":")[0].strip()}
        if role := next((role for role, known in meanings if spellings & known), None):
            roles[name] = role
        elif masks.lesion:
            roles[name] = Role.OTHER
    if UNCLASSIFIED in names and set(roles.values()) <= {Role.CUT_OUT, Role.UNKNOWN}:
        roles.setdefault(UNCLASSIFIED, Role.LESION)
    if unclear := sorted(names - set(roles)):
        raise UfcmilError(
            f"{path}: it is unclear whether the outlines called {some_of(unclear)} are lesion. "
            f"Name all that are with --mask-lesion; this file has {some_of(sorted(names))}."
        )
    return roles


def outline_grid(
    path: Path, outlines: Sequence[Outline], roles: dict[str, Role], frame: Frame
) -> LesionGrid:
    def shapes(role: Role) -> list[BaseGeometry]:
        return [_mended(outline.shape) for outline in outlines if roles[outline.name] == role]

    # An island of lesion drawn inside a cut-out stays.
    cut_outs = shapely.STRtree(shapes(Role.CUT_OUT))
    parts = []
    for shape in shapes(Role.LESION):
        cuts = cut_outs.geometries[cut_outs.query(shape)]
        parts.append(shape - shapely.union_all(cuts[~shapely.covers(cuts, shape)]))
    lesion, image = shapely.union_all(parts), shapely.box(0, 0, *frame.size)
    if (lesion - image).area > lesion.area / 2:
        raise UfcmilError(
            f"{path}: most of its lesion lies outside the slide's {frame.size[0]} x "
            f"{frame.size[1]} px. Export the outlines from this slide, in full-resolution pixels."
        )
    clean = image - lesion - shapely.union_all(shapes(Role.UNKNOWN))
    return LesionGrid(_coverage(lesion & image, frame), _coverage(clean, frame))


def _mended(shape: BaseGeometry) -> BaseGeometry:
    """Freehand outlines cross themselves. All that they enclose counts, loops included."""
    if shape.is_valid:
        return shape
    return shapely.make_valid(shape, method="structure", keep_collapsed=False)


def _coverage(shape: BaseGeometry, frame: Frame) -> np.ndarray:
    shares, side = np.zeros(frame.shape, np.float32), frame.patch_base_px
    for row in range(frame.shape[0]):
        top, bottom = row * side, (row + 1) * side
        # A row at a time, so that no patch is cut against all of a long outline.
        strip = shape & shapely.box(0, top, frame.size[0], bottom)
        if strip.area:
            left, _, right, _ = strip.bounds
            columns = np.arange(int(left / side), min(math.ceil(right / side), frame.shape[1]))
            patches = shapely.box(columns * side, top, (columns + 1) * side, bottom)
            shares[row, columns] = shapely.area(shapely.intersection(patches, strip)) / side**2
    return shares
