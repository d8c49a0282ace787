"""The included model in the window, for someone who has no other."""

import pytest
from driving import click, press, rows, settle

from napari_ufcmil.results.maps import SETS, UNFAMILIAR


@pytest.mark.one_binding
def test_without_a_model_one_click_gives_a_first_look_and_a_tour(qtbot, panel, slide_file):
    panel.open(slide_file)
    settle(qtbot, panel)
    assert "first look" in panel.card.confidence.text()
    click(panel.form.first_look)
    settle(qtbot, panel)
    assert not panel.form.first_look.isVisible()
    assert panel.card.verdict.text() == "First look: unfamiliar tissue"
    assert "never seen a whole slide" in panel.card.promise.text()
    assert "⚠ unfamiliar" in rows(panel)[0]
    assert UNFAMILIAR in panel.session.viewed.maps
    assert not panel.maps.kinds[SETS].isEnabled()
    press(panel, "N")
    assert panel.tour.current.kind == "unfamiliar"
    panel.form.model.line_edit.value = ""
    assert panel.form.first_look.isVisible()
