"""`ufcmil predict` on a 40x mosaic, and then what it is compared with, one after another.

Each is a process of its own, timed from its start to its exit, with no features stored.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common.mosaic_slides import ocelot_regions, write_scan
from benchmarks.common.timing import (
    Timing,
    add_model_options,
    another_busy_process,
    baseline,
    model_to_time,
    predict,
    processor,
    write_task,
)
from napari_ufcmil.model.card import MODEL_FORMAT

# A Hamamatsu's 40x, of which no power of two is near a level of the models.
ODD_MPP = 0.2265
OTHER_RUNS = ("20x", "odd-scale", "busy", "fp32", "busy-fp32", "guided", "again")


def comparisons(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Timing]]:
    from napari_ufcmil.features.encoders.resolve import resolve_encoder

    model, regions = model_to_time(options, scratch), ocelot_regions(options.data)
    slide = write_scan(scratch / "40x" / "scan.svs", regions, options.mm2)
    print(f"{processor()}; {options.mm2:g} mm² in {slide.stat().st_size / 1e9:.2f} GB")

    def ours(name: str, *more: str, path: Path = slide) -> Timing:
        return predict(path, model, scratch / f"out-{name}", "--device", "cpu", *more)

    yield "40x", ours("40x")
    for name in options.also:
        more = ["--precision", "fp32"] * ("fp32" in name) + ["--zoom", name] * (name == "guided")
        if name in ("20x", "odd-scale"):
            how = {"power": 20} if name == "20x" else {"mpp": ODD_MPP}
            other = write_scan(scratch / name / "scan.svs", regions, options.mm2, **how)
            yield name, ours(name, path=other)
        elif "busy" in name:
            with another_busy_process():
                yield name, ours(name, *more)
        else:
            yield name, ours("40x" if name == "again" else name, *more)
    own = MODEL_FORMAT.read(model)[0].pipeline.encoder
    for encoder in options.peer_encoders or [None]:
        # With another encoder, a peer is run as its users run it: on the finest level alone.
        spec, levels = (
            (resolve_encoder(encoder), slice(-1, None)) if encoder else (own, slice(None))
        )
        for name, _, python in (each.partition("=") for each in options.peers):
            task = write_task(spec, slide, scratch / "out-40x" / "scan", levels)
            yield f"{name}, {spec.name}", baseline(name, python or sys.executable, task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--mm2", type=float, default=200, help="of tissue")
    parser.add_argument("--also", nargs="+", choices=OTHER_RUNS, default=())
    parser.add_argument(
        "--peers", nargs="+", default=(), help="plain, or as in wsinfer=env/bin/python"
    )
    parser.add_argument("--peer-encoders", nargs="+", help="in place of the model's own")
    options, ours = parser.parse_args(), None
    with tempfile.TemporaryDirectory() as temporary:
        for name, timing in comparisons(options, Path(temporary)):
            ours = ours or timing
            print(
                f"{name:20}{timing.seconds:7.1f} s {timing.patches:7} patches "
                f"{timing.peak_mb:6.0f} MB; {timing.seconds / ours.seconds:.2f} times as long",
                flush=True,
            )
