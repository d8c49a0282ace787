"""The answers for one tissue, saved in several ways."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.results import ruling
from napari_ufcmil.slide.slide import open_slide

_MPP = 0.778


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
    saved_otherwise(options.data, options.model, options.regions)
