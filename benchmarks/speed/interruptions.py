"""Kill extract, fit, predict and the viewer at random moments; a rerun must give the same files.

The commands are forked from a process that has torch loaded, so that kills land in their work and
not in their imports. The slides are generated, and the encoder is tiny. Needs POSIX and a display.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from napari_ufcmil.features.store import read_bag
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.reviews.reads import login_name
from napari_ufcmil.reviews.storage.log import ReviewLog
from napari_ufcmil.reviews.storage.store import ReviewStore
from napari_ufcmil.slide.generated import generate_slide

_SLIDES, _SHOWN, _IN_A_ROW = 12, 4, 3
_SIZE = (1024, 768)
_PRELOADED = [
    "timm",
    "torch._dynamo",
    "ufcmil_train.pipeline.run",
    "napari_ufcmil.analysis.batch.predict",
]


def command(arguments: list[str]) -> None:
    from napari_ufcmil.cli import main as ufcmil
    from ufcmil_train.cli import main as train

    os.setsid()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    (ufcmil if arguments[0] == "predict" else train)(arguments)


def run(arguments: list[object], kill_after: float | None = None) -> bool:
    """Whether it was killed before it ended."""
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=command, args=(list(map(str, arguments)),))
    process.start()
    process.join(kill_after)
    if killed := process.is_alive():
        process.kill()
        process.join()
    assert killed or process.exitcode == 0, arguments
    return killed


def survives(name: str, kills: int, arguments: Callable[[Path], list], same: Callable) -> Path:
    """Up to three kills in a row, then a run to the end. Returns the undisturbed run's folder."""
    start, straight = time.monotonic(), Path(f"{name}-straight")
    run(arguments(straight))
    seconds, done = time.monotonic() - start, 0
    for attempt in count():
        folder = Path(f"{name}-{attempt}")
        for _ in range(min(_IN_A_ROW, kills - done)):
            done += run(arguments(folder), random.uniform(0, 0.5 * seconds))
        run(arguments(folder))
        same(straight, folder)
        assert not list(folder.rglob(".*")), f"{folder} has leftovers"
        if done == kills:
            print(f"{name}: {kills} kills, {attempt + 1} reruns, all the same", flush=True)
            return straight
    raise AssertionError


def same_bytes(*patterns: str) -> Callable[[Path, Path], None]:
    def check(one: Path, other: Path) -> None:
        for pattern in patterns:
            paths = sorted(one.glob(pattern))
            assert paths
            for path in paths:
                assert path.read_bytes() == (other / path.relative_to(one)).read_bytes(), path

    return check


def same_features(one: Path, other: Path) -> None:
    paths = list(one.glob("store/*/*.safetensors"))
    assert len(paths) == _SLIDES
    for path in paths:
        bags = (read_bag(each).features for each in (path, other / path.relative_to(one)))
        np.testing.assert_equal(*bags)


def sit(model: str, first: str) -> None:
    """Write notes without end, and print each one once the viewer has saved it."""
    from qtpy.QtTest import QTest

    from benchmarks.speed.worklist import open_window

    _, panel = open_window()
    panel.ui.form.model.value = Path(model)
    panel.controllers.opener.open(Path("shown"))
    for number in count(int(first)):
        idle = not panel.controllers.busy  # asked first, since any edit wakes the teaching
        panel.controllers.editor.edit(lambda review, n=number: replace(review, note=str(n)))
        panel.controllers.saving.flush()
        # In one write, so that a kill cannot cut it.
        os.write(1, f"noted {panel.controllers.worklist.current.path} {number} {idle}\n".encode())
        QTest.qWait(30)
        if number % 40 == 0:
            panel.controllers.worklist.step(1)


def viewer_survives(kills: int, model: Path, predicted: Path) -> None:
    notes, number = {}, 0
    for kill in range(kills + 1):
        last = kill == kills
        if kill % _IN_A_ROW == 0:
            # Else it would find the results of predict or its own, and analyse nothing.
            for earlier in ("shown/ufcmil-results", "cache/results", "cache/features"):
                shutil.rmtree(earlier, ignore_errors=True)
        sitting = [sys.executable, __file__, "--sit", model, str(number + 2)]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        with subprocess.Popen(
            sitting, stdout=subprocess.PIPE, text=True, env=environment
        ) as viewer:
            assert viewer.stdout
            remaining = random.randrange(1, 300)
            for line in (line for line in viewer.stdout if line.startswith("noted")):
                _, slide, written, idle = line.split()
                notes[slide] = number = int(written)
                remaining -= 1
                if idle == "True" if last else remaining == 0:
                    time.sleep(random.uniform(0, 0.04))
                    viewer.kill()
        assert viewer.returncode == -signal.SIGKILL
        for slide, note in notes.items():
            assert int(ReviewLog(ReviewStore(), Path(slide), login_name()).review.note) >= note, (
                slide
            )
    for slide in Path("shown").glob("*.tiff"):
        (folder,) = Path("shown/ufcmil-results", slide.name).iterdir()
        ours, theirs = (load_result(each) for each in (folder, predicted / slide.stem))
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=1e-6)
    print(f"viewer: {kills} kills, no note lost of {number}, results as predict's")


def make_inputs() -> None:
    import safetensors.torch
    import timm

    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "tiny.safetensors")
    rows = ["slide_id,patient_id,label"]
    for n in range(_SLIDES):
        generate_slide(n, n % 2, _SIZE).save(Path(f"slides/{n}.tiff"))
        rows.append(f"{n},{n},{('normal', 'lesion')[n % 2]}")
    Path("labels.csv").write_text("\n".join(rows))
    for n in range(_SHOWN):
        generate_slide(100 + n, n % 2, _SIZE).save(Path(f"shown/{n}.tiff"))


def extract(out: Path) -> list[object]:
    return [
        *("extract", "--labels", "labels.csv", "--slides", "slides", "--patch-size", 64),
        *("--encoder", "test_resnet", "--encoder-weights", "tiny.safetensors"),
        *("--out", out, "--store", out / "store"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, nargs=4, default=(14, 14, 14, 8))
    parser.add_argument("--sit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sit:
        sit(*options.sit)
    random.seed(0)
    multiprocessing.set_forkserver_preload(_PRELOADED)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(UFCMIL_CACHE=f"{scratch}/cache", UFCMIL_DATA=f"{scratch}/data")
        make_inputs()
        run(["--help"])  # so that the imports are not timed
        extracted = survives("extract", options.kills[0], extract, same_features)

        def fit(out: Path) -> list[object]:
            out.mkdir(exist_ok=True)
            shutil.copy(extracted / "cohort.safetensors", out)
            return ["fit", "--out", out, "--epochs", 12]

        fitted = survives("fit", options.kills[1], fit, same_bytes("model.ufcmil", "splits.csv"))
        run(["calibrate", "--out", fitted, "--alpha", 0.5])
        model = fitted / "model.ufcmil"

        def predict(out: Path) -> list[object]:
            return ["predict", "shown", "--model", model, "--out", out, "--store", out / "store"]

        same = same_bytes("predictions.csv", "?/*")
        predicted = survives("predict", options.kills[2], predict, same)
        viewer_survives(options.kills[3], model, predicted)


if __name__ == "__main__":
    main()
