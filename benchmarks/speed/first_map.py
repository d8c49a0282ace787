"""What someone sees who watches a 40x mosaic of 100,000 x 80,000 px being analysed.

It needs a display. The analysis process starts with the window, as `ufcmil view` starts it, and a
slide is opened as soon as the window shows. A pause is the time between two turns of its loop.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.common.mosaic_slides import ocelot_regions, write_scan
from benchmarks.common.timing import add_model_options, memory_mb, model_to_time, processor
from benchmarks.speed.worklist import open_window
from napari_ufcmil.analysis.process.client import start_early

SIZE = (100_000, 80_000)
_TICK_MS, _NOTICEABLE_SECONDS = 5, 0.1


def watch(panel: Any, slide: Path) -> None:
    from qtpy.QtCore import QEventLoop, QTimer

    canvas, loop, process = panel.controllers.canvas, QEventLoop(), psutil.Process()
    ticks, maps, last, peak = [], [], None, 0

    def tick() -> None:
        nonlocal last, peak
        ticks.append(time.perf_counter() - start)
        if canvas.maps and canvas.maps.result is not last:
            last = canvas.maps.result
            panel.window().repaint()
            maps.append(time.perf_counter() - start)
        if len(ticks) % 20 == 0:
            peak = max(peak, memory_mb(process))
        if not panel.controllers.busy:
            loop.quit()

    start = time.perf_counter()
    panel.controllers.opener.open(slide)
    panel.window().repaint()
    opened = time.perf_counter() - start
    timer = QTimer(interval=_TICK_MS, timeout=tick)
    timer.start()
    loop.exec()
    timer.stop()
    assert last.complete, panel.controllers.messages.error
    pauses = np.diff(ticks)
    print(
        f"slide on screen {opened:.2f} s; first map {maps[0]:.2f} s, {maps[0] / maps[-1]:.1%} of "
        f"{maps[-1]:.1f} s; {len(maps)} maps; {peak:.0f} MB in all processes\n"
        f"  pauses over {_NOTICEABLE_SECONDS} s: {pauses[pauses > _NOTICEABLE_SECONDS].round(2)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--mm2", type=float, default=200, help="of tissue")
    options = parser.parse_args()

    print(processor())
    with tempfile.TemporaryDirectory() as temporary:
        scratch, regions = Path(temporary), ocelot_regions(options.data)
        os.environ["UFCMIL_CACHE"] = str(scratch / "cache")
        model = model_to_time(options, scratch)
        first, second = (
            write_scan(scratch / f"{extra}.svs", regions, options.mm2 + extra, 40, SIZE)
            for extra in (0, 2)
        )
        start_early()
        viewer, panel = open_window()
        panel.ui.form.model.value = model
        for name, slide in (("first", first), ("second", second), ("first, reopened", first)):
            print(name, end=": ")
            watch(panel, slide)
        viewer.close()
