"""Slides far larger or smaller than those of the calibration, and foci on the patch grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from support import TILING, hand_made_result, read_csv, slide_pixels, ufcmil, write_tiff

from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.legacy.model_format import estimated_range
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.reports.tables import prediction_row
from napari_ufcmil.reports.wording.maps import describe_sets
from napari_ufcmil.reports.wording.warnings import all_warnings
from napari_ufcmil.slide.tree import build_tree
from napari_ufcmil.uncertainty.risk import LossCurve, WeightedScores, loss_above
from napari_ufcmil.uncertainty.sizes import SizeRange
from ufcmil_train.cohort.annotations.foci import patches_of_foci
from ufcmil_train.cohort.lesion_grid import LesionGrid

FORMATS = Path(__file__).parents[1] / "formats"


def test_a_slide_must_be_more_than_twice_beyond_the_range():
    mismatches = [SizeRange(50, 64).mismatch(patches) for patches in (24, 25, 128, 129)]
    assert mismatches == ["smaller", None, None, "larger"]


@pytest.mark.parametrize(("sizes", "word"), [((1, 3), "larger"), ((17, 20), "smaller")])
def test_a_mismatch_is_warned_of_and_keeps_its_flags_without_their_promise(sizes, word):
    result = hand_made_result(np.full((2, 4), 0.9))
    assert "show any flag" in describe_sets(result)[0]
    calibration = replace(result.calibration, sizes=SizeRange(*sizes))
    result = replace(result, card=replace(result.card, calibration=calibration))
    (warning,) = all_warnings(result)
    assert f"much {word} than" in warning
    assert f"8 finest patches against {sizes[0]} to {sizes[1]}" in warning
    assert prediction_row("a", result.without_patches())["note"] == warning
    assert describe_sets(result)[0].startswith("8 of 8 finest patches are flagged. No error guar")


def test_predict_warns_in_the_note_the_report_and_the_log(model_file, tmp_path, capsys):
    usual = slide_pixels("tumour", 100)
    for name, pixels in (("a", np.tile(usual, (2, 2, 1))), ("b", usual[128:, 256:]), ("c", usual)):
        write_tiff(tmp_path / f"{name}.tiff", pixels.copy())
    options = ["--model", model_file, "--out", tmp_path / "out", "--device", "cpu"]
    assert ufcmil("predict", tmp_path, *options) == 0
    assert "do not cover the 2 slides of another size" in capsys.readouterr().err
    rows = read_csv(tmp_path / "out" / "predictions.csv")
    for row, word in zip(rows, ("larger", "smaller", None), strict=True):
        report = (tmp_path / "out" / row["slide_id"] / "report.html").read_text("utf-8")
        for text in (row["note"], report):
            assert [w for w in ("larger", "smaller") if w in text] == [word] * bool(word)
        assert ("show any suspicious patch" in report) == (word is None)
    assert ufcmil("predict", tmp_path / "a.tiff", *options, "--zoom", "guided") == 0
    log = capsys.readouterr().err
    assert ("much larger" in log, "show any flag" in log) == (True, False)


def curve_of(patients, random):
    return loss_above(
        [
            [WeightedScores(random.random(n), np.full(n, 1 / n)) for n in slides]
            for slides in patients
        ]
    )


@pytest.mark.parametrize("patients", [4, 10, 25, 60])
@pytest.mark.parametrize("size", [64, 100, 1024, 16_384])
def test_an_earlier_models_curve_tells_slides_of_one_size_from_those_far_beyond(patients, size):
    sizes = estimated_range(curve_of([[size]] * patients, np.random.default_rng(size)))
    mismatches = [
        sizes.mismatch(patches) for patches in (size // 64, size // 2, 2 * size, 16 * size)
    ]
    assert mismatches == ["smaller", None, None, "larger"]


def test_steps_that_fall_on_the_marks_of_a_thinned_curve_still_show_a_larger_slide():
    sizes = estimated_range(curve_of([[1000]] * 60, np.random.default_rng(0)))
    assert [sizes.mismatch(patches) for patches in (500, 2000, 16_000)] == [None, None, "larger"]


@pytest.mark.parametrize("seed", range(20))
def test_an_estimate_warns_of_none_of_its_own_slides(seed):
    random = np.random.default_rng(seed)
    typical, counts = 10 ** random.uniform(1.5, 4), random.integers(1, 5, random.integers(4, 40))
    patients = [np.ceil(typical * random.lognormal(0, 0.6, n)).astype(int) for n in counts]
    sizes = estimated_range(curve_of(patients, random))
    assert {sizes.mismatch(patches) for patches in np.concatenate(patients)} == {None}
    assert sizes.mismatch(100 * typical) == "larger"


def test_scores_that_tie_are_not_taken_for_a_slide_of_one_patch():
    tied = loss_above(
        [
            [WeightedScores(np.zeros(500), np.full(500, 1 / 500))],
            [WeightedScores(np.ones(500), np.full(500, 1 / 500))],
        ]
    )
    assert estimated_range(tied) is None


def test_released_models_have_a_range_at_either_zoom_unless_they_kept_no_curve():
    assert estimated_range(LossCurve()) is None
    card, _ = MODEL_FORMAT.read(FORMATS / "9f86e5d" / "guided" / "model.ufcmil")
    assert card.calibration_sizes.mismatch(16_384) == "larger"
    assert card.at_zoom(Zoom.GUIDED).calibration_sizes == card.calibration_sizes


def foci_by_cell(grid, tissue, mpp):
    finest = build_tree(tissue, replace(TILING, mpps=(mpp,), patch_px=100), mpp)[-1]
    cells = finest.cells[finest.tissue]
    return sorted(sorted(map(tuple, cells[f].tolist())) for f in patches_of_foci(grid, finest, mpp))


def test_outlines_closer_than_75_microns_are_one_focus_whatever_the_patches():
    # Gaps of 70 and 80 µm, and then a focus on glass.
    boxes = [(10, 10, 100, 20), (170, 10, 180, 20), (260, 10, 270, 20), (410, 10, 420, 20)]
    lesion, tissue = np.array([[0.1, 0.1, 0.1, 0, 0.1]]), np.array([[1, 1, 1, 1, 0]], bool)
    grid = LesionGrid(lesion, 1 - lesion, shapely.union_all([shapely.box(*b) for b in boxes]))
    assert foci_by_cell(grid, tissue, 1.0) == [[], [(0, 0), (0, 1)], [(0, 2)]]


def test_a_label_images_foci_are_joined_from_whole_patches():
    lesion = np.array([[1, 0, 0, 0.01], [0, 0.5, 0, 0]])
    grid, tissue = LesionGrid(lesion, 1 - lesion), np.ones((2, 4), bool)
    assert foci_by_cell(grid, tissue, 1.0) == [[(0, 0), (1, 1)], [(0, 3)]]
    assert foci_by_cell(grid, tissue, 0.5) == [[(0, 0), (0, 3), (1, 1)]]
