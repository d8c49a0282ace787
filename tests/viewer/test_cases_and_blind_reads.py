"""A case, and a second reader: grouping, reading blind, comparing, settling and signing out."""

import re
from dataclasses import replace

import numpy as np
import pytest
from driving import (
    PATIENCE_MS,
    arrange,
    click,
    click_item,
    diagnosis_card,
    drop,
    errors,
    export,
    is_offered,
    messages,
    move,
    on_screen,
    press,
    rows,
    run,
    settle,
    shown,
    take_offer,
    warnings,
)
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
from reading import call_negative, close, open_folder, painted, set_reader
from shapely import box
from support import (
    CLASSES,
    hand_made_result,
    review_of,
    slide_pixels,
    write_tiff,
    write_with_result,
)

from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.plugin.common.dialogs import Dialog, TextTable
from napari_ufcmil.results.result import SlideRecord
from napari_ufcmil.results.storage import write_result
from napari_ufcmil.reviews.marks.strokes import Stroke, StrokeKind
from napari_ufcmil.worklist.result_lookup import result_folders

MODEL = {"a": 0.1, "b": 0.9, "c": 0.1, "d": 0.5}
# Both lie far from the model's place, which is at the top left.
RULER, OUTLINE = (300, 100, 420, 100), (320, 240, 400, 300)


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


def as_ana(path, **said):
    review_of(path, "Ana").update(lambda review: replace(review, classes=CLASSES, **said))


def lesion_in(bounds):
    return (Stroke.around(StrokeKind.LESION, box(*bounds)),)


def images(viewer):
    """The layers on screen, apart from the empty one that waits for a map."""
    return [name for name in shown(viewer) if name != "No map"]


def in_sight(panel):
    labels = (each.text() for each in panel.window().findChildren(QLabel) if each.isVisible())
    return " ".join([*labels, *rows(panel)])


def all_text(panel):
    """Every text of every visible widget and dialog, with tooltips, and the layers' names."""
    widgets = [each for each in panel.window().findChildren(QWidget) if each.isVisible()]
    texts = [text for each in widgets for text in (each.toolTip(), each.accessibleName())]
    for each in widgets:
        if isinstance(each, QLabel | QAbstractButton | QLineEdit):
            texts.append(each.text())
        elif isinstance(each, QPlainTextEdit):
            texts.append(each.toPlainText())
        elif isinstance(each, QComboBox):
            texts += map(each.itemText, range(each.count()))
        elif isinstance(each, QListWidget):
            items = map(each.item, range(each.count()))
            texts += (text for item in items for text in (item.text(), item.toolTip()))
        elif isinstance(each, TextTable):
            texts += map(" ".join, each.cells)
    listed = panel.ui.slide_list.model()
    tooltip = Qt.ItemDataRole.ToolTipRole
    texts += (listed.index(row).data(tooltip) for row in range(listed.rowCount()))
    return "\n".join([*texts, *(layer.name for layer in panel.controllers.canvas.viewer.layers)])


def marks_anything(panel):
    overlay = painted(panel.ui.tools.overlay).copy()
    overlay[-38:-10, -133:-9] = 0  # the scale bar
    return overlay.any()


