"""Node mosaics: PatchCamelyon patches of one stain on a grid, a few of them tumour.

In a *round* mosaic the tumour is one disc. In a *scattered* one it is several foci of any shape,
down to one patch, and every mosaic has clumps of normal patches that look like tumour.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
import tifffile
from PIL import Image
from scipy import ndimage

from benchmarks.common.pcam import MPP, PATCH_PX, REDUCTIONS, Patches
from napari_ufcmil.base.settings import UNKNOWN_ENCODER, Classes, Pipeline, Tiling
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.slide.tree import build_tree, row_runs
from napari_ufcmil.tables.csv_file import write_csv
from ufcmil_train.cohort.cohort import Cohort, CohortSlide
from ufcmil_train.cohort.lesion_grid import LesionGrid
from ufcmil_train.tuning.mosaics import blob, log_uniform

FORMS = ("round", "scattered")
CLASSES = Classes(("normal", "tumour"), 0)
_NEAREST_IN_STAIN = 300
_LESION_PATCHES, _MOST_FOCI = (3, 200), 6
_CLUMP_PATCHES, _PATCHES_PER_CLUMP, _CLUMP_SOURCES = (3, 30), 256, 15
_LOOK_ALIKE_SHARE = 0.25


class Mosaic(NamedTuple):
    """`sources` is `[side, side]`, and indexes `patches`."""

    name: str
    patches: Patches
    sources: np.ndarray

    @property
    def lesion(self) -> np.ndarray:
        return self.patches.tumour[self.sources]

    @property
    def label(self) -> int:
        return int(self.lesion.any())

    @property
    def image(self) -> Image.Image:
        side = len(self.sources) * PATCH_PX
        pixels = self.patches.pixels(self.sources)
        return Image.fromarray(pixels.swapaxes(1, 2).reshape(side, side, 3))

    @property
    def outline(self) -> shapely.Geometry:
        return shapely.union_all(shapely.box(*(PATCH_PX * row_runs(self.lesion)).T))


def draw_mosaics(
    patches: Patches, count: int, side: int, form: str, seed: int, name: str
) -> list[Mosaic]:
    """Every other one has tumour. `name` starts their names, and joins the seed."""
    random = np.random.default_rng([seed, side, *f"{form} {name}".encode()])
    return [
        Mosaic(f"{name}-{n:03}", patches, _sources(patches, side, form, bool(n % 2), random))
        for n in range(count)
    ]


def _sources(
    patches: Patches, side: int, form: str, positive: bool, random: np.random.Generator
) -> np.ndarray:
    by_stain = np.linalg.norm(patches.stains - random.choice(patches.stains), axis=1).argsort()
    normal, tumour = (
        by_stain[patches.tumour[by_stain] == wanted][:_NEAREST_IN_STAIN] for wanted in (False, True)
    )
    sources = random.choice(normal, (side, side))

    def fill(cells: np.ndarray, candidates: np.ndarray) -> None:
        sources[tuple(cells.T)] = random.choice(candidates, len(cells))

    size = log_uniform(*_LESION_PATCHES, random)
    if form == "round":
        foci = [_disc(side, size, random)]
    else:
        for _ in range(side**2 // _PATCHES_PER_CLUMP):
            clump = blob(side, log_uniform(*_CLUMP_PATCHES, random), random)
            fill(clump, _look_alikes(patches, normal, random))
        sizes = random.multinomial(size, random.dirichlet([0.5] * random.integers(2, _MOST_FOCI)))
        foci = [blob(side, each, random) for each in sizes if each]
    for focus in foci if positive else ():
        fill(focus, tumour)
    return sources


def _look_alikes(patches: Patches, normal: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One of the normal patches that look most like tumour, and those most like it."""
    suspicious = normal[np.argsort(-patches.likeness[normal])]
    first = random.choice(suspicious[: int(_LOOK_ALIKE_SHARE * len(normal))])
    distances = np.linalg.norm(patches.standardised[normal] - patches.standardised[first], axis=1)
    return normal[distances.argsort()[:_CLUMP_SOURCES]]


