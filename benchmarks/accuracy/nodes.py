"""Finding lymph nodes on the atlas: whole, cropped, turned, restained, and where there are none.

The true nodes are the model-labelled outlines of the class "Tissue: node". The finder was designed
on these same slides, with the first group of alterations. The second group was kept aside.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
import tifffile
from PIL import Image, ImageDraw, ImageFilter
from shapely import affinity
from skimage.color import hed_from_rgb, rgb_from_hed

from benchmarks.common.atlas import CARCINOMA, NODE, AtlasSlide, read_atlas
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.nodes import find_nodes

SCAR_AND_FAT = ("keloid", "morphea", "fat-necrosis")
_GLASS = 243
# A crop must show this much of a node for it to be required. Less may be found or not.
_REQUIRED_MM2 = 0.4
_MARGIN_PX, _CROP_PX, _CROPS_EACH = 700, (2000, 6000), 8
# Boxes of the node slides that hold no node: the deposit in soft tissue, and cauterised tissue.
_DECOYS = {
    "venous-invasion": [(13800, 4400, 17800, 8200), (5000, 2500, 11500, 7500)],
    "anthracosis-2": [(1500, 4700, 6000, 9200)],
}

_TISSUES = {
    "metastasis": ("venous-invasion", (4700, 10200, 5400, 11000)),
    "pale carcinoma": ("venous-invasion", (15300, 5500, 16000, 6100)),
    "fat": ("venous-invasion", (12000, 10200, 13200, 11300)),
    "scar": ("keloid", (7000, 5500, 8500, 7000)),
}


class Scene(NamedTuple):
    """A picture, and the outlines of its nodes in its own pixels."""

    image: Image.Image
    mpp: float
    nodes: list[shapely.Geometry]


Alteration = Callable[[Scene], Scene]


def recoloured(change: Callable[[np.ndarray], np.ndarray]) -> Alteration:
    """Apply a function of `[N, 3]` RGB values, by way of a table."""
    steps = np.linspace(0, 255, 33)
    colours = np.stack(np.meshgrid(steps, steps, steps, indexing="ij")[::-1], -1).reshape(-1, 3)
    return filtered(ImageFilter.Color3DLUT(33, change(colours).clip(0, 255) / 255))


def filtered(how: ImageFilter.Filter) -> Alteration:
    return lambda scene: scene._replace(image=scene.image.filter(how))


def stained(haematoxylin: float, eosin: float) -> Alteration:
    def change(colours: np.ndarray) -> np.ndarray:
        stains = np.log(_GLASS / colours.clip(1)) @ hed_from_rgb
        rest = (haematoxylin + eosin) / 2
        return _GLASS * np.exp(-(stains * (haematoxylin, eosin, rest)) @ rgb_from_hed)

    return recoloured(change)


def hue_shifted(degrees: float) -> Alteration:
    def change(colours: np.ndarray) -> np.ndarray:
        hsv = np.array(Image.fromarray(colours[None].astype(np.uint8)).convert("HSV"))
        hsv[..., 0] += np.uint8(round(degrees * 256 / 360) % 256)
        return np.asarray(Image.frombytes("HSV", (len(colours), 1), hsv).convert("RGB"))[0]

    return recoloured(change)


def turned(degrees: float) -> Alteration:
    def turn(scene: Scene) -> Scene:
        fill = (_GLASS,) * 3
        image = scene.image.rotate(degrees, Image.Resampling.BILINEAR, True, fillcolor=fill)
        before, after = (np.divide(each.size, 2) for each in (scene.image, image))
        nodes = [affinity.rotate(node, -degrees, tuple(before)) for node in scene.nodes]
        return Scene(image, scene.mpp, [affinity.translate(n, *(after - before)) for n in nodes])

    return turn


def halved(scene: Scene) -> Scene:
    nodes = [affinity.scale(node, 0.5, 0.5, origin=(0, 0)) for node in scene.nodes]
    return Scene(scene.image.reduce(2), 2 * scene.mpp, nodes)


def noisy(scene: Scene) -> Scene:
    noise = np.random.default_rng(0).integers(-12, 13, scene.image.size[::-1], np.int16)
    pixels = (np.asarray(scene.image) + noise[..., None]).clip(0, 255).astype(np.uint8)
    return scene._replace(image=Image.fromarray(pixels))


DESIGN: dict[str, Alteration] = {
    "as scanned": lambda scene: scene,
    "turned by 90°": turned(90),
    "turned by 30°": turned(30),
    "half the stain": stained(0.5, 0.5),
    "1.6 times the stain": stained(1.6, 1.6),
    "hue +25°": hue_shifted(25),
    "hue -25°": hue_shifted(-25),
    "at 2 µm/px": halved,
    "blur of 1 µm": filtered(ImageFilter.GaussianBlur(1)),
    "scale stated 20% too fine": lambda scene: scene._replace(mpp=0.8 * scene.mpp),
    "scale stated 25% too coarse": lambda scene: scene._replace(mpp=1.25 * scene.mpp),
}
KEPT_ASIDE: dict[str, Alteration] = {
    "haematoxylin 0.6, eosin 1.4": stained(0.6, 1.4),
    "haematoxylin 1.4, eosin 0.6": stained(1.4, 0.6),
    "faded to 40% contrast": recoloured(lambda colours: 0.4 * colours + 0.6 * _GLASS),
    "gamma 1.6": recoloured(lambda colours: 255 * (colours / 255) ** 1.6),
    "yellow, dim light": recoloured(lambda colours: colours * (0.92, 0.88, 0.75)),
    "half the saturation": recoloured(lambda rgb: (rgb + rgb.mean(1, keepdims=True)) / 2),
    "sharpened": filtered(ImageFilter.UnsharpMask(2, 100, 0)),
    "noise": noisy,
    "turned by 125°, paler and bluer": lambda scene: turned(125)(
        hue_shifted(-15)(stained(0.7, 0.7)(scene))
    ),
}
_ON_WHOLE_SLIDES = (
    *("turned by 90°", "half the stain", "hue +25°"),
    *("haematoxylin 0.6, eosin 1.4", "turned by 125°, paler and bluer"),
)


def true_nodes(slide: AtlasSlide) -> list[shapely.Geometry]:
    return [outline.shape for outline in slide.outlines if outline.name.startswith(NODE)]


def cropped(slide: AtlasSlide, box: Iterable[float]) -> Scene:
    left, top, right, bottom = map(round, box)
    with open_slide(slide.path) as opened:
        right, bottom = min(right, opened.size[0]), min(bottom, opened.size[1])
        left, top = max(left, 0), max(top, 0)
        pixels = opened.read_downsampled(left, top, 1, (right - left, bottom - top))
    inside = [node & shapely.box(left, top, right, bottom) for node in true_nodes(slide)]
    nodes = [affinity.translate(node, -left, -top) for node in inside if node.area]
    return Scene(Image.fromarray(pixels), opened.mpp, nodes)


def around_nodes(slides: list[AtlasSlide]) -> Iterator[Scene]:
    for slide in slides:
        for node in true_nodes(slide):
            yield cropped(slide, node.buffer(_MARGIN_PX).bounds)


def without_nodes(slides: list[AtlasSlide]) -> Iterator[Scene]:
    """The decoys, and the middle 5 mm of each slide of scar or fat."""
    for slide in slides:
        for box in _DECOYS.get(slide.name, ()):
            yield cropped(slide, box)
        if slide.name in SCAR_AND_FAT:
            with open_slide(slide.path) as opened:
                middle = shapely.Point(np.divide(opened.size, 2))
            yield cropped(slide, middle.buffer(2500).bounds)


def random_crops(slides: list[AtlasSlide], seed: int) -> Iterator[Scene]:
    """Boxes near a node or a decoy, most of which cut it."""
    random = np.random.default_rng(seed)
    places = [(slide, node) for slide in slides for node in true_nodes(slide)]
    places += [(each, shapely.box(*box)) for each in slides for box in _DECOYS.get(each.name, ())]
    for slide, place in places * _CROPS_EACH:
        sides = random.uniform(*_CROP_PX, 2)
        centre = place.centroid.coords[0] + random.uniform(-0.6, 0.6, 2) * sides
        yield cropped(slide, (*(centre - sides / 2), *(centre + sides / 2)))


def inside_nodes(slides: list[AtlasSlide]) -> Iterator[Scene]:
    """The square around the largest circle in each node."""
    for slide in slides:
        for node in true_nodes(slide):
            radius = shapely.maximum_inscribed_circle(node)
            yield cropped(slide, shapely.Point(radius.coords[0]).buffer(radius.length).bounds)


def pairs(slides: list[AtlasSlide], gap_um: float) -> Iterator[Scene]:
    """Each node, cut out and pasted on glass beside the next, with this gap between them."""
    scenes = list(around_nodes(slides))
    for first, second in zip(scenes, scenes[1:] + scenes[:1], strict=True):
        left, right = (max(each.nodes, key=shapely.area) for each in (first, second))
        x, y = np.subtract(left.centroid.coords[0], right.centroid.coords[0]).round().astype(int)
        while left.distance(affinity.translate(right, x, y)) * first.mpp <= gap_um:
            x += 5
        nodes = [left, affinity.translate(right, x, y)]
        x0, y0, x1, y1 = map(round, shapely.union_all(nodes).buffer(_MARGIN_PX).bounds)
        image = Image.new("RGB", (x1 - x0, y1 - y0), (_GLASS,) * 3)
        for scene, node, at in ((first, left, (-x0, -y0)), (second, right, (x - x0, y - y0))):
            mask = Image.new("1", scene.image.size)
            ImageDraw.Draw(mask).polygon(list(node.exterior.coords), 1)
            image.paste(scene.image, at, mask)
        yield Scene(image, first.mpp, [affinity.translate(node, -x0, -y0) for node in nodes])


def pasted_over(
    slides: list[AtlasSlide], tissue: str, part: Callable[[shapely.Geometry], shapely.Geometry]
) -> Iterator[Scene]:
    """Each node, with a part of its picture covered by one of `_TISSUES`, mirrored to fit."""
    name, box = _TISSUES[tissue]
    tile = np.asarray(cropped(next(each for each in slides if each.name == name), box).image)
    for scene in around_nodes(slides):
        width, height = scene.image.size
        tiled = np.pad(tile, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
        mask = Image.new("1", scene.image.size)
        for polygon in shapely.get_parts(part(max(scene.nodes, key=shapely.area))):
            ImageDraw.Draw(mask).polygon(list(polygon.exterior.coords), 1)
            for hole in polygon.interiors:
                ImageDraw.Draw(mask).polygon(list(hole.coords), 0)
        yield scene._replace(image=Image.composite(Image.fromarray(tiled), scene.image, mask))


def most_of(node: shapely.Geometry) -> shapely.Geometry:
    """Three quarters of a node, up to its capsule on one side."""
    return affinity.scale(node, 0.87, 0.87, origin=node.exterior.coords[0]) & node


def hilum_of(node: shapely.Geometry) -> shapely.Geometry:
    """A node's middle, and a wedge from there to its capsule."""
    middle = affinity.scale(node, 0.6, 0.6, origin="centroid")
    return (
        middle | shapely.Point(node.exterior.coords[0]).buffer(0.2 * node.area**0.5)
    ).convex_hull


