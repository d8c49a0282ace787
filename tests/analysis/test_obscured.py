"""Tissue that cannot be assessed, and slides that an earlier release misread."""

from dataclasses import replace

import numpy as np
import pytest
from support import GLASS, PINK, hand_made_result, read_csv, slide_pixels, ufcmil, write_tiff

import napari_ufcmil
from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.reports.wording.maps import describe_patch
from napari_ufcmil.reports.wording.warnings import all_warnings
from napari_ufcmil.results import ruling
from napari_ufcmil.results.storage import load_result, write_result
from napari_ufcmil.reviews.entry import Entry
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tree import Obscured
from napari_ufcmil.worklist.result_lookup import look_up

INK = (30, 60, 160)


def test_tissue_under_ink_is_shown_and_never_ruled_out_or_called_negative(model_file, tmp_path):
    pixels = np.random.default_rng(0).normal(PINK, 12, (512, 768, 3)).clip(0, 255).astype(np.uint8)
    write_tiff(tmp_path / "plain.tiff", pixels[:256, :384])
    pixels[:, 384:] = INK
    write_tiff(tmp_path / "inked.tiff", pixels)
    pixels[:, :384] = GLASS
    write_tiff(tmp_path / "ink-alone.tiff", pixels)
    call = ["predict", tmp_path, "--model", model_file, "--rule", "false-negative"]
    assert ufcmil(*call, "--out", tmp_path / "out") == 1
    alone, inked, plain = read_csv(tmp_path / "out" / "predictions.csv")
    assert alone["status"] == "no_tissue"
    assert (inked["verdict"], plain["verdict"]) == ("needs review", "normal")
    assert "is obscured and was not assessed" in inked["note"]
    folder = tmp_path / "out" / "inked"
    assert max(int(row["x"]) for row in read_csv(folder / "patches.csv")) < 384
    assert describe_patch(load_result(folder), 0, 400, 9).startswith("Obscured: under ink")
    grid, side = napari_ufcmil.load_result(folder).map("obscured")
    assert (side, grid[:16, :10].max(), grid[:16, 12:24].min()) == (32, 0, 1)
    assert 'class="crossed"' in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("patches", "slide_p", "verdict"), [(2, 0.1, None), (10, 0.1, None), (100, 0.9, 1)]
)
def test_any_obscured_tissue_withholds_a_negative_verdict(patches, slide_p, verdict):
    obscured = (np.arange(192) < patches).reshape(12, 16) * np.uint8(Obscured.FOLD)
    result = hand_made_result(np.where(obscured, np.nan, 0.1), slide_p)
    result = replace(result, tree=(*result.tree[:-1], replace(result.tree[-1], obscured=obscured)))
    assert ruling.verdict(result) == ruling.verdict(result.without_patches()) == verdict
    assert f"{patches / 192:.0%} is obscured" in all_warnings(result)[0]


def test_features_and_results_from_misread_pixels_are_not_reused(model_file, tmp_path):
    analyser = Analyser(model_file, device="cpu", store=tmp_path / "store")
    path = write_tiff(tmp_path / "a.tiff", slide_pixels("tumour", 100))
    with open_slide(path) as slide:
        before = analyser.analyse(slide)
        slide.source.info = replace(slide.source.info, correction="colours")
        after = analyser.analyse(slide)
    assert len(list(tmp_path.glob("store/*/*.safetensors"))) == 2
    for result, shown in ((before, True), (after, False)):
        write_result(tmp_path / "result", result)
        found = look_up(Entry(path, candidates=(tmp_path / "result",)), None)
        assert (bool(found.result), "misread" in found.notice) == (shown, not shown)
