"""Signing out two real nodes by mouse and keys, with the included model."""

import re
import shutil
from pathlib import Path

import pytest
from driving import (
    LEFT,
    PLAIN,
    click,
    diagnosis_card,
    drag,
    encircle,
    errors,
    export,
    focus_window,
    messages,
    on_screen,
    press,
    run,
    settle,
    take_offer,
    warnings,
)
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from reading import call_negative, close, controls, open_folder, set_reader
from support import read_csv

from napari_ufcmil.model.included import LYMPH_NODE
from napari_ufcmil.plugin.review.sign_out_dialog import SignOutDialog
from napari_ufcmil.reviews.marks.rulers import ruler_px

BENIGN, POSITIVE = "node-with-histiocytes", "node-with-metastasis"


@pytest.fixture
def folder(tmp_path, public_data):
    folder = shutil.copytree(public_data / "atlas" / "samples", tmp_path / "slides")
    folder.chmod(0o755)
    (tmp_path / "cases.csv").write_text(f"slide_id,patient_id\n{BENIGN},P\n{POSITIVE},P\n")
    return folder


def open_case(qtbot, panel, folder, name):
    panel.controllers.teaching.set_on(False)
    panel.ui.form.fill(Path(LYMPH_NODE), "auto")
    open_folder(qtbot, panel, folder)
    panel.controllers.worklist.load_cases(folder.with_name("cases.csv"))
    go_to(qtbot, panel, name)
    return panel.controllers, panel.ui.tools.overlay.parentWidget()


def go_to(qtbot, panel, name):
    if panel.controllers.worklist.current.name != name:
        press(panel, "J")
    press(panel, "0")
    settle(qtbot, panel)


def choose_in_menu(qtbot, panel, point, *labels):
    """Right-click a point of the slide, and follow a path through its menu."""
    canvas = panel.ui.tools.overlay.parentWidget()
    QTest.mouseClick(canvas, Qt.MouseButton.RightButton, PLAIN, on_screen(panel, *point))
    menu = top = QApplication.activePopupWidget()
    for label in labels:
        (action,) = (each for each in menu.actions() if re.fullmatch(label, each.text()))
        menu = action.menu()
    top.close()
    action.trigger()
    focus_window(qtbot, panel)


def sign_out_dialog(qtbot, panel):
    press(panel, "S")
    qtbot.waitUntil(lambda: panel.window().findChild(SignOutDialog) is not None)
    dialog = panel.window().findChild(SignOutDialog)
    qtbot.waitUntil(dialog.ok.isEnabled, timeout=30_000)
    return dialog


