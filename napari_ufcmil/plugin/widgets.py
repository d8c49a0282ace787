"""Small parts that several widgets share. They show what they are given, and decide nothing."""

import html
import time
from collections.abc import Callable

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QWheelEvent
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QListWidget,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from ..reports.wording.words import in_her_words

_WARM_UP_SECONDS = 2


class Text(QLabel):
    """A label that wraps, hides while empty, and never reads users' text as markup."""

    def __init__(self, style: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        # A long path must not widen the dock.
        self.setMinimumWidth(40)
        self.setStyleSheet(style)
        self.hide()

    def say(self, text: str) -> None:
        self.setText(text)
        self.setVisible(bool(text))

    def restyle(self, style: str) -> None:
        if style != self.styleSheet():
            self.setStyleSheet(style)

    def say_plainly(self, text: str) -> None:
        """Say it in a pathologist's words, with the technical ones a hover away."""
        self.say(in_her_words(text))
        self.setToolTip(tip(text) if text != self.text() else "")


class Choice(QComboBox):
    """A drop-down list that can be narrow, and that scrolling the panel does not change."""

    def __init__(self, items: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.addItems(items)

    def offer(self, items: list[str], current: int) -> None:
        if items != [self.itemText(index) for index in range(self.count())]:
            self.clear()
            self.addItems(items)
        self.setCurrentIndex(current)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


def banner(background: str, ink: str) -> str:
    return f"background: {background}; color: {ink}; padding: 4px; border-radius: 3px;"


WARNING_STYLE = banner("#fbe9a7", "black")
SMALL_PRINT = "font-size: 11px;"
FAILED_COLOURS, WAITING_COLOURS = ("#a31515", "white"), ("#5f6368", "white")
ERROR_STYLE = banner(*FAILED_COLOURS)
MESSAGE_STYLE = banner("#d5ecf9", "black")
SELECTED = "#56b4e9"


class ProgressView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stage = Text(SMALL_PRINT)
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(6)
        self._started = ("", 0.0, 0.0)
        stack(self, self.stage, self.bar)
        self.hide()

    def report(self, stage: str, done: float, total: float) -> None:
        if stage != self._started[0]:
            self._started = (stage, time.monotonic(), done)
        _, since, first = self._started  # a slide that was interrupted does not start at 0
        elapsed = time.monotonic() - since
        text = f"{stage}: {done / total:.0%}" if total else f"{stage}…"
        if done > first and elapsed > _WARM_UP_SECONDS:
            left = elapsed * (total - done) / (done - first)
            text += f", {left:.0f} s left" if left < 90 else f", {left / 60:.0f} min left"
        self.stage.say(text)
        self.bar.setRange(0, 1000 if total else 0)
        self.bar.setValue(round(1000 * done / total) if total else 0)
        self.show()


def plain_label(text: str = "") -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    return label


def heading(text: str) -> QLabel:
    label = plain_label(text)
    label.setStyleSheet("font-weight: bold; padding-top: 4px;")
    return label


def text_field(placeholder: str, lines: int) -> QPlainTextEdit:
    field = QPlainTextEdit(placeholderText=placeholder, tabChangesFocus=True)
    field.setStyleSheet("QPlainTextEdit { border: 1px solid grey; border-radius: 2px; }")
    field.setFixedHeight(lines * field.fontMetrics().lineSpacing() + 16)
    return field


def tip(text: str) -> str:
    """Escape a tooltip, which Qt would read as markup if it looked like some."""
    return f"<p>{html.escape(text)}</p>".replace("\n", "<br>")


def checked_style(colour: str) -> str:
    return f"QPushButton:checked {{ background: {colour}; color: white; }}"


def button(
    text: str, action: Callable[..., object] | None, hint: str = "", checkable: bool = False
) -> QPushButton:
    """Make a button. A checkable one tells `action` whether it is now checked."""
    made = QPushButton(text.replace("&", "&&"))
    made.setToolTip(tip(hint) if hint else "")
    made.setCheckable(checkable)
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if checkable:
        made.setStyleSheet(checked_style("#0072b2"))
    if action:
        made.clicked.connect(lambda checked: action(checked) if checkable else action())
    return made


def stack(parent: QWidget, *children: QWidget) -> QVBoxLayout:
    return _filled(QVBoxLayout(parent), children)


def row(parent: QWidget | None, *children: QWidget, stretch: QWidget | None = None) -> QWidget:
    """Put widgets side by side in `parent`, or in a new one. `stretch` takes the spare room."""
    holder = QWidget() if parent is None else parent
    layout = _filled(QHBoxLayout(holder), children)
    if stretch is not None:
        layout.setStretchFactor(stretch, 1)
    return holder


def resize_list(widget: QListWidget, count: int) -> None:
    """Give a list so many items, keeping those that it has and so its scroll position."""
    while widget.count() > count:
        widget.takeItem(widget.count() - 1)
    widget.addItems([""] * (count - widget.count()))


def as_image(pixels: np.ndarray) -> QImage:
    """Make an image from `[height, width, 3 or 4]` uint8."""
    height, width, channels = pixels.shape
    form = QImage.Format.Format_RGB888 if channels == 3 else QImage.Format.Format_RGBA8888
    data = pixels.tobytes()
    return QImage(data, width, height, width * channels, form).copy()


def _filled(layout: QBoxLayout, children: tuple[QWidget, ...]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for child in children:
        layout.addWidget(child)
    return layout
