"""Other stains stay out of what trains, calibrates or teaches a model of H&E."""

import json

import pytest
from support import (
    LESION_BOX,
    extract_arguments,
    immunostain_pixels,
    make_cohort,
    ufcmil_train,
    write_tiff,
)

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.model.card import MODEL_FORMAT
from ufcmil_train.cohort.cohort import COHORT_FORMAT
from ufcmil_train.cohort.options import CohortSource
from ufcmil_train.pipeline.extract import match_for_model


def mixed(folder, immunostains):
    make_cohort(folder, ["normal", "tumour"] * 2)
    for n in range(4 - immunostains, 4):
        write_tiff(folder / "slides" / f"{n:03}.tiff", immunostain_pixels(n))
    return folder


@pytest.mark.parametrize(
    ("immunostains", "options", "slides", "h_and_e"),
    [(2, (), 2, True), (1, ("--keep-other-stains",), 4, False), (3, (), 4, False)],
)
def test_a_cohort_that_is_half_h_and_e_keeps_to_it(
    tmp_path, tiny_weights, immunostains, options, slides, h_and_e
):
    given = extract_arguments(mixed(tmp_path, immunostains), tiny_weights)
    assert ufcmil_train("extract", *given, *options, "--out", tmp_path / "run") == 0
    cohort, _ = COHORT_FORMAT.read(tmp_path / "run" / "cohort.safetensors")
    assert (len(cohort.members), cohort.h_and_e) == (slides, h_and_e)


def test_check_names_what_would_be_left_out(tmp_path, tiny_weights, capsys):
    ufcmil_train("check", *extract_arguments(mixed(tmp_path, 1), tiny_weights), "--json")
    report = json.loads(capsys.readouterr().out)
    assert report["other_stains"] == ["003"]
    assert any("Left out, as not H&E: 1 slide: 003" in each for each in report["warnings"])


def test_only_h_and_e_calibrates_a_model_of_it(tmp_path, model_file):
    def matched(*stains):
        rows = (f"00{n},{n},{('normal', 'tumour')[n % 2]},{e}" for n, e in enumerate(stains))
        (table := tmp_path / "t.csv").write_text("\n".join(["slide,patient,label,stain", *rows]))
        card, source = MODEL_FORMAT.read(model_file)[0], CohortSource(table, tmp_path / "slides")
        return [each.slide_id for each in match_for_model(card, model_file, source, no_progress)[1]]

    mixed(tmp_path, 3)
    assert matched("", "", "", "") == ["000"]
    assert matched("PAS", "HE", "", "") == ["001"]
    with pytest.raises(UfcmilError, match="none of these slides is"):
        matched("PAS", "", "", "")


def test_outlines_on_an_immunostain_teach_only_a_new_model_for_it(tmp_path, model_file):
    left, top, right, bottom = LESION_BOX
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    outline = {"type": "Feature", "geometry": geometry, "properties": {"name": "Lesion"}}
    (masks := mixed(tmp_path, 1) / "masks").mkdir()

    def taught(slide, *options):
        (masks / f"{slide}.geojson").write_text(json.dumps(outline))
        given = ("--slides", tmp_path / "slides", "--masks", masks, "--exhaustive", *options)
        assert ufcmil_train("teach", *given, "--out", tmp_path / slide, "--device", "cpu") == 0
        card, _ = MODEL_FORMAT.read(tmp_path / slide / "model.ufcmil")
        return card.taught[-1].slides, card.h_and_e

    assert taught("003", "--mpps", "0.5", "--patch-size", 32) == (1, False)
    assert taught("001", "--model", model_file) == (1, True)
