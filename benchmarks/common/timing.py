"""Timing `ufcmil predict` and its peers, each as a process of its own."""

import argparse
import json
import math
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common.rows import read_rows
from napari_ufcmil.base.settings import EncoderSpec
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.slide.generated import generate_slide


class Timing(NamedTuple):
    """`peak_mb` counts the process's children too."""

    seconds: float
    peak_mb: float
    patches: int = 0


def processor() -> str:
    name, flags = platform.processor(), ""
    with suppress(OSError, TypeError):
        flags = Path("/proc/cpuinfo").read_text("utf-8")
        name = re.search(r"model name\s*: (.*)", flags)[1]
    found = [each.upper() for each in ("avx2", "avx512f", "vnni") if each in flags]
    return f"{name} ({', '.join(found) or platform.machine()}), {psutil.cpu_count()} cores"


def memory_mb(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return sum(p.memory_info().rss for p in (process, *process.children(True))) / 2**20
    return 0


def timed(*command: object, most_seconds: float = math.inf) -> tuple[Timing, str]:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak, due = time.perf_counter(), 0, 0
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=errors)
        while process.poll() is None:
            if time.perf_counter() > due:  # listing the children takes time from the command
                peak, due = max(peak, memory_mb(process)), time.perf_counter() + 0.5
            time.sleep(0.02)
            if time.perf_counter() - start > most_seconds:
                process.kill()
                raise SystemExit(f"{command} was stopped after {most_seconds:.0f} s.")
        seconds = time.perf_counter() - start
        for file in (output, errors):
            file.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{(output.read() + errors.read())[-3000:]}")
        return Timing(seconds, peak), output.read()


def predict(slide: Path, model: Path, folder: Path, *options: object, **limit: float) -> Timing:
    """The folder takes the results and the feature store."""
    places = ("--model", model, "--out", folder, "--store", folder / "store")
    script = "from napari_ufcmil.cli import main; main()"
    timing, _ = timed(sys.executable, "-Pc", script, "predict", slide, *places, *options, **limit)
    rows = read_rows(folder / "predictions.csv")
    return timing._replace(patches=sum(int(row["patches_encoded"]) for row in rows))


def copies(slide: Path, folder: Path, count: int) -> Path:
    """A folder of copies of a TIFF slide, whose last bytes differ so that none shares features."""
    folder.mkdir()
    for number in range(count):
        with Path(shutil.copy(slide, folder / f"{number}{slide.suffix}")).open("ab") as file:
            file.write(bytes([number]))
    return folder


def baseline(name: str, python: str, task: Path, **limit: float) -> Timing:
    timing, printed = timed(python, Path(__file__).with_name("peers.py"), name, task, **limit)
    return timing._replace(patches=int(printed.split()[-1]))


@contextmanager
def another_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, default=Path(LYMPH_NODE))


def ready_model(model: Path, scratch: Path) -> Path:
    """The model's file, once its encoder is downloaded and converted, since that is done once."""
    generate_slide(0, 4, (1024, 768)).save(small := scratch / "small.tiff")
    predict(small, model_path(model), scratch / "small", "--device", "cpu", "--stain", "he")
    return model_path(model)


def write_task(
    spec: EncoderSpec, slide: Path, result_folder: Path, levels: slice, device: str = "cpu"
) -> Path:
    """Write what `peers.py` needs to encode some of a result's levels."""
    import torch  # here, because the viewer's benchmark imports this file

    from napari_ufcmil.features.encoders.encoder import load_encoder

    result, scratch = load_result(result_folder), Path(tempfile.mkdtemp(dir=result_folder))
    tiling, tree = result.card.pipeline.tiling, result.tree[levels]
    weights = load_encoder(spec, torch.device("cpu")).backbone.state_dict()
    torch.save(weights, scratch / "weights.pt")
    task = {
        "slide": str(slide),
        "scratch": str(scratch),
        "weights": str(scratch / "weights.pt"),
        "device": device,
        "architecture": spec.architecture,
        "arguments": spec.arguments,
        "mean": spec.mean,
        "std": spec.std,
        "input_px": spec.input_px or tiling.patch_px,
        "patch_px": tiling.patch_px,
        "mpps": tiling.mpps[levels],
        "boxes": [box for level in tree for box in level.boxes()[level.tissue].tolist()],
    }
    (scratch / "task.json").write_text(json.dumps(task))
    return scratch / "task.json"
