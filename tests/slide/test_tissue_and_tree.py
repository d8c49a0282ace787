import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import GLASS, PINK, TILING, slide_pixels, write_tiff

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue import _quartiles, find_tissue, tissue_mask
from napari_ufcmil.slide.tree import build_tree, tissue_parents

EARLIER = Tiling(faint_stain=None, drop_ink=False)  # of models before format 5


def picture(left, right, noise=1.0):
    halves = np.array([[left] * 50 + [right] * 50] * 100, float)
    return np.random.default_rng(0).normal(halves, noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (GLASS, PINK, (0, 1)),
        (GLASS, (238, 220, 232), (0, 1)),  # pale tissue
        ((240, 226, 236), PINK, (0, 1)),  # tinted glass
        ((0, 0, 0), PINK, (0, 1)),
        (GLASS, GLASS, (0, 0)),
        ((240, 226, 236), (240, 226, 236), (0, 0)),
        ((255, 255, 255), (120, 120, 120), (0, 0)),  # a shadow
        (PINK, (90, 40, 140), (1, 1)),  # Otsu alone would call the pink half glass
        ((236, 200, 222), (90, 40, 140), (1, 1)),
        (PINK, PINK, (1, 1)),
    ],
)
@pytest.mark.parametrize("tiling", [EARLIER, Tiling()])
def test_tissue_share_of_each_half(left, right, expected, tiling):
    mask = tissue_mask(picture(left, right), 8, tiling)
    assert (mask[:, :50].mean(), mask[:, 50:].mean()) == pytest.approx(expected, abs=0.01)


def test_a_speck_of_dust_is_not_tissue():
    pixels = picture(GLASS, GLASS)
    pixels[10:13, 10:13] = PINK
    assert not tissue_mask(pixels, 8, Tiling()).any()


def textured(colour, shape, spread=14):
    noise = np.random.default_rng(0).normal(0, spread, (*shape, 1))
    return (colour + noise).clip(0, 255)


def marked(colour, opacity):
    """Tissue in the middle of 4 mm of glass, a ring around it, and a dot on it."""
    pixels = textured(GLASS, (500, 500), 1)
    pixels[200:300, 200:300] = textured(PINK, (100, 100))
    distance = np.hypot(*(np.indices((500, 500)) - 250))
    strokes = ndimage.gaussian_filter(1.0 * ((abs(distance - 180) < 15) | (distance < 15)), 1.2)
    ink = opacity * strokes[..., None] * textured(1, (500, 500), 0.03)
    return (pixels * (1 - ink) + ink * colour).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("colour", "opacity"),
    [
        *(((30, 60, 160), 0.9), ((20, 20, 200), 1), ((40, 80, 200), 0.4)),  # blue
        *(((20, 120, 130), 0.8), ((30, 130, 80), 0.8), ((25, 25, 45), 0.95)),  # green, black
        *(((210, 30, 50), 0.9), ((240, 130, 30), 0.9)),  # red, orange
    ],
)
def test_pen_marks_on_glass_are_dropped_and_the_tissue_stays(colour, opacity):
    mask = tissue_mask(marked(colour, opacity), 8, Tiling())
    assert mask[200:300, 200:300].mean() > 0.9
    assert mask.sum() == mask[200:300, 200:300].sum()


def test_a_model_from_before_ink_was_dropped_keeps_its_own_tissue():
    assert tissue_mask(marked((30, 60, 160), 0.9), 8, EARLIER)[250, 70]


@pytest.mark.parametrize(
    ("colour", "spread"),
    [((190, 80, 95), 4), ((55, 30, 95), 8), ((150, 165, 205), 14)],
    ids=["blood", "lymphocytes", "counterstain"],
)
def test_tissue_with_a_colour_near_ink_stays(colour, spread):
    pixels = textured(GLASS, (200, 200), 1)
    pixels[50:150, 50:150] = textured(colour, (100, 100), spread)
    assert tissue_mask(pixels.astype(np.uint8), 8, Tiling())[50:150, 50:150].mean() > 0.99


