"""How soon the map mends after a stroke, in the window, on a mosaic of about 20,000 patches.

It needs a display. A pause is the longest time between two turns of the window's loop.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from benchmarks.common.mosaic_slides import ocelot_regions, write_scan
from benchmarks.common.timing import processor
from benchmarks.speed.worklist import open_window
from napari_ufcmil.reviews.marks.strokes import StrokeKind

_TICK_MS, _STROKES, _CORNERS = 5, 12, 25


def wait_until(done: Callable[[], bool]) -> list[float]:
    """Run the window until something is so, and return the times of its turns."""
    from qtpy.QtCore import QEventLoop, QTimer

    loop, ticks = QEventLoop(), []

    def tick() -> None:
        ticks.append(time.perf_counter())
        if done():
            loop.quit()

    timer = QTimer(interval=_TICK_MS, timeout=tick)
    timer.start()
    loop.exec()
    timer.stop()
    return ticks


def draw(panel: Any, kind: StrokeKind, centre: np.ndarray, radius: float) -> tuple[float, float]:
    """Finish a freehand stroke, and return the time to mend and the longest pause."""
    canvas, drawing = panel.controllers.canvas, panel.controllers.drawing
    drawing.set_tool(kind)
    wait_until(lambda: not panel.controllers.busy)
    first, *others = shapely.Point(centre).buffer(radius, _CORNERS).exterior.coords[:-1]
    drawing.pointer.press(first, near=0)
    for point in others:
        drawing.pointer.drag(point, near=0)
    before, start = canvas.taught, time.perf_counter()
    drawing.pointer.release(near=0)

    def is_mended() -> bool:
        return bool(canvas.maps and canvas.maps.taught is not before)

    ticks = wait_until(lambda: is_mended() or not panel.controllers.busy)
    panel.window().repaint()
    mended = time.perf_counter()
    later = wait_until(lambda: not panel.controllers.busy)  # the places follow the map
    return mended - start, np.diff([start, *ticks, mended, *later]).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("--model", type=Path, help="Default: none.")
    parser.add_argument("--mm2", type=float, default=175, help="of tissue")
    options = parser.parse_args()
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"UFCMIL_CACHE": f"{scratch}/cache", "UFCMIL_DATA": f"{scratch}/data"}
        regions, size = ocelot_regions(options.data), (50_000, 40_000)
        slide = write_scan(Path(scratch, "a.svs"), regions, options.mm2, 20, size)
        viewer, panel = open_window()
        panel.ui.form.model.line_edit.value = str(options.model or "lymph-node")
        panel.controllers.opener.open(slide)
        wait_until(lambda: not panel.controllers.busy)
        finest, random = panel.controllers.canvas.result.tree[-1], np.random.default_rng(0)
        if not options.model:
            panel.ui.form.model.line_edit.value = ""
        corners, seconds = finest.boxes()[finest.tissue, :2], []
        for n in range(_STROKES):
            where = (random.choice(corners), random.uniform(2, 12) * finest.size_base_px)
            seconds.append(draw(panel, (StrokeKind.LESION, StrokeKind.NOT_LESION)[n % 2], *where))
        mended, pauses = np.transpose(seconds[1:])  # the first alone may give no map
        print(
            f"{len(corners):,} finest patches: the map mends in {np.median(mended):.2f} s, at most "
            f"{mended.max():.2f} s; pause {np.median(pauses):.2f} s, at most {pauses.max():.2f} s"
        )
        viewer.close()
