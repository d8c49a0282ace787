"""The scale and the colour profile that libvips notes beside a DeepZoom slide's tiles."""

import base64
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...decoder import SlideMetadata
from ...multifile.dzi_file import PROPERTIES_NAME, root_of
from ...scale import is_plausible

_Properties = dict[str, str]


def with_properties(info: SlideMetadata, folder: Path) -> SlideMetadata:
    """Add the scale and colour profile from a folder of tiles to `info`. Both are optional."""
    try:
        root = root_of(folder / PROPERTIES_NAME)
    except FileNotFoundError:
        return replace(info, why_no_scale=f"{folder.name} has no {PROPERTIES_NAME}")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        return replace(info, why_no_scale=f"its {PROPERTIES_NAME} cannot be read ({cause})")
    stated = {
        each.findtext("{*}name", "").strip(): each.findtext("{*}value", "").strip()
        for each in root.iterfind(".//{*}property")
    }
    with suppress(ValueError):
        profile = base64.b64decode(stated.get("icc-profile-data", ""))
        info = replace(info, icc_profile=profile or None)
    return _with_scale(info, stated)


def _with_scale(info: SlideMetadata, stated: _Properties) -> SlideMetadata:
    # libvips keeps the scan's scale when it resizes it or reads a reduced level. Only the sizes
    # show that, and they cannot tell a resized image from a cropped one.
    size, level = info.level_sizes[0], f"openslide.level[{stated.get('slide-level', '0')}]"
    shrink = _number(stated, f"{level}.downsample") or 1
    saved = _pair(stated, "width", "height")
    scan = _pair(stated, f"{level}.width", f"{level}.height")
    bounds = _pair(stated, "openslide.bounds-width", "openslide.bounds-height")
    if bounds and _same_size(size, (bounds[0] / shrink, bounds[1] / shrink)):
        scan = None
    for other in filter(None, (scan, saved)):
        if not _same_size(size, other):
            return replace(
                info,
                why_no_scale=f"its {PROPERTIES_NAME} describes {other[0]:,.0f} x {other[1]:,.0f} "
                f"px, which were resized or cropped to {size[0]:,} x {size[1]:,}",
            )
    mpp_xy = _pair(stated, "openslide.mpp-x", "openslide.mpp-y") or _from_resolution(stated)
    power = _number(stated, "openslide.objective-power")
    return replace(
        info,
        mpp_xy=(mpp_xy[0] * shrink, mpp_xy[1] * shrink) if mpp_xy else None,
        objective_power=power / shrink if power else None,
        why_no_scale="" if mpp_xy else f"its {PROPERTIES_NAME} states no scanner's µm/px",
    )


def _from_resolution(stated: _Properties) -> tuple[float, float] | None:
    """From pixels per mm, unless they are libvips's default of 1, or a screen's or a printer's."""
    per_mm = _pair(stated, "xres", "yres")
    if per_mm and is_plausible(1000 / per_mm[0]):
        return 1000 / per_mm[0], 1000 / per_mm[1]
    return None


def _same_size(size: tuple[int, int], other: tuple[float, float]) -> bool:
    """Whether they are the same but for rounding and a quarter turn."""
    return all(abs(a - b) <= 1 for a, b in zip(sorted(size), sorted(other), strict=True))


def _pair(stated: _Properties, first: str, second: str) -> tuple[float, float] | None:
    x, y = _number(stated, first), _number(stated, second)
    return (x, y) if x and y else None


def _number(stated: _Properties, name: str) -> float | None:
    with suppress(ValueError):
        number = float(stated.get(name, "").replace(",", "."))
        return number if 0 < number < math.inf else None
    return None
