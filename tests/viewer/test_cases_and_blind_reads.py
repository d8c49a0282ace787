"""A case, and a second reader: grouping, reading blind, comparing, settling and signing out."""

import re
from dataclasses import replace
from functools import partial

import pytest
from driving import PATIENCE_MS, choose, click, click_item, drop, export, press, rows, settle, shown
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QComboBox,
    QLabel,
    QLineEdit,
    QListWidget,
    QPlainTextEdit,
    QWidget,
)
from support import CLASSES, review_of, slide_pixels, write_tiff, write_with_result

from napari_ufcmil.plugin.common.dialogs import Dialog, TextTable
from napari_ufcmil.worklist.result_lookup import result_folders

MODEL = {"a": 0.1, "b": 0.9, "c": 0.1, "d": 0.5}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "nodes").mkdir()
    for name, p in MODEL.items():
        write_with_result(folder / f"{name}.tiff", p)
    (folder / "cases.csv").write_text("slide,patient\na,<b>1\nb,<b>1\nc,2\nd,2")
    return folder


def dialog_of(panel):
    (dialog,) = (each for each in panel.window().findChildren(Dialog) if each.isVisible())
    return dialog


def close(qtbot, panel, button):
    click(button)
    panel.window().activateWindow()
    qtbot.waitUntil(panel.window().isActiveWindow)
    settle(qtbot, panel)


def in_sight(panel):
    labels = (each.text() for each in panel.window().findChildren(QLabel) if each.isVisible())
    return " ".join([*labels, *rows(panel)])


def all_text(panel):
    """Every text of every visible widget and dialog, with tooltips, and the layers' names."""
    widgets = [each for each in panel.window().findChildren(QWidget) if each.isVisible()]
    texts = [each.toolTip() for each in widgets]
    for each in widgets:
        if isinstance(each, QLabel | QAbstractButton | QLineEdit):
            texts.append(each.text())
        elif isinstance(each, QPlainTextEdit):
            texts.append(each.toPlainText())
        elif isinstance(each, QComboBox):
            texts += map(each.itemText, range(each.count()))
        elif isinstance(each, QListWidget):
            texts += (each.item(row).text() for row in range(each.count()))
        elif isinstance(each, TextTable):
            texts += map(" ".join, each.cells)
    listed = panel.ui.slide_list.model()
    tooltip = Qt.ItemDataRole.ToolTipRole
    texts += (listed.index(row).data(tooltip) for row in range(listed.rowCount()))
    return "\n".join([*texts, *(layer.name for layer in panel.controllers.canvas.viewer.layers)])


def test_a_blind_read_shows_no_answer_anywhere(qtbot, viewer, panel, folder):
    said = {"verdict": "tumour", "classes": CLASSES, "note": "secret"}
    review_of(folder / "b.tiff", "Ana").update(lambda review: replace(review, **said))
    answers = ("Positive", "Negative", "d, Needs review", "probability", "Entropy", "1: suspicious")
    answers += ("of 2 positive", "top score", "Ana", "secret", "other read", "Readers differ")

    def answers_shown():
        text = all_text(panel)
        for opener in (panel.ui.others.history, panel.ui.cases.audit_button):
            click(opener)
            text += all_text(panel)
            close(qtbot, panel, dialog_of(panel).cancel)
        return tuple(answer for answer in answers if re.search(rf"\b{answer}\b", text))

    drop(panel.window(), folder, folder / "cases.csv")
    settle(qtbot, panel)
    click(panel.ui.reader.reveal)
    panel.controllers.opener.open(folder / "b.tiff")
    settle(qtbot, panel)
    assert answers_shown() == answers

    click(panel.ui.reader.blind)
    for keys in ("N", "U", "G", "J", "K"):
        press(panel, keys)
    assert answers_shown() == ()
    assert (shown(viewer), panel.ui.regions.gallery.count()) == (["b"], 0)
    assert [row.split(", ")[0] for row in rows(panel) if "slides" not in row] == [*"cdab"]
    menu = panel.ui.exports
    menu.aboutToShow.emit()
    closed = (menu.table, menu.reviews, panel.ui.cases.compare_button, panel.ui.others.consensus)
    assert not any(each.isEnabled() for each in closed)


@pytest.mark.one_binding
def test_only_rows_that_were_on_screen_count_as_seen(qtbot, panel, tmp_path):
    for number in range(14):
        write_with_result(tmp_path / f"{number:02}.tiff", 0.1)
    choose(panel.ui.filters.order, "By name")
    panel.controllers.opener.open(tmp_path)
    settle(qtbot, panel)
    listed, slides = panel.ui.slide_list, panel.controllers.worklist.disclosure.slides
    area = listed.viewport().rect()
    on_screen = [listed.visualRect(listed.model().index(n)).intersects(area) for n in range(14)]
    assert (on_screen[1], on_screen[-1]) == (True, False)
    assert [slide.sighted for slide in slides] == on_screen
    listed.scrollToBottom()
    assert slides[-1].sighted


