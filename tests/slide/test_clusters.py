"""Finding stained clusters in drawn tissue, at 1 µm/px unless a test says otherwise."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import shapely
from scipy import ndimage
from support import spoil_tile, write_tiff

from napari_ufcmil.base.errors import DecodeError, ScaleError
from napari_ufcmil.results.outlines import polygons
from napari_ufcmil.slide.slide import WholeSlide, open_slide
from napari_ufcmil.slide.stains.clusters import find_clusters
from napari_ufcmil.slide.tissue.deposits import greatest_extent, longest_focus

# Optical densities of red, green and blue. The first four are Ruifrok and Johnston's.
HAEMATOXYLIN, DAB = np.array([0.65, 0.7, 0.29]), np.array([0.27, 0.57, 0.78])
AEC, FAST_RED = np.array([0.27, 0.68, 0.68]), np.array([0.21, 0.85, 0.48])
CARBON, MARKER = np.array([2, 2.05, 2.05]), np.array([1.3, 1.5, 1.25])


def disc(x, y, diameter):
    return shapely.Point(x, y).buffer(diameter / 2)


def picture(*parts, size=(1300, 700), glass=(243, 243, 243)):
    """Lymphoid tissue below 100 px of glass, with each part's density added within its shape."""
    nuclei = np.random.default_rng(0).random(size[::-1]) < 0.02
    density = (0.15 + ndimage.maximum_filter(nuclei, 5))[..., None] * HAEMATOXYLIN
    density[:100] = 0
    for stain, shape in parts:
        left, top, right, bottom = np.clip(shape.bounds, 0, size * 2).astype(int)
        y, x = np.ogrid[top:bottom, left:right]
        density[top:bottom, left:right][shapely.contains_xy(shape, x + 0.5, y + 0.5)] += stain
    return (glass * np.exp(-density)).astype(np.uint8)


def drawn(folder, *parts, mpp=1, **options):
    pixels = picture(*parts, **options)
    return write_tiff(folder / "slide.tiff", pixels, mpp, (4,), compression="jpeg")


def clusters_of(path):
    with open_slide(path) as slide:
        found = find_clusters(slide)
    assert all(each.outline.is_valid for each in found)
    assert not any(a.outline.intersects(b.outline) for a, b in combinations(found, 2))
    return found


def sizes_px(found):
    return [greatest_extent(longest_focus(polygons(each.outline))) for each in found]


@pytest.mark.parametrize(
    ("stain", "glass"),
    [(DAB, 243), (0.5 * DAB, 243), (4 * DAB, 243), (AEC, (225, 215, 190)), (FAST_RED, 243)],
)
def test_clusters_down_to_one_cell_come_largest_first_with_their_sizes(tmp_path, stain, glass):
    discs = [disc(700, 400, 300), disc(1100, 300, 60), disc(200, 200, 12)]
    found = clusters_of(drawn(tmp_path, *((stain, each) for each in discs), glass=glass))
    assert sizes_px(found) == pytest.approx([300, 60, 12], abs=5)
    for cluster, true in zip(found, discs, strict=True):
        assert cluster.outline.centroid.distance(true.centroid) < 3
        assert cluster.stained_mm2 == pytest.approx(true.area / 1e6, rel=0.15, abs=7e-5)


def test_outlines_are_in_base_pixels_and_areas_in_mm2(tmp_path):
    (found,) = clusters_of(drawn(tmp_path, (DAB, shapely.box(400, 200, 800, 400)), mpp=0.25))
    assert found.outline.bounds == pytest.approx((400, 200, 800, 400), abs=10)
    assert found.stained_mm2 == pytest.approx(0.1 * 0.05, rel=0.1)


def test_a_lumen_is_filled_but_not_counted_and_enclosed_tissue_is_left_out(tmp_path):
    gland, ring = (disc(x, 400, 400) - disc(x, 400, 340) for x in (300, 1000))
    pixels = picture((DAB, gland), (DAB, ring))
    y, x = np.indices(pixels.shape[:2])
    pixels[np.hypot(x - 300, y - 400) < 170] = 243
    found = clusters_of(write_tiff(tmp_path / "slide.tiff", pixels, 1))
    found.sort(key=lambda each: each.outline.centroid.x)
    areas = [each.outline.area for each in found]
    assert areas == pytest.approx([disc(0, 0, 400).area, ring.area], rel=0.1)
    assert [each.stained_mm2 for each in found] == pytest.approx([ring.area / 1e6] * 2, rel=0.1)


def test_nearby_glands_are_measured_as_one_and_a_satellite_does_not_lengthen_them(tmp_path):
    glands = [disc(x, 300, 80) for x in (200, 340, 480)]
    satellite, apart = disc(590, 300, 14), disc(1000, 300, 100)
    found = clusters_of(drawn(tmp_path, *((DAB, each) for each in (*glands, satellite, apart))))
    assert sizes_px(found) == pytest.approx([360, 100], abs=5)
    assert found[0].outline.contains(satellite.centroid)
    assert found[0].outline.area < 1.25 * sum(shapely.area(glands))


