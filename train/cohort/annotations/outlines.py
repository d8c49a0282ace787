"""Drawn outlines: which of them are lesion, and how much of each patch they cover."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.errors import UfcmilError, some_of
from napari_ufcmil.base.settings import Classes

from ..labels import plain
from ..options import Masks
from .grid import Frame, LesionGrid
from .label_images import is_value

UNCLASSIFIED = "unclassified"

_LESION = {"tumor", "tumour", "lesion", "cancer", "carcinoma", "metastasis", "metastases"}
_LESION |= {"_0", "_1"}  # CAMELYON16
_CUT_OUT = {"_2", "exclusion", "normal", "stroma", "immune cells", "necrosis"}
_UNKNOWN = {"ignore", "ignore*", "unknown"}
_OTHER = {"other", "region*", "tissue"}


@dataclass(frozen=True)
class Outline:
    """Something drawn, with its class. `shape` is in base pixels, and may be a point or a line."""

    name: str
    shape: BaseGeometry


class Role(Enum):
    LESION = "lesion"
    CUT_OUT = "cut out of lesion"
    UNKNOWN = "ignored"
    OTHER = "skipped"


def roles_of(found: Mapping[str, Path], masks: Masks, classes: Classes) -> dict[str, Role]:
    """What each class of outline means, given a file that has it. An unclear one is an error.

    All files decide together: where others say Tumor, an outline without a class may be anything.
    """
    own = [plain(name) for name in classes.names]
    negative = set() if classes.negative is None else {own[classes.negative]}
    # A number among the user's words may be meant for label images alone.
    named = {plain(word) for word in masks.mask_lesion if word in found or not is_value(word)}
    meanings = (
        (Role.LESION, named),
        (Role.UNKNOWN, {plain(word) for word in masks.mask_ignore}),
        (Role.UNKNOWN, _UNKNOWN if masks.usual_ignores else set()),
        (Role.CUT_OUT, negative),
        (Role.LESION, set() if named else _LESION | set(own)),
        (Role.CUT_OUT, _CUT_OUT),
        (Role.OTHER, _OTHER | _UNKNOWN),
    )
    if found and (absent := named.difference(*map(_spellings, found))):
        logging.getLogger("ufcmil").warning(
            f"{masks.folder}: no outline is called {some_of(sorted(absent))}. "
            f"Check --mask-lesion against {some_of(sorted(found))}."
        )
    roles = {}
    for name in found:
        if role := next((role for role, known in meanings if _spellings(name) & known), None):
            roles[name] = role
        elif named:
            roles[name] = Role.OTHER
    if UNCLASSIFIED in found and Role.LESION not in roles.values():
        roles.setdefault(UNCLASSIFIED, Role.LESION)
    if unclear := sorted(set(found) - set(roles)):
        raise UfcmilError(
            f"{found[unclear[0]]}: it is unclear whether the outlines called {unclear[0]} are "
            f"lesion. Name all that are with --mask-lesion, from: {some_of(sorted(found))}."
        )
    return roles


def areas(outline: Outline) -> list[Outline]:
    """The outline's polygons, one by one: none for a point or a line."""
    parts = shapely.get_parts(shapely.get_parts(outline.shape))
    return [Outline(outline.name, part) for part in parts if part.geom_type == "Polygon"]


def outline_grid(
    path: Path, outlines: Sequence[Outline], roles: dict[str, Role], frame: Frame
) -> LesionGrid:
    def shapes(role: Role) -> list[BaseGeometry]:
        return [_mended(outline.shape) for outline in outlines if roles[outline.name] == role]

    # An island of lesion drawn inside a cut-out, or an ignored area, stays.
    cut_outs = shapely.STRtree(shapes(Role.CUT_OUT) + shapes(Role.UNKNOWN))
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
    on_slide = lesion & image
    return LesionGrid(_coverage(on_slide, frame), _coverage(clean, frame), on_slide)


def _spellings(name: str) -> set[str]:
    # QuPath's "Tumor: Positive" is a kind of "Tumor".
    return {plain(name), plain(name.partition(":")[0])}


def _mended(shape: BaseGeometry) -> BaseGeometry:
    """Mend a freehand outline that crosses itself. All that it encloses counts, loops too."""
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
