"""A model without thresholds counts places to check, and names no class or probability."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import hand_made_result, read_csv, slide_pixels, without_negative, write_tiff

import napari_ufcmil
from napari_ufcmil.analysis.batch.case_table import CaseTable
from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.reports.cases.report import case_page
from napari_ufcmil.reports.folder import write_result_folder
from napari_ufcmil.reports.patch_maps import maps_by_kind
from napari_ufcmil.reports.tables import (
    prediction_columns,
    prediction_row,
    update_prediction,
    write_predictions,
    write_rows,
)
from napari_ufcmil.reports.wording.maps import MapKind
from napari_ufcmil.reports.wording.verdicts import case_headline, in_one_line, slide_headline
from napari_ufcmil.results.case_verdict import judge_case
from napari_ufcmil.results.places import PlaceSummary, find_places
from napari_ufcmil.results.regions import place_regions, ranked_regions
from napari_ufcmil.results.result import SlideRecord
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.reviews.cases.audit import audit
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tree import ImportedPositions, unplaced_level
from napari_ufcmil.worklist.blind_read import Disclosure
from napari_ufcmil.worklist.sorting import ORDERS, in_order
from napari_ufcmil.worklist.worklist import Worklist


def first_look(patches, shape=(12, 16), slide_p=0.99, slide=None):
    """A result without thresholds, whose patches score 0.01 unless `patches` says otherwise."""
    lesion = np.full(shape, 0.01)
    for cell, probability in patches.items():
        lesion[cell] = probability
    made = hand_made_result(lesion, slide_p, slide)
    return replace(made, card=made.card.without_calibration())


# Its weight is 4 x 0.75 = 3, so it scores 1 - 1 / (2 + log2 4) = 0.75.
DEPOSIT = {(2, 2): 0.875, (2, 3): 0.875, (3, 4): 0.875, (4, 5): 0.875}
STRAYS = {(0, 0): 0.6, (0, 8): 0.7, (9, 12): 0.55}


def test_patches_that_touch_at_a_corner_are_one_place_and_a_toss_up_is_none():
    result = first_look(DEPOSIT | {(10, 0): 0.99, (8, 10): 0.5})
    grid, weights = find_places(result.tree[-1], result.patch_scores(-1))
    assert weights == pytest.approx([3, 0.98])
    assert (grid[2, 2], grid[4, 5], grid[10, 0], grid[8, 10]) == (1, 1, 2, 0)
    assert result.evidence == (2, pytest.approx(0.75))


@pytest.mark.parametrize(("stray", "places"), [((4, 8), 1), ((7, 8), 1), ((4, 9), 2), ((8, 5), 2)])
def test_a_gap_of_two_patches_is_joined_but_adds_nothing_to_the_score(stray, places):
    result = first_look(DEPOSIT | {stray: 0.99})
    assert result.evidence == (places, pytest.approx(0.75))
    assert len(place_regions(result)) == places


def test_neither_clean_tissue_nor_strays_move_a_slides_score():
    for step, places in ((4, 16), (2, 2)):
        strays = {(row, 40): 0.9 for row in range(0, 60, step)}
        assert first_look(DEPOSIT | strays, (64, 64)).evidence == (places, pytest.approx(0.75))
    assert first_look({(5, 5): 0.3}, (64, 64)).evidence == (0, pytest.approx(0.3))


def test_imported_patches_count_though_they_overlap_or_have_no_coordinates():
    apart, lesion = unplaced_level(3), np.array([0.9, 0.8, 0.1])
    assert find_places(apart, lesion).weights == pytest.approx([0.8, 0.6])
    cells = np.array([[0, 0], [0, 1], [0, 2]])
    over = replace(apart, cells=cells, grid_shape=(2, 4), placement=ImportedPositions(cells, 32, 2))
    assert find_places(over, lesion).weights == pytest.approx([1.4])


@pytest.mark.parametrize(
    ("patches", "said"),
    [
        (STRAYS, "3 places to check. First look: no verdict."),
        (DEPOSIT, "1 place to check. First look: no verdict."),
        ({}, "No place to check. First look: no verdict. Lesion is not ruled out."),
    ],
)
def test_the_words_count_places_whatever_the_slides_own_score(patches, said):
    assert {in_one_line(first_look(patches, slide_p=p)) for p in (0.01, 0.99)} == {said}


def test_the_tour_has_the_places_first_and_then_low_scores_away_from_them():
    result = first_look(DEPOSIT | {(0, 9): 0.99, (5, 6): 0.45, (9, 1): 0.3, (9, 9): 0.2})
    regions = ranked_regions(result, 4)
    assert [each.kind for each in regions] == ["place", "place", "low score", "low score"]
    assert [each.score for each in regions] == pytest.approx([0.875, 0.99, 0.3, 0.2])
    assert [each.kind for each in ranked_regions(result, 1)] == ["place"]
    (stroke,) = Review(regions={regions[0].wkt: True}).decided_strokes().values()
    assert stroke.shape.area == 4 * 32**2


def test_a_provisional_result_and_one_with_thresholds_are_not_scored_by_places():
    result = first_look(DEPOSIT)
    early = replace(result, patch_logits=result.patch_logits[:1], provisional=True)
    judged = hand_made_result(np.array([[0.9]]))
    assert (early.evidence, judged.evidence, place_regions(early)) == (None, None, [])
    assert [each.kind for each in place_regions(judged)] == ["flagged"]
    row = prediction_row("a", judged)
    assert (row["prediction"], row["confidence"], row["places"]) == (
        "tumour",
        pytest.approx(0.9),
        "",
    )


def test_the_first_map_colours_the_places_unless_a_model_has_thresholds():
    results = (first_look(DEPOSIT), hand_made_result(np.array([[0.9]])))
    assert [next(iter(maps_by_kind(each))) for each in results] == [
        MapKind.PROBABILITY,
        MapKind.UNCERTAINTY,
    ]


def test_several_lesion_classes_share_the_score():
    assert PlaceSummary(1, 0.75).by_class(3, negative=1).tolist() == [0.375, 0.25, 0.375]


@pytest.mark.parametrize("slide_p", [0.1, 0.9])
def test_without_a_negative_class_nothing_is_counted_and_no_map_names_the_likeliest(slide_p):
    result = first_look(DEPOSIT, slide_p=slide_p)
    result = replace(result, card=without_negative(result.card))
    row = prediction_row("s", result)
    assert (row["prediction"], row["confidence"], row["places"]) == ("", "", "")
    assert row["p_b"] == pytest.approx(slide_p)
    assert slide_headline(result) == case_headline(judge_case([result])) == "Not calibrated"
    assert maps_by_kind(result)[MapKind.PROBABILITY][-1].name == "Probability of a"
    assert {each.kind for each in ranked_regions(result, 9)} == {"top score"}


@pytest.fixture
def worklist(tmp_path):
    """Its names, and the slides' own scores, run against the evidence."""
    worklist = Worklist()
    slides = {"a": ({}, 0.99), "b": ({(1, 1): 0.4}, 0.9), "c": (STRAYS, 0.6), "d": (DEPOSIT, 0.37)}
    for name, (patches, slide_p) in slides.items():
        worklist.take(worklist.add(tmp_path / f"{name}.svs"), first_look(patches, slide_p=slide_p))
    return worklist


