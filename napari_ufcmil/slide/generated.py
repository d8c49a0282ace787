"""Generated H&E-like slides with known lesions, for the demo, the sample data and tests.

Lesions are small nests of nuclei with coarse chromatin. Benign nests have smooth nuclei of the same
mean colour, only a little smaller: alike at low power, distinct at high power.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from ..base.files import atomic_path

MPP = 0.5
SIZE = (2048, 1536)
_NESTS, _NEST_RADIUS_PX = 8, (50, 95)

_GLASS = np.array([243, 242, 244], np.float32)
# Optical density per unit of stain, in red, green and blue.
_HAEMATOXYLIN = np.array([0.62, 0.78, 0.30], np.float32)
_EOSIN = np.array([0.09, 0.62, 0.26], np.float32)


@dataclass(frozen=True, eq=False)
class GeneratedSlide:
    """`[height, width, 3]` RGB pixels at `MPP`, and the `[height, width]` mask of the lesions."""

    pixels: np.ndarray
    lesion: np.ndarray

    def save(self, path: Path) -> None:
        """Save it as a tiled pyramidal OME-TIFF that states its scale."""
        options = {"tile": (256, 256), "photometric": "rgb", "compression": "jpeg"}
        metadata = {"Name": "generated tissue", "PhysicalSizeX": MPP, "PhysicalSizeY": MPP}
        # A fixed UUID makes equal slides equal files, which the feature store then knows.
        metadata["UUID"] = "urn:uuid:00000000-0000-0000-0000-000000000000"
        image = Image.fromarray(self.pixels)
        with atomic_path(path) as partial, tifffile.TiffWriter(partial, ome=True) as writer:
            writer.write(self.pixels, subifds=2, metadata=metadata, **options)
            for factor in (2, 4):
                writer.write(np.asarray(image.reduce(factor)), subfiletype=1, **options)

    def save_mask(self, path: Path) -> None:
        with atomic_path(path) as partial:
            Image.fromarray(self.lesion).save(partial, "PNG")


def generate_slide(seed: int, lesions: int, size: tuple[int, int] = SIZE) -> GeneratedSlide:
    """Generate a slide of `size` (width, height), in which `lesions` of 8 nests are lesions."""
    random = np.random.default_rng(seed)
    width, height = size
    outline = _noise(random, size, min(size) / 4)
    centre = np.array(size) * random.uniform(0.47, 0.53, 2)
    tissue = _distance(size, centre, (0.43 * width, 0.42 * height)) + 0.07 * outline < 1

    nests, lesion = np.zeros((2, height, width), bool)
    wobble = 0.12 * _noise(random, size, 90)
    start = random.uniform(0, 2 * np.pi)
    for nest, slot in enumerate(random.permutation(_NESTS)):
        angle = start + 2 * np.pi * slot / _NESTS + random.uniform(-0.1, 0.1)
        place = centre + 0.25 * np.array([width * np.cos(angle), height * np.sin(angle)])
        radii = random.uniform(*_NEST_RADIUS_PX, 2)
        area = tissue & (_distance(size, place, radii) + wobble < 1)
        nests |= area
        if nest < lesions:
            lesion |= area

    stromal = _nuclei(random, tissue & ~nests, spacing=30, radius=3.2, elongation=1.9)
    epithelial = np.maximum(
        _nuclei(random, nests & ~lesion, spacing=19, radius=6.0, elongation=1.15),
        _nuclei(random, lesion, spacing=19, radius=7.4, elongation=1.15),
    )
    chromatin = np.where(lesion, 0.6 * _noise(random, size, 2.2).clip(-1.3, 1.3), 0)
    haematoxylin = 0.07 + 1.5 * stromal + 0.22 * nests + epithelial * (1.05 + chromatin)
    fibres = 0.16 * _noise(random, size, 14) + 0.07 * _noise(random, size, 4)
    eosin = 0.72 + 0.1 * _noise(random, size, 150) + np.where(nests, 0.3 * fibres, fibres)

    stains = np.stack([haematoxylin, eosin.clip(0.1)], -1, dtype=np.float32) * tissue[..., None]
    strength = random.uniform(0.88, 1.12, (2, 1)).astype(np.float32)
    density = stains @ (strength * np.stack([_HAEMATOXYLIN, _EOSIN]))
    return GeneratedSlide((_GLASS * np.exp(-density.clip(0))).astype(np.uint8), lesion)


def _noise(random: np.random.Generator, size: tuple[int, int], grain_px: float) -> np.ndarray:
    """Smooth noise of about unit variance."""
    width, height = (int(side / grain_px) + 2 for side in size)
    coarse = Image.fromarray(random.standard_normal((height, width), np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def _distance(
    size: tuple[int, int], centre: np.ndarray, radii: np.ndarray | tuple[float, float]
) -> np.ndarray:
    """Each pixel's distance from a centre, which is 1 on the outline of an ellipse."""
    x, y = (((np.arange(size[n]) - centre[n]) / radii[n]).astype(np.float32) for n in (0, 1))
    return np.sqrt(x[None] ** 2 + y[:, None] ** 2)


def _nuclei(
    random: np.random.Generator, area: np.ndarray, spacing: int, radius: float, elongation: float
) -> np.ndarray:
    """Draw nuclei as ellipses on a jittered grid inside `area`, with values from 0 to 1."""
    canvas = Image.new("L", area.shape[::-1])
    draw = ImageDraw.Draw(canvas)
    centres = np.argwhere(area[::spacing, ::spacing])[:, ::-1] * spacing
    points = centres @ np.array([1, 1j]) + spacing * 0.27 * (
        random.standard_normal((len(centres), 2)) @ np.array([1, 1j])
    )
    turns = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    ellipse = radius * (elongation * np.cos(turns) + 1j * np.sin(turns) / elongation**0.5)
    poses = random.uniform(0.8, 1.2, len(points)) * np.exp(1j * random.uniform(0, 7, len(points)))
    for shape in points[:, None] + poses[:, None] * ellipse:
        draw.polygon(
            list(zip(shape.real, shape.imag, strict=True)), fill=int(random.integers(190, 256))
        )
    return np.asarray(canvas, np.float32) / 255