def test_a_blind_read_shows_no_answer_anywhere(qtbot, viewer, panel, folder):
    as_ana(folder / "b.tiff", verdict="tumour", note="secret", rulers=(RULER,))
    answers = ("Positive", "Negative", "d, Needs review", "probability", "Suspicion and doubt")
    answers += ("slides positive", "Top score", "Ana", "secret", "other read", "Readers differ")
    answers += ("Place 1 of 1", " mm · ", "Looks like tumour", "tumour 0.90", "last one")
    answers += ("Show their marks", "Accepted error rate")
    ui, tools = panel.ui, panel.ui.tools

    def answers_shown():
        ui.filters.menu.aboutToShow.emit()
        text = "\n".join([all_text(panel), *(each.text() for each in ui.filters.menu.actions())])
        for card in (ui.card, ui.diagnosis):
            click(card.opener)
            text += f"\n{all_text(panel)}"
            click(card.opener)
        for command in ("history", "audit", "learned"):
            run(panel, command)
            text += f"\n{all_text(panel)}"
            close(qtbot, panel, dialog_of(panel).cancel)
        text = re.sub(
            "(Positive|Negative) for (tumour|lesion)", "", text
        )  # the reader's own buttons
        return tuple(answer for answer in answers if re.search(rf"\b{answer}\b", text))

    drop(panel.window(), folder, folder / "cases.csv")
    settle(qtbot, panel)
    take_offer(panel, "Show the answers")
    open_folder(qtbot, panel, folder / "b.tiff")
    press(panel, "2")  # at a higher power, the map's layer stays empty
    press(panel, "N")
    settle(qtbot, panel)
    move(tools.overlay.parentWidget(), on_screen(panel, 128, 112))
    qtbot.waitUntil(tools.readout.isVisible)
    press(panel, "N")
    assert answers_shown() == answers

    click(tools.legend)
    set_reader(qtbot, panel, blind=True)
    assert answers_shown() == ()
    for keys in ("N", "Y", "X", "L", "U", "P", "G", "J", "K"):
        press(panel, keys)
        settle(qtbot, panel)
        assert not marks_anything(panel)
    assert answers_shown() == ()
    assert (images(viewer), ui.places.strip.count()) == (["b"], 0)
    assert not any(each.isVisible() for each in (tools.legend, tools.maps, ui.places.next))
    assert not review_of(folder / "b.tiff").review.regions
    assert [row.split(", ")[0] for row in rows(panel) if "slides" not in row] == [*"cdab"]
    ui.exports.aboutToShow.emit()
    assert not any(each.isEnabled() for each in (ui.exports.table, ui.exports.reviews))
    closed = ("compare", "consensus", "next_place", "confirm", "redraw")
    assert not [command for command in closed if is_offered(panel, command)]


@pytest.fixture
def wide_slides(tmp_path):
    """A case of two slides with a place each. Fitted, they are too small to count as looked at."""
    lesion = np.full((160, 160), 0.01)
    lesion[20:30, 20:30] = 0.9
    for seed, name in enumerate("ab"):
        pixels = np.tile(slide_pixels(seed=seed), (7, 5, 1))[:2560]
        path = write_tiff(tmp_path / f"{name}.tiff", pixels, 1, reductions=(4,))
        record = SlideRecord(str(path), file_sha256(path), (2560, 2560), 1)
        write_result(tmp_path / name, hand_made_result(lesion, slide=record))
    (tmp_path / "cases.csv").write_text("slide,patient\na,1\nb,1")
    return tmp_path


@pytest.mark.one_binding
def test_what_was_not_looked_at_gives_no_place_away_in_a_blind_read(qtbot, panel, wide_slides):
    def unseen_on_slide():
        diagnosis_card(panel)
        return panel.ui.unseen.text.text()

    def unseen_in_case():
        run(panel, "sign_out")
        dialog = dialog_of(panel)
        qtbot.waitUntil(dialog.ok.isEnabled, timeout=PATIENCE_MS)
        text = " ".join(each.text() for each in dialog.findChildren(QLabel))
        close(qtbot, panel, dialog.cancel)
        return text

    set_reader(qtbot, panel, blind=True)
    drop(panel.window(), wide_slides, wide_slides / "cases.csv")
    for _ in "ab":
        call_negative(qtbot, panel)
    settle(qtbot, panel)
    blind = (unseen_on_slide(), unseen_in_case())
    assert ["place" in each for each in blind] == [False, False]
    assert not any(each.sighted for each in panel.controllers.worklist.disclosure.slides)
    overview = painted(panel.ui.tools.overview)

    set_reader(qtbot, panel, blind=False)
    assert ("1 place" in unseen_on_slide(), "2 places" in unseen_in_case()) == (True, True)
    assert (painted(panel.ui.tools.overview) != overview).any()
    set_reader(qtbot, panel, blind=True)  # with the card still open
    assert (unseen_on_slide(), unseen_in_case()) == blind
    np.testing.assert_array_equal(painted(panel.ui.tools.overview), overview)
    press(panel, "L")
    assert not re.search(r"\d place", messages(panel))


