"""How the window behaves over a worklist of large slides that have results. Needs a display.

The slides repeat one tile of tissue and their scores are smooth noise: this times the viewer only.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import tifffile
from PIL import Image
from scipy import ndimage

from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.plugin.launch import favour_the_window
from napari_ufcmil.results.result import ModelRecord, Result, SlideRecord
from napari_ufcmil.results.storage import write_result
from napari_ufcmil.slide.tree import build_tree
from napari_ufcmil.worklist.worklist import ChosenModel

SLIDES, GRID, FINEST_PATCHES, TILE_PX = 50, (144, 192), 16_000, 256


def smooth_noise(shape: tuple[int, ...], sigma: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), sigma)
    return noise / noise.std()


def write_slide(path: Path, picture: Path, size: tuple[int, int], mpp: float) -> None:
    tile = io.BytesIO()
    Image.open(picture).crop((0, 0, TILE_PX, TILE_PX)).save(tile, "JPEG")
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for factor in (1, 4, 16, 64):
            width, height = (side // factor for side in size)
            writer.write(
                iter([tile.getvalue()] * (-(-width // TILE_PX) * -(-height // TILE_PX))),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def make_worklist(folder: Path, picture: Path, model: ChosenModel) -> None:
    tiling, first = model.card.pipeline.tiling, folder / "00.tiff"
    size, mpp = (GRID[1] * tiling.patch_px, GRID[0] * tiling.patch_px), tiling.mpps[-1]
    write_slide(first, picture, size, mpp)
    heights = smooth_noise(GRID, 4)
    tree = build_tree(heights >= np.sort(heights, None)[-FINEST_PATCHES], tiling, mpp)
    logits = []
    for level in tree:
        odds = 2 * smooth_noise(level.grid_shape, 1)[tuple(level.cells[level.tissue].T)] - 2
        logits.append(np.stack([0 * odds, odds], 1).astype(np.float32))
    record, fingerprint = ModelRecord(str(model.path), model.sha256), file_sha256(first)
    for index in range(SLIDES):
        path = folder / f"{index:02}.tiff"
        if index:
            path.hardlink_to(first)
        slide = SlideRecord(str(path), fingerprint, size, mpp)
        scores = np.zeros((len(tree), 2), np.float32)
        result = Result(slide, record, model.card, scores, tree=tree, patch_logits=tuple(logits))
        write_result(path.with_suffix(""), result)


def open_window() -> tuple:
    """The viewer and its panel, set up as `ufcmil view` does."""
    os.environ |= {"NAPARI_ASYNC": "1", "NAPARI_CONFIG": ""}
    import napari

    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    favour_the_window()
    return viewer, panel


def measure(folder: Path) -> None:
    from qtpy.QtTest import QTest

    viewer, panel = open_window()
    worklist, canvas = panel.controllers.worklist, panel.controllers.canvas

    def seconds(action: Callable[[], object]) -> float:
        """Until the window has been drawn again, with its map. Tiles may still be loading."""
        start = time.perf_counter()
        action()
        while canvas.busy:
            QTest.qWait(1)
        assert canvas.maps.result is canvas.result
        panel.window().repaint()
        spent = time.perf_counter() - start
        QTest.qWait(400)
        return spent

    def report(name: str, times: list[float]) -> None:
        print(f"{name}: median {statistics.median(times):.2f} s, longest {max(times):.2f} s")

    panel.controllers.opener.open(folder)
    while panel.controllers.busy:
        QTest.qWait(100)
    times = []
    for count in range(1, 2 * SLIDES + 1):
        times.append(seconds(lambda: worklist.step(1)))
        if count in (1, 10, 25, SLIDES, 2 * SLIDES):
            memory = psutil.Process().memory_info().rss / 2**20
            print(
                f"after {count} slides: {memory:.0f} MB, {psutil.Process().num_threads()} threads"
            )
    report("next slide, with its maps", times)
    kinds = ("unsure_map", "probability_map", "combined_map") * 3
    report("next map", [seconds(panel.menus.actions[kind].trigger) for kind in kinds])
    report("overlay, whole slide", [seconds(panel.ui.tools.overlay.repaint) for _ in range(9)])
    alphas = canvas.result.calibration.offered_alphas
    report("another α", [seconds(lambda a=a: worklist.set_alpha(a)) for a in alphas * 2])
    viewer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="a JPEG or PNG of tissue")
    parser.add_argument("model", type=Path, help="a calibrated model of two classes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["UFCMIL_CACHE"] = str(Path(temporary, ".cache"))
        make_worklist(Path(temporary), arguments.picture, ChosenModel.read(arguments.model))
        measure(Path(temporary))
