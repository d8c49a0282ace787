"""Plain JPEG and PNG regions, decoded once when first read."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ...base import limits
from ...base.errors import SlideError
from ..decoder import Decoder, SlideMetadata
from .common.channels import require_colour_mode, rgb_pixels


class JpegPngDecoder(Decoder):
    suffixes, claim_order = (".jpg", ".jpeg", ".png"), 4

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        # An incomplete MIRAX slide is a JPEG thumbnail, and must not pass for the slide.
        is_image = signature.startswith((b"\xff\xd8\xff", b"\x89PNG"))
        return is_image and path.suffix.lower() != ".mrxs"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._image: Image.Image | None = None
        self._lock = threading.Lock()
        with self._open() as image:
            require_colour_mode(image, "it is")
            dpi_x, dpi_y = map(float, image.info.get("dpi", (0, 0)))
            self.info = SlideMetadata(
                format=str(image.format).lower(),
                level_sizes=(image.size,),
                mpp_xy=(25400 / dpi_x, 25400 / dpi_y) if dpi_x and dpi_y else None,
                icc_profile=image.info.get("icc_profile"),
            )

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        with self._lock:
            if self._image is None:
                image = self._open()
                try:
                    image.load()  # which closes the file
                except (OSError, SyntaxError, ValueError) as error:
                    image.close()
                    # Not a DecodeError: there is no intact part to salvage.
                    raise SlideError(
                        f"the image cannot be decoded ({error}). Copy or export it again."
                    ) from error
                self._image = image
            region = self._image.crop((x, y, x + width, y + height))
        return rgb_pixels(region)

    def close(self) -> None:
        self._image = None

    def _open(self) -> Image.Image:
        # Image.open would apply Pillow's own limit on pixels, which is too low for a biopsy.
        try:
            image: Image.Image = PngImageFile(self._path)
        except SyntaxError:
            image = JpegImageFile(self._path)
        if image.width * image.height > limits.PLAIN_IMAGE_PIXELS:
            image.close()
            raise SlideError(
                f"at {image.width} x {image.height} px it is too large to decode in "
                "one piece. Export it as a tiled TIFF."
            )
        return image
