"""A real node beside a restained copy of itself, which is flipped and turned by a known amount."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from driving import (
    LEFT,
    PLAIN,
    click,
    drag,
    errors,
    let_move_arrive,
    messages,
    move,
    press,
    run,
    settle,
    take_offer,
)
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from reading import open_folder, painted
from skimage.color import hed2rgb, rgb2hed
from skimage.draw import disk
from support import slide_pixels, write_tiff

from napari_ufcmil.base.errors import count_with_noun
from napari_ufcmil.model.included import LYMPH_NODE
from napari_ufcmil.reviews.marks.strokes import StrokeKind
from napari_ufcmil.slide.alignment.storage import load_alignment
from napari_ufcmil.slide.slide import open_slide

MPP, HE, CK = 2.5, "a-he", "b-ck"
# The centres of two brown discs on the H&E's pixels, and their diameters in µm
DISCS = {(800, 1100): 600, (1300, 800): 120}
LARGE, SMALL = DISCS


def on_stain(x, y):
    """The stain is the H&E transposed: turned by a quarter, and flipped."""
    return y, x


@pytest.fixture(scope="module")
def pair(tmp_path_factory, public_data):
    folder = tmp_path_factory.mktemp("pair")
    with open_slide(public_data / "atlas" / "samples" / "node-with-histiocytes.tif") as slide:
        pixels = slide.read_region(0, 0, MPP, (1900, 1980))
    stains = rgb2hed(pixels).astype(np.float32) * (0.8, 0, 0)
    for (x, y), diameter in DISCS.items():
        stains[disk((y, x), diameter / MPP / 2)] = (0.01, 0, 0.1)
    restained = (255 * hed2rgb(stains)).astype(np.uint8).transpose(1, 0, 2).copy()
    write_tiff(folder / f"{HE}.tiff", pixels, MPP, reductions=(4,))
    write_tiff(folder / f"{CK}.tiff", restained, MPP, reductions=(4,))
    return folder


@pytest.fixture
def folder(pair, tmp_path):
    (tmp_path / "cases.csv").write_text(f"slide_id,patient_id\n{HE},P\n{CK},P\n")
    return shutil.copytree(pair, tmp_path / "slides")


def open_pair(qtbot, panel, folder):
    controllers = panel.controllers
    controllers.teaching.set_on(False)
    open_folder(qtbot, panel, folder)
    controllers.worklist.load_cases(folder.with_name("cases.csv"))
    if controllers.worklist.current.name != HE:
        press(panel, "J")
    settle(qtbot, panel)
    click(panel.ui.tools.partner.beside)
    settle(qtbot, panel)
    return controllers, panel.ui.tools.overlay.parentWidget()


def position(panel, side, point):
    """Where a point of the left or the right slide is on the canvas."""
    partner, viewport = panel.controllers.partner, panel.controllers.canvas.viewport
    x, y, _ = (viewport.to_screen() if side == partner.side else partner.to_screen()) @ (*point, 1)
    return QPoint(round(x + side * viewport.pane_size[0] * viewport.is_halved), round(y))


def is_brown(qtbot, panel, at):
    """Whether the window shows DAB there, be it in napari's layer or in the partner's pane."""
    overlay, canvas = panel.ui.tools.overlay, panel.controllers.canvas
    overlay.repaint()
    qtbot.waitUntil(lambda: overlay.partner_pane.is_sharp and canvas.viewport.layer.loaded)
    red, _, blue, opacity = painted(overlay)[at.y(), at.x()].astype(int)
    if not opacity:
        red, _, blue, _ = overlay.parentWidget().grabFramebuffer().pixelColor(at).getRgb()
    return red > blue + 30 and blue < 120


def test_two_panes_show_one_place_through_pans_zooms_turns_and_flips(qtbot, panel, folder):
    controllers, canvas = open_pair(qtbot, panel, folder)
    partner, half = controllers.partner, QPoint(round(canvas.width() / 2), 0)
    assert (partner.slide.name, errors(panel)) == (CK, "")

    def assert_same_place():
        at = position(panel, 0, LARGE)
        assert (position(panel, 1, on_stain(*LARGE)) - half - at).manhattanLength() <= 6
        assert (is_brown(qtbot, panel, at), is_brown(qtbot, panel, at + half)) == (False, True)
        return at

    start = assert_same_place()
    drag(canvas, start + half + QPoint(60, 60), start + half + QPoint(90, 20))
    assert (assert_same_place() - start - QPoint(30, -40)).manhattanLength() <= 2
    at, zoom = assert_same_place(), controllers.canvas.viewport.zoom
    turn = (QPoint(), QPoint(0, 240), Qt.MouseButton.NoButton, PLAIN, Qt.ScrollPhase.NoScrollPhase)
    QApplication.sendEvent(canvas, QWheelEvent(*[QPointF(at + half)] * 2, *turn, False))
    assert controllers.canvas.viewport.zoom == pytest.approx(1.44 * zoom)
    assert (assert_same_place() - at).manhattanLength() <= 2
    press(panel, "R")
    at = assert_same_place()

    move(canvas, at + QPoint(0, 120))
    beside = painted(panel.ui.tools.overlay)
    move(canvas, at + QPoint(120, 0))
    rows, columns = (beside != painted(panel.ui.tools.overlay)).any(-1)[: at.y() + 60].nonzero()
    assert (columns.mean(), rows.mean()) == pytest.approx((at.x() + half.x() + 120, at.y()), abs=6)

    click(canvas, panel.ui.tools.overlay.partner_pane.title.center().toPoint())
    settle(qtbot, panel)
    assert (controllers.worklist.current.name, partner.slide.name) == (CK, HE)
    assert (assert_same_place() - at).manhattanLength() <= 3  # nothing on screen has moved

    press(panel, "F")
    at = position(panel, 1, on_stain(*LARGE))
    assert not is_brown(qtbot, panel, at)
    assert not controllers.canvas.is_sharp  # so the hidden slide does not count as looked at
    press(panel, "F")
    assert is_brown(qtbot, panel, at)
    press(panel, "B")
    press(panel, "B")
    assert partner.slide is None
    assert np.allclose(np.diag(controllers.canvas.viewport.to_screen())[:2], 1.44 * zoom, 0.02)


@pytest.mark.one_binding
def test_clusters_become_deposits_and_reach_the_he_only_when_carried(qtbot, panel, folder):
    panel.ui.form.fill(Path(LYMPH_NODE), "auto")
    controllers, canvas = open_pair(qtbot, panel, folder)
    worklist, tour = controllers.worklist, controllers.tour
    he = worklist.current
    take_offer(panel, "Go to its stained clusters")
    qtbot.waitUntil(lambda: len(tour.places) >= 2, timeout=30_000)
    assert "stained clusters to check" in panel.ui.places.title.text()
    press(panel, "N")
    settle(qtbot, panel)
    assert "node 1" in panel.ui.places.details.text()
    press(panel, "Y")
    settle(qtbot, panel)
    assert (he.review.strokes, he.review.deposits) == ((), ())
    row = panel.ui.slide_list.text_of(worklist.current)
    assert row.detail == f"{count_with_noun(len(tour.places) - 1, 'cluster')} to check"
    click(panel.ui.carry)
    settle(qtbot, panel)
    sizes = [each.size_um(MPP) for each in worklist.review.deposits]
    assert sizes == pytest.approx([*DISCS.values()], abs=20)
    (stroke,) = he.review.strokes
    disc = shapely.Point(SMALL).buffer(DISCS[SMALL] / MPP / 2)
    assert (stroke.kind, he.review.deposits) == (StrokeKind.LESION, ())
    assert stroke.shape.hausdorff_distance(disc) * MPP < 30
    assert controllers.nodes.counter.count.summary[0] == "1 of 1 lymph node positive"
    assert [each.path.stem for each in controllers.teaching.inputs().outlined] == [HE]

    # Rejecting a cluster takes its outline off the H&E, in one step with it.
    tour.visit_number(2)
    settle(qtbot, panel)
    press(panel, "X")
    for key, carried in (("Ctrl+Z", (stroke,)), ("Ctrl+Shift+Z", ()), ("Ctrl+Z", (stroke,))):
        assert he.review.strokes != carried
        press(panel, key)
        assert (he.review.strokes, len(worklist.review.deposits)) == (carried, 1 + len(carried))
    press(panel, "Ctrl+Z")
    assert (worklist.current.name, he.review.strokes) == (CK, ())
    assert len(worklist.review.deposits) == 2

    # A tool marks the slide that it is used on.
    press(panel, "Shift+F")
    press(panel, "0")
    press(panel, "W")
    box = shapely.box(300, 300, 400, 450)
    first, *others = (position(panel, 1, on_stain(*each)) for each in box.exterior.coords)
    QTest.mousePress(canvas, LEFT, PLAIN, first)
    for each in others:
        move(canvas, each, LEFT)
    let_move_arrive()
    QTest.mouseRelease(canvas, LEFT, PLAIN, others[-1])
    assert (worklist.current.name, len(worklist.review.strokes), he.review.strokes) == (CK, 1, ())
    press(panel, "Escape")
    press(panel, "C")
    (stroke,) = he.review.strokes
    assert (stroke.kind, bool(stroke.carried)) == (StrokeKind.NOT_LESION, True)
    assert stroke.shape.hausdorff_distance(box) * MPP < 50

    # A wrong match takes the deposits off the node, and without it they return.
    def homes():
        settle(qtbot, panel)
        return {bool(each.node) for each in worklist.review.deposits}

    controllers.partner.match(0, LARGE)
    controllers.partner.match(1, np.add(on_stain(*LARGE), (0, 1500)))
    assert homes() == {False}
    run(panel, "align_anew")
    assert homes() == {True}
    controllers.editor.set_patient([he], "Another")
    assert controllers.partner.slide is None


@pytest.mark.one_binding
def test_slides_that_do_not_align_are_matched_by_hand_and_stay_so(qtbot, panel, folder):
    write_tiff(folder / f"{HE}.tiff", slide_pixels("tumour", 100), MPP)
    controllers, canvas = open_pair(qtbot, panel, folder)
    partner = controllers.partner
    assert f"Could not align {CK} with {HE}" in messages(panel)
    assert partner.alignment is None
    take_offer(panel, "Match points by hand")
    for _ in range(3):
        run(panel, "zoom_out")
    width, height = controllers.canvas.viewed.slide.size
    points = np.multiply([(0.3, 0.4), (0.7, 0.4), (0.5, 0.7)], (width, height))
    shift = (990 + width / 2, 960 - height / 2)  # with a flip, to about the stain's middle
    for point in points:
        click(canvas, position(panel, 0, point))
        click(canvas, position(panel, 1, point * (-1, 1) + shift))
    press(panel, "Ctrl+Z")
    assert len(partner.matches) == 2
    click(canvas, position(panel, 1, points[2] * (-1, 1) + shift))
    click(canvas, position(panel, 0, points[2]))
    settle(qtbot, panel)
    press(panel, "B")
    assert (partner.slide, controllers.drawing.tool) == (None, None)

    press(panel, "J")
    press(panel, "B")
    settle(qtbot, panel)
    assert controllers.worklist.current.name == CK
    assert partner.way_back.to_moving(np.zeros(2))[0] == pytest.approx(shift, abs=15)

    (kept,) = folder.glob("ufcmil-alignments/*")
    kept.write_bytes(b"damaged")
    press(panel, "B")
    press(panel, "B")
    settle(qtbot, panel)
    for _ in range(2):  # the same spot twice says nothing of the rotation
        partner.match(0, (10, 10))
        partner.match(1, (20, 20))
    settle(qtbot, panel)
    assert (partner.alignment, kept.read_bytes()) == (None, b"damaged")
    assert kept.name in errors(panel)
    run(panel, "align_anew")
    settle(qtbot, panel)
    assert len(load_alignment(kept).matches) == 0
