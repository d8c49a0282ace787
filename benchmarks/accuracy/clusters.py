"""Finding stained clusters: on real stains, on restained H&E, and in nodes with pasted stain.

The finder was designed on the real stains and on the group "design". The group "aside" was not.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage
from skimage.data import immunohistochemistry

from benchmarks.common.mosaic_slides import REGION_PX, write_scan
from benchmarks.common.node_mosaics import write_pyramid
from benchmarks.common.pasted_stains import KINDS, MPP, Donor, PastedStain, paste_stains
from benchmarks.common.restained import BLUE, GREY_BLUE, VIOLET, restained, restained_slide
from benchmarks.common.timing import timed
from napari_ufcmil.results.outlines import polygons
from napari_ufcmil.slide.slide import WholeSlide, open_slide
from napari_ufcmil.slide.stains.clusters import COARSEST_MPP, StainedCluster, find_clusters
from napari_ufcmil.slide.tissue.deposits import greatest_extent, longest_focus
from napari_ufcmil.slide.tissue.glass import on_white_glass
from napari_ufcmil.slide.tissue.ink import find_ink
from napari_ufcmil.slide.tissue.stain import stain_of

# The optical densities of the DAB of helicobacter-ihc.
_DAB = (0.75, 1, 1.13)
# The thumbnails' scale. They are searched as if they were of 8 µm/px, with thinner strokes.
_PEN_MPP = 20
_SEARCH = """
import pathlib, shapely, sys, time
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.stains.clusters import find_clusters
with open_slide(pathlib.Path(sys.argv[1])) as slide:
    times = [time.perf_counter()]
    found = find_clusters(slide, lambda *_: times.append(time.perf_counter()))
    times.append(time.perf_counter())
