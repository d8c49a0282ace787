"""Tissue detection on real pen marks, and on OCELOT regions as they are, faded, blurred and folded.

Nobody has outlined the ink, so it is model-labelled here by plain rules on RGB values, which the
detection does not use. The detection was designed on one half of each set, and both are reported.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.common.cohorts import OCELOT_TILING
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.tissue import find_tree
from napari_ufcmil.slide.slide import open_slide

_PEN_MPP, _MPP, _GLASS = 20, 0.778, np.array([242, 241, 243])
_BAND = slice(384, 512)  # 100 µm of a region


def masks(path: Path, mpp: float, tiling: Tiling) -> tuple[np.ndarray, np.ndarray]:
    """For each of an image's pixels: whether it is assessed, and whether it is obscured."""
    with open_slide(path, mpp) as slide:
        finest = find_tree(slide, tiling)[-1]
    obscured = np.zeros(finest.grid_shape) if finest.obscured is None else finest.obscured
    grids = (finest.assessed, obscured > 0)
    return tuple(finest.to_picture(grid, slide.size[::-1], slide.size) for grid in grids)


def pen(paths: list[Path], tiling: Tiling) -> str:
    ink_kept, tissue_kept = [], []
    for path in paths:
        pixels = np.asarray(Image.open(path)).astype(int)
        red, green, blue = np.moveaxis(pixels, -1, 0)
        black = (pixels.max(-1) < 100) & (np.ptp(pixels, axis=-1) < 30)
        ink = ndimage.binary_opening((blue - red > 50) | (green - red > 20) | black, iterations=2)
        tissue = (red - green > 15) & (blue - green > 5) & ~ndimage.maximum_filter(ink, 21)
        assessed, _ = masks(path, _PEN_MPP, tiling)
        ink_kept.append(assessed[ink])
        tissue_kept.append(assessed[tissue])
    ink, tissue = (np.concatenate(each).mean() for each in (ink_kept, tissue_kept))
    return (
        f"ink kept {ink:.1%} (at most {max(each.mean() for each in ink_kept):.1%}), tissue 200 µm "
        f"away kept {tissue:.1%} (at least {min(each.mean() for each in tissue_kept):.1%})"
    )


def ocelot(paths: list[Path], change: Callable, part: slice = slice(None)) -> tuple[float, float]:
    """The shares of the cancer, in some rows of changed regions, that are assessed and obscured."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            pixels = change(np.asarray(Image.open(path), np.float32)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(
                copy := Path(scratch, "a.jpg"), quality=85
            )
            cancer = np.asarray(Image.open(path.parents[1] / "masks" / f"{path.stem}.png")) == 2
            found.append(np.stack(masks(copy, _MPP, OCELOT_TILING))[:, part][:, cancer[part]])
    return tuple(np.hstack(found).mean(1))


def blurred(sigma_um: float) -> Callable:
    return lambda pixels: ndimage.gaussian_filter(pixels, (sigma_um / _MPP,) * 2 + (0,))


def folded(layers: int) -> Callable:
    def fold(pixels: np.ndarray) -> np.ndarray:
        pixels[_BAND] = _GLASS * (pixels[_BAND] / _GLASS) ** layers
        return pixels

    return fold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pen/ and ocelot/")
    data = parser.parse_args().data
    pens, regions = sorted(data.glob("pen/*.jpg")), sorted(data.glob("ocelot/slides/*.jpg"))
    print("first detection, all pens:", pen(pens, replace(Tiling(), detection=1)))
    for half, own_pens, own in (
        ("design", pens[1::2], regions[::2]),
        ("other", pens[::2], regions[1::2]),
    ):
        print(f"{half} half, pens:", pen(own_pens, Tiling()))
        print(f"{half} half, cancer assessed: {ocelot(own, np.copy)[0]:.2%}")
    some = regions[1::4]
    for contrast in (0.4, 0.25, 0.15):
        kept, _ = ocelot(some, lambda pixels, c=contrast: c * pixels + (1 - c) * _GLASS)
        print(f"at {contrast:.0%} contrast, cancer assessed: {kept:.1%}")
    for sigma in (1, 1.5, 2, 8, 16):
        print(f"blur of {sigma} µm, cancer obscured: {ocelot(some, blurred(sigma))[1]:.1%}")
    for layers in (2, 3):
        _, obscured = ocelot(some, folded(layers), _BAND)
        print(f"fold of {layers} layers, cancer obscured: {obscured:.1%}")
