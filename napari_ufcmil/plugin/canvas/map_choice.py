"""Which map to show: the user's choice, and the level that the zoom asks for."""

from dataclasses import dataclass

from ...reports.patch_maps import PatchMap
from ...reports.wording.maps import MapKind

# A level is shown from just below its own magnification, which a mouse wheel never hits exactly.
_NEARLY = 0.9
# From 10x on the reader judges the tissue itself, so a map keeps only this share of its opacity.
_HIGH_POWER_MPP, HIGH_POWER_OPACITY = 1.0, 0.25


def is_high_power(screen_mpp: float) -> bool:
    return screen_mpp * _NEARLY <= _HIGH_POWER_MPP


@dataclass(frozen=True)
class MapChoice:
    """The user's choice of map, kept from slide to slide. `pinned` is a level's index."""

    kind: str | None = None
    pinned: int | None = None
    opacity: float = 1.0
    hidden: bool = False
    side_by_side: bool = False

    def opacity_at(self, screen_mpp: float) -> float:
        return self.opacity * (HIGH_POWER_OPACITY if is_high_power(screen_mpp) else 1)

    def kind_in(self, maps: dict[str, list[PatchMap]]) -> str:
        """The kind of map to show: the chosen one if `maps` has it, or else their first."""
        return self.kind if self.kind in maps else next(iter(maps), MapKind.UNCERTAINTY)

    def pick(self, maps: dict[str, list[PatchMap]], screen_mpp: float) -> PatchMap | None:
        levels = maps.get(self.kind_in(maps))
        if not levels:
            return None
        if self.pinned is not None:
            return levels[min(self.pinned, len(levels) - 1)]
        # Coarse levels overlook a small lesion, which must show at low power too.
        if self.kind_in(maps) != MapKind.UNCERTAINTY:
            return levels[-1]
        reached = [each for each in levels if each.level.mpp >= screen_mpp * _NEARLY]
        return (reached or levels[:1])[-1]
