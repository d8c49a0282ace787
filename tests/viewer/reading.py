"""Steps of a reader that take several clicks or keys."""

import numpy as np
from driving import click, focus_window, press, settle
from qtpy.QtCore import QPoint
from qtpy.QtGui import QImage, QRegion
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSlider,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)


def controls(panel):
    window = panel.window()
    kinds = (
        QAbstractButton,
        QAbstractItemView,
        QAbstractSlider,
        QComboBox,
        QLineEdit,
        QPlainTextEdit,
    )
    found = [each for kind in kinds for each in window.findChildren(kind) if each.isVisible()]
    return [*found, panel.ui.tools.overview, *window.menuBar().actions()]


def open_folder(qtbot, panel, folder, model=None):
    if model:
        panel.ui.form.model.value = model
    panel.controllers.opener.open(folder)
    settle(qtbot, panel)
    return panel


def close(qtbot, panel, button):
    """Click a button that closes a dialog."""
    click(button)
    focus_window(qtbot, panel)
    settle(qtbot, panel)


def set_reader(qtbot, panel, name=None, blind=None):
    """In the reader's dialog, type a name, or turn the blind read on or off, or both."""
    dialog = panel.ui.reader
    click(dialog.opener)
    qtbot.waitUntil(dialog.isActiveWindow)
    if name:
        qtbot.keyClicks(dialog.name, f"{name}\t")
    if blind is not None:
        assert dialog.blind.isChecked() != blind
        click(dialog.blind, QPoint(8, dialog.blind.height() // 2))
    close(qtbot, panel, dialog.cancel)


def call_negative(qtbot, panel):
    """Press Ctrl+1, and again if that only brings up what was not looked at."""
    slide = panel.controllers.worklist.current
    settle(qtbot, panel)
    press(panel, "Ctrl+1")
    if panel.ui.unseen.isVisible():
        assert not slide.review.answer
        press(panel, "Ctrl+1")


def painted(widget):
    """What a widget itself paints, as `[rows, columns, 4]` uint8 that is clear elsewhere."""
    image = QImage(widget.size(), QImage.Format.Format_RGBA8888)
    image.fill(0)
    widget.render(image, QPoint(), QRegion(), QWidget.RenderFlag.DrawChildren)
    bits = image.constBits()
    data = bits.asstring(image.sizeInBytes()) if hasattr(bits, "asstring") else bytes(bits)
    return np.frombuffer(data, np.uint8).reshape(image.height(), -1, 4)
