"""What the fast way to a patch gains and costs: against OpenSlide, and in accuracy.

The accuracy is the included model's on node mosaics of valid.zip, as it runs, and at fp32 with
every tile decoded whole. The mosaics are stored at 20x, so that it decodes them at half their size.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from benchmarks.accuracy.included_model import SIDE, Reader, accuracy
from benchmarks.common.mosaic_slides import ocelot_regions, write_scan
from benchmarks.common.node_mosaics import FORMS, draw_mosaics
from benchmarks.common.pcam import load_patches
from benchmarks.common.timing import processor
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.slide.slide import open_slide

PATCH_PX, BATCH, MPP_20X = 256, 8, 0.5


def against_openslide(path: Path, shrink: int) -> None:
    side, size = PATCH_PX * shrink, (PATCH_PX, PATCH_PX)
    with open_slide(path) as opened, openslide.OpenSlide(path) as plain:
        slide, steps = opened.as_read_for(Tiling()), (range(0, n - side, side) for n in opened.size)
        places = [(x, y, slide.mpp * shrink) for x, y in product(*steps)]
        slide.read_patches([(0, 0, slide.mpp * shrink)], (1, 1))
        start = time.perf_counter()
        batches = (places[n : n + BATCH] for n in range(0, len(places), BATCH))
        ours = np.concatenate([slide.read_patches(each, size) for each in batches])
        middle = time.perf_counter()
        regions = (plain.read_region((x, y), 0, (side, side)).convert("RGB") for x, y, _ in places)
        theirs = np.array([each.resize(size, Image.Resampling.BICUBIC) for each in regions])
        own_ms, their_ms = 1000 * np.diff([start, middle, time.perf_counter()]) / len(places)
    print(
        f"{path.name} at 1/{shrink}: {own_ms:.2f} ms a patch, OpenSlide {their_ms:.2f} ms; "
        f"the pixels differ by {np.abs(ours.astype(np.int16) - theirs).mean():.2f} of 255"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds pcam/, ocelot/ and slides/")
    parser.add_argument("--mosaics", type=int, default=120)
    options = parser.parse_args()

    print(processor())
    with tempfile.TemporaryDirectory() as temporary:
        folder, included = Path(temporary), model_path(Path(LYMPH_NODE))
        scan = write_scan(
            folder / "40x.svs", ocelot_regions(options.data / "ocelot"), 9, 40, (12288,) * 2
        )
        for shrink in (1, 2):
            against_openslide(options.data / "slides" / "CMU-1-Small-Region.svs", shrink)
        against_openslide(scan, 2)

        card, arrays = MODEL_FORMAT.read(included)
        tiling = replace(card.pipeline.tiling, reading=1)
        card = replace(card, pipeline=replace(card.pipeline, tiling=tiling, precision="fp32"))
        MODEL_FORMAT.write(folder / "exact.ufcmil", card, arrays)
        fast, exact = (Reader(each, folder) for each in (included, folder / "exact.ufcmil"))
        patches = load_patches(options.data / "pcam" / "valid.zip")
        for form in FORMS:
            mosaics = draw_mosaics(patches, options.mosaics, SIDE, form, 0, "test")
            pairs = [
                (fast.image(each.image, MPP_20X), exact.file(fast.written)) for each in mosaics
            ]
            for name, results in zip(("fast", "exact"), zip(*pairs, strict=True), strict=True):
                print(f"{form}, {name}: {accuracy(mosaics, results)}", flush=True)
