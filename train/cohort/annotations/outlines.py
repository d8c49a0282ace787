"""Decides which drawn outlines are lesion, and converts them to a `LesionGrid`."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.errors import UfcmilError, short_list
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.results.outlines import (
    CLEAN_NAMES,
    FLAGGED_NAME,
    IGNORED_NAMES,
    LESION_NAMES,
    UNCLASSIFIED,
    UNGROUPED,
    Outline,
    name_variants,
    repair_shape,
    subtract_holes,
    union,
)

from ..lesion_grid import LesionGrid, SlideGeometry
from ..options import AnnotationOptions
from .coverage import coverage
from .label_images import is_pixel_value

_LESION = LESION_NAMES | {"_0", "_1"}  # CAMELYON16
_CUT_OUT = CLEAN_NAMES | {"_2", UNGROUPED}
_OTHER = {
    "other",
    "region*",
    "tissue",
    normalise_name(FLAGGED_NAME),
    normalise_name(f"{FLAGGED_NAME} (demo model)"),
}
# Names that do not say what an outline is: layers, colours and numbers.
_NAMELESS = re.compile(rf"{UNCLASSIFIED}|Layer \d+|#[0-9a-f]{{6}}|\d+")


class OutlineRole(Enum):
    """What a class of outlines means. The values are shown to the user."""

    LESION = "lesion"
    CUT_OUT = "cut out of lesion"
    UNKNOWN = "ignored"
    UNFAMILIAR = "unfamiliar tissue"
    OTHER = "skipped"


def roles_of(
    found: Mapping[str, Path], masks: AnnotationOptions, classes: Classes
) -> dict[str, OutlineRole]:
    """Assign a role to each outline name, and raise if one is unclear.

    `found` maps each name to a file that has it. All files are judged together: an outline without
    a class is lesion only if no other name is.
    """
    own = [normalise_name(name) for name in classes.names]
    negative = set() if classes.negative is None else {own[classes.negative]}
    # A number in --mask-lesion may be meant only for label images.
    named = {
        normalise_name(word)
        for word in masks.mask_lesion
        if normalise_name(word) in found or not is_pixel_value(word)
    }
    meanings = (
        (OutlineRole.LESION, named),
        (OutlineRole.UNKNOWN, {normalise_name(word) for word in masks.mask_ignore}),
        (OutlineRole.UNKNOWN, IGNORED_NAMES if masks.uses_default_ignores else set()),
        (OutlineRole.CUT_OUT, negative),
        (OutlineRole.LESION, set() if named else _LESION | set(own)),
        (OutlineRole.CUT_OUT, _CUT_OUT),
        (OutlineRole.UNFAMILIAR, {"unfamiliar"}),
        (OutlineRole.OTHER, _OTHER | IGNORED_NAMES),
    )
    if found and (absent := named.difference(*map(name_variants, found))):
        logging.getLogger("ufcmil").warning(
            f"{masks.folder}: no outline is called {short_list(sorted(absent))}. "
            f"Check --mask-lesion against {short_list(sorted(found))}."
        )
    roles = {}
    for name in found:
        forms = [name_variants(name)]
        if not named:  # "Tumor 2" is the second tumour
            forms.append({re.sub(r"[ _#-]*\d+$", "", normalise_name(name))})
        matching = (role for each in forms for role, names in meanings if each & names)
        if role := next(matching, None):
            roles[name] = role
        elif named:
            roles[name] = OutlineRole.OTHER
    unclear = sorted(set(found) - set(roles))
    if (
        len(unclear) == 1
        and _NAMELESS.fullmatch(unclear[0])
        and OutlineRole.LESION not in roles.values()
    ):
        roles[unclear.pop()] = OutlineRole.LESION
    if unclear:
        raise UfcmilError(
            f"{found[unclear[0]]}: it is unclear whether the outlines called {unclear[0]} are "
            f"lesion. Name all that are with --mask-lesion, from: {short_list(sorted(found))}."
        )
    return roles


def lesion_of(outlines: Sequence[Outline], roles: Mapping[str, OutlineRole]) -> BaseGeometry:
    """Return the union of the lesion outlines, without the holes that other outlines cut."""
    holes = _shapes(
        outlines, roles, OutlineRole.CUT_OUT, OutlineRole.UNKNOWN, OutlineRole.UNFAMILIAR
    )
    return union(subtract_holes(_shapes(outlines, roles, OutlineRole.LESION), holes))


def outline_grid(
    path: Path,
    outlines: Sequence[Outline],
    roles: Mapping[str, OutlineRole],
    geometry: SlideGeometry,
    exhaustive: bool = True,
) -> LesionGrid:
    """Convert outlines in base pixels. Unmarked tissue is clean only if `exhaustive`."""
    lesion, image = lesion_of(outlines, roles), shapely.box(0, 0, *geometry.size)
    if (lesion - geometry.scanned).area > lesion.area / 2:
        left, top, right, bottom = geometry.scanned.bounds
        raise UfcmilError(
            f"{path}: most of its lesion lies outside the slide's scan (x {left:.0f} to "
            f"{right:.0f}, y {top:.0f} to {bottom:.0f} px). Export the outlines from this slide, "
            "in full-resolution pixels."
            + " For GeoJSON, check the origin that --mask-origin gives."
            * any(geometry.bounds_origin)
        )
    unknown, cut_out, unfamiliar = (
        union([repair_shape(shape) for shape in _shapes(outlines, roles, role)])
        for role in (OutlineRole.UNKNOWN, OutlineRole.CUT_OUT, OutlineRole.UNFAMILIAR)
    )
    clean = image if exhaustive else cut_out | unfamiliar
    grid = grid_of(lesion, clean - lesion - unknown, geometry)
    if not unfamiliar.area:
        return grid
    return replace(grid, unfamiliar=coverage((unfamiliar & image) - lesion, geometry))


def grid_of(lesion: BaseGeometry, clean: BaseGeometry, geometry: SlideGeometry) -> LesionGrid:
    """Convert the shapes of lesion and of clean tissue, in base pixels, to a grid."""
    image = shapely.box(0, 0, *geometry.size)
    on_slide = lesion & image
    return LesionGrid(coverage(on_slide, geometry), coverage(clean & image, geometry), on_slide)


def _shapes(
    outlines: Sequence[Outline], roles: Mapping[str, OutlineRole], *wanted: OutlineRole
) -> list[BaseGeometry]:
    return [outline.shape for outline in outlines if roles[outline.name] in wanted]
