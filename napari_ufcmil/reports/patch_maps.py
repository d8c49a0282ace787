"""A result as coloured maps with one pixel per patch. Colour scales are never by percentile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from matplotlib import colormaps

from ..base.settings import IN_DOUBT, Rgb, Zoom
from ..results import ruling
from ..results.places import PLACE_THRESHOLD
from ..results.result import Result
from ..slide.tree import PatchLevel, tissue_parents
from ..uncertainty.conformal import PatchRule
from .wording.maps import MapKind, describe_map, legend_labels, map_title
from .wording.vocabulary import CLINICAL, TECHNICAL, Vocabulary

Rgba = tuple[float, float, float, float]

# From the Okabe-Ito palette, which stays distinct with any kind of colour blindness.
_YELLOW, _BLUE, _GREEN = (0.94, 0.89, 0.26), (0.0, 0.45, 0.70), (0.0, 0.62, 0.45)
_ORANGE, _SKY, _VERMILION = (0.90, 0.62, 0.0), (0.34, 0.71, 0.91), (0.84, 0.37, 0.0)
_LESION_COLOURS = (_YELLOW, _VERMILION, _SKY, _ORANGE)
_CLEAR, _FAINT, _DARK = (1.0, 1.0, 1.0, 0.0), (0.4, 0.4, 0.4, 0.15), (0.1, 0.1, 0.1, 0.55)
_UNFAMILIAR = (*_GREEN, 0.3)
TYPICAL_TISSUE = (0.89, 0.62, 0.80)
# The hatching of obscured and of unfamiliar tissue, which is drawn over every map.
OBSCURED_RGB, UNFAMILIAR_RGB = (120, 60, 0), (0, 110, 80)
# Below this value a colour scale is transparent. What was not assessed is hatched instead.
_CLEAR_BELOW = 0.15


@dataclass(frozen=True, eq=False)
class ColourScale:
    """A colour scale from 0 to 1, with a label for each end. `colours` is `[K, 4]` RGBA."""

    name: str
    colours: np.ndarray
    low: str
    high: str


@dataclass(frozen=True, eq=False)
class PatchMap:
    """One map of one level, with its legend. `name` is unique within a result.

    With a `ColourScale`, `grid` holds 0 to 1, and NaN where a score is absent or hidden.
    With categories (label, colour), it holds their 1-based index, and 0 where nothing was assessed.
    `index` is that of `level` in the result's tree, or -1 for a map that only the finest level has.
    `inherited` is True where a patch was not encoded and has its parent's score; None if nowhere.
    """

    kind: MapKind
    name: str
    description: str
    level: PatchLevel
    grid: np.ndarray
    legend: ColourScale | tuple[tuple[str, Rgba], ...]
    shown_first: bool = False
    index: int = -1
    inherited: np.ndarray | None = None

    @property
    def palette(self) -> np.ndarray:
        """`[K, 4]` RGBA: a colour scale's steps, or one row for each value that `grid` can hold."""
        if isinstance(self.legend, ColourScale):
            return self.legend.colours
        return np.array([(0, 0, 0, 0), *(colour for _, colour in self.legend)])

    def outlined(self) -> list[tuple[Rgb, np.ndarray]]:
        """Return the areas to outline when the map is faint, as (colour, boolean grid) pairs."""
        if isinstance(self.legend, ColourScale):
            return [(tuple(self.legend.colours[-1, :3]), self.grid > 0.5)]
        strong = [(n, colour) for n, (_, colour) in enumerate(self.legend, 1) if colour[3] > 0.4]
        return [(colour[:3], self.grid == n) for n, colour in reversed(strong)]

    def rgba(self) -> np.ndarray:
        """Return the map as `[rows, columns, 4]` floats from 0 to 1."""
        return self._coloured(self.palette)

    def pixels(self) -> np.ndarray:
        """Return the map as `[rows, columns, 4]` uint8."""
        return self._coloured(np.rint(255 * self.palette).astype(np.uint8))

    def _coloured(self, palette: np.ndarray) -> np.ndarray:
        if not isinstance(self.legend, ColourScale):
            return palette.take(self.grid, 0)
        colours, assessed = np.zeros((*self.grid.shape, 4), palette.dtype), np.isfinite(self.grid)
        colours[assessed] = palette[np.rint(self.grid[assessed] * (len(palette) - 1)).astype(int)]
        return colours


