"""Guided zoom in the window, from choosing it to completing its result."""

import pytest
from driving import choose, click, leave_dialog, messages, opened_card, rows, run, settle
from support import slide_pixels, write_tiff

from napari_ufcmil.results.storage import load_result


@pytest.mark.one_binding
def test_a_guided_result_is_explored_by_hand_and_then_completed(
    qtbot, panel, slide_file, model_file
):
    controllers = panel.controllers
    canvas, worklist = controllers.canvas, controllers.worklist

    def scan(how):
        run(panel, "model")
        choose(panel.ui.form.zoom, how)
        leave_dialog(qtbot, panel, panel.ui.form)

    def map_card():
        return opened_card(panel.ui.tools.maps, panel.ui.tools.legend)

    scan("quick")
    panel.controllers.opener.open(slide_file)
    panel.ui.form.model.value = model_file
    settle(qtbot, panel)
    guided, verdict = canvas.result, panel.ui.card.confidence.text()
    assert guided.patches_encoded < 118
    assert "quick scan" in panel.ui.card.warnings.text()
    assert "quick scan" in rows(panel)[0]

    canvas.viewport.move_to((192, 128), 12)
    left, top, right, bottom = controllers.analysis.visible_box
    assert 128 < left < 192 < right < 256
    assert 64 < top < 128 < bottom < 192
    click(map_card().explore)
    assert "already analysed" in messages(panel)
    canvas.viewport.move_to((340, 240))
    click(map_card().explore)
    # Another slide cuts in, and the region is taken up again after it.
    first = worklist.current
    panel.controllers.opener.open(write_tiff(slide_file.with_name("other.tiff"), slide_pixels()))
    controllers.analysis.discard_work()
    controllers.analysis.advance()
    settle(qtbot, panel)
    worklist.select(first.id)
    settle(qtbot, panel)
    (folder,) = slide_file.parent.glob("ufcmil-results/new.tiff/*")
    for explored in (canvas.result, load_result(folder)):
        assert guided.patches_encoded < explored.patches_encoded < 118
        assert explored.encoded[-1][explored.tree[-1].touching((330, 230, 350, 250))].all()
    assert "Explored by hand" in panel.ui.card.warnings.text()
    assert panel.ui.card.confidence.text() == verdict

    scan("thorough")
    settle(qtbot, panel)
    assert (canvas.result.card.zoom, load_result(folder).patches_encoded) == ("full", 118)
    assert not map_card().explore.isVisible()
    assert "quick scan" not in panel.ui.card.warnings.text()
