"""Working the panel as a user does: by mouse and keys."""

import threading

import psutil
from qtpy.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_ufcmil.plugin.notices import Severity

PATIENCE_MS = 90_000
SHARED_PIDS = set()
LEFT, NO_BUTTON, PLAIN = (
    Qt.MouseButton.LeftButton,
    Qt.MouseButton.NoButton,
    Qt.KeyboardModifier.NoModifier,
)


def focus_window(qtbot, panel):
    """Hand the keys to the window, as a window manager would."""
    QApplication.processEvents()  # on Windows, a dialog's own activation may still be queued
    panel.window().activateWindow()
    qtbot.waitUntil(lambda: QApplication.activeWindow() is panel.window())


def open_panel(qtbot, viewer):
    _, panel = viewer.window.add_plugin_dock_widget("napari-ufcmil", "Analyse slide")
    focus_window(qtbot, panel)
    qtbot.wait(50)
    return panel


def no_worker_is_left():
    return not any(thread.name.startswith("ufcmil-") for thread in threading.enumerate())


def analysis_processes():
    """The analysis and training processes that are running, apart from those that tests share."""
    children = (each for each in psutil.Process().children() if each.pid not in SHARED_PIDS)
    servers = {"napari_ufcmil.analysis.process.server", "ufcmil_train.process.server"}
    return [each for each in children if servers.intersection(each.cmdline())]


def settle(qtbot, panel):
    qtbot.wait(10)
    qtbot.waitUntil(
        lambda: not (panel.controllers.busy or panel.controllers.canvas.flight.active),
        timeout=PATIENCE_MS,
    )
    panel.controllers.worklist.regroup()


def click(widget, place=None):
    assert widget.isVisible()
    assert widget.isEnabled()
    QTest.mouseClick(widget, LEFT, PLAIN, place or widget.rect().center())


def click_item(view, index, held=PLAIN):
    view.scrollTo(place := view.model().index(index, 0))
    QTest.mouseClick(view.viewport(), LEFT, held, view.visualRect(place).center())


def press(panel, keys):
    """Sent where a keyboard would send them."""
    *held, name = keys.split("+")
    modifier = PLAIN
    for each in held:
        modifier |= getattr(Qt.KeyboardModifier, f"{each.replace('Ctrl', 'Control')}Modifier")
    target = QApplication.focusWidget() or panel.window()
    QTest.keyClick(target, getattr(Qt.Key, f"Key_{name}"), modifier)


def run(panel, command):
    """Choose a command from its menu."""
    panel.menus.refresh(command)
    assert panel.menus.actions[command].isEnabled()
    panel.menus.actions[command].trigger()


def is_offered(panel, command):
    panel.menus.refresh(command)
    offered = panel.menus.actions[command].isEnabled()
    panel.menus.bar[0].aboutToHide.emit()
    return offered


def diagnosis_card(panel):
    """Open the card of the reader's diagnosis, and return the box with its buttons."""
    if not panel.ui.diagnosis.isVisible():
        click(panel.ui.diagnosis.opener)
    return panel.ui.review


def opened_card(card, opener=None):
    """Open a card by its button, and return it."""
    if not card.isVisible():
        click(opener or card.opener)
    return card


def leave_dialog(qtbot, panel, dialog):
    if dialog.isVisible():
        click(dialog.cancel)
    focus_window(qtbot, panel)


def arrange(panel, label):
    """Choose an order or a filter from the list's menu."""
    menu = panel.ui.filters.menu
    menu.aboutToShow.emit()
    (action,) = (each for each in menu.actions() if each.text().startswith(label))
    action.trigger()


def notices(panel, severity):
    shown = (each.notice for each in panel.notices.panels.values())
    return "\n".join(each.text for each in shown if each.severity == severity)


def errors(panel):
    return notices(panel, Severity.ERROR)


def warnings(panel):
    return notices(panel, Severity.WARNING)


def messages(panel):
    return notices(panel, Severity.MESSAGE)


def take_offer(panel, label):
    """Click a button of a notice."""
    (button,) = (e.buttons[label] for e in panel.notices.panels.values() if label in e.buttons)
    click(button)


def choose(box, text):
    index = box.findText(text, Qt.MatchFlag.MatchStartsWith)
    assert index >= 0
    box.setCurrentIndex(index)
    box.activated.emit(index)


def let_move_arrive():
    """napari holds a move back on a timer, and drops it if the next one comes first."""
    for _ in range(3):  # one redraw can use up a whole wait before that timer's turn
        QTest.qWait(8)


def move(widget, place, held=NO_BUTTON):
    event = QMouseEvent(QEvent.Type.MouseMove, QPointF(place), NO_BUTTON, held, PLAIN)
    let_move_arrive()
    QApplication.sendEvent(widget, event)


def drag(widget, start, end):
    QTest.mousePress(widget, LEFT, PLAIN, start)
    move(widget, end, LEFT)
    let_move_arrive()
    QTest.mouseRelease(widget, LEFT, PLAIN, end)


def encircle(panel, area):
    """Drag around a box of the slide; or, given a point, click there."""
    canvas = panel.ui.tools.overlay.parentWidget()
    if len(area) == 2:
        move(canvas, on_screen(panel, *area))
        let_move_arrive()
        click(canvas, on_screen(panel, *area))
        return
    left, top, right, bottom = area
    corners = (
        (left, top),
        (right, top),
        (right, bottom),
        (left, bottom),
        (left, (top + bottom) / 2),
    )
    first, *others = (on_screen(panel, *corner) for corner in corners)
    QTest.mousePress(canvas, LEFT, PLAIN, first)
    for place in others:
        move(canvas, place, LEFT)
    let_move_arrive()
    QTest.mouseRelease(canvas, LEFT, PLAIN, others[-1])


def export(qtbot, menu, action, answer, path):
    menu.aboutToShow.emit()
    answer(path)
    assert action.isEnabled()
    action.trigger()
    qtbot.waitUntil(lambda: not menu.busy, timeout=PATIENCE_MS)
    return path


def drop(target, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    how = (Qt.DropAction.CopyAction, data, LEFT, PLAIN)
    QApplication.sendEvent(target, QDragEnterEvent(QPoint(9, 9), *how))
    QApplication.sendEvent(target, QDropEvent(QPointF(9, 9), *how))


def on_screen(panel, x, y):
    """Where base pixel (x, y) is on the canvas, or in the first pane."""
    view = panel.controllers.canvas.viewport
    across, down, _ = view.to_screen() @ (x, y, 1)
    return QPoint(round(across), round(down))


def shown(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def rows(panel):
    listed = panel.ui.slide_list.model()
    return [listed.index(index).data() for index in range(listed.rowCount())]