def colour_on_tissue(colour: Rgba, ground: Rgb = TYPICAL_TISSUE) -> str:
    """Return a translucent colour as it looks on H&E, as "#rrggbb", for a legend."""
    *ink, alpha = colour
    mixed = (alpha * a + (1 - alpha) * b for a, b in zip(ink, ground, strict=True))
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in mixed)


def patch_maps(result: Result) -> list[PatchMap]:
    """Return each level's entropy map, and the finest level's other maps, for researchers."""
    levels = range(len(result.patch_logits))
    maps = [_score_map(MapKind.UNCERTAINTY, result, index, TECHNICAL) for index in levels]
    if result.complete:
        maps.append(_score_map(MapKind.PROBABILITY, result, levels[-1], TECHNICAL))
    return maps + _category_maps(result, TECHNICAL)


def maps_by_kind(result: Result) -> dict[str, list[PatchMap]]:
    """Return the maps of each `MapKind` for a pathologist, coarse to fine, the default first."""
    levels, card = range(len(result.patch_logits)), result.card
    kinds = [MapKind.UNCERTAINTY, MapKind.PROBABILITY]
    # Entropy is low on sure lesion, and so would not show the places to check.
    if card.calibration is None and card.classes.negative is not None:
        kinds.reverse()
    maps: dict[str, list[PatchMap]] = {
        kind: [_score_map(kind, result, index, CLINICAL) for index in levels] for kind in kinds
    }
    return maps | {each.kind: [each] for each in _category_maps(result, CLINICAL)}


def taught_map(taught: Result) -> PatchMap:
    """Return the lesion probability of the result that teaching from outlines gives."""
    return replace(_score_map(MapKind.TAUGHT, taught, len(taught.tree) - 1, CLINICAL), index=-1)


def outlines_uncertain_patches(result: Result, patch_map: PatchMap) -> bool:
    """Whether a map outlines the uncertain patches. Elsewhere they would pass for lesion."""
    is_entropy = patch_map.kind == MapKind.UNCERTAINTY
    return is_entropy and result.card.network.has_mask and len(result.tree) > 1


def uncertain_patches(result: Result, patch_map: PatchMap) -> tuple[PatchLevel, np.ndarray] | None:
    """Return the level and boolean grid of the uncertain patches that went on to a finer level.

    For a map of the finest level, they are those of the level above.
    """
    if not outlines_uncertain_patches(result, patch_map):
        return None
    index = min(patch_map.index, len(result.tree) - 2)
    level = result.tree[index]
    return level, level.to_grid(result.patch_entropy(index) > IN_DOUBT, False)


def unfamiliar_grid(result: Result) -> np.ndarray | None:
    """Return the finest grid, True for unfamiliar patches; None if there are none."""
    if result.unfamiliar is None or not result.unfamiliar_patches:
        return None
    return result.tree[-1].to_grid(result.unfamiliar, False)


def _score_map(kind: MapKind, result: Result, index: int, words: Vocabulary) -> PatchMap:
    is_entropy = kind == MapKind.UNCERTAINTY
    values = result.patch_entropy(index) if is_entropy else result.patch_scores(index)
    return PatchMap(
        kind,
        map_title(kind, result, index),
        describe_map(kind, result),
        result.tree[index],
        _familiar_values(result, index, values),
        _colour_scale(is_entropy, *legend_labels(kind, result, words)),
        shown_first=is_entropy and index == len(result.patch_logits) - 1,
        index=index,
        inherited=_inherited(result, index),
    )


@cache  # so that maps with the same scale share one legend
def _colour_scale(is_entropy: bool, low: str, high: str) -> ColourScale:
    steps = np.linspace(0, 1, 64)
    colours = colormaps["viridis" if is_entropy else "cividis"](steps)
    colours[:, 3] = 0.62 * ((steps - _CLEAR_BELOW) / (1 - _CLEAR_BELOW)).clip(0)
    return ColourScale("ufcmil entropy" if is_entropy else "ufcmil probability", colours, low, high)


def _familiar_values(result: Result, index: int, values: np.ndarray) -> np.ndarray:
    """Return a level's values as a grid, with NaN for patches whose tissue is mostly unfamiliar.

    A patch that is or holds probable lesion keeps its value: hiding a metastasis is worse.
    """
    if result.unfamiliar is not None:
        ancestors = np.arange(len(result.unfamiliar))
        for level in range(len(result.tree) - 1, index, -1):
            ancestors = tissue_parents(result.tree, level)[ancestors]
        mostly = np.bincount(ancestors, result.unfamiliar - 0.5, len(values)) > 0
        kept = _probable(result, index)
        kept[ancestors[_probable(result, -1)]] = True
        values = np.where(mostly & ~kept, np.nan, values)
    return result.tree[index].to_grid(values.astype(np.float32), np.nan)


