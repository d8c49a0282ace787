"""First frame and pans on a 100,000 x 80,000 px mosaic, against napari-wsi. Needs a display.

Each reader gets a napari process of its own, with napari's default settings, in which a frame is
drawn only once its pixels have been read. "none" is napari drawing an array that is in memory.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE, REGIONS, PANS, PAUSE_MS = (100_000, 80_000), 3000, 30, 200


def measure(plugin: str, slide: str) -> None:
    import napari
    import numpy as np
    import psutil
    from qtpy.QtTest import QTest

    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    canvas, camera = viewer.window._qt_viewer.canvas.native, viewer.scene.camera
    QTest.qWait(1000)
    start = time.perf_counter()
    if plugin == "none":
        shapes = [(SIZE[1] >> n, SIZE[0] >> n, 3) for n in (0, 2, 4, 6)]
        layer = viewer.add_image([np.broadcast_to(np.uint8(200), s) for s in shapes], rgb=True)
    else:
        layer, *_ = viewer.open(slide, plugin=plugin)
    canvas.grabFramebuffer()
    first_frame, times = time.perf_counter() - start, []
    camera.zoom = 1 / layer.scale[-1]
    for step in range(PANS + 1):
        QTest.qWait(PAUSE_MS)
        start = time.perf_counter()
        # Half a view at a time, turning every fifth pan, and never back over old ground.
        down = sum(n // 5 % 2 for n in range(step))
        place = (SIZE[1] / 2 + 300 * down, SIZE[0] / 2 + 500 * (step - down))
        camera.center = tuple(layer.data_to_world(place))
        canvas.grabFramebuffer()
        times.append(time.perf_counter() - start)
        (top, left), (bottom, right) = layer.corner_pixels
        assert (layer.data_level, top < place[0] < bottom, left < place[1] < right) == (0, 1, 1)
    print(first_frame, statistics.median(times[1:]), psutil.Process().memory_info().rss / 2**20)
    viewer.close()


def main() -> None:
    from benchmarks.common.mosaic_slides import REGION_MM2, ocelot_regions, write_scan

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="OCELOT's folder")
    parser.add_argument("napari_wsi", type=Path, help="the Python of napari-wsi's environment")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    pythons = {"napari-ufcmil": sys.executable, "napari-wsi": options.napari_wsi}
    runs = {plugin: [] for plugin in (*pythons, "none")}
    with tempfile.TemporaryDirectory() as temporary:
        regions, mm2 = ocelot_regions(options.data), REGIONS * REGION_MM2
        slide = write_scan(Path(temporary, "mosaic.svs"), regions, mm2, 10, SIZE)
        for _ in range(options.repeats):
            for plugin, figures in runs.items():
                command = [pythons.get(plugin, sys.executable), __file__, plugin, slide]
                printed = subprocess.check_output(command, env=os.environ | {"NAPARI_CONFIG": ""})
                figures.append([float(word) for word in printed.split()[-3:]])
    for plugin, figures in runs.items():
        first_frame, pan, memory = map(statistics.median, zip(*figures, strict=True))
        print(f"{plugin:14} first frame {first_frame:.2f} s, pan {pan:.3f} s, {memory:.0f} MB")


if __name__ == "__main__":  # one plugin's turn, in that plugin's environment
    measure(*sys.argv[1:])