def _disc(side: int, size: int, random: np.random.Generator) -> np.ndarray:
    cells = np.argwhere(np.ones((side, side)))
    return cells[np.linalg.norm(cells - random.uniform(0, side - 1, 2), axis=1).argsort()[:size]]


@dataclass(frozen=True)
class NodeCohort(Cohort):
    """Mosaics as bags. A coarser patch is the mean feature of its reduced children."""

    mosaics: dict[str, Mosaic] = field(default_factory=dict)

    def bag(self, member: CohortSlide) -> Bag:
        mosaic, tiling = self.mosaics[member.slide_id], self.pipeline.tiling
        tree, levels = build_tree(np.ones(mosaic.sources.shape, bool), tiling, MPP), []
        sources = mosaic.sources[tuple(tree[-1].cells.T)]
        for n, features in enumerate(mosaic.patches.features[-len(tree) :]):
            rows = features[sources.reshape(len(tree[n].cells), -1)]
            levels.append(rows[:, 0] if n == len(tree) - 1 else _mean(rows))
        return Bag(tree, tuple(levels))

    def lesion_grid(self, member: CohortSlide) -> LesionGrid | None:
        if not member.annotation:
            return None
        mosaic = self.mosaics[member.slide_id]
        lesion = mosaic.lesion.astype(np.float32)
        return LesionGrid(lesion, 1 - lesion, mosaic.outline)


def _mean(rows: np.ndarray) -> np.ndarray:
    return rows.mean(1, np.float32).astype(np.float16)


def guided_figures(mosaics: Sequence[Mosaic], reached: Sequence[np.ndarray]) -> dict[str, float]:
    """What guided zoom reaches, from each mosaic's grid of the finest patches that it encodes."""
    foci, areas = [], []
    for mosaic, grid in zip(mosaics, reached, strict=True):
        labels, count = ndimage.label(mosaic.lesion, np.ones((3, 3)))
        foci += [grid[labels == number] for number in range(1, count + 1)]
        areas += [grid[mosaic.lesion].mean()] if count else []
    return {
        "foci reached": np.mean([each.any() for each in foci]),
        "foci of 3 patches or more reached": np.mean([e.any() for e in foci if len(e) >= 3]),
        "lesion area reached": np.mean(areas),
    }


def as_cohort(mosaics: Sequence[Mosaic], levels: int = len(REDUCTIONS)) -> NodeCohort:
    tiling = Tiling(tuple(MPP * factor for factor in REDUCTIONS[-levels:]), PATCH_PX)
    members = tuple(
        CohortSlide(m.name, m.name, m.label, m.name, MPP, annotation=m.name * m.label)
        for m in mosaics
    )
    by_name = {mosaic.name: mosaic for mosaic in mosaics}
    return NodeCohort(CLASSES, Pipeline(tiling, UNKNOWN_ENCODER), "", members, mosaics=by_name)


def write_slides(folder: Path, splits: dict[str, list[Mosaic]]) -> None:
    """`labels.csv`, pyramidal TIFFs in `slides/`, and the tumour's outlines in `masks/`."""
    rows = []
    for part in ("slides", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for split, mosaics in splits.items():
        for mosaic in mosaics:
            write_pyramid(folder / "slides" / f"{mosaic.name}.tiff", mosaic.image)
            if mosaic.label:
                _write_outline(folder / "masks" / f"{mosaic.name}.geojson", mosaic)
            rows.append((mosaic.name, mosaic.name, CLASSES.names[mosaic.label], split))
    write_csv(folder / "labels.csv", ("slide_id", "patient_id", "label", "split"), rows)


def write_pyramid(path: Path, image: Image.Image, mpp: float = MPP) -> None:
    with tifffile.TiffWriter(path) as writer:
        for factor in (1, 4, 16):
            writer.write(
                np.asarray(image.reduce(factor)),
                photometric="rgb",
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def _write_outline(path: Path, mosaic: Mosaic) -> None:
    feature = {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(mosaic.outline),
        "properties": {"objectType": "annotation", "classification": {"name": "Tumor"}},
    }
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
