"""Pans, flips and changes of side with two slides, against one slide alone. Needs a display."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PANS, STEP_PX, FRAME_MS = 120, 12, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs=2, help="an H&E and its stain; they are copied")
    parser.add_argument("--model", default="lymph-node")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "slides")).mkdir()
        for name, slide in zip("ab", options.slides, strict=True):
            shutil.copy(slide, folder / f"{name}{slide.suffix}")
        homes = {"UFCMIL_CACHE": f"{temporary}/cache", "UFCMIL_DATA": f"{temporary}/data"}
        os.environ.update(homes, NAPARI_ASYNC="1", NAPARI_CONFIG="")
        measure(folder, options.model)


def measure(folder: Path, model: str) -> None:
    import napari
    from qtpy.QtCore import QEventLoop, QTimer
    from qtpy.QtWidgets import QApplication

    from napari_ufcmil.plugin.launch import favour_the_window

    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    controllers, overlay = panel.controllers, panel.ui.tools.overlay
    canvas, partner = controllers.canvas, controllers.partner

    def wait(milliseconds: int) -> None:  # QTest.qWait would keep Python's lock from the workers
        QTimer.singleShot(milliseconds, (loop := QEventLoop()).quit)
        loop.exec()

    def settle() -> None:
        wait(500)
        while controllers.busy or canvas.flight.active:
            wait(100)

    def frame(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        QApplication.processEvents()
        return time.perf_counter() - start

    def pan(label: str) -> None:
        for number, power in enumerate((2, 10)):
            controllers.tour.visit(controllers.tour.stops[number])
            settle()
            controllers.camera.zoom_to(power)
            settle()
            frames, sharp, step = [], 0, STEP_PX / canvas.viewport.pane_size[1]
            for _ in range(PANS):
                frames.append(frame(lambda step=step: controllers.camera.pan(0, -step)))
                sharp += overlay.partner_pane.is_sharp
                wait(FRAME_MS)
            slow = statistics.quantiles(frames, n=20)[-1]
            print(
                f"{label} at {power}x: a frame takes {1000 * statistics.median(frames):.0f} ms, "
                f"and 1 in 20 over {1000 * slow:.0f} ms."
                + f" The stain is sharp in {sharp / PANS:.0%}."
                * bool(partner.slide)
            )

    panel.ui.form.fill(Path(model), "auto")
    controllers.opener.open(folder)
    settle()
    favour_the_window()
    first, second = sorted(controllers.worklist.disclosure.slides, key=lambda each: each.name)
    controllers.worklist.select(first.id)
    settle()
    pan("One slide")
    start = time.perf_counter()
    partner.show(second)
    while partner.is_aligning:
        wait(20)
    print(f"Aligning takes {time.perf_counter() - start:.1f} s.")
    while second.is_other_stain and controllers.clusters.of(second) is None:
        wait(20)
    print(f"The clusters are found after {time.perf_counter() - start:.1f} s.")
    pan("Two panes")
    for label, action in (("Opening the other", partner.open_partner), ("A flip", partner.flip)):
        seconds = [(frame(action), settle())[0] for _ in range(6)]
        print(f"{label} takes {1000 * statistics.median(seconds):.0f} ms.")
    viewer.close()
