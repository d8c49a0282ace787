"""Make the manual's pictures: python docs/screenshot.py DEMO ATLAS.

DEMO is the folder of `ufcmil demo --out`, and ATLAS that of the accuracy benchmarks.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import napari
import numpy as np
import shapely
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QEventLoop, QRectF, Qt, QTimer
from qtpy.QtGui import QImage, QPainter
from qtpy.QtSvg import QSvgRenderer
from scipy import ndimage

from napari_ufcmil.plugin.canvas.viewport import centre_of
from napari_ufcmil.reviews.marks.strokes import Stroke, StrokeKind
from napari_ufcmil.slide.generated import generate_slide

DOCS = Path(__file__).resolve().parent
PATIENTS, LESIONS = 24, (2, 0, 1, 0, 0, 1, 0, 2)
DEPOSIT = 6  # the index of a place with doubt around it
CLUSTER = 9  # the number of a stained cluster that the H&E has only in part
VEINS = (13, 14)  # the numbers of the places in veins that a node's outline takes in
PLOTS, PLOT_HEIGHT_PX = ("roc", "confusion", "promised-against-observed-coverage"), 300


def draw_report_plots() -> None:
    """Save plots of the demo's training report side by side. Qt must be running."""
    plots = [QSvgRenderer(f"figures/{name}.svg") for name in PLOTS]
    sizes = [plot.defaultSize() for plot in plots]
    widths = [round(PLOT_HEIGHT_PX * size.width() / size.height()) for size in sizes]
    image = QImage(sum(widths), PLOT_HEIGHT_PX, QImage.Format.Format_RGB32)
    image.fill(Qt.GlobalColor.white)
    with QPainter(image) as painter:
        for index, plot in enumerate(plots):
            plot.render(painter, QRectF(sum(widths[:index]), 0, widths[index], PLOT_HEIGHT_PX))
    image.save(str(DOCS / "report.png"))


def wait(milliseconds: int) -> None:
    QTimer.singleShot(milliseconds, (loop := QEventLoop()).quit)
    loop.exec()


def settle(panel) -> None:
    wait(500)
    while panel.controllers.busy or panel.controllers.canvas.flight.active:
        wait(100)
    wait(500)


def save_window(panel, name: str) -> None:
    panel.controllers.messages.show("")
    settle(panel)
    panel.window().grab().save(str(DOCS / name), quality=88)


def draw_viewer(slides: Path, atlas: Path) -> None:
    """Save the window with real nodes, and then with generated slides under the demo's model."""
    with notification_manager.notification_ready.blocker():
        viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    wait(500)
    panel.controllers.worklist.set_reader("reader")
    draw_nodes(panel, slides.with_name("nodes"), atlas)
    draw_stain(panel, slides.with_name("stain"), atlas)
    for number, lesions in enumerate(LESIONS):
        generate_slide(1000 + number, lesions).save(slides / f"generated-{number}.ome.tiff")
    panel.controllers.opener.open(slides)
    panel.ui.form.model.line_edit.value = "model.ufcmil"
    settle(panel)
    panel.controllers.camera.zoom_to(8.5)
    save_window(panel, "flags.jpg")
    draw_calibrating(panel, slides)
    draw_cases(panel, slides.with_name("cases"))
    draw_teaching(panel, slides.with_name("untaught"))
    viewer.close()