@pytest.mark.parametrize("order", ["Doubtful first", "Positive first"])
def test_the_worklist_and_its_table_rank_slides_alike(worklist, tmp_path, order):
    view = Disclosure(worklist)
    view.order = order
    assert [slide.name for _, slides in view.rows() for slide in slides] == ["d", "c", "b", "a"]
    view.table_export()(tmp_path / "w.csv")
    rows = read_csv(tmp_path / "w.csv")
    # The heaviest stray weighs 0.4, and 1 - 1 / (2 + log2 1.4) = 0.5977.
    scores = [float(each["p_tumour"]) for each in rows]
    assert scores == pytest.approx([0.75, 0.5977, 0.4, 0.01], abs=1e-4)
    assert [each["places"] for each in rows] == ["1", "3", "0", "0"]
    assert {each["prediction"] + each["confidence"] for each in rows} == {""}
    assert list(rows[0])[-3:-1] == ["patient_id", "places"]


def test_no_filter_calls_such_a_slide_positive_or_negative(worklist):
    view = Disclosure(worklist)
    for view.filter, count in {"Positive": 0, "Negative": 0, "Needs review": 4}.items():
        assert sum(len(slides) for _, slides in view.rows()) == count


def test_a_case_adds_up_its_places_and_ranks_by_its_most_suspicious_slide(worklist, tmp_path):
    (table := tmp_path / "t.csv").write_text("slide_id,patient_id\na,P\nb,P\nc,Q\nd,Q")
    worklist.group_by(table, store=False)
    worklist.unlisted = ()
    for order in ("Doubtful first", "Positive first"):
        cases = [case for case, _ in in_order(worklist.cases(), ORDERS[order])]
        assert [case_headline(each.answer) for each in cases] == [
            "4 places to check",
            "No place to check",
        ]
    assert cases[0].answer.probabilities == pytest.approx([0.25, 0.75])
    blocks = case_page(cases[0], cases[0].own, audit(cases)).blocks
    assert (
        blocks[-2].text
        == "The model only suggested 4 places to look at. The diagnosis is the reader's."
    )
    assert case_headline(judge_case([first_look({}), None])) == "Not all analysed"


