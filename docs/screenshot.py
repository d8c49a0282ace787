"""Make the manual's pictures: python docs/screenshot.py DEMO_FOLDER, after `ufcmil demo --out`."""

import base64
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import napari
from matplotlib.figure import Figure
from napari.utils.notifications import notification_manager
from PIL import Image
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QImage, QPainter
from qtpy.QtSvg import QSvgRenderer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton

from napari_ufcmil.slide.generated import generate_slide

DOCS = Path(__file__).resolve().parent
THUMBNAILS = 4
PLOTS, PLOT_HEIGHT_PX = ("roc", "confusion", "promised-against-observed-coverage"), 300


def draw_contact_sheet(scratch: Path) -> None:
    """Save the first thumbnails of the contact sheet of the demo's cohort, with their captions."""
    sheet = scratch / "masks.html"
    command = "ufcmil-train check --labels generated-labels.csv --slides generated-slides"
    settings = "--encoder resnet18 --patch-size 64"
    subprocess.run([*command.split(), *settings.split(), "--contact-sheet", sheet], check=True)
    found = re.findall(r'base64,([^"]+)".*?<figcaption>([^<]+)', sheet.read_text("utf-8"), re.S)
    figure = Figure((9, 2.2), dpi=100, layout="constrained")
    for axes, (jpeg, caption) in zip(figure.subplots(1, THUMBNAILS), found, strict=False):
        axes.imshow(Image.open(io.BytesIO(base64.b64decode(jpeg))))
        axes.set(xticks=[], yticks=[])
        axes.set_xlabel(caption.replace(": ", ":\n"), fontsize=9)
    figure.savefig(DOCS / "contact-sheet.jpg", pil_kwargs={"quality": 90})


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


def draw_viewer(slides: Path) -> None:
    """Save the window as it shows new generated slides, analysed by the demo's model."""
    for number, lesions in enumerate((2, 0, 1, 0, 0, 1, 0, 2)):
        generate_slide(1000 + number, lesions).save(slides / f"generated-{number}.ome.tiff")
    with notification_manager.notification_ready.blocker():
        viewer = napari.Viewer()
    viewer.window.resize(1440, 800)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    QTest.qWait(500)
    panel.form.model.line_edit.value = "model.ufcmil"
    panel.open(slides)
    while panel.running:
        QTest.qWait(100)
    panel.session.choose_map(pinned=1)
    QTest.qWait(500)
    viewer.screenshot(str(DOCS / "viewer.png"), canvas_only=False, flash=False)
    panel.maps.set_side_by_side(True)
    QTest.qWait(1000)
    panel.window().grab().save(str(DOCS / "levels.png"))
    panel.maps.set_side_by_side(False)
    next(b for b in panel.findChildren(QAbstractButton) if b.text() == "Conformal sets").click()
    QTest.qWait(1000)
    panel.window().grab().save(str(DOCS / "flags.jpg"), quality=85)
    viewer.close()


os.chdir(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    os.environ["UFCMIL_CACHE"] = str(Path(folder, ".cache"))
    draw_contact_sheet(Path(folder))
    draw_viewer(Path(folder))
    draw_report_plots()