@pytest.mark.one_binding
def test_a_blind_reader_does_not_inherit_where_the_last_one_looked(qtbot, panel, wide_slides):
    canvas, trail = panel.controllers.canvas, panel.controllers.trail

    def close_looks():
        return [each for each in trail.fields if each.power(1) >= 10]

    set_reader(qtbot, panel, "Ana")
    open_folder(qtbot, panel, wide_slides)
    for _ in "ab":
        press(panel, "N")
        qtbot.waitUntil(lambda: bool(close_looks()), timeout=PATIENCE_MS)
        press(panel, "J")
        settle(qtbot, panel)
    assert not canvas.viewport.is_fitted
    set_reader(qtbot, panel, "Bo", blind=True)
    for _ in "ab":
        assert (canvas.viewport.is_fitted, close_looks()) == (True, [])
        press(panel, "J")
        settle(qtbot, panel)


def test_a_colleagues_marks_are_painted_only_once_the_read_is_not_blind(qtbot, panel, folder):
    def marks_painted():
        opacity = painted(panel.ui.tools.overlay)[..., 3]
        points = (on_screen(panel, *each) for each in ((320, 100), (400, 270)))
        return [bool(opacity[each.y(), each.x()]) for each in points]

    as_ana(folder / "a.tiff", verdict="tumour", rulers=(RULER,), strokes=lesion_in(OUTLINE))
    open_folder(qtbot, panel, folder)
    assert not marks_anything(panel)  # while the reader has yet to choose
    take_offer(panel, "Read blind")
    for _ in range(2):
        run(panel, "colleagues")
        assert not marks_anything(panel)
    set_reader(qtbot, panel, blind=False)
    assert marks_painted() == [True, True]
    run(panel, "colleagues")
    assert marks_painted() == [False, False]
    run(panel, "colleagues")
    set_reader(qtbot, panel, blind=True)
    assert not marks_anything(panel)


@pytest.mark.parametrize(
    ("mark", "centre"),
    [({"rulers": (RULER,)}, (360, 100)), ({"strokes": lesion_in(OUTLINE)}, (360, 270))],
    ids=["ruler", "outline"],
)
def test_a_click_on_a_difference_flies_to_the_colleagues_mark(qtbot, panel, folder, mark, centre):
    as_ana(folder / "c.tiff", verdict="tumour", **mark)
    review_of(folder / "c.tiff").update(lambda e: replace(e, verdict="normal", classes=CLASSES))
    open_folder(qtbot, panel, folder)
    assert panel.controllers.worklist.current.name != "c"
    run(panel, "colleagues")  # turned off, they come back for this
    run(panel, "compare")
    settle(qtbot, panel)
    comparison = dialog_of(panel)
    assert [row[0] for row in comparison.slides.cells[1:]] == ["c"]
    click_item(comparison.slides, 0)
    settle(qtbot, panel)
    assert (panel.controllers.worklist.current.name, comparison.isVisible()) == ("c", False)
    assert panel.controllers.canvas.viewport.centre == pytest.approx(centre, abs=1)
    on_mark = on_screen(panel, 400, centre[1])
    assert painted(panel.ui.tools.overlay)[on_mark.y(), on_mark.x(), 3]


