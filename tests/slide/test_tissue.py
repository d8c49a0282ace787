from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support import GLASS, PINK, TILING, slide_pixels, ufcmil, write_tiff

from napari_ufcmil.analysis.mask_check import mask_warnings
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.tissue import find_tissue, find_tree
from napari_ufcmil.legacy import tissue as first_release
from napari_ufcmil.results.warnings import ResultWarning, WarningKind
from napari_ufcmil.slide.generated import generate_slide
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.patches import classify_patches
from napari_ufcmil.slide.tree import Obscured, build_tree

FIRST = Tiling(detection=1)  # of models before format 8
EARLIER = Tiling(faint_stain=None, drop_ink=False, detection=1)  # of models before format 5


def classify(pixels, cell_px, tiling):
    method = first_release.classify_patches if tiling.detection == 1 else classify_patches
    return method(pixels, cell_px, tiling)


def found(pixels, tiling=Tiling()):  # noqa: B008
    """The patches of a thumbnail of 8 µm/px, each of 10 px, as grids of its own size."""
    grids = classify(pixels.astype(np.uint8), 10, replace(tiling, patch_px=160))
    return [grid.repeat(10, 0).repeat(10, 1) for grid in grids]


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
@pytest.mark.parametrize("tiling", [EARLIER, FIRST, Tiling()])
def test_tissue_share_of_each_half(left, right, expected, tiling):
    mask, _ = found(picture(left, right), tiling)
    assert (mask[:, :50].mean(), mask[:, 50:].mean()) == pytest.approx(expected, abs=0.01)


def test_a_speck_of_dust_is_not_tissue():
    pixels = picture(GLASS, GLASS)
    pixels[10:13, 10:13] = PINK
    assert not found(pixels)[0].any()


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
def test_ink_on_glass_is_glass_and_ink_on_tissue_obscures_it(colour, opacity):
    mask, obscured = found(marked(colour, opacity))
    assert mask[200:300, 200:300].mean() > 0.8
    assert (mask | (obscured == Obscured.INK))[200:300, 200:300].all()
    assert obscured[240:260, 240:260].all() or opacity < 0.5  # the tissue then shows through
    assert (mask | (obscured > 0)).sum() == 100 * 100


def test_ink_can_be_kept():
    mask, obscured = found(marked((30, 60, 160), 0.9), Tiling(drop_ink=False))
    assert (mask[250, 250], mask[250, 70], obscured.any()) == (True, True, False)


def test_a_model_from_before_ink_was_dropped_keeps_its_own_tissue():
    pixels = marked((30, 60, 160), 0.9)
    assert first_release.tissue_mask(pixels, 8, EARLIER)[250, 70]
    assert first_release.tissue_mask(pixels, 8, FIRST)[250, [70, 250]].tolist() == [False, True]


@pytest.mark.parametrize(
    ("colour", "spread"),
    [((190, 80, 95), 4), ((55, 30, 95), 8), ((150, 165, 205), 14)],
    ids=["blood", "lymphocytes", "counterstain"],
)
def test_tissue_with_a_colour_near_ink_stays(colour, spread):
    pixels = textured(GLASS, (200, 200), 1)
    pixels[50:150, 50:150] = textured(colour, (100, 100), spread)
    assert found(pixels)[0][50:150, 50:150].all()


def warnings_of(pixels, tiling):
    tiling = replace(tiling, mpps=(0.5,), patch_px=160)
    tissue, obscured = classify(pixels, 10, tiling)
    (finest,) = build_tree(tissue, tiling, 8, obscured)
    return list(mask_warnings(pixels, pixels.shape[1::-1], 8, finest, tiling))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(130, 245), st.integers(-35, 35), st.integers(-35, 10), st.booleans())
def test_dim_or_tinted_glass_is_glass(green, redder, bluer, filled):
    assume(green + redder < 215 or redder + bluer <= 40)  # else it is as pink as pale tissue
    lamp = np.minimum((green + redder, green, green + bluer), 250) / np.array(GLASS)
    pixels = textured(GLASS, (200, 200), 0.6)
    pixels[50:150, 50:150] = textured(PINK, (100, 100))
    pixels *= lamp
    pixels[:, :20] = 255 if filled else pixels[:, :20]
    mask, obscured = found(pixels)
    assert mask.sum() == mask[50:150, 50:150].sum() == 100 * 100
    assert not obscured.any()
    assert not warnings_of(pixels.astype(np.uint8), Tiling())


