"""Views, the labelled images of any level on which an encoder is tuned."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from napari_ufcmil.base.settings import Classes, Tiling

from .labelled_patches import LabelledPatches

# The label of tissue that is outlined as unfamiliar, and the patient of a patch from a folder.
UNFAMILIAR, NO_PATIENT = -1, -1
# A view's side, in patches. The margin leaves room to shift and scale.
VIEW_SIDE = 4 / 3
_JPEG_QUALITY = 92
_WIDEST_SPAN, _NEAREST_BY_STAIN, _PATCHES_PER_TILED_VIEW = 4, 150, 4


class TuningView(NamedTuple):
    """A square picture whose centre has the class `label`. `level` 0 is the coarsest.

    It is kept as a JPEG, so that five times as many fit in memory.
    """

    jpeg: bytes
    label: int
    level: int
    patient: int = NO_PATIENT

    @classmethod
    def of(
        cls, pixels: np.ndarray, label: int, level: int, patient: int = NO_PATIENT
    ) -> "TuningView":
        jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), _JPEG_QUALITY)
        return cls(jpeg, int(label), level, patient)

    @property
    def pixels(self) -> np.ndarray:
        return simplejpeg.decode_jpeg(self.jpeg, fastdct=True)


def digest_of_views(views: Sequence[TuningView]) -> str:
    digest = hashlib.sha256()
    for view in views:
        digest.update(view.jpeg + repr(view[1:]).encode())
    return digest.hexdigest()


def views_of_patches(
    patches: LabelledPatches, classes: Classes, tiling: Tiling, random: np.random.Generator
) -> list[TuningView]:
    """Return the patches themselves, and coarser views that are tiled from them."""
    finest = len(tiling.mpps) - 1
    labelled = zip(patches.pixels, patches.labels, strict=True)
    views = [TuningView.of(pixels, label, finest) for pixels, label in labelled]
    for level in range(finest):
        if (span := tiling.span(level)) <= _WIDEST_SPAN:
            views += _tiled_views(patches, classes, level, span, random)
    return views


def _tiled_views(
    patches: LabelledPatches, classes: Classes, level: int, span: int, random: np.random.Generator
) -> list[TuningView]:
    """Tile patches of similar stain around a central one. A random share has its class."""
    across, tiled = math.ceil(VIEW_SIDE * span - 0.5) | 1, []
    small = np.array([Image.fromarray(each).reduce(span) for each in patches.pixels])
    for centre in random.permutation(len(small))[::_PATCHES_PER_TILED_VIEW]:
        label = patches.labels[centre]
        distances = np.linalg.norm(patches.stains - patches.stains[centre], axis=1)
        own, around = (
            random.choice(_nearest(distances, patches.labels == each), (across, across))
            for each in (label, label if classes.negative is None else classes.negative)
        )
        tiles = np.where(random.random(own.shape) < random.random() ** 2, own, around)
        tiles[across // 2, across // 2] = centre
        side_px = across * small.shape[1]
        pixels = small[tiles].swapaxes(1, 2).reshape(side_px, side_px, 3)
        tiled.append(TuningView.of(pixels, label, level))
    return tiled


def _nearest(distances: np.ndarray, among: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(among)
    count = min(_NEAREST_BY_STAIN, len(rows))
    return rows[np.argpartition(distances[rows], count - 1)[:count]]
