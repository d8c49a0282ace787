"""A result as maps with one pixel per patch. Colour scales are absolute, never by percentile."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps

from ..base.settings import IN_DOUBT, Rgb, Zoom
from ..reports.wording.model_facts import describe_patch_scores
from ..reports.wording.promises import NO_NEGATIVE_CLASS, NO_PATCH_GUARANTEE
from ..slide.tree import Obscured, PatchLevel, tissue_parents
from ..uncertainty.conformal import PatchRule
from . import exploring, ruling
from .places import PROBABLE
from .result import Result
from .summary import NOT_ZOOMED, PICKED, describe_marks

Rgba = tuple[float, float, float, float]

# From the Okabe-Ito palette, which stays distinct with any kind of colour blindness.
_YELLOW, _BLUE, _GREEN, _ORANGE, _SKY, _VERMILION = (
    (0.94, 0.89, 0.26),
    (0.0, 0.45, 0.70),
    (0.0, 0.62, 0.45),
    (0.90, 0.62, 0.0),
    (0.34, 0.71, 0.91),
    (0.84, 0.37, 0.0),
)
_FLAGGED = (*_YELLOW, 0.6)
_UNFLAGGED = (1.0, 1.0, 1.0, 0.0)
_EITHER = (*_BLUE, 0.45)
_FAINT = (0.4, 0.4, 0.4, 0.15)
_SEVERAL = (*_GREEN, 0.55)
_EMPTY = (0.1, 0.1, 0.1, 0.55)
_UNFAMILIAR = ("unfamiliar, not ruled out", (*_GREEN, 0.3))
TYPICAL_TISSUE = (0.89, 0.62, 0.80)
_LESION_COLOURS = (_YELLOW, _VERMILION, _SKY, _ORANGE)

UNCERTAINTY, PROBABILITY, SETS = "Uncertainty", "Probability", "Conformal sets"
OBSCURED, UNFAMILIAR, TAUGHT = "Obscured", "Unfamiliar", "Taught"
# Below this value a ramp leaves the tissue clear. What was not assessed is hatched instead.
_CLEAR_BELOW = 0.15
# The crossed lines that mark obscured tissue on every map.
OBSCURED_RGB = (120, 60, 0)
# The level lines that mark unfamiliar tissue on every map. Only probable lesion keeps its colour
# beneath them.
UNFAMILIAR_RGB = (0, 110, 80)


@dataclass(frozen=True, eq=False)
class Ramp:
    """A colour scale. `colours` is `[K, 4]` RGBA, evenly spaced from 0 to 1."""

    name: str
    colours: np.ndarray
    low: str
    high: str


@dataclass(frozen=True, eq=False)
class PatchMap:
    """One map of one level, with its legend.

    With a `Ramp`, `grid` holds 0 to 1, and NaN where nothing was assessed or a score is hidden.
    With categories (name, colour), it holds their 1-based index, and 0 where nothing was assessed.
    `index` is that of `level` in the result's tree, or -1 for the maps of the conformal rules.
    `inherited` is True where a patch was not encoded and has its parent's score; None if nowhere.
    """

    name: str
    description: str
    level: PatchLevel
    grid: np.ndarray
    legend: Ramp | tuple[tuple[str, Rgba], ...]
    shown_first: bool = False
    index: int = -1
    inherited: np.ndarray | None = None

    @property
    def palette(self) -> np.ndarray:
        """`[K, 4]` RGBA: a ramp's steps, or one row for each value that `grid` can hold."""
        if isinstance(self.legend, Ramp):
            return self.legend.colours
        return np.array([(0, 0, 0, 0), *(colour for _, colour in self.legend)])

    def outlined(self) -> list[tuple[Rgb, np.ndarray]]:
        """What is worth a line around it where the colours are faint: each ink with its grid."""
        if isinstance(self.legend, Ramp):
            return [(tuple(self.legend.colours[-1, :3]), self.grid > 0.5)]
        strong = ((n, colour) for n, (_, colour) in enumerate(self.legend, 1) if colour[3] > 0.4)
        return [(colour[:3], self.grid == n) for n, colour in reversed([*strong])]

    def rgba(self) -> np.ndarray:
        return self._coloured(self.palette)

    def pixels(self) -> np.ndarray:
        """`rgba` as bytes."""
        return self._coloured(np.rint(255 * self.palette).astype(np.uint8))

    def _coloured(self, palette: np.ndarray) -> np.ndarray:
        if not isinstance(self.legend, Ramp):
            return palette.take(self.grid, 0)
        colours, assessed = np.zeros((*self.grid.shape, 4), palette.dtype), np.isfinite(self.grid)
        colours[assessed] = palette[np.rint(self.grid[assessed] * (len(palette) - 1)).astype(int)]
        return colours


def on_tissue(colour: Rgba, ground: Rgb = TYPICAL_TISSUE) -> str:
    """A translucent colour as it looks on H&E, for a legend."""
    *ink, alpha = colour
    mixed = (alpha * a + (1 - alpha) * b for a, b in zip(ink, ground, strict=True))
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in mixed)


