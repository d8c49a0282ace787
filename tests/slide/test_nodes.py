"""Finding lymph nodes: in drawn tissue at 1 µm/px, and in two real ones."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw
from scipy import ndimage
from support import spoil_tile, write_tiff

from napari_ufcmil.base.errors import ScaleError
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.nodes import find_nodes

HAEMATOXYLIN, EOSIN = np.array([0.62, 0.78, 0.3]), np.array([0.12, 0.62, 0.26])
# The spacing and radius of cells in µm, their stain, and the stain between them.
TISSUES = {
    "lymphoid": (7, 2.5, 1.3 * HAEMATOXYLIN, 0.2 * HAEMATOXYLIN + 0.3 * EOSIN),
    "carcinoma": (16, 4.5, HAEMATOXYLIN, 0.15 * HAEMATOXYLIN + 0.6 * EOSIN),
    "stroma": (16, 3.5, HAEMATOXYLIN, 0.25 * HAEMATOXYLIN + 0.3 * EOSIN),
    "scar": (40, 3, HAEMATOXYLIN, 1.2 * EOSIN),
    "blood": (7, 2.5, 2.5 * EOSIN, 0.5 * EOSIN),
    "ink": (40, 3, 0 * EOSIN, np.array([2, 1.5, 0.6])),
    "fat": (60, 3, HAEMATOXYLIN, 0.08 * EOSIN),
}


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius)


@cache
def texture(tissue, strength):
    spacing, radius, cell, between = TISSUES[tissue]
    centres = np.mgrid[0:560:spacing, 0:560:spacing].reshape(2, -1)
    centres += np.random.default_rng(0).integers(-1, 2, centres.shape)
    apart = np.ones((560, 560), bool)
    apart[*centres % 560] = False
    cells = ndimage.distance_transform_edt(apart) <= radius
    return (243 * np.exp(-strength * (between + cells[..., None] * cell))).astype(np.uint8)


def drawn(path, *parts, size=(3000, 2000), strength=1):
    """A slide of fat, with each part, a tissue and its shape, painted over those before it."""
    image = Image.new("RGB", size)
    for tissue, shape in (("fat", shapely.box(0, 0, *size)), *parts):
        mask = Image.new("1", size)
        ImageDraw.Draw(mask).polygon(list(shape.exterior.coords), 1)
        tiled = np.tile(texture(tissue, strength), (size[1] // 560 + 1, size[0] // 560 + 1, 1))
        image.paste(Image.fromarray(tiled[: size[1], : size[0]]), mask=mask)
    return write_tiff(path / "slide.tiff", np.asarray(image), 1, (4,), compression="jpeg")


def assert_nodes(path, expected, least_overlap=0.8):
    with open_slide(path) as slide:
        found = find_nodes(slide)
    assert len(found) == len(expected)
    for node, true in zip(found, expected, strict=True):
        assert (node.is_valid, len(node.interiors)) == (True, 0)
        assert len(node.exterior.coords) < 100
        assert (node & true).area > least_overlap * (node | true).area
    assert not any(first.intersects(second) for first, second in combinations(found, 2))
    return found


@pytest.mark.parametrize("strength", [0.4, 1, 1.8])
def test_nodes_are_found_from_the_top_down_whatever_the_stains_strength(tmp_path, strength):
    nodes = [disc(2400, 500, 450), disc(550, 600, 400), disc(1400, 1450, 500)]
    assert_nodes(drawn(tmp_path, *(("lymphoid", each) for each in nodes), strength=strength), nodes)


@pytest.mark.parametrize("tissue", ["carcinoma", "scar", "blood", "ink", "fat"])
def test_other_tissue_is_no_node_alone_or_touching_one(tmp_path, tissue):
    other, node = (tissue, disc(800, 1000, 700)), disc(2000, 1000, 500)
    assert_nodes(drawn(tmp_path, other), [])
    assert_nodes(drawn(tmp_path, other, ("lymphoid", node)), [node])


def test_a_node_takes_in_the_metastasis_that_replaces_most_of_it(tmp_path):
    node, metastasis = disc(1500, 1000, 900), disc(1620, 1000, 780)
    path = drawn(tmp_path, ("lymphoid", node), ("carcinoma", metastasis))
    assert assert_nodes(path, [node])[0].contains(metastasis)


def test_a_ragged_deposit_with_lymphocytes_at_its_edge_is_no_node(tmp_path):
    corners = [(300, 200), (1500, 650), (2700, 200), (2100, 1000), (2700, 1800), (1500, 1350)]
    deposit = shapely.Polygon([*corners, (300, 1800), (900, 1000)])
    assert_nodes(drawn(tmp_path, ("carcinoma", deposit), ("lymphoid", disc(1500, 750, 250))), [])


@pytest.mark.parametrize(
    "fat",
    [
        shapely.LineString([(1500, 1000), (2500, 1000)]).buffer(400),
        shapely.box(1450, 0, 1600, 2000),
    ],
    ids=["hilum", "tear"],
)
def test_a_fatty_hilum_or_a_tear_leaves_one_whole_node(tmp_path, fat):
    node = disc(1500, 1000, 900)
    assert_nodes(drawn(tmp_path, ("lymphoid", node), ("fat", fat)), [node])


def test_nodes_that_touch_stay_apart(tmp_path):
    nodes = [disc(800, 1000, 700), disc(1949, 1050, 450)]
    assert_nodes(drawn(tmp_path, *(("lymphoid", each) for each in nodes)), nodes)


def test_two_nodes_in_one_scar_are_two(tmp_path):
    nodes, scar = [disc(800, 1000, 500), disc(2100, 1000, 500)], shapely.box(100, 200, 2900, 1800)
    assert_nodes(drawn(tmp_path, ("scar", scar), *(("lymphoid", each) for each in nodes)), nodes)


def test_two_nodes_matted_by_cellular_stroma_are_two(tmp_path):
    nodes = [disc(750, 1000, 550), disc(2050, 1000, 550)]
    stroma = shapely.box(750, 450, 2050, 1550) | shapely.box(1200, 0, 1600, 2000)
    path = drawn(tmp_path, ("stroma", stroma), *(("lymphoid", each) for each in nodes))
    assert_nodes(path, nodes, least_overlap=0.7)


@pytest.mark.parametrize("node", [disc(0, 600, 800), disc(700, 600, 2000)], ids=["cut", "filled"])
def test_a_node_ends_at_the_edge_of_the_image(tmp_path, node):
    frame = shapely.box(0, 0, 1410, 1190)
    (found,) = assert_nodes(drawn(tmp_path, ("lymphoid", node), size=(1410, 1190)), [node & frame])
    assert frame.buffer(1e-6).contains(found)


@pytest.mark.parametrize("size", [(1, 1), (50, 40), (3000, 8)])
def test_a_scrap_of_an_image_has_no_node(tmp_path, size):
    pixels = np.tile(texture("lymphoid", 1), (1, 6, 1))[: size[1], : size[0]]
    assert_nodes(write_tiff(tmp_path / "scrap.tiff", pixels, 1), [])


def test_tiles_that_cannot_be_decoded_do_not_lose_a_node(tmp_path):
    node = disc(1500, 1000, 600)
    path = drawn(tmp_path, ("lymphoid", node))
    spoil_tile(path, 1 * 6 + 2, page=1)
    for column in range(9, 14):
        spoil_tile(path, 7 * 24 + column)
    assert_nodes(path, [node])


def test_a_scan_that_cannot_show_lymphocytes_is_refused(tmp_path):
    with open_slide(drawn(tmp_path), 4) as slide, pytest.raises(ScaleError, match="too coarse"):
        find_nodes(slide)


@pytest.mark.parametrize(
    ("name", "area_mm2", "inside", "outside"),
    [
        (
            "histiocytes",
            10,
            [(2500, 2300), (1500, 3600), (3500, 1100)],
            [(750, 1500), (4600, 2400)],
        ),
        ("metastasis", 11, [(3000, 3000), (850, 2300), (1400, 800)], [(4700, 1900), (900, 4300)]),
    ],
)
def test_a_real_node_is_outlined_whole(public_data, name, area_mm2, inside, outside):
    with open_slide(public_data / "atlas" / "samples" / f"node-with-{name}.tif") as slide:
        (node,), mpp = find_nodes(slide), slide.mpp
    assert node.area * (mpp / 1000) ** 2 == pytest.approx(area_mm2, rel=0.2)
    assert shapely.contains_xy(node, inside).all()
    assert not shapely.contains_xy(node, outside).any()
