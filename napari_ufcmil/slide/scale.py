"""Choosing a slide's µm/px from the user's value, the file's metadata or its objective."""

from dataclasses import dataclass

from ..base.errors import UfcmilError
from ..base.units import POWER_AT_1_MPP
from .decoder import SlideMetadata

MIN_MPP, MAX_MPP = 0.05, 20.0
# The µm in each unit of length, as OME-TIFF, OME-Zarr and ImageJ spell them.
MICRONS_PER_UNIT = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("µm", "μm", "um", "\\u00B5m", "micron", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    "centimeter": 1e4,
    "meter": 1e6,
}


@dataclass(frozen=True)
class Scale:
    """A slide's µm/px.

    `origin` is "given", "file", "objective" or "unknown". `note` says why the value is unknown or
    doubtful.
    """

    mpp: float | None
    origin: str
    note: str | None = None


def is_plausible(mpp: float) -> bool:
    return MIN_MPP <= mpp <= MAX_MPP


def require_plausible(mpp: float | None) -> None:
    if mpp is not None and not is_plausible(mpp):
        raise UfcmilError(
            f"{mpp:g} µm/px is not a plausible scale. Give one from {MIN_MPP:g} to {MAX_MPP:g}: "
            "about 0.5 for a 20x scan, 0.25 for 40x."
        )


def has_oblong_pixels(info: SlideMetadata) -> bool:
    x, y = info.mpp_xy or (1, 1)
    return is_plausible(x) and is_plausible(y) and abs(x / y - 1) > 0.02


def resolve_scale(info: SlideMetadata, given_mpp: float | None) -> Scale:
    """Choose a scale: the user's, then the file's, then the objective's with a warning."""
    require_plausible(given_mpp)
    stated = _stated_scale(info)
    if given_mpp is not None:
        note = None
        if stated.mpp and abs(given_mpp / stated.mpp - 1) > 0.05:
            note = f"The given scale, {given_mpp:g} µm/px, overrides the file's {stated.mpp:.4g}."
        elif has_oblong_pixels(info):
            note = f"The file says that {stated.note}. If so, shapes and lengths are distorted."
        return Scale(given_mpp, "given", note)
    power = info.objective_power
    estimate = POWER_AT_1_MPP / power if power else None
    if stated.origin == "unknown" and estimate and is_plausible(estimate):
        return Scale(
            estimate,
            "objective",
            f"The scale is estimated as {estimate:.3g} µm/px from the {power:g}x objective, "
            f"because {stated.note}.",
        )
    return stated if stated.mpp else Scale(None, "unknown", stated.note)


def _stated_scale(info: SlideMetadata) -> Scale:
    if info.mpp_xy is None:
        return Scale(None, "unknown", info.why_no_scale or "the file states no µm/px")
    x, y = info.mpp_xy
    if not (is_plausible(x) and is_plausible(y)):
        odd = y if is_plausible(x) else x
        return Scale(None, "unknown", f"the file's {odd:.4g} µm/px is not plausible")
    if has_oblong_pixels(info):
        return Scale(None, "file", f"its pixels are not square ({x:.4g} by {y:.4g} µm)")
    return Scale((x + y) / 2, "file")
