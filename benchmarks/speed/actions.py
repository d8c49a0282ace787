"""How long each of a reader's actions holds the window, on real slides. Needs a display.

A timer fires every few milliseconds. The longest gap between two of its ticks, from a key until
all that follows from it is on screen, is how long the window could not answer.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from napari_ufcmil.plugin.launch import favour_the_window

TICK_MS, PANS = 2, 30
# These are pressed in turn on every slide.
KEYS = (
    ("next place", "N"),
    *[("confirm, and teach", "Y"), ("reject, and teach", "X"), ("undo", "Ctrl+Z")],
    *[("magnification", key) for key in "3213"],
    *[("pan by a field", key) for key in ("Right", "Down", "Left", "Up")],
    *[("rotate", "R")] * 4,
    ("whole slide", "0"),
    *[("another map", key) for key in "UPPHH"],
    *[("side by side", "G")] * 2,
    *[("choose a tool", key) for key in ("Q", "W", "M", "M")],
    *[("diagnosis card", "D")] * 2,
    ("what was not looked at", "L"),
    ("whole slide", "0"),
    ("next slide", "J"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+", help="at least two; they are copied")
    parser.add_argument("--model", default="lymph-node")
    parser.add_argument("--rounds", type=int, default=2, help="over all slides")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "slides")).mkdir()
        for slide in options.slides:
            shutil.copy(slide, folder)
        homes = {"UFCMIL_CACHE": f"{temporary}/cache", "UFCMIL_DATA": f"{temporary}/data"}
        os.environ.update(homes, NAPARI_ASYNC="1", NAPARI_CONFIG="")
        measure(folder, options.model, options.rounds * len(options.slides))


def measure(folder: Path, model: str, visits: int) -> None:
    import napari
    from qtpy.QtCore import QEventLoop, QTimer
    from qtpy.QtGui import QKeySequence
    from qtpy.QtTest import QTest
    from qtpy.QtWidgets import QApplication

    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    controllers, area = panel.controllers, panel.ui.tools.overlay.parentWidget()
    ticks: list[float] = []
    timer = QTimer(timeout=lambda: ticks.append(time.perf_counter()))
    timer.start(TICK_MS)

    def settle() -> None:
        # QTest.qWait would keep Python's lock from the workers.
        quiet = 0
        while quiet < 3:
            QTimer.singleShot(100, (loop := QEventLoop()).quit)
            loop.exec()
            quiet = 0 if controllers.busy or controllers.canvas.flight.active else quiet + 1

    panel.ui.form.fill(Path(model), "auto")
    controllers.opener.open(folder)
    settle()
    favour_the_window()
    panel.window().activateWindow()
    held = defaultdict(list)
    for action, key in KEYS * visits:
        ticks[:] = [time.perf_counter()]
        QTest.keySequence(area, QKeySequence(key))
        settle()
        held[action].append(max(b - a for a, b in pairwise(ticks)))
    for action, seconds in held.items():
        print(f"{action:24} median {statistics.median(seconds):.3f} s, most {max(seconds):.3f} s")

    width, height = area.width(), area.height()
    print(f"The slide has {width} x {height} px, {width * height / 1366 / 740:.0%} of the window.")
    for power in (2, 5, 10):
        controllers.tour.visit(controllers.tour.stops[0])
        settle()
        controllers.camera.zoom_to(power)
        settle()
        frames = []
        for step in range(PANS):
            start = time.perf_counter()
            controllers.camera.pan(0.02 if step < PANS / 2 else -0.02, 0)
            QApplication.processEvents()
            frames.append(time.perf_counter() - start)
            QTest.qWait(30)
        print(f"A frame of a pan at {power}x takes {statistics.median(frames):.3f} s.")
    viewer.close()