def test_an_older_model_says_when_it_scores_glass_or_ink():
    pixels = np.full((200, 200, 3), (200, 186, 178), np.uint8)
    assert ResultWarning(WarningKind.TINTED_GLASS) in warnings_of(pixels, FIRST)
    pixels = textured(PINK, (200, 200)).astype(np.uint8)
    assert not warnings_of(pixels, FIRST)
    pixels[:, 90:120] = (30, 60, 160)
    (ink,) = (w for w in warnings_of(pixels, FIRST) if w.kind == WarningKind.INK_AS_TISSUE)
    assert ink.values == pytest.approx((0.4,), abs=0.011)


@pytest.mark.parametrize(
    ("place", "colour", "folded"),
    [
        (np.s_[90:110], None, True),
        (np.s_[80:120, 80:120], None, False),
        (np.s_[90:110], (90, 60, 140), False),
    ],
    ids=["a band of three layers", "a dense island", "a band of nuclei"],
)
def test_a_fold_is_a_band_of_the_same_stain_several_times_over(place, colour, folded):
    pixels = textured(PINK, (200, 200), 6)
    pixels[place] = colour or GLASS * (pixels[place] / GLASS) ** 3
    expected = np.zeros((200, 200))
    expected[place] = Obscured.FOLD * folded
    np.testing.assert_array_equal(found(pixels)[1], expected)


@pytest.fixture(scope="module")
def half_blurred():
    """0.5 mm of generated tissue, whose right half is out of focus."""
    pixels = generate_slide(0, 1, (1536, 1024)).pixels[256:768, 256:1280].copy()
    pixels[:, 512:] = ndimage.gaussian_filter(pixels[:, 512:], (6, 6, 0))
    return pixels


def test_tissue_out_of_focus_is_obscured_unless_the_model_or_the_scan_is_too_coarse_to_tell(
    tmp_path, half_blurred
):
    path = write_tiff(tmp_path / "a.tiff", half_blurred, reductions=(4,), compression="jpeg")
    with open_slide(path) as slide:
        finest = find_tree(slide, Tiling())[-1]
        assert finest.obscured[:2].tolist() == [[0, 0, Obscured.BLUR, Obscured.BLUR]] * 2
        assert finest.assessed[:2].tolist() == [[True, True, False, False]] * 2
        assert find_tree(slide, FIRST)[-1].obscured is None
        assert find_tree(slide, Tiling((8.0,), 16))[-1].obscured is None
        assert find_tree(slide.with_mpp(2), Tiling())[-1].obscured is None


def test_info_writes_the_mask_of_what_would_be_assessed(tmp_path, half_blurred, capsys):
    path, mask = write_tiff(tmp_path / "a.tiff", half_blurred), tmp_path / "masks" / "a.png"
    assert ufcmil("info", path, "--tissue", mask) == 0
    assert (
        "0.066 mm² would be assessed. Obscured: 0.066 mm² out of focus" in capsys.readouterr().err
    )
    assert np.asarray(Image.open(mask)).tolist() == [[255] * 512 + [0] * 512] * 512
    assert ufcmil("info", mask, "--mpp", 1, "--tissue", mask) == 2
    assert ufcmil("info", path, "--tissue", tmp_path / "a.jpg") == 2


def test_real_ink_is_left_out_and_the_tissue_away_from_it_is_not(public_data):
    for number in (2, 54, 68):  # blue, black and green
        path = public_data / "pen" / f"thumbnail_{number:05}.jpg"
        pixels = np.asarray(Image.open(path))[:640, :800]
        mask, _ = classify(pixels, 8, Tiling((10.0,), 16))
        mask, (red, green, _) = mask.repeat(8, 0).repeat(8, 1), np.moveaxis(pixels, -1, 0) * 1.0
        ink = ndimage.minimum_filter(red < 80, 5)
        assert mask[ink].mean() < 0.05
        assert mask[(red - green > 15) & ~ndimage.maximum_filter(ink, 41)].mean() > 0.98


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


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_quartiles_from_a_histogram_are_numpys(values):
    from_counts = first_release._quartiles(np.arange(10), np.bincount(values))
    assert from_counts.tolist() == np.percentile(values, (25, 50, 75)).tolist()
