"""`ufcmil predict` on real slides, and then what it is compared with, one after another.

Each command is a process of its own, timed from its start to its exit, with no features stored.
The parts are timed in this process: the encoder alone, and the encoder with the decoder.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common.timing import (
    Timing,
    add_model_options,
    another_busy_process,
    baseline,
    copies,
    predict,
    processor,
    ready_model,
    write_task,
)
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tree import count_selected, every_patch

OTHER_RUNS = ("guided", "busy", "fp32", "again", "parts", "folder")
_FURTHER_SLIDES, _KERNEL_SECONDS = 3, 3


def comparisons(
    slide: Path, model: Path, options: argparse.Namespace, scratch: Path
) -> Iterator[tuple[str, Timing]]:
    from napari_ufcmil.features.encoders.resolve import resolve_encoder

    def ours(name: str, *more: str, path: Path = slide) -> Timing:
        return predict(path, model, scratch / name, "--device", "cpu", *more)

    yield "full scan", (alone := ours("full"))
    for name in options.also:
        if name == "busy":
            with another_busy_process():
                yield "beside a busy process", ours(name)
        elif name == "again":
            yield "from stored features", ours("full")
        elif name == "parts":
            yield from parts(slide, model, scratch)
        elif name == "folder":
            whole = ours(name, path=copies(slide, scratch / "copies", 1 + _FURTHER_SLIDES))
            further = (whole.seconds - alone.seconds) / _FURTHER_SLIDES
            yield "each further slide", alone._replace(seconds=further, peak_mb=whole.peak_mb)
        else:
            yield name, ours(name, "--zoom" if name == "guided" else "--precision", name)
    own = MODEL_FORMAT.read(model)[0].pipeline.encoder
    # WSInfer takes every slide of a folder.
    (by_itself := scratch / "alone" / slide.name).parent.mkdir()
    by_itself.symlink_to(slide.absolute())
    for encoder in options.peer_encoders or [None]:
        # With another encoder, a peer is run as its users run it: on the finest level alone.
        spec, levels = (
            (resolve_encoder(encoder), slice(-1, None)) if encoder else (own, slice(None))
        )
        for name, _, python in (each.partition("=") for each in options.peers):
            task = write_task(spec, by_itself, scratch / "full" / slide.stem, levels)
            yield f"{name}, {spec.name}", baseline(name, python or sys.executable, task)


def parts(slide: Path, model: Path, scratch: Path) -> Iterator[tuple[str, Timing]]:
    """The least that a slide could take, if nothing but its patches cost any time."""
    import torch

    from napari_ufcmil.features.encoders.backends import load_back_end
    from napari_ufcmil.features.extractor import FeatureExtractor
    from napari_ufcmil.features.store import FeatureStore

    pipeline, cpu = MODEL_FORMAT.read(model)[0].pipeline, torch.device("cpu")
    weights = model if pipeline.encoder.tuned else None
    extractor = FeatureExtractor(pipeline, cpu, FeatureStore(scratch / "parts"), weights)
    with (
        open_slide(slide) as opened,
        extractor.encoding(opened, extractor.key(opened), no_progress) as encoding,
    ):
        start, patches = time.perf_counter(), every_patch(encoding.bag.tree)
        encoding.encode(patches)
        timing = Timing(time.perf_counter() - start, 0, count_selected(patches))
    yield "decoder and encoder", timing
    back_end, side = load_back_end(pipeline, cpu, weights, no_progress), pipeline.tiling.patch_px
    shape = (8 * back_end.batch_size * back_end.threads, side, side, 3)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    done, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < _KERNEL_SECONDS:
        done += len(back_end.encode(pixels))
    yield "encoder alone", timing._replace(seconds=seconds * timing.patches / done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+", help="TIFF files that state their scale")
    add_model_options(parser)
    parser.add_argument("--also", nargs="+", choices=OTHER_RUNS, default=())
    parser.add_argument(
        "--peers", nargs="+", default=(), help="plain, or as in wsinfer=env/bin/python"
    )
    parser.add_argument("--peer-encoders", nargs="+", help="in place of the model's own")
    options = parser.parse_args()
    print(processor())
    for slide in options.slides:
        with tempfile.TemporaryDirectory() as temporary:
            model, ours = ready_model(options.model, Path(temporary)), None
            print(slide.name)
            for name, timing in comparisons(slide, model, options, Path(temporary)):
                ours = ours or timing
                print(
                    f"  {name:22}{timing.seconds:7.1f} s {timing.patches:7} patches "
                    f"{timing.peak_mb:6.0f} MB; {timing.seconds / ours.seconds:.2f} times as long",
                    flush=True,
                )