@pytest.mark.one_binding
def test_results_that_napari_opens_together_all_count_as_seen(qtbot, viewer, panel, folder):
    results = [str(each) for each in result_folders(folder)[:2]]
    viewer.open(results, plugin="napari-ufcmil")
    qtbot.waitUntil(lambda: panel.controllers.worklist.current is not None)
    settle(qtbot, panel)
    assert [slide.sighted for slide in panel.controllers.worklist.disclosure.slides] == [True] * 2


@pytest.mark.one_binding
def test_the_list_is_read_for_a_new_reader_while_no_slide_is_open(qtbot, panel, folder):
    worklist = panel.controllers.worklist
    panel.controllers.opener.open(folder)
    worklist.show_entry(None)
    settle(qtbot, panel)
    worklist.set_reader("Bo")
    settle(qtbot, panel)
    assert worklist.disclosure.settled


def test_a_blind_second_read_is_compared_settled_and_signed_out(
    qtbot, viewer, panel, folder, answer, tmp_path
):
    for name in MODEL:
        said = {"verdict": "tumour" if name in "ab" else "normal", "note": "secret"}
        review_of(folder / f"{name}.tiff", "Ana").update(
            lambda review, said=said: replace(review, classes=CLASSES, **said)
        )
    anas = {path: path.read_bytes() for path in (folder / "ufcmil-reviews").glob("*.jsonl")}
    click(panel.ui.reader.blind)
    drop(panel.window(), folder, folder / "cases.csv")
    settle(qtbot, panel)
    assert [row.split(", ")[:2] for row in rows(panel)] == [
        [name, "Hidden"] for name in ("2 · 2 slides", "c", "d", "<b>1 · 2 slides", "a", "b")
    ]
    assert not panel.ui.cases.compare_button.isEnabled()
    for name, key in zip("abcd", "1211", strict=True):
        assert shown(viewer) == [name]
        assert not [
            word
            for word in ("secret", "Ana:", "1 other read", "Positive")
            if word in in_sight(panel)
        ]
        if name == "b":
            press(panel, "Shift+C")
        press(panel, f"Ctrl+{key}")
    menu = panel.ui.exports
    blind_report = export(qtbot, menu, menu.case_html, answer, tmp_path / "blind.html").read_text()
    assert ("Ana" in blind_report, "Positive" in blind_report) == (False, False)

    click(panel.ui.reader.blind)
    settle(qtbot, panel)
    assert rows(panel)[0].startswith("2 · 2 slides, Needs review, 0 of 2 positive, 1 to review")
    assert "1 other read" in in_sight(panel)
    click(panel.ui.cases.compare_button)
    comparison = dialog_of(panel)
    assert comparison.pairs.cells[1][1::2] == ("3 of 4 slides", "4")
    assert comparison.pairs.cells[1][2].startswith("0.50 (")
    (differing,) = comparison.slides.cells[1:]
    assert (differing[0], sorted(differing[2:])) == ("a", ["", "normal", "normal", "tumour"])
    click_item(comparison.slides, 0)
    close(qtbot, panel, comparison.cancel)
    assert "Ana: tumour; read blind; “secret”" in in_sight(panel)

    choose(panel.ui.filters.filter, "Readers differ")
    assert [row[0] for row in rows(panel)] == ["<", "a"]
    click(panel.ui.others.consensus)
    dialog_of(panel).findChild(QComboBox).setCurrentText("normal")
    close(qtbot, panel, dialog_of(panel).ok)
    click(panel.ui.case.sign)
    dialog_of(panel).findChild(QPlainTextEdit).setPlainText("<i>One node")
    close(qtbot, panel, dialog_of(panel).ok)
    assert panel.ui.case.sign.text() == "Signed out ✓"
    report = export(qtbot, menu, menu.case_html, answer, tmp_path / "case.html").read_text()
    for part in ("1 of 2 positive", "Signed out", "&lt;i&gt;One node", "(consensus)", "b, "):
        assert part in report
    reads = review_of(folder / "a.tiff").reads
    assert [(e.review.verdict, e.review.blind) for e in reads] == [
        *(("normal", True), ("tumour", True), ("normal", False))
    ]
    assert anas == {path: path.read_bytes() for path in anas}

    click(panel.ui.cases.audit_button)
    assert [row[3:5] for row in dialog_of(panel).rates.cells[1:]] == [
        ("0 of 1", "1"),  # too few patients calibrated it to call two slides positive
        ("0 of 1", "1"),
    ]
    close(qtbot, panel, dialog_of(panel).cancel)
    click(panel.ui.review.verdicts["tumour"])
    settle(qtbot, panel)
    assert "changed since sign-out" in panel.ui.case.own.text()
    assert panel.ui.case.sign.text() == "Amend…"
    click(panel.ui.others.history)
    assert "“normal” changed to “tumour”" in dialog_of(panel).findChild(TextTable).cells[1][-1]


