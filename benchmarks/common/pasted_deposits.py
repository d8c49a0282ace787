"""Real tumour, cut to a known size and pasted into real nodes.

A deposit that is larger than its square of tumour repeats that square in mirror image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from shapely import affinity

from benchmarks.common.atlas import CARCINOMA, CLEAN, NODE, AtlasSlide
from benchmarks.common.node_mosaics import write_pyramid
from napari_ufcmil.results.outlines import polygons
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.deposits import greatest_extent

MPP = 1.0
BANDS_UM = ((100, 200), (200, 500), (500, 2000), (2000, 3000))
_NODES = {"anthracosis-2": 2, "venous-invasion": 1}
_LEAST_SQUARE_UM, _STROMA_UM, _APART_UM, _MARGIN_UM = 200, 100, 450, 300
# Slides take these turns: a node, and the bands that it is offered. Those that fit are pasted.
_TURNS = ((0, (3, 1, 0, 1, 0)), (1, (2, 2, 1, 1, 0, 0, 0)), (2, (1, 1, 0, 0)))


@dataclass(frozen=True)
class PastedSlide:
    """A slide's file, and the outlines of its deposits in µm."""

    path: Path
    deposits: tuple[shapely.Polygon, ...]


def atlas_tumour(slides: Sequence[AtlasSlide]) -> list[np.ndarray]:
    """Cut up to three squares of carcinoma from each slide, with the stroma between its glands."""
    squares = []
    for each in slides:
        pieces = polygons(each.outlined(CARCINOMA).buffer(_STROMA_UM / 2).buffer(-_STROMA_UM / 2))
        radii = [shapely.maximum_inscribed_circle(piece) for piece in pieces if not piece.is_empty]
        with open_slide(each.path) as slide:
            for radius in sorted(radii, key=lambda line: -line.length)[:3]:
                half = radius.length / np.sqrt(2)
                if (side := int(2 * half * slide.mpp / MPP)) >= _LEAST_SQUARE_UM / MPP:
                    x, y = np.subtract(radius.coords[0], half)
                    squares.append(slide.read_region(x, y, MPP, (side, side)))
    return squares


def masked_tumour(image: Path, cancer: np.ndarray, mpp: float) -> list[np.ndarray]:
    """Cut the largest square of an image that is all `cancer`, unless it is too small."""
    reach = ndimage.distance_transform_cdt(np.pad(cancer, 1))[1:-1, 1:-1]
    (y, x), half = np.unravel_index(reach.argmax(), reach.shape), reach.max() - 1
    if (side := int(2 * half * mpp / MPP)) < _LEAST_SQUARE_UM / MPP:
        return []
    box = (x - half, y - half, x + half, y + half)
    return [np.asarray(Image.open(image).resize((side, side), Image.Resampling.BICUBIC, box))]


def pasted_slides(
    atlas: Sequence[AtlasSlide], tumour: Sequence[np.ndarray], count: int, seed: int, folder: Path
) -> Iterator[PastedSlide]:
    """Write `count` slides, each of one node with several deposits."""
    random, nodes = np.random.default_rng(seed), list(_hosts(atlas))
    for number in range(count):
        host, bands = _TURNS[number % len(_TURNS)]
        pixels, node = nodes[host]
        image, deposits = Image.fromarray(pixels), []
        for band in bands:
            length = np.exp(random.uniform(*np.log(BANDS_UM[band]))) / MPP
            if shape := _place(random, _shape(random, length), node, deposits):
                _paste(random, image, shape, tumour[random.integers(len(tumour))])
                deposits.append(shape)
        write_pyramid(path := folder / f"pasted-{seed}-{number}.tif", image, MPP)
        yield PastedSlide(path, tuple(deposits))


def _hosts(atlas: Sequence[AtlasSlide]) -> Iterator[tuple[np.ndarray, shapely.Geometry]]:
    """Yield the pixels of two benign nodes and a positive one, and where each has room."""
    for name, count in _NODES.items():
        (host,) = (each for each in atlas if each.name == name)
        with open_slide(host.path) as slide:
            factor, room = slide.mpp / MPP, host.outlined(NODE)
            if host.label == "tumour":
                apart = host.outlined(CARCINOMA).buffer(_APART_UM / slide.mpp)
                room = host.outlined(f"{CLEAN}: lymphoid") - apart
            for node in sorted(polygons(host.outlined(NODE)), key=lambda n: -n.area)[:count]:
                x, y, right, bottom = node.buffer(_MARGIN_UM / slide.mpp).bounds
                size = round((right - x) * factor), round((bottom - y) * factor)
                matrix = (factor, 0, 0, factor, -x * factor, -y * factor)
                pixels = slide.read_region(x, y, MPP, size)
                yield pixels, affinity.affine_transform(node & room, matrix)


def _shape(random: np.random.Generator, length: float) -> shapely.Polygon:
    """Draw a lobed oval, half as wide as long or wider, whose greatest extent is `length`."""
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    radii = 1 + sum(0.06 * np.cos(n * angles + random.uniform(0, 2 * np.pi)) for n in (2, 3, 5))
    points = np.stack([np.cos(angles), random.uniform(0.5, 1) * np.sin(angles)], 1) * radii[:, None]
    return shapely.Polygon(points * length / greatest_extent(shapely.Polygon(points)))


def _place(
    random: np.random.Generator,
    shape: shapely.Polygon,
    node: shapely.Geometry,
    others: Sequence[shapely.Polygon],
) -> shapely.Polygon | None:
    for _ in range(2000):
        centre = random.uniform(node.bounds[:2], node.bounds[2:])
        moved = affinity.translate(affinity.rotate(shape, random.uniform(0, 360)), *centre)
        if node.contains(moved) and all(moved.distance(o) > _APART_UM / MPP for o in others):
            return moved
    return None


def _paste(
    random: np.random.Generator, image: Image.Image, shape: shapely.Polygon, square: np.ndarray
) -> None:
    left, top, right, bottom = map(round, shape.buffer(8).bounds)
    size = (right - left, bottom - top)
    y, x = random.integers(2 * len(square), size=2)
    padding = ((0, y + size[1]), (0, x + size[0]), (0, 0))
    tumour = np.pad(square, padding, "symmetric")[y : y + size[1], x : x + size[0]]
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).polygon([*affinity.translate(shape, -left, -top).exterior.coords], 255)
    image.paste(Image.fromarray(tumour), (left, top), mask.filter(ImageFilter.GaussianBlur(2)))
