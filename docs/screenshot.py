"""Make the manual's pictures: python docs/screenshot.py DEMO_FOLDER, after `ufcmil demo --out`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import napari
import numpy as np
import shapely
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QImage, QPainter
from qtpy.QtSvg import QSvgRenderer
from qtpy.QtTest import QTest
from scipy import ndimage

from napari_ufcmil.slide.generated import generate_slide

DOCS = Path(__file__).resolve().parent
PATIENTS, LESIONS = 24, (2, 0, 1, 0, 0, 1, 0, 2)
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


def settle(panel) -> None:
    QTest.qWait(500)
    while panel.controllers.busy:
        QTest.qWait(100)
    QTest.qWait(500)


def draw_viewer(slides: Path) -> None:
    """Save the window as it shows new generated slides, analysed by the demo's model."""
    for number, lesions in enumerate(LESIONS):
        generate_slide(1000 + number, lesions).save(slides / f"generated-{number}.ome.tiff")
    with notification_manager.notification_ready.blocker():
        viewer = napari.Viewer()
    viewer.window.resize(1440, 800)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    QTest.qWait(500)
    panel.controllers.worklist.set_reader("reader")
    panel.ui.form.model.line_edit.value = "model.ufcmil"
    panel.controllers.opener.open(slides)
    settle(panel)
    panel.controllers.canvas.choose_map(pinned=1)
    panel.ui.maps.kinds["Conformal sets"].click()
    QTest.qWait(1000)
    panel.window().grab().save(str(DOCS / "flags.jpg"), quality=85)
    draw_calibrating(panel, slides)
    draw_cases(panel, slides.with_name("cases"))
    draw_teaching(panel, slides.with_name("untaught"))
    viewer.close()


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
    panel.ui.improve.calibrate.click()
    dialog = panel.ui.improve.dialog
    dialog.start.click()
    while not (dialog.keep.isVisible() or dialog.error.text()):
        QTest.qWait(200)
    QTest.qWait(500)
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
    for reader, missed in (("second reader", "generated-03c"), ("reader", None)):
        worklist.set_reader(reader)
        settle(panel)
        for slide in worklist.disclosure.slides:
            worklist.select(slide.id)
            editor.diagnose_and_go_on(lesions[slide.name] * (slide.name != missed))
    worklist.set_blind(False)
    panel.ui.filters.order.setCurrentText("By name")
    worklist.select(worklist.disclosure.slides[1].id)
    settle(panel)
    panel.controllers.tour.step(1)
    QTest.qWait(2500)
    rows, columns = np.nonzero(np.asarray(generate_slide(3001, 1).lesion))
    ruler = tuple(map(float, (columns.min(), rows.mean(), columns.max(), rows.mean())))
    panel.controllers.drawing.add_ruler(ruler)
    panel.controllers.drawing.add_picture()
    editor.sign_out(editor.case_to_sign(), "")
    settle(panel)
    panel.window().grab().save(str(DOCS / "case.jpg"), quality=85)
    audit = panel.ui.cases.audit
    audit.bring_up()
    QTest.qWait(500)
    audit.grab().save(str(DOCS / "audit.png"))
    audit.reject()
    _, write_report = worklist.disclosure.case_export()
    write_report(report := slides / "report.pdf")
    command = [
        *["pdftoppm", "-H", "800", "-r", "96", "-png", "-singlefile"],
        report,
        DOCS / "case-report",
    ]
    subprocess.run(command, check=True)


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
    for kind, area in (("lesion", lesion), ("not lesion", clean)):
        depth = ndimage.distance_transform_edt(area)
        circle = shapely.Point(np.unravel_index(depth.argmax(), depth.shape)).buffer(
            0.9 * depth.max()
        )
        panel.controllers.drawing.set_tool(kind)
        panel.controllers.drawing.outlines.layer.add_polygons(shapely.get_coordinates(circle)[:-1])
    settle(panel)
    panel.window().grab().save(str(DOCS / "teaching.jpg"), quality=85)


os.chdir(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    os.environ["UFCMIL_CACHE"] = str(Path(folder, ".cache"))
    os.environ["UFCMIL_DATA"] = str(Path(folder, ".data"))
    draw_viewer(Path(folder, "slides"))
    draw_report_plots()
