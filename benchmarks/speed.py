"""`ufcmil predict` against a plain loop and peers, one after another on the same mosaic slide.

Each is a process of its own, timed from its start to its exit, with no features stored.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from mosaic_slides import REGION_PX, write_mosaic
from rows import read_rows

from napari_ufcmil.results.storage import load_result
from napari_ufcmil.trained.card import MODEL_FORMAT, ModelCard


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    patches: int = 0


def timed(*command: object) -> tuple[Timing, str]:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=errors)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        for file in (output, errors):
            file.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
        return Timing(seconds, peak / 2**20), output.read()


def predict(slide: Path, model: Path, folder: Path, *options: object) -> Timing:
    """The folder takes the results and the feature store."""
    places = ("--model", model, "--out", folder, "--store", folder / "store")
    script = "from napari_ufcmil.cli import main; main()"
    timing, _ = timed(sys.executable, "-c", script, "predict", slide, *places, *options)
    (row,) = read_rows(folder / "predictions.csv")
    return timing._replace(patches=int(row["patches_encoded"]))


def mosaic_for(
    card: ModelCard, path: Path, data: Path, patches: int, size: tuple[int, int] | None = None
) -> Path:
    """With about so many patches over all levels.

    A `.tiff` is at the model's finest level. A `.svs` is a scan 2.06 times finer, like a 40x one.
    """
    tiling, finer = card.pipeline.tiling, 2.06 if path.suffix == ".svs" else 1
    spans = map(tiling.span, range(len(tiling.mpps)))
    per_region = sum((REGION_PX / finer / tiling.patch_px / span) ** 2 for span in spans)
    path.parent.mkdir(exist_ok=True)
    regions = max(1, round(patches / per_region))
    return write_mosaic(path, data, regions, size, tiling.mpps[-1] / finer)


def write_task(card: ModelCard, slide: Path, result_folder: Path, scratch: Path) -> Path:
    import torch  # here, because the viewer's benchmark imports this file

    from napari_ufcmil.features.encoder import load_encoder

    spec, tiling = card.pipeline.encoder, card.pipeline.tiling
    torch.save(
        load_encoder(spec, torch.device("cpu")).backbone.state_dict(), scratch / "weights.pt"
    )
    tree = load_result(result_folder).tree
    task = {
        "slide": str(slide),
        "scratch": str(scratch),
        "weights": str(scratch / "weights.pt"),
        "architecture": spec.architecture,
        "arguments": spec.arguments,
        "mean": spec.mean,
        "std": spec.std,
        "input_px": spec.input_px or tiling.patch_px,
        "patch_px": tiling.patch_px,
        "mpps": tiling.mpps,
        "boxes": [box for level in tree for box in level.boxes()[level.tissue].tolist()],
    }
    (scratch / "task.json").write_text(json.dumps(task))
    return scratch / "task.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("model", type=Path)
    parser.add_argument("--patches", type=int, default=16_000)
    parser.add_argument("--format", choices=("tiff", "svs"), default="tiff")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--also", nargs="+", choices=("guided", "fp32", "again"), default=())
    parser.add_argument(
        "--peers", nargs="+", default=(), metavar="NAME=PYTHON", help="as in wsinfer=env/bin/python"
    )
    options = parser.parse_args()

    card, _ = MODEL_FORMAT.read(options.model)
    with tempfile.TemporaryDirectory() as temporary:
        scratch, device = Path(temporary), ("--device", options.device)
        # So that the download and the conversion of the encoder, done once, are not timed.
        small = mosaic_for(card, scratch / "small.tiff", options.data, 100)
        predict(small, options.model, scratch / "small", *device)
        slide = scratch / "slides" / f"mosaic.{options.format}"
        mosaic_for(card, slide, options.data, options.patches)
        ours = predict(slide, options.model, scratch / "full", *device)

        def report(name: str, timing: Timing) -> None:
            seconds, peak_mb, patches = timing
            ratio = seconds / ours.seconds
            print(
                f"{name:12}{seconds:7.1f} s {patches:7} patches {peak_mb:6.0f} MB; {ratio:.2f} "
                f"times ours, and per patch {ratio * ours.patches / patches:.2f}",
                flush=True,
            )

        report("ours", ours)
        task = write_task(card, slide, scratch / "full" / "mosaic", scratch)
        script = Path(__file__).with_name("baselines.py")
        for name, python in [("plain", sys.executable), *(p.split("=") for p in options.peers)]:
            timing, printed = timed(python, script, name, task)
            report(name, timing._replace(patches=int(printed.split()[-1])))
        variants = {"guided": ("--zoom", "guided"), "fp32": ("--precision", "fp32"), "again": ()}
        for name in options.also:
            folder = scratch / ("full" if name == "again" else name)
            report(name, predict(slide, options.model, folder, *device, *variants[name]))


if __name__ == "__main__":
    main()
