"""What the readers of VSI and iSyntax need from fastslide."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ..source import not_brightfield, on_white
from ..tiles import CACHE_BYTES


def open_fastslide(path: Path) -> Any:
    import fastslide

    return fastslide.FastSlide.from_file_path(path, cache=CACHE_BYTES)


def read_image(image: Any, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
    try:
        region = image.read_region((x, y), level, (width, height))
    except (RuntimeError, ValueError) as error:
        raise RuntimeError(cause_of(error)) from None
    return on_white(np.array(region.to_interleaved().numpy()))


def require_colour(image: Any) -> None:
    if image.z_count > 1 or image.t_count > 1:
        raise not_brightfield("it has several focal planes or times")
    pixel = image.read_region((0, 0), image.level_count - 1, (1, 1))
    if pixel.dtype != "uint8" or pixel.channels not in (3, 4):
        raise not_brightfield(f"its pixels are {pixel.channels} x {pixel.dtype}")


def cause_of(error: Exception) -> str:
    """The first line of fastslide's message, without the file's name or status codes."""
    line = str(error).partition("\n")[0]
    return re.sub(r"^Failed to open slide '.*': |Olympus VSI: |[A-Z_]{8,}: ", "", line)
