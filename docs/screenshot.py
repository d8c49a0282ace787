"""Make the README's picture: python docs/screenshot.py DEMO_FOLDER, after `ufcmil demo --out`."""

import sys
from pathlib import Path

import napari
from napari.utils.notifications import notification_manager
from qtpy.QtTest import QTest

demo = Path(sys.argv[1])
with notification_manager.notification_ready.blocker():
    viewer = napari.Viewer()
viewer.window.resize(1440, 780)
_, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
QTest.qWait(500)
panel.form.model.line_edit.value = "demo/model.ufcmil"
panel.open(demo / "generated-unseen")
panel.map_choice.activated.emit(1)
QTest.qWait(500)
viewer.screenshot(str(Path(__file__).with_name("viewer.png")), canvas_only=False, flash=False)
viewer.close()
