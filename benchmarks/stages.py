"""Where one analysis spends its time, on any device; and how fast the readers alone are.

On a GPU this is the one command to run. The encoder is also timed alone, on patches that are
already in memory: the rest of the analysis is what lies outside it.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from speed import mosaic_for

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.analysis.encoding_options import EncodingOptions
from napari_ufcmil.base.device import allowed_cores, choose_device
from napari_ufcmil.base.progress import silent
from napari_ufcmil.features.backends import BackEnd, load_back_end, precision_for
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.features.encoding import Encoding
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tree import PatchTree, count, every_patch


def encoder_rate(back_end: BackEnd, patch: np.ndarray, seconds: float = 5) -> float:
    batch, done, start = np.stack([patch] * back_end.batch_size), 0, time.perf_counter()
    with ThreadPoolExecutor(back_end.threads) as pool:
        while time.perf_counter() - start < seconds:
            for prepared in pool.map(back_end.prepare, [batch] * 4 * back_end.threads):
                done += len(back_end.finish(prepared))
    return done / (time.perf_counter() - start)


def reader_rate(path: Path, tree: PatchTree, patch_px: int, threads: int) -> float:
    back_end = BackEnd(lambda patches: patches[:, 0, 0], np.asarray, threads, 32)
    with open_slide(path) as slide:
        bag, start = Bag(tree, (), every_patch(tree, levels=0)), time.perf_counter()
        work = Encoding(*slide.salvaged(), bag, patch_px, lambda: back_end, silent, lambda: None)
        for wanted in (every_patch(tree, levels=1), every_patch(tree)):
            work.encode(wanted)
    return count(every_patch(tree)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("model", type=Path)
    parser.add_argument("--patches", type=int, default=16_000)
    parser.add_argument("--format", choices=("tiff", "svs"), default="tiff")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    device, card = choose_device(options.device), Analyser(options.model, device="cpu").card
    own = card.pipeline.precision if device.type == "cpu" else None
    pipeline = replace(card.pipeline, precision=precision_for(card.pipeline.encoder, own, device))
    back_end, patch_px = load_back_end(pipeline, device, None, silent), pipeline.tiling.patch_px
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, f"mosaic.{options.format}")
        mosaic_for(card, path, options.data, options.patches)
        with open_slide(path) as slide:
            patch = slide.read_downsampled(*np.divide(slide.size, 2), 1, (patch_px, patch_px))
            encoder_rate(back_end, patch, 1)
            before, start = encoder_rate(back_end, patch), time.perf_counter()
            analyser = Analyser(
                options.model,
                device=options.device,
                store=Path(temporary),
                encoding=EncodingOptions(precision=pipeline.precision),
            )
            result = analyser.analyse(slide)
            seconds = time.perf_counter() - start
            alone = (before + encoder_rate(back_end, patch)) / 2
        rate = result.patches_encoded / seconds
        print(f"{pipeline.encoder.name} at {pipeline.precision} on {device}, patches a second:")
        print(f"the encoder alone {alone:.0f}")
        print(
            f"the analysis {rate:.0f} ({seconds:.1f} s); outside the encoder {1 - rate / alone:.0%}"
        )
        for threads in sorted({1, allowed_cores()}):
            print(
                f"{threads} reader(s) alone {reader_rate(path, result.tree, patch_px, threads):.0f}"
            )


if __name__ == "__main__":
    main()