def test_a_stored_result_and_its_exports_have_places_and_no_percentage(tmp_path):
    path, out = write_tiff(tmp_path / "s.tiff", slide_pixels()), tmp_path / "out"
    result = first_look(DEPOSIT, slide=SlideRecord(str(path), file_sha256(path), (512, 384), 0.5))
    with open_slide(path) as slide:
        write_result_folder(out / "s", slide, result)
    assert load_result(out / "s").without_patches().evidence == result.evidence
    public = napari_ufcmil.load_result(out / "s")
    assert (public.places, public.verdict) == (1, "not calibrated")
    assert public.probabilities == pytest.approx({"normal": 0.25, "tumour": 0.75})
    report = re.sub("<[^>]*>", "", (out / "s/report.html").read_text("utf-8").split("<body>")[1])
    for text in (repr(public), report, public.plot().texts[0].get_text()):
        assert "1 place to check" in text
        assert not re.search("%|“tumour”|“normal”", text)

    (table := tmp_path / "t.csv").write_text("slide_id,patient_id\ns,P")
    cases = CaseTable(table, {"s": path}, out, FeatureStore(tmp_path))
    cases.write(result.card, result.model.sha256, ["s"])
    (case,) = read_csv(out / "cases.csv")
    assert (case["verdict"], case["p_tumour"], case["places"]) == ("not calibrated", "0.75", "1")


def test_a_table_from_before_the_column_of_places_is_still_kept_up(tmp_path):
    result, path = hand_made_result(np.array([[0.9]])), tmp_path / "predictions.csv"
    columns = prediction_columns(result.card.classes.names)
    write_rows(path, columns[:-2], [prediction_row("a", result)])
    update_prediction(path, "a", replace(result, card=result.card.at_alpha(0.4)))
    assert read_csv(path)[0]["alpha"] == "0.4"
    write_predictions(path, result.card.classes, [prediction_row("b", first_look(STRAYS))])
    assert [each["places"] for each in read_csv(path)] == ["", "3"]


def test_a_result_that_an_earlier_release_stored_gets_its_places():
    result = load_result(Path(__file__).parents[1] / "formats" / "8f66b44" / "taught")
    assert slide_headline(result.without_patches()) == "1 place to check"
    assert (result.prediction, len(place_regions(result))) == (None, 1)
