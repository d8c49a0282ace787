"""Time and peak memory of `ufcmil predict` on a 40x mosaic, by amount of tissue."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common.mosaic_slides import ocelot_regions, write_scan
from benchmarks.common.timing import add_model_options, copies, predict, processor, ready_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    add_model_options(parser)
    parser.add_argument("--mm2", type=float, nargs="+", default=[170, 340, 680], help="of tissue")
    parser.add_argument("--copies", type=int, default=1, help="of the slide, in one folder")
    options = parser.parse_args()

    print(processor())
    for mm2 in options.mm2:
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary)
            slide = write_scan(scratch / "scan.svs", ocelot_regions(options.data), mm2)
            folder = copies(slide, scratch / "copies", options.copies)
            timing = predict(
                folder, ready_model(options.model, scratch), scratch, "--device", "cpu"
            )
        print(
            f"{timing.patches} patches: {timing.seconds:.1f} s, {timing.peak_mb:.0f} MB", flush=True
        )
