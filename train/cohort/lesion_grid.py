"""An annotation as shares of lesion and of clean tissue in each patch, and its stored form."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.base.file_format import Format, add_defaults
from napari_ufcmil.slide.tree import PatchTree

_LESION_SHARE, _KNOWN_SHARE = 0.25, 0.5


@dataclass(frozen=True)
class SlideGeometry:
    """The geometry of a slide and of its grid of finest patches, all in base pixels.

    `size` is (width, height), and `patch_base_px` the side of a finest patch. The bounds are the
    rectangle that was scanned, which some formats store within a larger slide.
    """

    size: tuple[int, int]
    patch_base_px: float
    bounds_origin: tuple[int, int] = (0, 0)
    bounds_size: tuple[int, int] | None = None

    @property
    def scanned(self) -> BaseGeometry:
        """The scanned rectangle."""
        (left, top), (width, height) = self.bounds_origin, self.bounds_size or self.size
        return shapely.box(left, top, left + width, top + height) & shapely.box(0, 0, *self.size)

    @property
    def has_margin(self) -> bool:
        """Whether the slide is larger than its scan, by enough to move a patch's label."""
        left, top, right, bottom = self.scanned.bounds
        margin = max(self.size[0] - (right - left), self.size[1] - (bottom - top))
        return margin > self.patch_base_px * _LESION_SHARE

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns) of finest patches."""
        columns, rows = (math.ceil(side / self.patch_base_px) for side in self.size)
        return rows, columns


class PatchShares(NamedTuple):
    """For each tissue patch of a level, the share of its area that is lesion, and that is clean."""

    lesion: np.ndarray
    clean: np.ndarray

    @property
    def is_lesion(self) -> np.ndarray:
        return self.lesion > _LESION_SHARE

    @property
    def is_clean(self) -> np.ndarray:
        return (self.lesion == 0) & (self.clean > _KNOWN_SHARE)


@dataclass(frozen=True, eq=False)
class LesionGrid:
    """An annotation as each finest patch's share of lesion and of clean tissue.

    The arrays are `[rows, columns]` of the finest level, glass included. What is neither lesion nor
    clean is unknown. `outline` is the lesion in base pixels, if it was drawn. `unfamiliar` is the
    share that was outlined as tissue that the model is not meant for.
    """

    lesion: np.ndarray
    clean: np.ndarray
    outline: BaseGeometry | None = None
    unfamiliar: np.ndarray | None = None

    def by_level(self, tree: PatchTree) -> tuple[PatchShares, ...]:
        return tuple(self.shares(tree, level) for level in range(len(tree)))

    def shares(self, tree: PatchTree, level: int) -> PatchShares:
        """Return the shares for the tissue patches of one level."""
        rows, columns = tree[level].grid_shape
        span = tree[-1].grid_shape[0] // rows
        cells = tuple(tree[level].cells[tree[level].tissue].T)

        def of_patches(grid: np.ndarray) -> np.ndarray:
            padding = [(0, rows * span - grid.shape[0]), (0, columns * span - grid.shape[1])]
            return np.pad(grid, padding).reshape(rows, span, columns, span).mean((1, 3))[cells]

        return PatchShares(of_patches(self.lesion), of_patches(self.clean))

    def unfamiliar_patches(self, tree: PatchTree) -> np.ndarray:
        """Which finest tissue patches lie mostly in tissue that is outlined as unfamiliar."""
        shares = 0 * self.lesion if self.unfamiliar is None else self.unfamiliar
        return LesionGrid(shares, shares).shares(tree, -1).lesion > _KNOWN_SHARE


# The header is empty, since the cohort records the slide. Version 3 adds an optional array.
GRID_FORMAT = Format(
    "annotation",
    3,
    dict,
    "Run `ufcmil-train extract` with --masks again.",
    {(2, 3): add_defaults()},
)


def store_grid(store: Path, grid: LesionGrid) -> str:
    """Save a grid in the feature store, and return its name, which is a hash of its content."""
    arrays = {"lesion": grid.lesion.astype(np.float32), "clean": grid.clean.astype(np.float32)}
    if grid.outline is not None:
        arrays["outline"] = np.frombuffer(shapely.to_wkb(grid.outline), np.uint8)
    if grid.unfamiliar is not None:
        arrays["unfamiliar"] = grid.unfamiliar.astype(np.float32)
    content = b"".join([str(grid.lesion.shape).encode(), *(a.tobytes() for a in arrays.values())])
    name = hashlib.sha256(content).hexdigest()[:32]
    GRID_FORMAT.write(grid_path(store, name), {}, arrays)
    return name


def read_grid(store: Path, name: str) -> LesionGrid:
    _, arrays = GRID_FORMAT.read(grid_path(store, name))
    outline = shapely.from_wkb(arrays["outline"].tobytes()) if "outline" in arrays else None
    return LesionGrid(arrays["lesion"], arrays["clean"], outline, arrays.get("unfamiliar"))


def grid_path(store: Path, name: str) -> Path:
    return store / "annotations" / f"{name}.safetensors"
