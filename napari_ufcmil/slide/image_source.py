"""Plain JPEG and PNG regions, decoded once when first read."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import SlideError
from .source import SourceInfo, not_brightfield, on_white


class ImageSource:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._pixels: np.ndarray | None = None
        self._lock = threading.Lock()
        with self._open() as image:
            if image.mode not in ("RGB", "RGBA", "P"):
                raise not_brightfield(path, f"its colour mode is {image.mode}")
            dpi_x, dpi_y = map(float, image.info.get("dpi", (0, 0)))
            self.info = SourceInfo(
                format=str(image.format).lower(),
                level_sizes=(image.size,),
                mpp_xy=(25400 / dpi_x, 25400 / dpi_y) if dpi_x and dpi_y else None,
                icc_profile=image.info.get("icc_profile"),
            )

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        with self._lock:
            if self._pixels is None:
                with self._open() as image:
                    mode = "RGBA" if image.has_transparency_data else "RGB"
                    self._pixels = on_white(np.asarray(image.convert(mode)))
            return self._pixels[y : y + height, x : x + width]

    def close(self) -> None:
        self._pixels = None

    def _open(self) -> Image.Image:
        try:
            return Image.open(self._path, formats=("JPEG", "PNG"))
        except Image.DecompressionBombError as error:
            raise SlideError(
                f"{self._path}: too large to decode in one piece. Export it as a tiled TIFF."
            ) from error