@pytest.mark.one_binding
def test_slides_are_grouped_by_hand_and_by_a_colleagues_review(qtbot, panel, folder):
    panel.controllers.opener.open(folder)
    settle(qtbot, panel)
    listed = panel.ui.slide_list
    places = {row[0]: n for n, row in enumerate(rows(panel))}
    click_item(listed, places["a"])
    click_item(listed, places["c"], Qt.KeyboardModifier.ControlModifier)
    panel.ui.cases.group.trigger()
    qtbot.keyClicks(dialog_of(panel).findChild(QLineEdit), "007")
    close(qtbot, panel, dialog_of(panel).ok)
    assert panel.ui.case.verdict.text() == "Case 007 · Negative: normal"
    click(panel.ui.case.sign)
    assert "Before you sign out 007, give each slide a diagnosis" in panel.ui.notices.error.text()

    review_of(folder / "b.tiff", "Ana").update(lambda review: replace(review, patient="007"))
    panel.controllers.watcher.poll()
    qtbot.waitUntil(lambda: "largest focus" in panel.ui.case.opinion.text())
    assert panel.ui.case.verdict.text() == "Case 007 · Needs review"
    assert panel.ui.case.opinion.text().startswith("1 of 3 positive")


def type_name(qtbot, panel, name):
    field = panel.ui.reader.name
    field.setFocus()
    field.selectAll()
    qtbot.keyClicks(field, f"{name}\r")
    settle(qtbot, panel)


@pytest.mark.one_binding
@pytest.mark.parametrize("name_first", [True, False])
@pytest.mark.parametrize("saw_the_answers", [False, True])
def test_a_second_read_is_blind_unless_answers_were_shown_in_any_order_of_clicks(
    qtbot, panel, folder, name_first, saw_the_answers
):
    review_of(folder / "a.tiff", "Ana").update(lambda review: replace(review, verdict="tumour"))
    panel.controllers.opener.open(folder)
    settle(qtbot, panel)
    reader = panel.ui.reader
    assert ("Positive" in in_sight(panel), "Ana:" in in_sight(panel)) == (False, False)
    if saw_the_answers:
        click(reader.reveal)
        settle(qtbot, panel)
        panel.ui.slide_list.viewport().repaint()
    steps = [partial(type_name, qtbot, panel, "Bo"), partial(click, reader.blind)]
    for step in steps if name_first else reversed(steps):
        step()
    settle(qtbot, panel)
    assert (reader.blind.isChecked(), reader.reveal.isVisible()) == (True, False)
    assert ("answers for 4 slides have been" in in_sight(panel)) == saw_the_answers
    for _ in MODEL:
        press(panel, "Ctrl+1")
    reviews = [review_of(folder / f"{name}.tiff", "Bo").review for name in MODEL]
    assert [(e.verdict, e.blind) for e in reviews] == [("normal", not saw_the_answers)] * 4


@pytest.mark.one_binding
def test_conflicting_diagnoses_and_a_replaced_slide_are_noticed(qtbot, panel, folder):
    other_window = review_of(folder / "a.tiff")
    drop(panel.window(), folder)
    settle(qtbot, panel)
    click(panel.ui.review.verdicts["normal"])
    other_window.update(lambda review: replace(review, verdict="tumour", classes=CLASSES))
    qtbot.waitUntil(panel.ui.review.keep.isVisible, timeout=PATIENCE_MS)
    assert "as “normal” and as “tumour”" in panel.ui.review.warning.text()
    click(panel.ui.review.verdicts["normal"])
    review = review_of(folder / "a.tiff").review
    assert (review.verdict, review.conflicts, panel.ui.review.keep.isVisible()) == (
        "normal",
        {},
        False,
    )

    assert any(row.startswith("c, Negative") for row in rows(panel))
    write_tiff(folder / "c.tiff", slide_pixels("tumour"))
    qtbot.waitUntil(
        lambda: any(row.startswith("c, Not analysed") for row in rows(panel)), timeout=PATIENCE_MS
    )


@pytest.mark.one_binding
def test_the_audit_warns_during_a_blind_read(qtbot, panel, tmp_path):
    for n in range(5):
        write_with_result(tmp_path / f"{n}.tiff", 0.1)
    click(panel.ui.reader.blind)
    panel.controllers.opener.open(tmp_path)
    settle(qtbot, panel)
    warned = []
    for _ in range(5):
        press(panel, "Ctrl+2")
        warned.append(panel.ui.cases.warning.isVisible())
    assert (warned[:3], warned[-1]) == ([False] * 3, True)