def _probable(result: Result, index: int) -> np.ndarray:
    has_negative = result.card.classes.negative is not None
    return (result.patch_scores(index) > PLACE_THRESHOLD) & has_negative


def _inherited(result: Result, index: int) -> np.ndarray | None:
    encoded = result.encoded_at(index)
    return None if encoded.all() else result.tree[index].to_grid(~encoded, False)


# A kind of map, its grid of 1-based categories, and each category's colour.
_Categories = tuple[MapKind, np.ndarray, Sequence[Rgba]]


def _category_maps(result: Result, words: Vocabulary) -> list[PatchMap]:
    def as_map(categories: _Categories, inherited: np.ndarray | None = None) -> PatchMap:
        kind, grid, colours = categories
        legend = tuple(zip(legend_labels(kind, result, words), colours, strict=False))
        name, description = kind.value, describe_map(kind, result)
        return PatchMap(kind, name, description, result.tree[-1], grid, legend, inherited=inherited)

    ruled = result.before_exploration()
    of_rules = [as_map(each, _inherited(ruled, -1)) for each in _of_rules(ruled)]
    return of_rules + [as_map(each) for each in _of_coverage(result)]


def _of_rules(result: Result) -> Iterator[_Categories]:
    """Yield the maps of the conformal rules, for a result without exploration."""
    calibration, classes = result.calibration, result.card.classes
    flagged, possible = ruling.flagged(result), ruling.marks(result, PatchRule.CANNOT_RULE_OUT)
    if flagged is not None and possible is not None:
        colours = [(*_YELLOW, 0.6), (*_BLUE, 0.45), _CLEAR]
        states = np.select([flagged, possible], [1, 2], 3)
        if result.unfamiliar is not None and result.unfamiliar_patches:
            colours.append(_UNFAMILIAR)
            states[result.unfamiliar & ~flagged & ~_probable(result, -1)] = 4
        yield MapKind.SETS, _finest_grid(result, states), colours
    for kind, rule, colour in (
        (MapKind.LOOK_HERE, PatchRule.LOOK_HERE, _SKY),
        (MapKind.FLAGGED_AREA, PatchRule.FLAGGED_AREA, _ORANGE),
    ):
        marks = ruling.marks(result, rule)
        if calibration and marks is not None and calibration.patch_threshold(rule) is not None:
            yield kind, _finest_grid(result, np.where(marks, 1, 2)), [(*colour, 0.7), _FAINT]
    if (sets := ruling.transferred_sets(result)) is not None:
        sizes, count = sets.sum(1), len(classes.names)
        colours = [(*_LESION_COLOURS[n % len(_LESION_COLOURS)], 0.7) for n in range(count)]
        if classes.negative is not None:
            colours.insert(classes.negative, _CLEAR)
        states = np.select([sizes == 1, sizes > 1], [sets.argmax(1) + 1, count + 1], count + 2)
        grid = _finest_grid(result, states, np.uint16)
        yield MapKind.TRANSFER, grid, [*colours[:count], (*_GREEN, 0.55), _DARK]


def _of_coverage(result: Result) -> Iterator[_Categories]:
    """Yield the maps of the tissue that the scores say little or nothing about."""
    level = result.tree[-1]
    if result.unfamiliar is not None:
        grid = _finest_grid(result, np.where(result.unfamiliar, 1, 2))
        yield MapKind.UNFAMILIAR, grid, [_UNFAMILIAR, _CLEAR]
    if level.obscured is not None:
        colours = [*((*colour, 0.55) for colour in (_YELLOW, _SKY, _GREEN)), _CLEAR]
        grid = np.where(level.assessed, np.uint8(len(colours)), level.obscured)
        yield MapKind.OBSCURED, grid, colours
    if result.complete and result.card.zoom == Zoom.GUIDED:
        grid = _finest_grid(result, np.where(result.encoded_at(-1), 1, 2))
        yield MapKind.NOT_ZOOMED, grid, [_CLEAR, _DARK]


def _finest_grid(result: Result, states: np.ndarray, dtype: type = np.uint8) -> np.ndarray:
    return result.tree[-1].to_grid(states.astype(dtype), 0)
