"""Guided zoom in the window, from choosing it to completing its result."""

import pytest
from driving import choose, click, rows, settle
from support import slide_pixels, write_tiff

from napari_ufcmil.results.storage import load_result


@pytest.mark.one_binding
def test_she_zooms_by_hand_and_later_asks_for_all_of_it(qtbot, panel, slide_file, model_file):
    session = panel.session
    choose(panel.form.zoom, "quick")
    panel.open(slide_file)
    panel.form.model.value = model_file
    settle(qtbot, panel)
    guided, verdict = session.result, panel.card.confidence.text()
    assert guided.patches_encoded < 118
    assert "quick scan" in panel.card.warnings.text()
    assert "quick scan" in rows(panel)[0]

    session.view.go((192, 128), 12)
    left, top, right, bottom = session.background.in_view
    assert 128 < left < 192 < right < 256
    assert 64 < top < 128 < bottom < 192
    click(panel.maps.explore)
    assert "already analysed" in panel.message.text()
    session.view.go((340, 240))
    click(panel.maps.explore)
    # Another slide cuts in, and the region is taken up again after it.
    first = session.entry
    panel.open(write_tiff(slide_file.with_name("other.tiff"), slide_pixels()))
    session.background.restart()
    session.background.advance()
    settle(qtbot, panel)
    session.select(first)
    (folder,) = slide_file.parent.glob("ufcmil-results/new.tiff/*")
    for explored in (session.result, load_result(folder)):
        assert guided.patches_encoded < explored.patches_encoded < 118
        assert explored.encoded[-1][explored.tree[-1].touching((330, 230, 350, 250))].all()
    assert "Explored by hand" in panel.card.warnings.text()
    assert panel.card.confidence.text() == verdict

    choose(panel.form.zoom, "thorough")
    settle(qtbot, panel)
    assert (session.result.card.zoom, load_result(folder).patches_encoded) == ("full", 118)
    assert not panel.maps.explore.isVisible()
    assert "quick scan" not in panel.card.warnings.text()
