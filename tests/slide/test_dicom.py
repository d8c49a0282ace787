import numpy as np
import pytest
from support import read_csv, review_of, slide_pixels, ufcmil, write_dicom, write_tiff

from napari_ufcmil.base.errors import SlideError
from napari_ufcmil.plugin.napari_reader import get_reader, read_layers
from napari_ufcmil.slide.discovery import find_slides, slide_digest
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.worklist.worklist import entries_in
from ufcmil_train.cohort.label_table.classes import classes_of
from ufcmil_train.cohort.label_table.matching import match_slides
from ufcmil_train.cohort.label_table.rows import LabelRow

PIXELS = slide_pixels("tumour", 100)


@pytest.fixture
def series(tmp_path):
    folder = tmp_path / "slides" / "case 7"
    folder.mkdir(parents=True)
    write_dicom(folder / "a-label.dcm", np.zeros((900, 900, 3), np.uint8), kind="LABEL")
    # Padded to whole tiles, as some scanners do.
    write_dicom(folder / "IM0002", np.pad(PIXELS[::2, ::2], ((0, 64), (0, 0), (0, 0))), 1.0)
    write_dicom(folder / "z-base.dcm", PIXELS)
    return folder


def test_the_folder_and_each_of_its_files_are_the_same_slide(series, monkeypatch):
    monkeypatch.chdir(series)
    for path in (series, *series.iterdir(), *(p.relative_to(series) for p in series.iterdir())):
        assert get_reader(str(path))
        with open_slide(path) as slide:
            assert (slide.path, slide.mpp) == (series, 0.5)
            assert slide.source.info.level_sizes == ((512, 384), (256, 192))
            np.testing.assert_array_equal(slide.read_level(0, 0, 0, 512, 384), PIXELS)
            np.testing.assert_array_equal(slide.read_region(0, 0, 1, (256, 192)), PIXELS[::2, ::2])
    assert find_slides(series.parent) == find_slides(series) == [series]


def test_series_that_share_a_folder_are_told_apart(series):
    other = write_dicom(series / "other.dcm", PIXELS[:100], series="1.2.4")
    assert find_slides(series) == [other, series / "z-base.dcm"]
    with open_slide(series / "a-label.dcm") as slide:
        assert (slide.path.name, slide.size) == ("z-base.dcm", (512, 384))
    with pytest.raises(SlideError, match="not one slide"):
        open_slide(series)


@pytest.mark.parametrize("kept", [0, 200, 1000])
def test_a_coarser_level_never_stands_in_for_a_damaged_one(series, kept):
    base = series / "z-base.dcm"
    base.write_bytes(base.read_bytes()[:kept])
    with pytest.raises(SlideError, match="case 7: "), open_slide(series) as slide:
        slide.read_level(0, 0, 0, *slide.size)


def test_a_label_alone_and_a_z_stack_are_refused(tmp_path):
    with pytest.raises(SlideError, match="only a label"):
        open_slide(write_dicom(tmp_path / "a" / "a.dcm", PIXELS, kind="LABEL"))
    two = {"NumberOfFrames": 2, "PixelData": bytes(2 * 128 * 128 * 3), "NumberOfOpticalPaths": 1}
    path = write_dicom(
        tmp_path / "b" / "b.dcm", PIXELS[:128, :128], TotalPixelMatrixFocalPlanes=2, **two
    )
    with pytest.raises(SlideError, match="focal plane"):
        open_slide(path)


def test_a_series_is_predicted_reviewed_and_listed_under_its_folders_name(
    series, model_file, tmp_path
):
    out = tmp_path / "out"
    assert ufcmil("predict", *series.iterdir(), "--model", model_file, "--out", out) == 0
    (row,) = read_csv(out / "predictions.csv")
    assert (row["slide_id"], row["prediction"]) == ("case 7", "tumour")
    assert len(read_layers(out / "case 7")) > 3
    assert [case.path for case in entries_in(out)[0]] == [series]
    review_of(series).update(lambda review: type(review)(note="seen"))
    digest = slide_digest(series)
    (series / "z-base.dcm").rename(series / "0.dcm")
    assert (slide_digest(series), review_of(series).review.note) == (digest, "seen")


@pytest.mark.parametrize("name", ["case 7", "a-label.dcm", "case 7/z-base"])
def test_a_table_names_a_series_by_its_folder_or_any_file(series, name):
    write_tiff(series.parent / "b.tiff", PIXELS)
    rows = [LabelRow(2, name, None, "x", None), LabelRow(3, "b", None, "y", None)]
    found = match_slides(series, rows, classes_of(series, rows, None), series.parent, None)
    assert [(each.slide_id, each.path) for each in found][1] == ("case 7", series)
