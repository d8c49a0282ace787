"""How long GeoJSON with many outlines takes to read, for `--masks` and for the viewer's import.

The slide is 100,000 px a side, in patches of 256 px. Times are of the processor, in seconds.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping

from napari_ufcmil.reviews.outlines.importing import read_strokes
from napari_ufcmil.reviews.outlines.qupath import read_qupath
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.reviews.strokes import areas
from ufcmil_train.cohort.annotations.outlines import OutlineRole, outline_grid
from ufcmil_train.cohort.lesion_grid import SlideGeometry

_SIDE_PX = 100_000
_ROLES = {"Tumor": OutlineRole.LESION, "Normal": OutlineRole.CUT_OUT}
# The class of one large outline around all others, and the classes of those in turn
_LAYOUTS = {
    "apart": (None, ("Tumor", "Normal")),
    "holes in one lesion": ("Tumor", ("Normal",)),
    "lesions in one normal": ("Normal", ("Tumor",)),
}


def features(count: int, around: str | None, names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """Circles of 32 corners. The one around them has as many corners as there are circles."""
    across, random = math.ceil(math.sqrt(count)), np.random.default_rng(0)
    cells = np.column_stack(np.divmod(np.arange(count), across)) + random.random((count, 2)) / 2
    circles = shapely.buffer(shapely.points(_SIDE_PX * (0.2 + 0.6 * cells / across)), 100)
    drawn = [(names[n % len(names)], circle) for n, circle in enumerate(circles)]
    if around:
        centre = shapely.Point(_SIDE_PX / 2, _SIDE_PX / 2)
        drawn.append((around, centre.buffer(0.48 * _SIDE_PX, count // 4)))
    for name, shape in drawn:
        yield {"geometry": mapping(shape), "properties": {"classification": {"name": name}}}


def timed(work: Callable[[], Any]) -> tuple[Any, str]:
    start = time.process_time()
    return work(), f"{time.process_time() - start:.2f}"


def measure(path: Path) -> list[str]:
    size, info = (_SIDE_PX, _SIDE_PX), SimpleNamespace(bounds_origin=(0, 0))
    slide: Any = SimpleNamespace(path=path, size=size, source=SimpleNamespace(info=info))
    _, masks = timed(
        lambda: outline_grid(path, read_qupath(path), _ROLES, SlideGeometry(size, 256))
    )
    added, first = timed(lambda: read_strokes(path, slide, Review()).added)
    _, again = timed(lambda: read_strokes(path, slide, Review(strokes=tuple(added))))
    return [masks, first, again, timed(lambda: areas(added))[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[1000, 5000, 20_000])
    counts = parser.parse_args().counts
    print("| layout | outlines | --masks | import | import again | cut by each other |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "outlines.geojson"
        for layout, classes in _LAYOUTS.items():
            for count in counts:
                path.write_text(json.dumps(list(features(count, *classes))))
                print(f"| {layout} | {count:,} | {' | '.join(measure(path))} |", flush=True)
