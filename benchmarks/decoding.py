"""What the decoding process costs: the time to read a patch through it, and without it."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import psutil

from napari_ufcmil.slide.decoding.server import open_source
from napari_ufcmil.slide.resampling import resampled
from napari_ufcmil.slide.slide import open_slide


def milliseconds(read: Callable, size: tuple[int, int]) -> float:
    corners = list(product(*(range(0, side - 256, 256) for side in size)))[:500]
    start = time.perf_counter()
    for x, y in corners:
        read(0, (x, y, x + 256, y + 256), (256, 256))
    return 1000 * (time.perf_counter() - start) / len(corners)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    path, start = parser.parse_args().slide, time.perf_counter()
    open_slide(path).close()
    print(f"starting it: {time.perf_counter() - start:.2f} s")
    for _ in range(3):
        with open_slide(path) as slide:
            through = milliseconds(partial(slide.source.apply, resampled), slide.size)
        without = milliseconds(partial(resampled, open_source(path)), slide.size)
        print(f"a 256 px patch: {through:.2f} ms through it, {without:.2f} ms without")
    print(f"its memory: {psutil.Process().children()[0].memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
