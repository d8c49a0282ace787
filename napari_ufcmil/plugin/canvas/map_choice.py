"""Which map to show: the user's choice, and the level that the zoom asks for."""

from dataclasses import dataclass

from ...reports.wording.maps import MapKind
from ...reviews.trail import NEARLY
from .slide_maps import AnyMap, SlideMaps

# From 10x on the reader judges the tissue itself. The combined map is then outlines only, and the
# others keep this share of their opacity.
_HIGH_POWER_MPP, HIGH_POWER_OPACITY = 1.0, 0.25
# The combined map fades on the way there: from each µm per screen pixel on, it keeps this share.
_FADING = ((_HIGH_POWER_MPP, 0), (2.5, 0.4), (5, 0.7))
# The other kinds show their finest level, since coarse ones overlook a small lesion.
FOLLOW_THE_ZOOM = (MapKind.COMBINED, MapKind.UNCERTAINTY)


def is_high_power(screen_mpp: float) -> bool:
    return screen_mpp * NEARLY <= _HIGH_POWER_MPP


@dataclass(frozen=True)
class MapChoice:
    """The user's choice of map, kept from slide to slide. `pinned` is a level's index."""

    kind: str = MapKind.COMBINED
    pinned: int | None = None
    opacity: float = 1.0
    hidden: bool = False
    side_by_side: bool = False

    def opacity_of(self, shown: AnyMap, screen_mpp: float) -> float:
        if shown.kind == MapKind.COMBINED:
            reached = (share for mpp, share in _FADING if screen_mpp * NEARLY <= mpp)
            return self.opacity * next(reached, 1)
        return self.opacity * (HIGH_POWER_OPACITY if is_high_power(screen_mpp) else 1)

    def kind_in(self, maps: SlideMaps | None) -> str:
        """The kind of map to show: the chosen one if `maps` has it, or else the combined one."""
        return self.kind if maps and self.kind in maps.by_kind else MapKind.COMBINED

    def pick(self, maps: SlideMaps, screen_mpp: float) -> AnyMap:
        levels = maps.by_kind[kind := self.kind_in(maps)]
        if self.pinned is not None:
            return levels[min(self.pinned, len(levels) - 1)]
        # Of the plain maps, only the finest shows how far an analysis has come.
        if kind not in FOLLOW_THE_ZOOM or (maps.result.provisional and kind != MapKind.COMBINED):
            return levels[-1]
        reached = [each for each in levels if each.level.mpp >= screen_mpp * NEARLY]
        return (reached or levels[:1])[-1]
