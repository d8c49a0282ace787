"""The included model's recipe on the atlas's whole slides, in folds by case.

Each slide is scored by a model that has learned from PatchCamelyon and the other folds.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from shapely.affinity import translate

from benchmarks.accuracy.remake_lymph_node import made
from benchmarks.common.atlas import CARCINOMA, FOLDS, NODE, AtlasSlide, read_atlas
from benchmarks.common.atlas_figures import DEPOSIT_UM, Scored, print_figures, print_shares
from benchmarks.common.node_mosaics import write_pyramid
from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.model.included import model_path
from napari_ufcmil.results.outlines import Outline, polygons
from napari_ufcmil.results.places import find_places
from napari_ufcmil.slide.slide import open_slide

CROP_PX, GLASS = 3072, 242
SHIFTED, UNCHANGED = "shifted by half a patch", "unchanged"


def scored(slide: AtlasSlide, analyser: Analyser, mpp: float | None = None) -> Scored:
    with open_slide(slide.path, mpp) as opened:
        return Scored(slide, analyser.analyse(opened))


def paler(pixels: np.ndarray) -> np.ndarray:
    """Halve the optical density against the atlas's glass."""
    return np.sqrt(GLASS * pixels.astype(np.float32)).round().astype(np.uint8)


def changed(slide: AtlasSlide, analyser: Analyser, folder: Path) -> Iterator[tuple[str, Scored]]:
    """Score the 3 mm of a slide that hold most carcinoma, as they are and after each change."""
    carcinoma = slide.outlined(CARCINOMA)
    squares = shapely.buffer(shapely.centroid(polygons(carcinoma)), CROP_PX / 2, cap_style="square")
    square = max(squares, key=lambda each: (each & carcinoma).area)
    inner = square.buffer(-100) & carcinoma
    with open_slide(slide.path) as opened:
        mpp, half_px = opened.mpp, round(analyser.card.pipeline.tiling.patch_um / opened.mpp / 2)

        def crop(shift: int, alter: Callable[[np.ndarray], np.ndarray] = np.asarray) -> AtlasSlide:
            x, y = (max(round(side), 0) + shift for side in square.bounds[:2])
            pixels = alter(opened.read_level(0, x, y, CROP_PX, CROP_PX))
            write_pyramid(folder / "crop.tif", Image.fromarray(pixels), mpp)
            outline = Outline(CARCINOMA, translate(inner, -x, -y))
            return replace(slide, path=folder / "crop.tif", outlines=(outline,))

        yield UNCHANGED, scored(plain := crop(0), analyser)
        for factor in (0.8, 1.2):
            yield f"scale stated {factor} times", scored(plain, analyser, factor * mpp)
        yield "stained half as strongly", scored(crop(0, paler), analyser)
        yield SHIFTED, scored(crop(half_px), analyser)


def print_changes(crops: Sequence[dict[str, Scored]]) -> None:
    """Carcinoma that is not assessed, as pale tissue may be, counts as missed."""

    def found(each: Scored) -> float:
        patch_area = each.result.tree[-1].size_base_px ** 2
        return (
            each.share(CARCINOMA)
            @ each.painted()
            * patch_area
            / each.slide.outlined(CARCINOMA).area
        )

    print("\nCarcinoma area found in a crop of each slide")
    usual = np.array([found(crop[UNCHANGED]) for crop in crops])
    for name in crops[0]:
        own = np.array([found(crop[name]) for crop in crops])
        much = np.sum(np.abs(own - usual) > usual / 4)
        print(f"  {name}: {own.mean():.1%}; {much} of {len(crops)} change by over a quarter")
    kept = []
    for crop in crops:
        before, after = (
            np.array([e.under(each, e.painted()) for each in e.deposits(DEPOSIT_UM)], bool)
            for e in (crop[UNCHANGED], crop[SHIFTED])
        )
        kept.append((crop[SHIFTED].slide.case, after[before]))
    print_shares("drawn deposits of 0.2 mm or more that are still drawn when shifted", kept)


def print_guided(nodes: Sequence[tuple[Scored, Scored]]) -> None:
    print("\nGuided zoom against a full scan, on the slides of lymph nodes")
    for full, guided in nodes:
        finest, found = full.result.tree[-1], guided.painted() & guided.result.encoded_at(-1)
        places = find_places(finest, full.result.patch_scores(-1))
        reached = np.isin(1 + np.arange(len(places.weights)), places.grid[finest.to_grid(found, 0)])
        deposits = [d for d in full.deposits(DEPOSIT_UM) if full.under(d, full.painted())]
        share = guided.result.patches_encoded / full.result.patches_encoded
        print(
            f"  {full.slide.name}: {share:.0%} encoded; {reached.sum()} of {len(reached)} places; "
            f"{sum(guided.under(d, found) for d in deposits)} of {len(deposits)} outlined deposits"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pcam", type=Path, help="holds train.zip")
    parser.add_argument("atlas", type=Path, help="holds the staged slides/ and labels.csv")
    parser.add_argument("out", type=Path, help="a folder for the runs, which can be resumed")
    parser.add_argument("--folds", type=int, nargs="+", default=range(1, len(FOLDS) + 1))
    parser.add_argument("--model", type=Path, help="score this model instead, and train none")
    options = parser.parse_args()
    slides, whole, crops, nodes = read_atlas(options.atlas), [], [], []
    for fold in options.folds:
        others = [slide for slide in slides if slide.fold != fold]
        model = options.model or made(options.pcam, others, options.out, f"fold-{fold}")
        analyser, guided = (
            Analyser(model_path(model), "cpu", zoom=zoom, store=options.out / "features")
            for zoom in Zoom
        )
        for slide in (each for each in slides if each.fold == fold):
            whole.append(scored(slide, analyser))
            if not slide.outlined(NODE).is_empty:
                nodes.append((whole[-1], scored(slide, guided)))
            if slide.label == "tumour":
                with tempfile.TemporaryDirectory() as folder:
                    crops.append(dict(changed(slide, analyser, Path(folder))))
    print_figures(whole)
    print_changes(crops)
    print_guided(nodes)