def _ramp(name: str, colour_map: str, low: str, high: str) -> Ramp:
    steps = np.linspace(0, 1, 64)
    colours = colormaps[colour_map](steps)
    colours[:, 3] = 0.62 * ((steps - _CLEAR_BELOW) / (1 - _CLEAR_BELOW)).clip(0)
    return Ramp(name, colours, low, high)


_ENTROPY = _ramp("ufcmil entropy", "viridis", "0 sure", "1 in doubt")
_PROBABILITY = _ramp("ufcmil probability", "cividis", "0", "1")


def patch_maps(result: Result) -> list[PatchMap]:
    """A result's maps: entropy so far; once it is complete, also probability and the sets."""
    maps = [_entropy_map(result, level) for level in range(len(result.patch_logits))]
    if result.complete:
        maps += [_probability_map(result, len(result.tree) - 1), *_rule_maps(result)]
    return maps + _coverage_maps(result)


def maps_by_kind(result: Result) -> dict[str, list[PatchMap]]:
    """Each kind's maps, coarse to fine. Those of the conformal rules have only the finest.

    The kind to show comes first. Entropy leaves sure lesion clear, so it cannot lead to the places
    of a model without thresholds.
    """
    levels, card = range(len(result.patch_logits)), result.card
    kinds = [(UNCERTAINTY, _entropy_map), (PROBABILITY, _probability_map)]
    if card.calibration is None and card.classes.negative is not None:
        kinds.reverse()
    return {kind: [make(result, level) for level in levels] for kind, make in kinds} | {
        patch_map.name: [patch_map] for patch_map in (*_rule_maps(result), *_coverage_maps(result))
    }


def taught_map(taught: Result) -> PatchMap:
    return replace(_probability_map(taught, len(taught.tree) - 1), name=TAUGHT, index=-1)


def has_outlines(result: Result, patch_map: PatchMap) -> bool:
    """Whether a map outlines the doubt that is passed on. On others it would pass for a finding."""
    return result.card.network.has_mask and patch_map.legend is _ENTROPY and len(result.tree) > 1


def looked_into(result: Result, patch_map: PatchMap) -> tuple[PatchLevel, np.ndarray] | None:
    """The grid of patches whose doubt the model took into a finer level.

    For the finest level they are those of the level above.
    """
    if not has_outlines(result, patch_map):
        return None
    index = min(patch_map.index, len(result.tree) - 2)
    level = result.tree[index]
    return level, level.to_grid(result.patch_entropy(index) > IN_DOUBT, False)


def _entropy_map(result: Result, index: int) -> PatchMap:
    level = result.tree[index]
    return PatchMap(
        f"Entropy at {level.mpp:.3g} µm/px",
        "Each patch's entropy.",
        level,
        _where_familiar(result, index, result.patch_entropy(index)),
        _ENTROPY,
        shown_first=index == len(result.patch_logits) - 1,
        index=index,
        inherited=_inherited(result, index),
    )


def _probability_map(result: Result, index: int) -> PatchMap:
    name, note, classes = "Lesion probability", "", result.card.classes
    if classes.negative is None:
        name, note = f"Probability of {classes.names[result.mapped_class]}", f" {NO_NEGATIVE_CLASS}"
    level = result.tree[index]
    return PatchMap(
        name if level is result.tree[-1] else f"{name} at {level.mpp:.3g} µm/px",
        f"{name}, patch by patch. {describe_patch_scores(result.card)}{note}",
        level,
        _where_familiar(result, index, result.patch_scores(index)),
        _PROBABILITY,
        index=index,
        inherited=_inherited(result, index),
    )


def _where_familiar(result: Result, index: int, values: np.ndarray) -> np.ndarray:
    """A level's values as a grid, without those of patches whose tissue is mostly unfamiliar.

    One that is or holds probable lesion keeps its value: hiding a metastasis is the worse fault.
    """
    if result.unfamiliar is not None:
        above = np.arange(len(result.unfamiliar))
        for level in range(len(result.tree) - 1, index, -1):
            above = tissue_parents(result.tree, level)[above]
        mostly = np.bincount(above, result.unfamiliar - 0.5, len(values)) > 0
        kept = _probable(result, index)
        kept[above[_probable(result, -1)]] = True
        values = np.where(mostly & ~kept, np.nan, values)
    return result.tree[index].to_grid(values.astype(np.float32), np.nan)


def _probable(result: Result, index: int) -> np.ndarray:
    has_lesion = result.card.classes.negative is not None
    return (result.patch_scores(index) > PROBABLE) & has_lesion


def unfamiliar_grid(result: Result) -> np.ndarray | None:
    """The finest grid, True for unfamiliar patches; None if there are none."""
    if result.unfamiliar is None or not result.unfamiliar_patches:
        return None
    return result.tree[-1].to_grid(result.unfamiliar, False)