def test_two_real_nodes_are_signed_out_as_one_of_two(qtbot, panel, folder, answer):
    controllers, canvas = open_case(qtbot, panel, folder, BENIGN)
    worklist, tour = controllers.worklist, controllers.tour
    assert (len(controllers.nodes.nodes), controllers.trail.unseen_nodes) == (1, {1})
    assert not worklist.review.sections  # opening a slide writes no review
    call_negative(qtbot, panel)
    go_to(qtbot, panel, POSITIVE)
    press(panel, "Ctrl+2")
    settle(qtbot, panel)
    press(panel, "S")
    assert f"{POSITIVE} is called positive, and has no deposit" in errors(panel)

    go_to(qtbot, panel, POSITIVE)
    press(panel, "N")
    settle(qtbot, panel)
    press(panel, "0")
    settle(qtbot, panel)
    x0, y0, x1, y1 = proposed = tour.proposed.ruler
    middle = (x0 + x1) / 2, (y0 + y1) / 2
    drag(canvas, on_screen(panel, x1, y1), on_screen(panel, *middle))
    choose_in_menu(qtbot, panel, (x0, y0), "This deposit lies in", "No node")
    assert "outside nodes" in panel.ui.places.details.text()
    assert not panel.ui.places.outside.isVisible()
    choose_in_menu(qtbot, panel, (x0, y0), "This deposit lies in", "Node 1")
    assert "would make node 1 positive" in panel.ui.places.details.text()
    assert panel.ui.places.outside in controls(panel)
    controllers.messages.let_pass()  # the offer to look closer goes by itself
    assert len(controls(panel)) <= 20
    assert not worklist.review.deposits  # changing a proposal confirms nothing
    press(panel, "Y")
    (deposit,) = worklist.review.deposits
    assert ruler_px(deposit.ruler) == pytest.approx(ruler_px(proposed) / 2, rel=0.05)
    go_to(qtbot, panel, POSITIVE)
    drag(canvas, on_screen(panel, *middle), on_screen(panel, x1, y1))
    assert ruler_px(worklist.review.deposits[0].ruler) == pytest.approx(ruler_px(proposed), 0.05)
    press(panel, "Ctrl+Z")
    assert worklist.review.deposits == (deposit,)
    for choose in (lambda: press(panel, "O"), lambda: click(panel.ui.places.outside)):
        tour.visit_number(1)
        settle(qtbot, panel)
        choose()
        assert [each.ruler for each in controllers.nodes.counter.count.outside] == [deposit.ruler]
        press(panel, "Ctrl+Z")
    go_to(qtbot, panel, BENIGN)

    close(qtbot, panel, sign_out_dialog(qtbot, panel).unseen.show_me)
    qtbot.waitUntil(lambda: messages(panel).startswith("Not looked at"))
    settle(qtbot, panel)
    assert (controllers.canvas.viewport.is_fitted, worklist.review.sign_outs) == (False, ())
    go_to(qtbot, panel, POSITIVE)
    dialog = sign_out_dialog(qtbot, panel)
    table = dialog.nodes
    assert (table.horizontalScrollBar().maximum(), table.verticalScrollBar().maximum()) == (0, 0)
    assert table.columnViewportPosition(3) + table.horizontalHeader().sectionSizeHint(3) < (
        table.width()
    )
    assert dialog.headline.text() == "1 of 2 lymph nodes positive"
    assert dialog.details.text().endswith("Extranodal extension not stated, and so not excluded.")
    click(dialog.no_extension, QPoint(8, dialog.no_extension.height() // 2))
    close(qtbot, panel, dialog.ok)
    answer(report := folder.with_name("report.pdf"))
    panel.ui.exports.case_pdf.setEnabled(False)  # as the menu leaves it if opened while loading
    controllers.messages.let_pass()  # as after some seconds
    take_offer(panel, "Save the report…")
    qtbot.waitUntil(lambda: not panel.ui.exports.busy, timeout=60_000)
    assert report.read_bytes().startswith(b"%PDF")
    assert worklist.disclosure.open_case.own.signed.findings.counts[-1].endswith("extension absent")
    assert not panel.ui.case.save.isHidden()

    choose_in_menu(qtbot, panel, (x0, y0), "Extranodal extension", "Present")
    settle(qtbot, panel)
    assert panel.ui.case.save.isHidden()
    assert worklist.disclosure.open_case.own.sign_out_state == "changed since sign-out"
    exports = panel.ui.exports
    rows = read_csv(export(qtbot, exports, exports.findings, answer, folder.with_name("f.csv")))
    assert [(each["node_state"], each["extranodal_extension"]) for each in rows] == [
        ("negative", ""),
        ("micrometastasis", "present"),
    ]


def test_a_blind_reader_edits_nodes_and_measures_a_deposit(qtbot, panel, folder):
    set_reader(qtbot, panel, blind=True)
    controllers, canvas = open_case(qtbot, panel, folder, BENIGN)
    nodes, worklist = controllers.nodes, controllers.worklist
    go_to(qtbot, panel, POSITIVE)
    (node,) = nodes.nodes
    (left, top, right, bottom), (x, y) = node.shape.bounds, node.shape.centroid.coords[0]
    choose_in_menu(qtbot, panel, (x, y), "Split it.*")
    drag(canvas, on_screen(panel, left - 60, y), on_screen(panel, right + 60, y))
    assert len(nodes.counter.count.nodes) == 3
    press(panel, "Ctrl+Z")
    assert [each.shape for each in nodes.nodes] == [node.shape]
    choose_in_menu(qtbot, panel, (x, y), "It is not a node")
    assert not nodes.nodes
    run(panel, "add_node")
    encircle(panel, (left, top + 60, right, bottom - 60))
    choose_in_menu(qtbot, panel, (x, y), "Node 1 is the same.*", f"Node 1 of {BENIGN}")
    assert len(nodes.counter.count.nodes) == 1

    press(panel, "M")
    drag(canvas, on_screen(panel, x, y), on_screen(panel, x + 150, y))
    assert nodes.counter.count.largest is None
    take_offer(panel, "It is a deposit's size (Shift+M)")
    assert nodes.counter.count.largest.state.label == "isolated tumour cells"
    diagnosis_card(panel)
    box = panel.ui.findings
    assert box.buttons[0].accessibleName().endswith("isolated tumour cells, not looked at")
    QTest.mouseClick(box.block, LEFT)
    qtbot.keyClicks(box.block, "A1")
    qtbot.waitUntil(lambda: worklist.review.block == "A1")
    assert not worklist.current.sighted
    controllers.editor.set_verdict(worklist.classes.negative_name)
    assert worklist.review.is_negative
    assert "You call this slide negative" not in warnings(panel)
