"""The regions that a Leica SCN file describes, and where each lies on the glass."""

from typing import Any, NamedTuple

from defusedxml import ElementTree

from ..common.scenes import MACRO_MPP

# Macro images are taken at up to 1.25x.
_LEAST_OBJECTIVE = 2


class LeicaRegion(NamedTuple):
    """One image. `corner_nm` is (x, y), and `pages` its levels, finest first."""

    corner_nm: tuple[int, int]
    pages: tuple[int, ...]
    pixel_nm: float
    objective: float | None
    is_brightfield: bool
    planes: int

    @property
    def is_macro(self) -> bool:
        if self.objective:
            return self.objective < _LEAST_OBJECTIVE
        return self.pixel_nm >= 1000 * MACRO_MPP


class LeicaCollection(NamedTuple):
    """The glass slide's size, and all its images but the macro images."""

    size_nm: tuple[int, int]
    regions: list[LeicaRegion]


def read_collection(description: str) -> LeicaCollection:
    glass = ElementTree.fromstring(description).find("{*}collection")
    images = [_region(image) for image in glass.iterfind("{*}image")]
    return LeicaCollection(_pair(glass, "size"), [each for each in images if not each.is_macro])


def _region(image: Any) -> LeicaRegion:
    view, stated = image.find("{*}view"), image.findall("{*}pixels/{*}dimension")
    levels = [each for each in stated if each.get("z", "0") == each.get("c", "0") == "0"]
    levels.sort(key=lambda level: -int(level.get("sizeX")))
    return LeicaRegion(
        corner_nm=_pair(view, "offset"),
        pages=tuple(int(level.get("ifd")) for level in levels),
        pixel_nm=int(view.get("sizeX")) / int(levels[0].get("sizeX")),
        objective=float(image.findtext(".//{*}objective") or 0) or None,
        is_brightfield=image.findtext(".//{*}illuminationSource") == "brightfield",
        planes=len({each.get("z", "0") for each in stated}),
    )


def _pair(element: Any, name: str) -> tuple[int, int]:
    return int(element.get(f"{name}X")), int(element.get(f"{name}Y"))
