"""Discs of real immunostains, pasted into real nodes that were restained to be negative."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from benchmarks.common.node_mosaics import write_pyramid
from benchmarks.common.restained import GREY_BLUE, density_of, pixels_of
from napari_ufcmil.slide.tissue.deposits import greatest_extent

MPP = 1.0
# Each kind's diameter and that of its unstained nucleus, in µm, and how many of it a slide gets.
KINDS = {
    "2.5 mm": (2500, 0, 1),
    "500 µm": (500, 0, 2),
    "150 µm": (150, 0, 5),
    "50 µm": (50, 0, 8),
    "20 µm": (20, 0, 10),
    "16 µm around a nucleus of 8": (16, 8, 15),
    "12 µm": (12, 0, 15),
    "12 µm around a nucleus of 8": (12, 8, 15),
}
_APART_UM, _TRIES = 260, 20000


class Donor(NamedTuple):
    """A picture at `MPP`, and which of its pixels are stained, judged by darkness alone."""

    pixels: np.ndarray
    stained: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, channel: int, least_density: float) -> "Donor":
        dark = ndimage.gaussian_filter(density_of(pixels[..., channel]), 1) > least_density
        return cls(pixels, ndimage.binary_opening(dark, iterations=3))

    def faded(self, strength: float) -> "Donor":
        return self._replace(pixels=pixels_of(strength * density_of(self.pixels)))

    def recoloured(self, colour: tuple[float, ...]) -> "Donor":
        """Give the stain these densities of red, green and blue for each one of green."""
        stain = pixels_of(density_of(self.pixels[..., 1:2]) * colour)
        return self._replace(pixels=np.where(self.stained[..., None], stain, self.pixels))


class PastedStain(NamedTuple):
    kind: str
    disc: shapely.Polygon
    stained: np.ndarray  # the x and y of each stained pixel

    @property
    def size_um(self) -> float:
        return (greatest_extent(shapely.linestrings(self.stained)) + 1) * MPP


def paste_stains(
    path: Path, host: np.ndarray, donor: Donor, rng: np.random.Generator
) -> list[PastedStain]:
    """Write a slide with those of the `KINDS` that find room in the host's tissue."""
    pixels, pasted = host.copy(), []
    tissue = np.argwhere(np.asarray(Image.fromarray(host).reduce(16))[..., 0] < 205) * 16
    for kind, (side, nucleus, count) in KINDS.items():
        fits = ((tissue > side / 2 + 2) & (tissue < np.subtract(host.shape[:2], side / 2 + 2))).all(
            1
        )
        for y, x in rng.permutation(tissue[fits])[:_TRIES] + rng.integers(0, 2, 2):
            disc = shapely.Point(x, y).buffer(side / 2)
            if shapely.dwithin([each.disc for each in pasted], disc, _APART_UM).any():
                continue
            radius = np.hypot(*(np.indices((side, side)) - (side - 1) / 2))
            cut, stained = _cut(donor, radius < side / 2, rng)
            cut[radius < nucleus / 2] = pixels_of(0.7 * np.array(GREY_BLUE))
            corner = (x - side // 2, y - side // 2)
            window = pixels[corner[1] :, corner[0] :][:side, :side]
            window[radius < side / 2] = cut[radius < side / 2]
            pasted.append(PastedStain(kind, disc, np.argwhere(stained.T) + corner + 0.5))
            if not (count := count - 1):
                break
    write_pyramid(path, Image.fromarray(pixels), MPP)
    return pasted


def _cut(donor: Donor, disc: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A small disc is nearly all stained. A large one has stroma, and mirrors the donor."""
    least = np.interp(len(disc), (20, 50, 150, 500), (0.9, 0.7, 0.3, 0.1))
    for _ in range(_TRIES):
        rows, columns = (
            np.pad(np.arange(side), (0, len(disc)), "symmetric")[rng.integers(side) :][: len(disc)]
            for side in donor.stained.shape
        )
        stained = donor.stained[np.ix_(rows, columns)] & disc
        if stained.sum() >= least * disc.sum():
            return donor.pixels[np.ix_(rows, columns)], stained
    raise ValueError("The donor has too little stain.")
