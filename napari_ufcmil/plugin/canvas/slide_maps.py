"""All the maps of the open slide. They take some tenths of a second, so a worker makes them."""

from dataclasses import dataclass

import numpy as np

from ...reports.combined_map import CombinedMap, Judged, MapGrid, combined_maps
from ...reports.patch_maps import PatchMap, maps_by_kind, taught_map
from ...reports.wording.maps import MapKind
from ...results.result import Result
from ...results.taught import adopt_teaching
from ...reviews.marks.strokes import Stroke, StrokeKind, areas

AnyMap = CombinedMap | PatchMap


@dataclass(frozen=True, eq=False)
class SlideMaps:
    """The maps of each kind, from the coarsest level to the finest, and what they were made from.

    `taught` is the result as the reader's marks correct it. With no other, it is also `result`.
    It is in the combined map only if it `corrects` that result, whose lesion it could else erase.
    """

    result: Result
    taught: Result | None
    corrects: bool
    by_kind: dict[str, list[AnyMap]]

    @classmethod
    def of(
        cls, result: Result, taught: Result | None, corrects: bool, marks: tuple[Stroke, ...]
    ) -> "SlideMaps":
        marked, corrects = areas(marks), taught is not None and (corrects or taught is result)
        judged = Judged(marked[StrokeKind.LESION], marked[StrokeKind.NOT_LESION])
        adopted = taught if corrects else None
        if adopted and adopted is not result:
            adopted = adopt_teaching(result, adopted, not judged.lesion.is_empty)
        combined = combined_maps(result, adopted, judged)
        maps: dict[str, list[AnyMap]] = {MapKind.COMBINED: [*combined]}
        maps |= {kind: [*levels] for kind, levels in maps_by_kind(result).items()}
        maps |= {MapKind.TAUGHT: [taught_map(taught)]} if taught else {}
        return cls(result, taught, corrects, maps)

    @property
    def grid(self) -> MapGrid:
        return MapGrid.of(self.result)

    def source_of(self, shown: AnyMap) -> Result:
        """The result whose scores a map shows."""
        is_taught = shown.kind == MapKind.TAUGHT or (
            shown.kind == MapKind.COMBINED and self.corrects
        )
        return self.taught if self.taught and is_taught else self.result

    def pixels(self, shown: AnyMap) -> np.ndarray:
        """A map as `[rows, columns, 4]` uint8 on `grid`."""
        if isinstance(shown, CombinedMap):
            return shown.pixels
        (rows, columns), cell_base_px, _ = self.grid
        extent = (round(columns * cell_base_px), round(rows * cell_base_px))
        return shown.level.to_picture(shown.pixels(), (rows, columns), extent)