def test_fat_is_tissue_and_a_coverslip_edge_is_not(tmp_path):
    pixels = textured(GLASS, (1024, 2048), 1)
    pixels[:, :256] = textured(PINK, (1024, 256))
    walls = (np.indices((1024, 768)) % 60 < 1).any(0)  # 1 µm thick, around cells of 60
    pixels[:, 256:1024][walls] = PINK
    pixels[:, 1600:1630] = (110, 112, 114)
    with open_slide(write_tiff(tmp_path / "a.tiff", pixels.astype(np.uint8), 1)) as slide:
        found = find_tissue(slide, Tiling())
    assert found.tolist() == [[True] * 8 + [False] * 8] * 8


@pytest.mark.parametrize("enlarged", [1, 2])
def test_tissue_patches_are_the_same_at_any_scan_resolution(tmp_path, enlarged):
    pixels = slide_pixels().repeat(enlarged, 0).repeat(enlarged, 1)
    expected = np.zeros((12, 16), bool)
    expected[:8, :11] = True
    with open_slide(write_tiff(tmp_path / "a.tiff", pixels, 0.5 / enlarged)) as slide:
        np.testing.assert_array_equal(find_tissue(slide, TILING), expected)


def test_real_tissue_is_found_and_its_glass_is_not(public_data):
    with open_slide(public_data / "slides" / "CMU-1-Small-Region.svs") as slide:
        tissue = find_tissue(slide, Tiling(patch_px=128))
    assert tissue[8:20, 9].all()
    assert not tissue[:5, 14:].any()


def test_children_follow_their_parent_in_z_order():
    coarse, middle, fine = build_tree(np.ones((4, 8), bool), TILING, 0.5)
    assert coarse.cells.tolist() == [[0, 0], [0, 1]]
    assert middle.cells.tolist()[:5] == [[0, 0], [0, 1], [1, 0], [1, 1], [0, 2]]
    assert fine.cells.tolist()[3:9] == [[1, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 0]]
    assert middle.parent.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]


def test_neighbours_by_hand():
    (level,) = build_tree(np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]], bool), Tiling((1.0,)), 1)
    assert level.neighbours().tolist() == [
        [-1, -1, -1, -1, 0, 1, -1, -1, 2],
        [-1, -1, -1, 0, 1, -1, -1, 2, -1],
        [0, 1, -1, -1, 2, -1, -1, -1, 3],
        [2, -1, -1, -1, 3, -1, -1, -1, -1],
    ]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    ratios=st.lists(st.integers(2, 4), max_size=3),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    slide_mpp=st.floats(0.2, 0.6),
    seed=st.integers(0, 99),
)
def test_any_tree_nests_and_keeps_all_tissue(ratios, shape, slide_mpp, seed):
    tissue = np.random.default_rng(seed).random(shape) < 0.2
    mpps = tuple(0.5 * np.cumprod([1, *ratios])[::-1])
    tree = build_tree(tissue, Tiling(mpps), slide_mpp)
    kept = tree[-1].cells[tree[-1].tissue]
    assert sorted(kept.tolist()) == np.argwhere(tissue).tolist()
    for level, ratio in enumerate(ratios[::-1], 1):
        above, below = tree[level - 1], tree[level]
        assert len(below.cells) == len(above.cells) * ratio**2
        outer, inner = above.boxes()[below.parent], below.boxes()
        assert (inner[:, :2] >= outer[:, :2]).all()
        assert (inner[:, 2:] <= outer[:, 2:]).all()
        parents = above.cells[above.tissue][tissue_parents(tree, level)]
        np.testing.assert_array_equal(parents, below.cells[below.tissue] // ratio)


def test_positions_do_not_drift_across_a_large_slide():
    tissue = np.zeros((150, 190), bool)
    tissue[-1, -1] = True
    finest = build_tree(tissue, Tiling(), 0.2431)[-1]
    # 189 x 128 / 0.2431 = 99514.6; adding a rounded step of 527 would give 99603.
    assert finest.boxes()[finest.tissue][0, :2].tolist() == [99515, 78453]


@pytest.mark.parametrize(
    "mpps", [(), (0.5, 1), (2, 0.75), (1, 1), (0,), (1000, 500), (float("nan"),)]
)
def test_levels_that_do_not_nest_are_refused(mpps):
    with pytest.raises(UfcmilError, match="--mpps"):
        Tiling(mpps)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_quartiles_from_a_histogram_are_numpys(values):
    from_counts = _quartiles(np.arange(10), np.bincount(values))
    assert from_counts.tolist() == np.percentile(values, (25, 50, 75)).tolist()
