"""What someone sees who watches a 100,000 x 80,000 px mosaic being analysed. Needs a display.

The first slide includes starting the analysis process, and the second does not. A pause is the time
between two turns of the window's event loop.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from scaling import SIZE
from speed import mosaic_for, predict
from viewer import open_window

from napari_ufcmil.trained.card import MODEL_FORMAT

_TICK_MS, _NOTICEABLE_SECONDS = 5, 0.1


def watch(panel: object, slide: Path) -> None:
    from qtpy.QtCore import QEventLoop, QTimer

    session, loop, process = panel.session, QEventLoop(), psutil.Process()
    ticks, maps, last, peak = [], [], None, 0

    def tick() -> None:
        nonlocal last, peak
        ticks.append(time.perf_counter() - start)
        if session.result is not last:
            last = session.result
            panel.window().repaint()
            maps.append(time.perf_counter() - start)
        if len(ticks) % 20 == 0:
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children())))
        if not panel.running:
            loop.quit()

    start = time.perf_counter()
    panel.open(slide)
    panel.window().repaint()
    opened = time.perf_counter() - start
    timer = QTimer(interval=_TICK_MS, timeout=tick)
    timer.start()
    loop.exec()
    timer.stop()
    assert last.complete, session.problem
    pauses = np.diff(ticks)
    print(
        f"slide on screen {opened:.2f} s; first map {maps[0]:.2f} s, {maps[0] / maps[-1]:.1%} of "
        f"{maps[-1]:.1f} s; {len(maps)} maps; {peak / 2**20:.0f} MB with the analysis process\n"
        f"  pauses over {_NOTICEABLE_SECONDS} s: {pauses[pauses > _NOTICEABLE_SECONDS].round(2)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("model", type=Path)
    parser.add_argument("--patches", type=int, default=16_000)
    options = parser.parse_args()

    card, _ = MODEL_FORMAT.read(options.model)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        os.environ["UFCMIL_CACHE"] = str(scratch / "cache")
        # So that the conversion of the encoder, done once, is not timed.
        predict(mosaic_for(card, scratch / "small.tiff", options.data, 100), options.model, scratch)
        first, second = (
            mosaic_for(card, scratch / f"{extra}.tiff", options.data, options.patches + extra, SIZE)
            for extra in (0, 100)
        )
        viewer, panel = open_window()
        panel.form.model.value = options.model
        for name, slide in (("first", first), ("second", second), ("first, reopened", first)):
            print(name, end=": ")
            watch(panel, slide)
        viewer.close()


if __name__ == "__main__":
    main()