def test_dispersed_cells_are_one_place_that_ranks_by_its_longest_focus(tmp_path):
    cells = [(DAB, disc(x, 200, 14)) for x in range(100, 700, 70)]
    found = clusters_of(drawn(tmp_path, *cells, (DAB, disc(1000, 500, 40))))
    assert sizes_px(found) == pytest.approx([40, 14], abs=5)
    assert len(polygons(found[1].outline)) == len(cells)


def test_the_seams_of_tiles_and_the_edge_of_the_slide_change_nothing(tmp_path):
    cell, band = disc(1024, 1024, 12), shapely.box(700, 300, 1400, 400)
    found = clusters_of(drawn(tmp_path, (DAB, cell), (DAB, band), size=(1200, 1100)))
    assert [each.outline.geom_type for each in found] == ["Polygon"] * 2
    assert found[0].outline.bounds == pytest.approx((700, 300, 1200, 400), abs=3)
    assert found[0].outline.bounds[2] <= 1200
    assert found[0].stained_mm2 == pytest.approx(0.05, rel=0.04)
    assert sizes_px(found)[1] == pytest.approx(12, abs=4)


@pytest.mark.parametrize(("mpp", "least"), [(1, 1.5), (2, 0.5), (3.9, 2.6)])
def test_speckle_gives_valid_outlines_on_the_slide_in_order(tmp_path, mpp, least):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 300)), 2)
    pixels = picture(size=(300, 300)) * np.exp(-DAB * (field > least * field.std())[..., None])
    found = clusters_of(write_tiff(tmp_path / "slide.tiff", pixels.astype(np.uint8), mpp))
    assert found
    assert shapely.box(0, 0, 300, 300).covers(shapely.union_all([each.outline for each in found]))
    assert all(a > b - 1e-6 for a, b in pairwise(sizes_px(found)))


def test_ink_carbon_folds_blush_and_granules_are_left_out_but_not_a_cell_among_them(tmp_path):
    parts = [
        (MARKER, shapely.box(0, 0, 200, 700)),
        (np.array([2.5, 2.2, 0.8]), shapely.box(250, 0, 350, 700)),
        (np.array([1.7, 1, 1.3]), shapely.box(400, 0, 500, 700)),
        (2 * HAEMATOXYLIN, shapely.box(550, 100, 600, 700)),
        (0.15 * DAB, shapely.box(650, 100, 900, 700)),
        (DAB, disc(950, 600, 4)),
        *((CARBON, disc(x, y, 14)) for x in range(1000, 1250, 50) for y in range(50, 400, 50)),
    ]
    cells = [disc(780, 400, 14), disc(1125, 225, 14)]
    found = clusters_of(drawn(tmp_path, *parts, *((1.5 * DAB, each) for each in cells)))
    assert len(found) == 2
    assert all(any(c.outline.contains(cell.centroid) for c in found) for cell in cells)
    assert max(sizes_px(found)) < 25


def test_the_tint_around_strong_stain_is_not_outlined(tmp_path):
    parts = (0.2 * FAST_RED, disc(600, 400, 450)), (1.5 * FAST_RED, disc(600, 400, 150))
    assert sizes_px(clusters_of(drawn(tmp_path, *parts))) == pytest.approx([150], abs=5)


def test_glass_is_not_read_and_the_answer_is_always_the_same(tmp_path, monkeypatch):
    pixels = np.full((700, 4000, 3), 243, np.uint8)
    assert clusters_of(write_tiff(tmp_path / "glass.tiff", pixels, 1)) == []
    pixels[:, :900] = picture((DAB, disc(300, 300, 90)), (DAB, disc(700, 300, 90)), size=(900, 700))
    path, places, read = write_tiff(tmp_path / "slide.tiff", pixels, 1), [], WholeSlide.read_patches
    monkeypatch.setattr(
        WholeSlide, "read_patches", lambda s, at, size: places.extend(at) or read(s, at, size)
    )
    first, second = ([each.outline.wkt for each in clusters_of(path)] for _ in range(2))
    assert first == second
    assert len(first) == len(places) == 2


def test_damage_is_an_error_unless_a_finer_level_has_the_pixels(tmp_path):
    path = write_tiff(
        tmp_path / "slide.tiff", picture((DAB, disc(200, 200, 40))), 1, (2,), compression="jpeg"
    )
    assert sizes_px(clusters_of(spoil_tile(path, 0, page=1))) == pytest.approx([40], abs=5)
    with pytest.raises(DecodeError, match=r"slide\.tiff.*could be missed"):
        clusters_of(spoil_tile(path, 12))


def test_a_scan_too_coarse_for_cells_is_refused(tmp_path):
    with pytest.raises(ScaleError, match="too coarse"):
        clusters_of(drawn(tmp_path, mpp=8, size=(300, 300)))


@pytest.mark.parametrize("stage", ["Finding stained clusters", "Outlining stained clusters"])
def test_progress_can_stop_it(tmp_path, stage):
    def stop(reported, done, total):
        if reported == stage:
            raise InterruptedError

    path = drawn(tmp_path, (DAB, disc(200, 200, 40)), size=(300, 300))
    with open_slide(path) as slide, pytest.raises(InterruptedError):
        find_clusters(slide, stop)