def around(node: shapely.Geometry) -> shapely.Geometry:
    return node.buffer(_MARGIN_PX) - node


def write_scene(path: Path, scene: Scene) -> Path:
    options = {"tile": (256, 256), "photometric": "rgb", "compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter(path) as writer:
        for factor in (1, 4, 16):
            pixels = np.asarray(scene.image.reduce(factor))
            writer.write(pixels, subfiletype=int(factor > 1), **options)
    return path


def compare(
    found: list[shapely.Polygon], nodes: list[shapely.Geometry], mpp: float
) -> tuple[int, int, list[float]]:
    """The numbers of nodes missed and of false ones, and each match's intersection over union."""
    spare, missed, overlaps = list(found), 0, []
    for node in sorted(nodes, key=shapely.area, reverse=True):
        best = max(spare, key=lambda each: (each & node).area, default=None)
        if best and (best & node).area > 0.5 * min(best.area, node.area):
            spare.remove(best)
            overlaps.append((best & node).area / (best | node).area)
        else:
            missed += node.area * (mpp / 1000) ** 2 >= _REQUIRED_MM2
    return missed, len(spare), overlaps


def report(name: str, scenes: Iterable[Scene]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for scene in scenes:
            with open_slide(write_scene(Path(scratch, "a.tif"), scene), scene.mpp) as slide:
                rows.append(compare(find_nodes(slide), scene.nodes, scene.mpp))
    missed, false, overlaps = zip(*rows, strict=True)
    right, matched = sum(row[:2] == (0, 0) for row in rows), np.concatenate(overlaps)
    fit = f"; IoU {np.median(matched):.2f}, at least {matched.min():.2f}" if matched.size else ""
    print(f"{name}: {right} of {len(rows)} right; {sum(missed)} missed, {sum(false)} false{fit}")


def report_whole(slide: AtlasSlide) -> None:
    with open_slide(slide.path) as opened:
        start, found = time.perf_counter(), find_nodes(opened)
        line = f"{slide.name}: {len(found)} found in {time.perf_counter() - start:.1f} s"
        if nodes := true_nodes(slide):
            missed, false, overlaps = compare(found, nodes, opened.mpp)
            line += f"; {missed} missed, {false} false; IoU {np.round(overlaps, 2)}"
            if metastasis := slide.outlined(CARCINOMA) & shapely.union_all(nodes):
                inside = (metastasis & shapely.union_all(found)).area / metastasis.area
                line += f"; {inside:.1%} of the nodes' carcinoma is inside"
    print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path, help="holds the staged slides/ and labels.csv")
    slides = read_atlas(parser.parse_args().atlas)
    for slide in slides:
        report_whole(slide)
    report("crops that are nearly all node", inside_nodes(slides))
    for gap_um in (200, 50, 0):
        report(f"pasted pairs, {gap_um} µm apart", pairs(slides, gap_um))
    for tissue, where, part in (
        ("metastasis", "over most of the node", most_of),
        ("pale carcinoma", "over most of the node", most_of),
        ("fat", "as a hilum", hilum_of),
        ("scar", "around the node", around),
    ):
        report(f"{tissue} pasted {where}", pasted_over(slides, tissue, part))
    scenes = [*around_nodes(slides), *without_nodes(slides)]
    for seed, (group, alterations) in enumerate({"design": DESIGN, "aside": KEPT_ASIDE}.items()):
        report(f"{group}, random crops", random_crops(slides, seed))
        for name, alter in alterations.items():
            report(f"{group}, {name}", map(alter, scenes))
    whole = [cropped(each, (0, 0, 10**5, 10**5)) for each in slides if true_nodes(each)]
    for name in _ON_WHOLE_SLIDES:
        report(f"whole slides, {name}", map((DESIGN | KEPT_ASIDE)[name], whole))
