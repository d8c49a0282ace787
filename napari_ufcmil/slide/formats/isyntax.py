"""Philips iSyntax, through fastslide."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ...base.errors import SlideError
from ..decoder import Decoder, SlideMetadata, closed_on_error
from .common.fastslide import FastslideError, open_fastslide, read_image, require_colour

_stderr_lock = threading.Lock()


class ISyntaxDecoder(Decoder):
    suffixes = (".isyntax", ".i2syntax")

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        return path.suffix.lower() in ISyntaxDecoder.suffixes and not path.is_dir()

    def __init__(self, path: Path) -> None:
        try:
            self._slide = open_fastslide(path)
        except FastslideError as error:
            raise SlideError(
                f"this Philips iSyntax slide cannot be read ({error}). Copy it again, or "
                "export it as TIFF or DICOM from Philips' software."
            ) from None
        with closed_on_error(self.close):
            self._image = image = self._slide.images.primary
            require_colour(image)
            self.info = SlideMetadata(
                format="isyntax",
                level_sizes=tuple(image.level_dimensions),
                mpp_xy=tuple(image.mpp) if all(image.mpp) else None,
                unread_images=len(self._slide.images) - 1,
                icc_profile=self._slide.icc_profile,
            )

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        with _failing_on_lost_tiles():
            return read_image(self._image, level, x, y, width, height)

    def close(self) -> None:
        self._slide.close()


@contextmanager
def _failing_on_lost_tiles() -> Iterator[None]:
    """Raise if an iSyntax tile fails. fastslide only prints that, and paints it as glass."""
    with _stderr_lock, tempfile.TemporaryFile() as printed:
        before = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(before, 2)
            os.close(before)
        printed.seek(0)
        if b"Failed to read/decode tile" in printed.read():
            raise EOFError("an iSyntax tile is damaged or cut off")