@pytest.mark.one_binding
def test_only_rows_that_were_on_screen_count_as_seen(qtbot, panel, tmp_path):
    for number in range(20):
        write_with_result(tmp_path / f"{number:02}.tiff", 0.1)
    arrange(panel, "By name")
    open_folder(qtbot, panel, tmp_path)
    listed, slides = panel.ui.slide_list, panel.controllers.worklist.disclosure.slides
    area = listed.viewport().rect()
    in_view = [listed.visualRect(listed.model().index(n)).intersects(area) for n in range(20)]
    assert (in_view[1], in_view[-1]) == (True, False)
    assert [slide.sighted for slide in slides] == in_view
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
        as_ana(
            folder / f"{name}.tiff", verdict="tumour" if name in "ab" else "normal", note="secret"
        )
    anas = {path: path.read_bytes() for path in (folder / "ufcmil-reviews").glob("*.jsonl")}
    set_reader(qtbot, panel, blind=True)
    drop(panel.window(), folder, folder / "cases.csv")
    settle(qtbot, panel)
    assert [row.split(", ")[:2] for row in rows(panel)] == [
        [name, "Hidden"] for name in ("2 · 2 slides", "c", "d", "<b>1 · 2 slides", "a", "b")
    ]
    assert not is_offered(panel, "compare")
    for name, key in zip("abcd", "1211", strict=True):
        assert images(viewer) == [name]
        diagnosis_card(panel)
        assert not [
            word
            for word in ("secret", "Ana:", "1 other read", "Positive: ")
            if word in in_sight(panel)
        ]
        if name == "b":
            press(panel, "Shift+C")
        press(panel, f"Ctrl+{key}")  # one press will do, with the card open
    menu = panel.ui.exports
    blind_report = export(qtbot, menu, menu.case_html, answer, tmp_path / "blind.html").read_text(
        "utf-8"
    )
    blind_report = re.sub('base64,[^"]*', "", blind_report)
    assert ("Ana" in blind_report, "The model called" in blind_report) == (False, False)

    set_reader(qtbot, panel, blind=False)
    assert rows(panel)[0].startswith(
        "2 · 2 slides, Needs review, 0 of 2 slides positive, 1 to review"
    )
    assert "1 other read" in in_sight(panel)
    run(panel, "compare")
    comparison = dialog_of(panel)
    assert comparison.pairs.cells[1][1::2] == ("3 of 4 slides", "4")
    assert comparison.pairs.cells[1][2].startswith("0.50 (")
    (differing,) = comparison.slides.cells[1:]
    assert (differing[0], sorted(differing[2:])) == ("a", ["", "normal", "normal", "tumour"])
    click_item(comparison.slides, 0)
    settle(qtbot, panel)
    diagnosis_card(panel)
    assert "Ana: tumour; read blind; “secret”" in in_sight(panel)

    arrange(panel, "Readers differ")
    assert [row[0] for row in rows(panel)] == ["<", "a"]
    click(panel.ui.others.consensus)
    dialog_of(panel).findChild(QComboBox).setCurrentText("normal")
    close(qtbot, panel, dialog_of(panel).ok)
    click(panel.ui.case.sign)
    dialog_of(panel).findChild(QPlainTextEdit).setPlainText("<i>One node")
    qtbot.waitUntil(dialog_of(panel).ok.isEnabled, timeout=PATIENCE_MS)
    close(qtbot, panel, dialog_of(panel).ok)
    assert panel.ui.case.sign.text() == "Signed out ✓"
    report = export(qtbot, menu, menu.case_html, answer, tmp_path / "case.html").read_text("utf-8")
    for part in (
        "1 of 2 slides positive",
        "Signed out",
        "&lt;i&gt;One node",
        "(consensus)",
        "“b”: a view",
    ):
        assert part in report
    reads = review_of(folder / "a.tiff").reads
    assert [(e.review.verdict, e.review.blind) for e in reads] == [
        *(("normal", True), ("tumour", True), ("normal", False))
    ]
    assert anas == {path: path.read_bytes() for path in anas}

    run(panel, "audit")
    assert [row[3:5] for row in dialog_of(panel).rates.cells[1:]] == [
        ("0 of 1", "1"),  # too few patients calibrated it to call two slides positive
        ("0 of 1", "1"),
    ]
    close(qtbot, panel, dialog_of(panel).cancel)
    click(diagnosis_card(panel).verdicts["tumour"])
    settle(qtbot, panel)
    assert "changed since sign-out" in panel.ui.case.own.text()
    assert panel.ui.case.sign.text() == "Amend…"
    run(panel, "history")
    assert "“normal” changed to “tumour”" in dialog_of(panel).findChild(TextTable).cells[1][-1]


