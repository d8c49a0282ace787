"""Tissue detection on faded and marked OCELOT regions; and one tissue saved in several ways."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from cohorts import OCELOT_TILING
from PIL import Image

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.results import ruling
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue import tissue_mask

_GLASS, _MPP, _THUMBNAIL_PX, _CELL_PX = (242, 241, 243), 0.778, 128, 16
_PENS = {
    "blue": (30, 60, 160),
    "green": (30, 130, 80),
    "black": (25, 25, 45),
    "red": (210, 30, 50),
    "purple": (110, 30, 160),
}


def patches(mask: np.ndarray) -> np.ndarray:
    cells = mask.reshape(len(mask) // _CELL_PX, _CELL_PX, -1, _CELL_PX)
    return cells.mean((1, 3)) >= OCELOT_TILING.min_tissue_share


def found(region: np.ndarray, contrast: float = 1, pen: tuple | None = None) -> list[np.ndarray]:
    """The patches taken as tissue in a region, and in as much glass beside it."""
    pixels = np.hstack([contrast * region + (1 - contrast) * np.array(_GLASS), 0 * region + _GLASS])
    if pen:
        ink = np.random.default_rng(0).normal(0.9, 0.03, (_THUMBNAIL_PX, 48, 1))
        pixels[:, -80:-32] = ink * pen + (1 - ink) * _GLASS
    mask = tissue_mask(pixels.clip(0, 255).astype(np.uint8), 8 * _MPP, OCELOT_TILING)
    return np.hsplit(patches(mask), 2)


def tissue(data: Path) -> None:
    size, regions, cancer = (_THUMBNAIL_PX,) * 2, [], []
    for path in sorted(data.glob("slides/*.jpg")):
        regions.append(np.asarray(Image.open(path).resize(size), float))
        mask = Image.open(data / "masks" / f"{path.stem}.png").resize(size, Image.NEAREST)
        cancer.append(patches(np.asarray(mask) == 2))
    for contrast in (1, 0.4, 0.25, 0.15):
        kept = np.array([found(region, contrast)[0] for region in regions])[np.array(cancer)]
        print(f"at {contrast:.0%} contrast, {kept.sum()} of {kept.size} cancer patches are kept")
    for name, pen in _PENS.items():
        counted = np.mean([found(region, pen=pen)[1][:, 3:6] for region in regions[::10]])
        print(f"{name} pen: {counted:.0%} of its patches count as tissue")


def saved_otherwise(data: Path, model: Path, count: int) -> None:
    ways = {"lossless TIFF": (1, "zlib"), "JPEG TIFF": (1, "jpeg"), "twice as fine": (2, "zlib")}
    figures = {name: [] for name in ways}
    with tempfile.TemporaryDirectory() as scratch:
        analyser, copy = Analyser(model, store=Path(scratch)), Path(scratch, "copy.tiff")
        paths = sorted(data.glob("slides/*.jpg"))
        for path in paths[:: len(paths) // count][:count]:
            with open_slide(path, _MPP) as slide:
                first = analyser.analyse(slide)
            for name, (factor, codec) in ways.items():
                image = Image.open(path)
                image = image.resize(np.multiply(image.size, factor).tolist(), Image.LANCZOS)
                tifffile.imwrite(copy, np.asarray(image), tile=(256, 256), compression=codec)
                with open_slide(copy, _MPP / factor) as slide:
                    again = analyser.analyse(slide)
                maps = [r.tree[-1].to_grid(r.patch_scores(-1), 0) for r in (first, again)]
                moved = abs(again.probabilities - first.probabilities).max()
                figures[name].append(
                    (ruling.verdict(again) == ruling.verdict(first), moved, np.ptp(maps, 0).mean())
                )
    for name, rows in figures.items():
        same, moved, patch = np.transpose(rows)
        print(
            f"{name}: the same verdict on {same.sum():.0f} of {count}; the probability moves by "
            f"{moved.mean():.3f} (at most {moved.max():.3f}), a patch's by {patch.mean():.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("model", type=Path, help="a model trained on it")
    parser.add_argument("--regions", type=int, default=15)
    options = parser.parse_args()
    tissue(options.data)
    saved_otherwise(options.data, options.model, options.regions)


if __name__ == "__main__":
    main()