def draw_nodes(panel, slides: Path, atlas: Path) -> None:
    """Save a slide of positive nodes, one deposit at three powers, and a place being checked."""
    slides.mkdir()
    for name in ("anthracosis-2", "venous-invasion"):
        shutil.copy(atlas / "slides" / f"{name}.tif", slides)
    controllers, area = panel.controllers, panel.ui.tools.overlay.parentWidget()
    panel.ui.form.fill(Path("lymph-node"), "auto")
    controllers.opener.open(slides)
    settle(panel)
    controllers.worklist.select(controllers.worklist.disclosure.slides[1].id)
    save_window(panel, "node.jpg")

    side, powers, tour = 440, (2, 5, 10), controllers.tour
    strip = QImage(len(powers) * (side + 8) - 8, side, QImage.Format.Format_RGB32)
    strip.fill(Qt.GlobalColor.white)
    middle = QRectF((area.width() - side) // 2, (area.height() - side) // 2, side, side).toRect()
    controllers.canvas.viewport.move_to(centre_of(tour.places[DEPOSIT].region.square))
    for index, power in enumerate(powers):
        controllers.camera.zoom_to(power)
        settle(panel)
        with QPainter(strip) as painter:
            painter.drawPixmap(index * (side + 8), 0, area.grab(middle))
    strip.save(str(DOCS / "levels.jpg"), quality=88)

    tour.visit(tour.places[0])
    for _ in range(4):
        settle(panel)
        tour.decide(True)
    save_window(panel, "place.jpg")
    draw_signing_out(panel)


def draw_signing_out(panel) -> None:
    """Confirm the positive slide's other places, and save the window and the case's report."""
    controllers = panel.controllers
    worklist, editor = controllers.worklist, controllers.editor
    editor.set_patient(worklist.disclosure.slides, "Example")
    while controllers.tour.left:
        controllers.tour.visit(controllers.tour.left[0])
        settle(panel)
        controllers.tour.decide(True, outside=controllers.tour.current.number in VEINS)
    for diagnosis in (1, 0):
        settle(panel)
        editor.diagnose_and_go_on(diagnosis)
    settle(panel)
    editor.sign_out(editor.case_to_sign(), "")
    controllers.camera.zoom_to(None)
    save_window(panel, "signing-out.jpg")
    _, write_report = worklist.disclosure.case_export()
    write_report(report := worklist.current.path.with_name("report.pdf"))
    command = ["pdftoppm", "-r", "96", "-jpeg", "-singlefile", report, DOCS / "case-report"]
    subprocess.run(command, check=True)


def draw_stain(panel, slides: Path, atlas: Path) -> None:
    """Save an H&E beside its CK7, at a stained cluster."""
    slides.mkdir()
    for name in ("slides/adenosquamous.tif", "stains/adenosquamous-ck7.tif"):
        shutil.copy(atlas / name, slides)
    controllers = panel.controllers
    controllers.opener.open(slides)
    settle(panel)
    listed = controllers.worklist.disclosure.slides
    controllers.editor.set_patient(listed, "Example")
    controllers.worklist.select(next(each.id for each in listed if each.is_other_stain))
    settle(panel)
    panel.ui.tools.partner.toggle()
    settle(panel)
    controllers.tour.visit_number(CLUSTER)
    save_window(panel, "stain.jpg")


def draw_calibrating(panel, slides: Path) -> None:
    """Diagnose more slides blind, as they were generated, and save a calibration's outcome."""
    for number in range(8, PATIENTS):
        generate_slide(1000 + number, LESIONS[number % 8]).save(
            slides / f"generated-{number}.ome.tiff"
        )
    panel.controllers.worklist.set_blind(True)
    panel.controllers.opener.open(slides)
    settle(panel)
    worklist, editor = panel.controllers.worklist, panel.controllers.editor
    for slide in worklist.disclosure.slides:
        worklist.select(slide.id)
        number = int(slide.name.rpartition("-")[2])
        editor.type_text("patient", str(number))
        editor.diagnose_and_go_on(min(1, LESIONS[number % 8]))
    panel.ui.improve.open(trains=False)
    dialog = panel.ui.improve.dialog
    dialog.start.click()
    while not (dialog.keep.isVisible() or dialog.error.text()):
        wait(200)
    wait(500)
    dialog.grab().save(str(DOCS / "calibrate-outcome.png"))
    dialog.reject()
    panel.controllers.worklist.set_blind(False)


def draw_cases(panel, slides: Path) -> None:
    """Have two simulated readers diagnose cases of three slides. The second misses one."""
    lesions = {f"generated-{n // 3 + 1:02}{'abc'[n % 3]}": int(n % 7 == 1) for n in range(30)}
    for number, (name, count) in enumerate(lesions.items()):
        generate_slide(3000 + number, count).save(slides / f"{name}.ome.tiff")
    rows = (f"{name},G-{name[-3:-1]}" for name in lesions)
    (table := slides / "cases.csv").write_text("\n".join(["slide_id,patient_id", *rows]))
    worklist, editor = panel.controllers.worklist, panel.controllers.editor
    worklist.set_blind(True)
    panel.controllers.opener.open(slides)
    panel.controllers.worklist.load_cases(table)
    rows, columns = np.nonzero(np.asarray(generate_slide(3001, 1).lesion))
    across = tuple(map(float, (columns.min(), rows.mean(), columns.max(), rows.mean())))
    down = tuple(map(float, (columns.mean(), rows.min(), columns.mean(), rows.max())))
    for reader, missed, ruler in (
        ("second reader", "generated-03c", down),
        ("reader", None, across),
    ):
        worklist.set_reader(reader)
        settle(panel)
        for slide in worklist.disclosure.slides:
            worklist.select(slide.id)
            if slide.name == "generated-01b":
                panel.controllers.drawing.add_ruler(ruler)
            editor.diagnose_and_go_on(lesions[slide.name] * (slide.name != missed))
    worklist.set_blind(False)
    panel.ui.filters.arrange(order="By name")
    worklist.select(worklist.disclosure.slides[1].id)
    settle(panel)
    panel.controllers.tour.next()
    settle(panel)
    panel.controllers.tour.decide(True)
    settle(panel)
    panel.controllers.colleagues.go_to_difference()
    settle(panel)
    editor.sign_out(editor.case_to_sign(), "")
    panel.controllers.camera.pan(0.15, 0)
    panel.ui.diagnosis.open()
    save_window(panel, "case.jpg")
    audit = panel.ui.audit
    audit.bring_up()
    wait(500)
    audit.grab().save(str(DOCS / "audit.png"))
    audit.reject()


def draw_teaching(panel, slides: Path) -> None:
    """Save the map that two circles teach, with no model."""
    generated = generate_slide(1000, 4)
    generated.save(slides / "generated.ome.tiff")
    panel.ui.form.model.line_edit.value = ""
    panel.controllers.opener.open(slides, mpp=1.0)  # so that a nest is larger than a patch
    settle(panel)
    lesion = np.asarray(generated.lesion, bool)
    tissue = generated.pixels.min(-1) < 215
    clean = (ndimage.uniform_filter(tissue * 1.0, 64) > 0.3) & ~ndimage.maximum_filter(lesion, 128)
    for kind, area in ((StrokeKind.LESION, lesion), (StrokeKind.NOT_LESION, clean)):
        depth = ndimage.distance_transform_edt(area)
        centre = np.unravel_index(depth.argmax(), depth.shape)[::-1]
        stroke = Stroke.around(kind, shapely.Point(centre).buffer(0.9 * depth.max()))
        panel.controllers.drawing.set_tool(kind)
        panel.controllers.editor.edit(lambda review, new=stroke: review.drawing([new]))
    settle(panel)
    save_window(panel, "teaching.jpg")


ATLAS = Path(sys.argv[2]).absolute()
os.chdir(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    os.environ["UFCMIL_CACHE"] = str(Path(folder, ".cache"))
    os.environ["UFCMIL_DATA"] = str(Path(folder, ".data"))
    draw_viewer(Path(folder, "slides"), ATLAS)
    draw_report_plots()
