"""Check the GPU in at most 8 minutes, with no network and no data, and write one report.

The tissue is generated and the encoders' weights are random, which changes no time. A step that
fails is reported, and the others still run. Without a GPU, all but its tests run on the CPU.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs as a script

from benchmarks.common.mosaic_slides import REGION_PX, write_scan
from benchmarks.common.timing import Timing, baseline, predict, processor, timed, write_task
from napari_ufcmil.base.device import choose_device, fastest_precision
from napari_ufcmil.base.files import write_text
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.base.settings import EncoderSpec, Pipeline, Tiling
from napari_ufcmil.features.encoders.backends import load_back_end
from napari_ufcmil.features.encoders.resolve import resolve_encoder
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.slide.generated import generate_slide
from napari_ufcmil.tables.csv_file import write_csv

ROOT, CPU = Path(__file__).parents[1], torch.device("cpu")
# With the imports, and a last step that cannot be stopped, this stays within 8 minutes.
MOST_SECONDS, MOST_SECONDS_OF_TESTS = 440, 120
ARCHITECTURES = {"resnet18": "resnet18", "lunit-dino": "vit_small_patch16_224"}
# How far a device may lie from the CPU at fp32: in its features, and in any probability.
TOLERANCES = {"fp32": 0.005, "bf16": 0.05, "fp16": 0.05}
TRAINING_SLIDES, TRAINING_PX = 20, (1024, 768)
SLIDE_MM2, SLIDE_MM2_ON_A_CPU, ENCODING_SECONDS = 80, 6, 3
TRAIN = "from ufcmil_train.cli import main; main()"


class Check:
    """The steps, each of which yields lines of the report."""

    def __init__(self, device: torch.device, folder: Path) -> None:
        self.device, self.folder, self.failed = device, folder, False
        self.precisions = list(dict.fromkeys(["fp32", fastest_precision(device)]))
        self._end, self._model = time.monotonic() + MOST_SECONDS, folder / "run" / "model.ufcmil"

    @property
    def left(self) -> dict[str, float]:
        return {"most_seconds": self._end - time.monotonic()}

    def tests(self) -> Iterator[str]:
        if self.device == CPU:
            yield "Not run, since there is no GPU."
            return
        pytest = (sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short")
        # Other files may import napari, which a GPU's machine need not have.
        tests = (e for e in ROOT.glob("tests/*/test_*.py") if "mark.gpu" in e.read_text("utf-8"))
        yield timed(*pytest, *tests, most_seconds=MOST_SECONDS_OF_TESTS)[1].splitlines()[-1]

    def encoders(self) -> Iterator[str]:
        patches = np.stack([np.asarray(each)[384:640, 384:640] for each in self._regions])
        for spec in self._encoders.values():
            pipeline = Pipeline(Tiling(), spec)
            exact = load_back_end(pipeline, CPU, None, no_progress).encode(patches).astype(float)
            for precision in self.precisions:
                own = load_back_end(
                    replace(pipeline, precision=precision), self.device, None, no_progress
                )
                error = np.linalg.norm(own.encode(patches) - exact) / np.linalg.norm(exact)
                many = np.resize(patches, (own.batch_size * own.threads, *patches.shape[1:]))
                own.encode(many)
                with busy(self.device) as share:
                    done, start = 0, time.perf_counter()
                    while (seconds := time.perf_counter() - start) < ENCODING_SECONDS:
                        done += len(own.encode(many))
                yield (
                    f"{spec.architecture} at {precision}: {done / seconds:.0f} patches a second"
                    f"{share[0]}. Its features {self._compared(error, precision)}."
                )

    def training(self) -> Iterator[str]:
        yield f"ResNet-18, on {TRAINING_SLIDES} small slides."
        rows = [(f"s{n}", f"s{n}", ("normal", "lesion")[n % 2]) for n in range(TRAINING_SLIDES)]
        write_csv(self.folder / "labels.csv", ("slide_id", "patient_id", "label"), rows)
        for n, (name, _, _) in enumerate(rows):
            generate_slide(n, 4 * (n % 2), TRAINING_PX).save(
                self.folder / "slides" / f"{name}.tiff"
            )
        extract = (
            *(
                "extract",
                "--labels",
                self.folder / "labels.csv",
                "--slides",
                self.folder / "slides",
            ),
            *("--encoder", "resnet18", "--encoder-weights", self._weights("resnet18")),
            *("--precision", self.precisions[-1]),
        )
        steps = [
            (extract, self.device),
            *((("fit",), d) for d in dict.fromkeys([CPU, self.device])),
        ]
        for words, device in steps:
            where = ("--out", self._model.parent, "--device", device)
            with busy(device) as share:
                timing, _ = timed(sys.executable, "-Pc", TRAIN, *words, *where, **self.left)
            yield f"`{words[0]}` on {device}: {timing.seconds:.1f} s{share[0]}."

    def answers(self) -> Iterator[str]:
        slide = self._small_slide

        def probabilities(name: str, device: torch.device, precision: str) -> np.ndarray:
            self._predict(slide, name, device, precision)
            result = load_result(self.folder / name / slide.stem)
            return np.vstack([result.probabilities, result.patch_probabilities(-1)])

        exact = probabilities("exact", CPU, "fp32")
        for precision in self.precisions:
            error = np.abs(probabilities(precision, self.device, precision) - exact).max()
            yield f"At {precision}, a slide's probabilities {self._compared(error, precision)}."

    def whole_slide(self) -> Iterator[str]:
        mm2 = SLIDE_MM2_ON_A_CPU if self.device == CPU else SLIDE_MM2
        slide = write_scan(self.folder / "large.svs", self._regions, mm2)
        with busy(self.device) as share:
            ours = self._predict(slide, "large", self.device, self.precisions[-1])
        yield f"A 40x scan of {ours.patches:,} patches: {ours.seconds:.1f} s{share[0]}."
        small = self._predict(self._small_slide, "small", self.device, self.precisions[-1])
        yield f"One of {small.patches} patches takes {small.seconds:.1f} s, mostly to start."
        result, spec = self.folder / "large" / slide.stem, self._encoders["resnet18"]
        task = write_task(spec, slide, result, slice(None), str(self.device))
        with busy(self.device) as share:
            plain = baseline("plain", sys.executable, task, **self.left)
        yield f"The plain loop takes {plain.seconds / ours.seconds:.1f} times as long{share[0]}."

    def _predict(self, slide: Path, name: str, device: torch.device, precision: str) -> Timing:
        options = ("--device", device, "--precision", precision)
        return predict(slide, self._model, self.folder / name, *options, **self.left)

    def _compared(self, error: float, precision: str) -> str:
        if self.device == CPU:
            return "were computed, but there is no other device to compare with"
        too_far = not error <= TOLERANCES[precision]
        self.failed |= too_far
        return f"differ from the CPU's by {error:.2g}{', which is **too far**' * too_far}"

    def _weights(self, name: str) -> Path:
        if not (path := self.folder / f"{name}.safetensors").exists():
            torch.manual_seed(0)
            # timm's own start leaves out most of a ResNet's layers.
            options = {"zero_init_last": False} if name == "resnet18" else {}
            weights = timm.create_model(ARCHITECTURES[name], **options).state_dict()
            safetensors.torch.save_file(weights, path)
        return path

    @cached_property
    def _encoders(self) -> dict[str, EncoderSpec]:
        return {name: resolve_encoder(name, self._weights(name)) for name in ARCHITECTURES}

    @cached_property
    def _small_slide(self) -> Path:
        return write_scan(self.folder / "small.svs", self._regions, 1)

    @cached_property
    def _regions(self) -> list[Image.Image]:
        return [Image.fromarray(generate_slide(n, n, (REGION_PX,) * 2).pixels) for n in range(4)]


@contextmanager
def busy(device: torch.device) -> Iterator[list[str]]:
    """Yield a list that afterwards holds a clause on how busy the GPU was during the block."""
    if device.type != "cuda" or not shutil.which("nvidia-smi"):
        yield [""]
        return
    clause, card = [], f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits", "-lms"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(["nvidia-smi", card, *query, "200"], stdout=log) as watcher:
            try:
                yield clause
            finally:
                watcher.terminate()
        log.seek(0)
        pairs = (line.strip().partition(", ")[::2] for line in log)
        samples = np.array([pair for pair in pairs if all(map(str.isdecimal, pair))], float)
    clause.append(
        f", with the GPU {samples[:, 0].mean():.0f}% busy and up to {samples[:, 1].max():,.0f} MiB"
        if len(samples)
        else ", and nvidia-smi did not say how busy the GPU was"
    )


def describe(device: torch.device) -> str:
    if device == CPU:
        return "**No GPU was used, so this report says nothing about one.**"
    return f"The GPU: {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--device", default="auto")
    options, start = parser.parse_args(), time.monotonic()
    device = choose_device(options.device)
    lines = ["# GPU check", "", f"{describe(device)} {processor()}; torch {torch.__version__}."]

    def say(*more: str) -> None:
        lines.extend(more)
        print(*more, sep="\n", flush=True)
        write_text(options.out, "\n".join([*lines, ""]))

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(UFCMIL_CACHE=str(Path(folder, "cache")), HF_HUB_OFFLINE="1")
        # Without bytecode, compiling the imports would take most of each command's time.
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        check = Check(device, Path(folder))
        for step in (check.tests, check.encoders, check.training, check.answers, check.whole_slide):
            say("", f"## {step.__name__.replace('_', ' ').capitalize()}", "")
            try:
                if check.left["most_seconds"] <= 0:
                    raise TimeoutError("no time is left")
                for line in step():
                    say(f"- {line}")
            except (Exception, SystemExit) as error:
                check.failed = True
                say("- **Failed:**", "", "```", f"{type(error).__name__}: {error}", "```")
    outcome = "Something failed" if check.failed else "Nothing failed"
    say("", f"{outcome}, in {time.monotonic() - start:.0f} s.")
    sys.exit(check.failed)


if __name__ == "__main__":
    main()
