"""The public names. Programs rely on each that is used here."""

import io

import numpy as np
import pytest
from PIL import Image
from support import LESION_BOX, read_csv, slide_pixels, write_tiff
from support import ufcmil as command

import napari_ufcmil as ufcmil

PIXELS = slide_pixels("tumour", 100)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_tiff(tmp_path_factory.mktemp("python") / "a.tiff", PIXELS)


@pytest.fixture(scope="module")
def result(model_file, path):
    return ufcmil.Model(str(model_file), device="cpu", alpha=0.25).analyse(str(path))


def test_the_public_names():
    assert dir(ufcmil) == [
        "Model",
        "OtherStainError",
        "Result",
        "Slide",
        "UfcmilError",
        "load_result",
        "open_slide",
    ]
    assert all(getattr(ufcmil, name).__doc__ for name in dir(ufcmil))
    assert not hasattr(ufcmil, "Analyser")


def test_a_slide(path):
    with ufcmil.open_slide(str(path), mpp=0.25) as slide:
        assert (slide.path, slide.size, slide.mpp) == (path, (512, 384), 0.25)
        np.testing.assert_array_equal(slide.read_region(9, 5, 0.25, (30, 20)), PIXELS[5:25, 9:39])


def test_a_result_is_that_of_the_command(result, model_file, path, tmp_path):
    assert command("predict", path, "--model", model_file, "--out", tmp_path, "--alpha", 0.25) == 0
    (row,) = read_csv(tmp_path / "predictions.csv")
    result.save(tmp_path / "saved")
    for each in (result, *map(ufcmil.load_result, (tmp_path / "a", tmp_path / "saved"))):
        assert (each.verdict, ";".join(each.prediction_set)) == (
            row["verdict"],
            row["prediction_set"],
        )
        assert each.probabilities["tumour"] == pytest.approx(float(row["p_tumour"]))
        assert ("25 in 100" in each.promise, each.warnings) == (True, [])
    for name in ("patches.csv", "regions.geojson", "report.html"):
        assert (tmp_path / "saved" / name).read_bytes() == (tmp_path / "a" / name).read_bytes()


def test_maps_lie_where_the_tissue_and_the_lesion_are(result):
    probability, cell_px = result.map("probability")
    left, top, right, bottom = (int(side / cell_px) for side in LESION_BOX)
    assert np.isfinite(probability).sum() == np.isfinite(probability[:8, :11]).sum() == 88
    assert (probability > 0.5).sum() == (probability[top:bottom, left:right] > 0.5).sum() == 16
    assert result.map("flagged")[0][top:bottom, left:right].all()
    doubt, cell_px = result.map(level=0)
    assert (doubt.shape, cell_px) == ((3, 4), 128)
    assert np.asarray(Image.open(io.BytesIO(result.plot()._repr_png_()))).std() > 20


def test_bad_calls_raise_the_one_error(result, model_file):
    for call in (
        lambda: ufcmil.open_slide("absent.svs"),
        lambda: ufcmil.load_result("absent"),
        lambda: ufcmil.Model("absent.ufcmil"),
        lambda: ufcmil.Model(model_file, zoom="fast"),
        lambda: ufcmil.Model(model_file, alpha=5),
        lambda: result.map("attention"),
        lambda: result.map(level=3),
        lambda: result.map("flagged", level=0),
    ):
        with pytest.raises(ufcmil.UfcmilError):
            call()
