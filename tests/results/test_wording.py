"""Warnings are stored as data, and every text is worded for its audience."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from support import hand_made_result, slide_pixels, write_tiff

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import Zoom
from napari_ufcmil.reports.patch_maps import ColourScale, maps_by_kind
from napari_ufcmil.reports.slide_report import write_report
from napari_ufcmil.reports.wording.guarantees import all_promises, not_calibrated, slide_promise
from napari_ufcmil.reports.wording.maps import describe_patch, map_label
from napari_ufcmil.reports.wording.model_facts import model_facts
from napari_ufcmil.reports.wording.vocabulary import CLINICAL, TECHNICAL
from napari_ufcmil.reports.wording.warnings import all_warnings, why_review
from napari_ufcmil.results import ruling
from napari_ufcmil.results.result import Exploration
from napari_ufcmil.results.storage import RESULT_FORMAT, RESULT_NAME, load_result, write_result
from napari_ufcmil.results.warnings import _VALUE_TYPES, Reason, WarningKind
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.uncertainty.sizes import SizeRange

GRID = np.full((12, 16), 0.1)
TERMS = ("α", "ntropy", "onformal", "lag", "uided", "zoom", "ufcmil-train", "--")


def with_kind(result, kind):
    values = ("{x}" if each is str else 2 for each in _VALUE_TYPES.get(kind, ()))
    return result.with_warning(kind, *values)


@pytest.mark.parametrize("kind", [each for each in WarningKind if each != WarningKind.OTHER])
def test_each_kind_of_warning_is_stored_and_worded(tmp_path, kind):
    result = with_kind(hand_made_result(GRID, 0.1), kind)
    write_result(tmp_path, result)
    loaded = load_result(tmp_path)
    assert loaded.warnings == result.warnings
    (sentence,) = all_warnings(loaded)
    assert sentence.endswith(".")
    assert ("{x}" in sentence) == (str in _VALUE_TYPES.get(kind, ()))
    assert ruling.verdict(loaded) == (None if loaded.warnings[0].reason else 0)


def test_each_reason_is_worded():
    assert len({why_review([reason]) for reason in Reason}) == len(Reason)


@pytest.mark.parametrize("values", [[], ["many"], [1, 2], [10**400]])
def test_a_result_whose_warning_has_the_wrong_values_is_refused(tmp_path, values):
    write_result(tmp_path, hand_made_result(GRID))
    header, arrays = RESULT_FORMAT.read(tmp_path / RESULT_NAME)
    content = TypeAdapter(type(header)).dump_python(header, mode="json")
    content["warnings"] = [{"kind": "unassessed area", "values": values}]
    replace(RESULT_FORMAT, header_type=dict).write(tmp_path / RESULT_NAME, content, arrays)
    with pytest.raises(UfcmilError, match="not a usable result"):
        load_result(tmp_path)


@pytest.mark.parametrize("alpha", [0.01, 0.4])
def test_a_pathologist_meets_no_technical_term(alpha):
    result = hand_made_result(GRID)
    calibration = replace(result.calibration, sizes=SizeRange(1, 2))
    card = replace(result.card, calibration=calibration, zoom=Zoom.GUIDED)
    result = ruling.at_alpha(replace(result, card=card, exploration=Exploration(4, 0.9)), alpha)
    result = with_kind(result, WarningKind.PRECISION_UNAVAILABLE)
    result = with_kind(result, WarningKind.PRECISION_OVERRIDDEN)

    def texts(words):
        promises = all_promises(result.calibration, card.classes, words=words)
        facts = [text for _, text in model_facts(result.card, words)]
        return [*all_warnings(result, words), *promises, *facts, not_calibrated(words)]

    said = [*texts(CLINICAL), describe_patch(result, 2, 9, 9)]
    for kind, (first, *_) in maps_by_kind(result).items():
        legend = first.legend
        labels = (
            [legend.high] if isinstance(legend, ColourScale) else [label for label, _ in legend]
        )
        said += [map_label(kind), first.description, *labels]
    assert [text for text in said if any(term in text for term in TERMS)] == []
    assert all(term in " ".join(texts(TECHNICAL)) for term in ("α", "flag", "ufcmil-train"))


def test_a_class_whose_name_is_a_term_or_a_template_keeps_its_name():
    result = ruling.at_alpha(hand_made_result(GRID, names=("{flag}", "flagged")), 0.05)
    said = slide_promise(result.calibration, result.card.classes, CLINICAL)
    assert "An accepted error rate of 5 in 100 needs 19" in said
    assert "15 more “{flag}”, 15 more “flagged”" in said


def test_a_slides_report_says_what_it_is_and_gives_its_verdict_in_large_letters(tmp_path):
    with open_slide(write_tiff(tmp_path / "a.tiff", slide_pixels())) as slide:
        write_report(tmp_path / "a.html", slide, hand_made_result(GRID, 0.1))
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "<title>a: UFC-MIL report</title>" in page
    assert '<p class="lead" style="background: #0072b2; color: white"><b>Negative' in page
