"""The included model on two real nodes. It has learned from both, so this is no evidence of skill.

The boxes are model-labelled: left, top, right and bottom in pixels.
"""

import numpy as np
import pytest
import tifffile
from skimage.data import immunohistochemistry
from support import read_csv, write_tiff

import napari_ufcmil

MPP, PATCH_UM, UNSURE = 1.008, 93.312, 0.11  # an entropy of 0.5
METASTASES = [(2640, 2600, 3360, 2800), (2600, 2880, 3080, 3120), (2400, 3360, 2740, 3600)]
SINUSES, SMALL_FOCUS = (400, 1760, 1360, 2720), (2420, 1020, 2660, 1240)
AROUND_THE_METASTASES = np.s_[896:3840, 2240:3584]


@pytest.fixture(scope="module")
def model():
    return napari_ufcmil.Model("lymph-node")


@pytest.fixture(scope="module")
def samples(public_data):
    return public_data / "atlas" / "samples"


@pytest.fixture(scope="module")
def positive(model, samples):
    return model.analyse(samples / "node-with-metastasis.tif")


def within(result, boxes, level=2, mpp=MPP, corner=(0, 0)):
    """The probabilities of a level's patches whose centres lie in these boxes."""
    grid, side = result.map("probability", level)[0], PATCH_UM * 2 ** (2 - level) / mpp
    cells = np.rint((np.array(boxes) - np.tile(corner, 2)) / side).astype(int)
    found = np.concatenate(
        [grid[top:bottom, left:right].ravel() for left, top, right, bottom in cells]
    )
    return np.nan_to_num(found)


def test_a_benign_node_full_of_histiocytes_is_nearly_clear(model, samples, positive):
    result = model.analyse(samples / "node-with-histiocytes.tif")
    grids = [result.map("probability", level)[0] for level in range(3)]
    coarsest, middle, finest = (grid[np.isfinite(grid)] for grid in grids)
    assert len(finest) > 1200
    assert np.mean(finest > 0.5) <= 0.003
    assert np.mean(middle > UNSURE) <= 0.1
    assert np.mean(coarsest > 0.5) <= 0.01  # it is unsure of much lymphoid tissue
    assert np.nanmean(result.map("unfamiliar")[0]) <= 0.05
    assert not any("is unlike" in each for each in result.warnings)
    assert result.probabilities["tumour"] < positive.probabilities["tumour"]


@pytest.mark.parametrize(("level", "least"), [(0, UNSURE), (1, 0.5), (2, 0.5)])
def test_metastases_are_coloured_at_every_level(positive, level, least):
    assert np.mean(within(positive, METASTASES, level) > least) >= 0.8


@pytest.mark.parametrize("level", [1, 2])
def test_the_sinuses_beside_them_are_not_drawn(positive, level):
    assert np.mean(within(positive, [SINUSES], level) > 0.5) <= 0.02


def test_a_focus_of_a_fifth_of_a_millimetre_is_drawn(positive):
    assert within(positive, [SMALL_FOCUS]).max() > 0.5
    assert not any("is unlike" in each for each in positive.warnings)


@pytest.mark.parametrize(
    ("density", "scale", "shift"), [(0.5, 1, 0), (1, 0.8, 0), (1, 1.2, 0), (1, 1, 46)]
)
def test_pale_stain_a_wrong_scale_and_a_shift_keep_the_metastases(
    model, samples, positive, tmp_path, density, scale, shift
):
    rows, columns = AROUND_THE_METASTASES
    pixels = tifffile.imread(samples / "node-with-metastasis.tif")[rows, columns][shift:, shift:]
    pixels = (242 * (pixels / 242) ** density).round().astype(np.uint8)
    result = model.analyse(write_tiff(tmp_path / "changed.tiff", pixels, scale * MPP))
    place = {"mpp": scale * MPP, "corner": (columns.start + shift, rows.start + shift)}
    usual = np.mean(within(positive, METASTASES) > 0.5)
    assert np.mean(within(result, METASTASES, **place) > 0.5) > 0.75 * usual
    assert within(result, [SMALL_FOCUS], **place).max() > 0.5


def test_the_tables_give_one_node_and_the_size_of_its_metastasis(positive, tmp_path):
    positive.save(tmp_path)
    (node,), deposits = (read_csv(tmp_path / f"{name}.csv") for name in ("nodes", "deposits"))
    assert list(node) == ["node", "x", "y", "length_mm", "deposits"]
    assert list(deposits[0]) == ["deposit", "node", "x", "y", "length_mm", "area_mm2", "score"]
    assert int(node["deposits"]) == sum(each["node"] == "1" for each in deposits) > 0
    first, (left, top, right, bottom) = deposits[0], (2400, 2600, 3360, 3600)
    assert (left < int(first["x"]) < right, top < int(first["y"]) < bottom + 200) == (True, True)
    assert 1 < float(first["length_mm"]) < float(node["length_mm"]) < 7


def test_an_immunostain_is_scored_only_if_it_is_called_h_and_e(model, tmp_path):
    slide = write_tiff(tmp_path / "dab.tiff", immunohistochemistry(), MPP)
    with pytest.raises(napari_ufcmil.OtherStainError, match="its colours are not H&E's"):
        model.analyse(slide)
    assert any("unusual for H&E" in each for each in model.analyse(slide, "H&E").warnings)
