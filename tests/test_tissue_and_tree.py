import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import GLASS, PINK, TILING, slide_pixels, write_tiff

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.settings import Tiling
from napari_ufcmil.slide.formats import open_slide
from napari_ufcmil.slide.tissue import _quartiles, find_tissue, tissue_mask
from napari_ufcmil.slide.tree import build_tree, tissue_parents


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
def test_tissue_share_of_each_half(left, right, expected):
    mask = tissue_mask(picture(left, right), mpp=8, min_stain=8)
    assert (mask[:, :50].mean(), mask[:, 50:].mean()) == pytest.approx(expected, abs=0.01)


def test_a_speck_of_dust_is_not_tissue():
    pixels = picture(GLASS, GLASS)
    pixels[10:13, 10:13] = PINK
    assert not tissue_mask(pixels, mpp=8, min_stain=8).any()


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