corners = sum(shapely.get_num_coordinates(each.outline) for each in found)
pause = max(b - a for a, b in zip(times, times[1:]))
print(f"{len(found)} places, {corners} corners, {times[-1] - times[0]:.1f} s,", end=" ")
print(f"{pause:.1f} s between reports of progress")
"""
_NEGATIVE = {
    "design": ("anthracosis-2", "melanosis", "keloid", "omentum-carcinoma"),
    "aside": ("venous-invasion", "spleen", "appendicitis", "colon-mucinous", "morphea"),
}
# A slide, the corner and size of a box around a node, and the counterstain that it is given.
_HOSTS = {
    "design": (
        ("anthracosis-2", (5300, 500), (4000, 4400), GREY_BLUE),
        ("anthracosis-2", (8200, 4900), (4400, 4400), BLUE),
    ),
    "aside": (
        ("venous-invasion", (2000, 7500), (5000, 5500), VIOLET),
        ("spleen", (8000, 8000), (4400, 4400), BLUE),
    ),
}


def read_box(path: Path, corner: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    with open_slide(path) as slide:
        return slide.read_region(*corner, MPP, size)


def donors(atlas: Path, group: str) -> Iterator[tuple[str, Donor]]:
    ck7, trypsin = (atlas / f"stains/{n}.tif" for n in ("adenosquamous-ck7", "metaplasia-trypsin"))
    if group == "design":
        red = Donor.of(read_box(ck7, (700, 5700), (450, 450)), 1, 0.9)
        brown = Donor.of(read_box(trypsin, (1950, 1980), (300, 300)), 2, 1.2)
    else:
        red = Donor.of(read_box(ck7, (3100, 3900), (450, 450)), 1, 0.9)
        brown = Donor.of(read_box(trypsin, (2590, 1710), (110, 110)), 2, 1.2)
        # It states no scale. Its nuclei suggest 0.5 µm/px.
        other = np.asarray(Image.fromarray(immunohistochemistry()).reduce(2))
        yield "another lab's DAB", Donor.of(other, 2, 0.8)
    yield "red", red
    yield "red at half strength", red.faded(0.5)
    yield "nearly black DAB", brown
    yield "red turned to DAB", (turned := red.recoloured(_DAB))
    yield "red turned to DAB at half strength", turned.faded(0.5)


def size_px(cluster: StainedCluster) -> float:
    return greatest_extent(longest_focus(polygons(cluster.outline)))


def report_slide(slide: WholeSlide) -> None:
    start, found = time.perf_counter(), find_clusters(slide)
    seconds, sizes = time.perf_counter() - start, [round(size_px(c) * slide.mpp) for c in found]
    stained = sum(each.stained_mm2 for each in found)
    print(
        f"{slide.path.stem}: {len(found)} places in {seconds:.1f} s, {stained:.4f} mm² stained; "
        f"the longest in µm: {sizes[:6]}"
    )


def compare(pasted: PastedStain, found: list[StainedCluster]) -> tuple[int, float, float]:
    """The places on a disc, the error in µm of the first, and the share of stain outlined."""
    own = [each for each in found if each.outline.intersects(pasted.disc)]
    if not own:
        return 0, np.nan, np.nan
    outline = shapely.union_all([each.outline for each in own])
    inside = shapely.contains_xy(outline, *pasted.stained[:: len(pasted.stained) // 5000 + 1].T)
    return len(own), size_px(own[0]) * MPP - pasted.size_um, inside.mean()


def report_pasted(name: str, slides: list[tuple[Path, list[PastedStain]]]) -> None:
    rows, false = defaultdict(list), []
    for path, pasted in slides:
        with open_slide(path) as slide:
            found = find_clusters(slide)
        discs = shapely.multipolygons([each.disc for each in pasted])
        false.append(sum(not each.outline.intersects(discs) for each in found))
        for each in pasted:
            rows[each.kind].append(compare(each, found))
    print(f"{name}: {false} false places")
    for kind in filter(rows.get, KINDS):
        places, errors, inside = np.array(rows[kind]).T
        line = f"  {kind}: {(places > 0).sum()} of {len(places)} found, {(places > 1).sum()} split"
        if places.any():
            low, median, high = np.nanquantile(errors, (0, 0.5, 1))
            line += f"; size {median:+.0f} µm ({low:+.0f} to {high:+.0f})"
            line += f"; {np.nanmean(inside):.0%} of the stain is inside"
        print(line)


def pasted_slides(
    atlas: Path, group: str, folder: Path
) -> Iterator[tuple[str, list[tuple[Path, list[PastedStain]]]]]:
    hosts = [
        restained(read_box(atlas / f"slides/{name}.tif", corner, size), counterstain)
        for name, corner, size, counterstain in _HOSTS[group]
    ]
    rng = np.random.default_rng(0)
    for number, (name, donor) in enumerate(donors(atlas, group)):
        paths = [folder / f"{group}-{number}-{n}.tif" for n in range(len(hosts))]
        pairs = zip(paths, hosts, strict=True)
        yield name, [(path, paste_stains(path, host, donor, rng)) for path, host in pairs]


def write_pen_marks(path: Path, thumbnail: Path) -> int:
    """Restain a thumbnail, but for the ink on its glass, and return its pixels of ink."""
    pixels = np.asarray(Image.open(thumbnail).convert("RGB"))
    ink = find_ink(white := on_white_glass(pixels), _PEN_MPP)
    tissue = ndimage.minimum_filter((stain_of(white) > 10) & ~ink, 2)
    on_glass = ink & ~ndimage.maximum_filter(tissue, 41)
    image = Image.fromarray(np.where(on_glass[..., None], pixels, restained(pixels)))
    write_pyramid(path, image.resize((2 * image.width, 2 * image.height)), COARSEST_MPP)
    return 4 * ink.sum()


def report_pens(thumbnails: list[Path], folder: Path) -> None:
    counts, shares = [], []
    for each in thumbnails:
        ink_px = write_pen_marks(folder / "pen.tif", each)
        with open_slide(folder / "pen.tif") as slide:
            outlines = [cluster.outline for cluster in find_clusters(slide)]
        counts.append(len(outlines))
        shares.append(shapely.area(outlines).sum() / ink_px)
    print(f"pen marks: places {sorted(counts)}; {np.mean(shares):.1%} of the ink is outlined")


def report_speed(atlas: Path, folder: Path) -> None:
    """Mosaics at 40x and 100,000 px wide, each searched in a process of its own."""
    size = (REGION_PX, REGION_PX)
    node = restained(read_box(atlas / "slides/anthracosis-2.tif", (6500, 2000), size))
    glands = read_box(atlas / "stains/adenosquamous-ck7.tif", (700, 5700), (REGION_PX // 2,) * 2)
    glands = np.pad(glands, ((0, REGION_PX // 2),) * 2 + ((0, 0),), "symmetric")
    for name, region in {"negative node": node, "stained glands": glands}.items():
        path = write_scan(folder / "large.svs", [Image.fromarray(region)], 200, 40, (10**5, 80000))
        timing, printed = timed(sys.executable, "-c", _SEARCH, path)
        print(f"200 mm² of {name}: {printed.strip()}, {timing.peak_mb:.0f} MB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path, help="holds the staged slides/ and stains/")
    parser.add_argument("pen", type=Path, help="holds thumbnails with pen marks")
    options = parser.parse_args()
    atlas = options.atlas
    for path in sorted(atlas.glob("stains/*.tif")):
        with open_slide(path) as slide:
            report_slide(slide)
    for group, names in _NEGATIVE.items():
        print(f"{group}, restained to be negative")
        for name in names:
            with open_slide(atlas / f"slides/{name}.tif") as slide:
                report_slide(restained_slide(slide))
        with tempfile.TemporaryDirectory() as folder:
            for name, slides in pasted_slides(atlas, group, Path(folder)):
                report_pasted(f"{group}, pasted {name}", slides)
    with tempfile.TemporaryDirectory() as folder:
        report_pens(sorted(options.pen.glob("*.jpg")), Path(folder))
        report_speed(atlas, Path(folder))