@pytest.mark.one_binding
def test_slides_are_grouped_by_hand_and_by_a_colleagues_review(qtbot, panel, folder):
    open_folder(qtbot, panel, folder)
    listed = panel.ui.slide_list
    places = {row[0]: n for n, row in enumerate(rows(panel))}
    click_item(listed, places["a"])
    click_item(listed, places["c"], Qt.KeyboardModifier.ControlModifier)
    run(panel, "group")
    qtbot.keyClicks(dialog_of(panel).findChild(QLineEdit), "007")
    close(qtbot, panel, dialog_of(panel).ok)
    diagnosis_card(panel)
    assert panel.ui.case.verdict.text() == "Case 007 · Negative: normal"
    click(panel.ui.case.sign)
    assert "Before you sign out 007, give each slide a diagnosis" in errors(panel)

    review_of(folder / "b.tiff", "Ana").update(lambda review: replace(review, patient="007"))
    panel.controllers.watcher.poll()
    qtbot.waitUntil(lambda: "largest focus" in panel.ui.case.opinion.text())
    assert panel.ui.case.verdict.text() == "Case 007 · Needs review"
    assert panel.ui.case.opinion.text().startswith("1 of 3 slides positive")


@pytest.mark.one_binding
@pytest.mark.parametrize("name_first", [True, False])
@pytest.mark.parametrize("saw_the_answers", [False, True])
def test_a_second_read_is_blind_unless_answers_were_shown_in_any_order_of_clicks(
    qtbot, panel, folder, name_first, saw_the_answers
):
    review_of(folder / "a.tiff", "Ana").update(lambda review: replace(review, verdict="tumour"))
    open_folder(qtbot, panel, folder)
    diagnosis_card(panel)
    assert ("Positive" in in_sight(panel), "Ana:" in in_sight(panel)) == (False, False)
    assert "all answers are hidden" in messages(panel)
    if saw_the_answers:
        take_offer(panel, "Show the answers")
        settle(qtbot, panel)
        panel.ui.slide_list.viewport().repaint()
    steps = [{"name": "Bo"}, {"blind": True}]
    for step in steps if name_first else reversed(steps):
        set_reader(qtbot, panel, **step)
    assert panel.ui.reader.opener.text() == "Bo, blind"
    assert "all answers are hidden" not in messages(panel)
    assert ("Answers for 4 slides have been on this screen" in warnings(panel)) == saw_the_answers
    for _ in MODEL:
        call_negative(qtbot, panel)
    reviews = [review_of(folder / f"{name}.tiff", "Bo").review for name in MODEL]
    assert [(e.verdict, e.blind) for e in reviews] == [("normal", not saw_the_answers)] * 4


@pytest.mark.one_binding
def test_conflicting_diagnoses_and_a_replaced_slide_are_noticed(qtbot, panel, folder):
    other_window = review_of(folder / "a.tiff")
    drop(panel.window(), folder)
    settle(qtbot, panel)
    click(diagnosis_card(panel).verdicts["normal"])
    other_window.update(lambda review: replace(review, verdict="tumour", classes=CLASSES))
    qtbot.waitUntil(lambda: "as “normal” and as “tumour”" in warnings(panel), timeout=PATIENCE_MS)
    assert "Keep what is shown" in all_text(panel)
    click(diagnosis_card(panel).verdicts["normal"])
    review = review_of(folder / "a.tiff").review
    assert (review.verdict, review.conflicts, warnings(panel)) == ("normal", {}, "")

    assert any(row.startswith("c, Negative") for row in rows(panel))
    write_tiff(folder / "c.tiff", slide_pixels("tumour"))
    qtbot.waitUntil(
        lambda: any(row.startswith("c, Not analysed") for row in rows(panel)), timeout=PATIENCE_MS
    )


@pytest.mark.one_binding
def test_the_audit_warns_during_a_blind_read(qtbot, panel, tmp_path):
    for n in range(5):
        write_with_result(tmp_path / f"{n}.tiff", 0.1)
    set_reader(qtbot, panel, blind=True)
    open_folder(qtbot, panel, tmp_path)
    warned = []
    for _ in range(5):
        press(panel, "Ctrl+2")
        warned.append("The audit warns" in warnings(panel))
    assert (warned[:3], warned[-1]) == ([False] * 3, True)