def _rule_maps(result: Result) -> list[PatchMap]:
    maps = [*_set_map(result), *_mark_maps(result), *_transfer_map(result)]
    return [replace(each, inherited=_inherited(exploring.as_ruled(result), -1)) for each in maps]


def _inherited(result: Result, index: int) -> np.ndarray | None:
    encoded = result.encoded_at(index)
    return None if encoded.all() else result.tree[index].to_grid(~encoded, False)


def _coverage_maps(result: Result) -> list[PatchMap]:
    return _unfamiliar_map(result) + _obscured_map(result) + _zoom_map(result)


def _unfamiliar_map(result: Result) -> list[PatchMap]:
    if result.unfamiliar is None:
        return []
    level, legend = result.tree[-1], (_UNFAMILIAR, ("familiar", _UNFLAGGED))
    grid = level.to_grid(np.where(result.unfamiliar, 1, 2).astype(np.uint8), 0)
    description = (
        "Patches unlike those that the model learned from. None is ruled out. About 5 in 100 "
        "ordinary patches are marked too."
    )
    return [PatchMap(UNFAMILIAR, description, level, grid, legend)]


def _obscured_map(result: Result) -> list[PatchMap]:
    level = result.tree[-1]
    if level.obscured is None:
        return []
    causes = zip(Obscured, (_YELLOW, _SKY, _GREEN), strict=True)
    legend = (*((cause.words, (*ink, 0.55)) for cause, ink in causes), ("assessed", _UNFLAGGED))
    grid = np.where(level.assessed, np.uint8(len(legend)), level.obscured)
    description = "Why tissue could not be assessed. None of it is ruled out."
    return [PatchMap(OBSCURED, description, level, grid, legend)]


def _zoom_map(result: Result) -> list[PatchMap]:
    if not result.complete or result.card.zoom != Zoom.GUIDED:
        return []
    level, legend = result.tree[-1], (("zoomed", _UNFLAGGED), (NOT_ZOOMED, _EMPTY))
    grid = level.to_grid(np.where(result.encoded_at(-1), 1, 2).astype(np.uint8), 0)
    description = "Which tissue guided zoom analysed at the finest level."
    return [PatchMap(NOT_ZOOMED.capitalize(), description, level, grid, legend)]


def _set_map(result: Result) -> list[PatchMap]:
    flagged, possible = ruling.flagged(result), ruling.marks(result, PatchRule.CANNOT_RULE_OUT)
    if flagged is None or possible is None:
        return []
    legend: tuple[tuple[str, Rgba], ...] = (
        ("flagged", _FLAGGED),
        ("not flagged, not ruled out", _EITHER),
        ("ruled out", _UNFLAGGED),
    )
    states = np.select([flagged, possible], [1, 2], 3)
    if result.unfamiliar is not None and result.unfamiliar_patches:
        legend += (_UNFAMILIAR,)
        probable = _probable(exploring.as_ruled(result), -1)
        states[result.unfamiliar & ~flagged & ~probable] = len(legend)
    level = result.tree[-1]
    description = "Which finest patches are flagged, and which ruled out."
    grid = level.to_grid(states.astype(np.uint8), 0)
    return [PatchMap(SETS, description, level, grid, legend)]


def _mark_maps(result: Result) -> Iterator[PatchMap]:
    calibration, level = result.calibration, result.tree[-1]
    for rule, name, colour in (
        (PatchRule.LOOK_HERE, "Look here", _SKY),
        (PatchRule.FLAGGED_AREA, "Flagged area", _ORANGE),
    ):
        marks, picked = ruling.marks(result, rule), PICKED[rule]
        if calibration and marks is not None and calibration.patch_threshold(rule) is not None:
            legend = ((picked, (*colour, 0.7)), (f"not {picked}, which rules nothing out", _FAINT))
            grid = level.to_grid(np.where(marks, 1, 2).astype(np.uint8), 0)
            yield PatchMap(name, describe_marks(result, rule), level, grid, legend)


def _transfer_map(result: Result) -> list[PatchMap]:
    sets, classes = ruling.transferred_sets(result), result.card.classes
    if sets is None:
        return []
    lesions = [name for index, name in enumerate(classes.names) if index != classes.negative]
    colours = {
        name: (*_LESION_COLOURS[n % len(_LESION_COLOURS)], 0.7) for n, name in enumerate(lesions)
    }
    legend = (
        *((f"only {name}", colours.get(name, _UNFLAGGED)) for name in classes.names),
        ("several classes", _SEVERAL),
        ("no class", _EMPTY),
    )
    sizes, count = sets.sum(1), len(classes.names)
    states = np.select([sizes == 1, sizes > 1], [sets.argmax(1) + 1, count + 1], count + 2)
    level = result.tree[-1]
    return [
        PatchMap(
            f"Threshold transfer ({NO_PATCH_GUARANTEE})",
            f"The slide's thresholds applied to patches, with {NO_PATCH_GUARANTEE}: a patch's set "
            "can miss its true class far more often than a slide's.",
            level,
            level.to_grid(states.astype(np.uint16), 0),
            legend,
        )
    ]
