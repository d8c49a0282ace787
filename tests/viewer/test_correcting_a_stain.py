"""A slide of another stain in the window, and the reader's correction of it."""

from dataclasses import replace

import pytest
from driving import choose, click, diagnosis_card, errors, opened_card, rows, settle
from reading import open_folder
from shapely import box
from support import CLASSES, LESION_BOX, immunostain_pixels, slide_pixels, write_tiff

from napari_ufcmil.plugin.worklist.sidebar import AnalysisBar
from napari_ufcmil.reviews.marks.strokes import Stroke, StrokeKind

pytestmark = pytest.mark.one_binding


def test_it_is_scored_and_teaches_only_while_it_is_called_h_and_e(
    qtbot, panel, tmp_path, model_file
):
    write_tiff(tmp_path / "ck.tiff", immunostain_pixels())
    write_tiff(tmp_path / "he.tiff", slide_pixels("normal", 77))
    controllers, card = panel.controllers, panel.ui.card
    open_folder(qtbot, panel, tmp_path)
    assert rows(panel)[0] == "ck, Not H&E, 1 cluster to check"

    open_folder(qtbot, panel, tmp_path, model_file)
    stained, plain = sorted(controllers.worklist.disclosure.slides, key=lambda each: each.name)
    controllers.worklist.select(stained.id)
    settle(qtbot, panel)
    assert (stained.has_result, plain.has_result, errors(panel)) == (False, True, "")
    assert "does not score this slide" in opened_card(card).confidence.text()
    assert panel.findChild(AnalysisBar).counts.text() == "1 of 1 analysed, 0 of 2 read"

    click(card.correct_stain)
    settle(qtbot, panel)
    assert (stained.stain, controllers.canvas.result.complete) == ("", True)
    assert not card.correct_stain.isVisible()

    diagnosis_card(panel)
    choose(panel.ui.findings.stain, "Cytokeratin")
    found = {"verdict": "tumour", "classes": CLASSES}
    outline = Stroke.around(StrokeKind.LESION, box(*LESION_BOX))
    controllers.editor.edit(lambda review: replace(review.drawing([outline]), **found))
    settle(qtbot, panel)
    assert (controllers.canvas.result, card.opener.headline.text()) == (None, "Cytokeratin")
    assert controllers.teaching.inputs().outlined == ()
    plan = controllers.improver.make_plan(trains=False, with_outlines=True)
    assert "Left out, as they are not H&E: ck." in plan.warnings

    for _ in range(2):
        controllers.editor.undo()
    settle(qtbot, panel)
    assert controllers.canvas.result.complete
