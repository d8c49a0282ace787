"""Make the manual's pictures: python docs/screenshot.py DEMO_FOLDER, after `ufcmil demo --out`."""

import os
import sys
import tempfile
from pathlib import Path

import napari
from napari.utils.notifications import notification_manager
from qtpy.QtTest import QTest

from napari_ufcmil.generated import generate_slide

picture = Path(__file__).resolve().with_name("viewer.png")
os.chdir(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    os.environ["UFCMIL_CACHE"] = str(Path(folder, ".cache"))
    for number, lesions in enumerate((2, 0, 1, 0, 0, 1, 0, 2)):
        generate_slide(1000 + number, lesions).save(Path(folder, f"generated-{number}.ome.tiff"))
    with notification_manager.notification_ready.blocker():
        viewer = napari.Viewer()
    viewer.window.resize(1440, 800)
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    QTest.qWait(500)
    panel.form.model.line_edit.value = "model.ufcmil"
    panel.open(Path(folder))
    while panel.running:
        QTest.qWait(100)
    panel.session.choose_map(pinned=1)
    QTest.qWait(500)
    viewer.screenshot(str(picture), canvas_only=False, flash=False)
    panel.maps.set_side_by_side(True)
    QTest.qWait(1000)
    panel.window().grab().save(str(picture.with_name("levels.png")))
    viewer.close()
