"""Generic TIFF and OME-TIFF, tiled or in strips, through tifffile."""

import logging
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from ....base.errors import SlideError
from ...decoder import Decoder, SlideMetadata, closed_on_error
from ..common import padding, scenes, ycbcr
from ..common.absent_tiles import SparseMixin, SparsePyramid
from ..common.channels import require_light_background
from ..common.level import StoredLevel
from .colours import first_release_misread
from .jpeg_tiles import JpegTiles
from .layout import JPEG_2000, Pages, TiffLayout, layout_of
from .metadata import description_value, stated_mpp
from .pixels import TiffPixels

# Its warnings about a damaged file would come on top of the error that explains it.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class TiffDecoder(SparseMixin, Decoder):
    suffixes = (
        *(".tiff", ".tif", ".btf", ".qptiff", ".ome.tiff", ".ome.tif", ".ome.btf"),
        *(".tf2", ".tf8", ".ptif", ".ptiff", ".ome.tf2", ".ome.tf8"),
    )
    claim_order = 3

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        return signature in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

    def __init__(self, path: Path) -> None:
        # An OME header can name other files, which are not read.
        self._file, self._lock = tifffile.TiffFile(path, _multifile=False), threading.Lock()
        with closed_on_error(self._file.close):
            if "<!ENTITY" in self._file.pages.first.description:  # tifffile would expand them
                raise SlideError("its header defines XML entities. Export the slide again.")
            self._open(layout_of(self._file))

    def read_shrunk(
        self, level: int, shrink: int, x: int, y: int, width: int, height: int
    ) -> np.ndarray:
        return self._jpeg.read(level, shrink, x, y, width, height)

    def close(self) -> None:
        self._jpeg.close()
        self._pixels.close()
        self._file.close()

    def _open(self, layout: TiffLayout) -> None:
        file, base = self._file, layout.levels[0][0]
        self._pixels = pixels = TiffPixels(layout.levels, self._lock)
        pages = {level: own[0] for level, own in zip(pixels.levels, layout.levels, strict=True)}
        stated = pixels.levels[:1] if self._has_miscoloured_levels(base) else pixels.levels
        own, unrelated = _own_levels(stated) if layout.levels_in_doubt else (stated, [])
        levels = dict(zip(padding.unpadded(own), own, strict=True))
        self.pyramid = SparsePyramid(list(levels))
        correction = self.pyramid.corrections(
            ycbcr.CORRECTION * first_release_misread(file, base, pixels.colour_spaces),
            scenes.CORRECTION * bool(layout.differs_from_legacy or unrelated),
            padding.CORRECTION * any(new.size != old.size for new, old in levels.items()),
        )
        unread = sum(not (pages[each].is_reduced or pages[each].is_subifd) for each in unrelated)
        others = [
            scenes.CandidateScan(partial(self._finest_of, own), n) for own, n in layout.others
        ]
        # No bounds: QuPath up to 0.7.0 counts from the corner of a TIFF, however sparse it is.
        self.info = SlideMetadata(
            format="ome-tiff" if file.is_ome else "tiff",
            level_sizes=self.pyramid.info.level_sizes,
            mpp_xy=stated_mpp(file, base),
            objective_power=description_value(base, "AppMag"),
            unread_images=unread + scenes.count_scans(others, list(levels)),
            icc_profile=base.iccprofile if isinstance(base.iccprofile, bytes) else None,
            correction=correction,
        )
        if pixels.order:
            require_light_background(self)
        self._jpeg = JpegTiles(
            self, [pages[levels[each]] for each in self.pyramid.levels], self._lock
        )

    def _finest_of(self, pages: Pages) -> StoredLevel:
        return TiffPixels([pages], self._lock).levels[0]

    def _has_miscoloured_levels(self, base: tifffile.TiffPage) -> bool:
        """Whether the first reduced level has other colours than the finest.

        libvips converts JPEG 2000 tiles to YCbCr in place, and then reduces those, so each level
        is converted once more than the last.
        """
        (fine, *reduced), colour_space = self._pixels.levels, self._pixels.colour_spaces[0]
        if not (
            base.compression in JPEG_2000 and colour_space and colour_space.misread and reduced
        ):
            return False
        area = fine.tile(*divmod(int(np.argmax(base.databytecounts)), base.chunked[1]))
        with suppress(Exception):  # a level that cannot be compared is not trusted
            own, coarse = fine.read(*area), reduced[0].read(*fine.area_in(reduced[0], area))
            return bool(np.abs(own.mean((0, 1)) - coarse.mean((0, 1))).max() > 10)
        return True


def _own_levels(stated: list[StoredLevel]) -> tuple[list[StoredLevel], list[StoredLevel]]:
    """Split levels into reduced copies of the finest, and other images of a fitting size."""
    own, pyramid, unrelated = stated[:1], stated[:1], []
    for level in stated[1:]:
        if scenes.is_reduced_copy(level, pyramid):
            own, pyramid = [*own, level], scenes.insert_copy(pyramid, level)
        else:
            unrelated.append(level)
    return own, unrelated
