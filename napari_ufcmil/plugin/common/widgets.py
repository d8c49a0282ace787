"""Small widgets, styles and layout helpers. None of them knows the plugin's state."""

import html
import time
from collections.abc import Callable

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPainter, QPaintEvent, QWheelEvent
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QSlider,
    QVBoxLayout,
    QWidget,
)

# A background and the colour of the text on it
Colours = tuple[str, str]

# The one spacing between controls, in pixels. Those of one group have half of it.
GAP = 8
# The time left is estimated only after a stage has run this long.
_WARM_UP_SECONDS = 2


def banner_style(background: str, ink: str) -> str:
    return f"background: {background}; color: {ink}; padding: 6px; border-radius: 6px;"


def checked_style(colour: str) -> str:
    return f"QPushButton:checked {{ background: {colour}; color: white; }}"


SMALL_PRINT, BOLD = "font-size: 11px;", "font-weight: bold;"
FAILED_COLOURS, WAITING_COLOURS = ("#a31515", "white"), ("#5f6368", "white")
ERROR_STYLE = banner_style(*FAILED_COLOURS)
WARNING_STYLE = banner_style("#fbe9a7", "black")
MESSAGE_STYLE = banner_style("#d5ecf9", "black")
SELECTED_COLOUR, ACCENT_COLOUR = "#56b4e9", "#0072b2"
_PROGRESS_STYLE = (
    "QProgressBar { border: none; background: #555c68; padding: 0; }"
    f"QProgressBar::chunk {{ background: {SELECTED_COLOUR}; }}"
)


class Paragraph(QLabel):
    """A label that wraps, hides while it is empty, and never reads its text as markup."""

    def __init__(self, style: str = "", text: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setText(text)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(40)  # a long path must not widen the dock
        self.setStyleSheet(style)
        if not text:
            self.hide()

    def show_text(self, text: str, hint: str = "") -> None:
        """Set the text, and `hint` as its tooltip."""
        self.setText(text)
        self.setToolTip(tooltip(hint))
        self.setVisible(bool(text))

    def set_style(self, style: str) -> None:
        if style != self.styleSheet():  # setting one is slow
            self.setStyleSheet(style)


class ElidedLabel(QLabel):
    """One line of plain text, which is cut short where it lacks room."""

    def __init__(self, style: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, styleSheet=style)
        self.setMinimumWidth(1)

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), int(self.alignment()), text)


class DropDown(QComboBox):
    """A drop-down list that can be narrow, and that scrolling the panel does not change."""

    def __init__(self, items: tuple[str, ...] = (), hint: str = "") -> None:
        super().__init__(toolTip=tooltip(hint))
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.addItems(items)

    def set_items(self, items: list[str], current: int) -> None:
        if items != [self.itemText(index) for index in range(self.count())]:
            self.clear()
            self.addItems(items)
        self.setCurrentIndex(current)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


class ProgressView(QWidget):
    """A thin progress bar, below the name of the stage and the time left."""

    def __init__(self) -> None:
        super().__init__()
        self._label, self._bar = Paragraph(SMALL_PRINT), QProgressBar(textVisible=False)
        self._bar.setFixedHeight(4)
        self._bar.setStyleSheet(_PROGRESS_STYLE)
        self._stage_start = ("", 0.0, 0.0)
        column(self, self._label, self._bar)
        self.hide()

    def report(self, stage: str, done: float, total: float) -> None:
        if stage != self._stage_start[0]:
            self._stage_start = (stage, time.monotonic(), done)
        _, since, first = self._stage_start  # a slide that was interrupted does not start at 0
        elapsed = time.monotonic() - since
        text = f"{stage}: {done / total:.0%}" if total else f"{stage}…"
        if done > first and elapsed > _WARM_UP_SECONDS:
            left = elapsed * (total - done) / (done - first)
            text += f", {left:.0f} s left" if left < 90 else f", {left / 60:.0f} min left"
        self._label.show_text(text)
        self._bar.setRange(0, 1000 if total else 0)
        self._bar.setValue(round(1000 * done / total) if total else 0)
        self.show()


def plain_label(text: str = "", style: str = "") -> QLabel:
    label = QLabel(textFormat=Qt.TextFormat.PlainText, styleSheet=style)
    label.setText(text)
    return label


def muted(label: QLabel) -> QLabel:
    """Make a label small and grey, on one of the plugin's own bars or cards."""
    label.setProperty("muted", True)
    return label


def slider(least: int, most: int, action: Callable[[int], object], hint: str = "") -> QSlider:
    made = QSlider(Qt.Orientation.Horizontal, minimum=least, maximum=most, toolTip=tooltip(hint))
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    made.valueChanged.connect(action)
    return made


def heading(text: str) -> QLabel:
    return plain_label(text, BOLD + "padding-top: 4px;")


def text_field(placeholder: str, lines: int) -> QPlainTextEdit:
    field = QPlainTextEdit(placeholderText=placeholder, tabChangesFocus=True)
    field.setStyleSheet("QPlainTextEdit { border: 1px solid #555c68; border-radius: 6px; }")
    field.setFixedHeight(lines * field.fontMetrics().lineSpacing() + 24)
    return field


def tooltip(text: str) -> str:
    """Escape a tooltip, which Qt would read as markup if it looked like some."""
    return f"<p>{html.escape(text)}</p>".replace("\n", "<br>") if text else ""


def button(text: str, action: Callable[[], object] | None, hint: str = "") -> QPushButton:
    made = QPushButton(text.replace("&", "&&"), toolTip=tooltip(hint))
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if action:
        made.clicked.connect(lambda: action())
    return made


def toggle_button(text: str, action: Callable[[bool], object], hint: str = "") -> QPushButton:
    """Make a button that stays down. `action` is told whether it is down after the click."""
    made = button(text, None, hint)
    made.setCheckable(True)
    made.setStyleSheet(checked_style(ACCENT_COLOUR))
    made.clicked.connect(lambda checked: action(checked))
    return made


def column(
    parent: QWidget, *children: QWidget, margin: int = 0, spacing: int = GAP // 2
) -> QVBoxLayout:
    """Lay widgets out one below the other in `parent`."""
    return _fill(QVBoxLayout(parent), children, margin, spacing)


def row(*children: QWidget, stretch: QWidget | None = None) -> QWidget:
    """Make a widget that holds others side by side. `stretch` takes the spare room."""
    layout = _fill(QHBoxLayout(holder := QWidget()), children, margin=0, spacing=GAP // 2)
    if stretch is not None:
        layout.setStretchFactor(stretch, 1)
    return holder


def tool_row(parent: QWidget, *children: QWidget, margin: int = GAP // 2) -> None:
    """Lay widgets out side by side in a floating `parent`, which is only as large as they are."""
    layout = _fill(QHBoxLayout(parent), children, margin, spacing=GAP // 2)
    layout.setSizeConstraint(QBoxLayout.SizeConstraint.SetFixedSize)


def as_image(pixels: np.ndarray) -> QImage:
    """Make an image from `[height, width, 3 or 4]` uint8."""
    height, width, channels = pixels.shape
    form = QImage.Format.Format_RGB888 if channels == 3 else QImage.Format.Format_RGBA8888
    data = pixels.tobytes()
    return QImage(data, width, height, width * channels, form).copy()


def _fill(
    layout: QBoxLayout, children: tuple[QWidget, ...], margin: int, spacing: int
) -> QBoxLayout:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for child in children:
        layout.addWidget(child)
    return layout
