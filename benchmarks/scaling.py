"""Time and peak memory of `ufcmil predict` on a 100,000 x 80,000 px mosaic, by amount of tissue."""

import argparse
import tempfile
from pathlib import Path

from speed import mosaic_for, predict

from napari_ufcmil.trained.card import MODEL_FORMAT

SIZE = (100_000, 80_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("model", type=Path)
    parser.add_argument("--patches", type=int, nargs="+", default=[16_000, 160_000])
    options = parser.parse_args()

    card, _ = MODEL_FORMAT.read(options.model)
    for patches in options.patches:
        with tempfile.TemporaryDirectory() as temporary:
            slide = mosaic_for(card, Path(temporary, "mosaic.tiff"), options.data, patches, SIZE)
            timing = predict(slide, options.model, Path(temporary), "--device", "cpu")
        print(
            f"{timing.patches} patches: {timing.seconds:.0f} s, {timing.peak_mb:.0f} MB", flush=True
        )


if __name__ == "__main__":
    main()
