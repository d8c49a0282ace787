"""Dark panels that float over the canvas, and cards that a button opens there."""

from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, QPoint, Qt
from qtpy.QtWidgets import QAbstractButton, QFrame, QLayout, QScrollArea, QWidget

from .keys import bind_escape
from .style import STYLE
from .widgets import GAP, column

_PADDING = 12


class Floating(QFrame):
    """A panel over the canvas. No click on it reaches the slide beneath."""

    def __init__(self, area: QWidget) -> None:
        super().__init__(area)
        self.setProperty("ground", "card")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self.setCursor(Qt.CursorShape.ArrowCursor)
        self.setStyleSheet(STYLE + "Floating { border: none; padding: 0; }")


class Card(Floating):
    """A panel that opens beside its button. Only one is open, and Esc closes it.

    Unless it `stays`, a click on the slide closes it too.
    """

    opening = Signal()

    def __init__(self, area: QWidget, width: int, stays: bool = False) -> None:
        super().__init__(area)
        self.stays, self._width = stays, width
        self._button: QAbstractButton | None = None
        self._content = QWidget()
        self._column = column(self._content, margin=_PADDING, spacing=GAP)
        self._column.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)
        scroller = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroller.setStyleSheet("QScrollArea { border: none; padding: 0; margin: 0; }")
        scroller.setWidget(self._content)
        column(self, scroller)
        self._content.installEventFilter(self)
        area.installEventFilter(self)
        bind_escape(self, self.hide)
        self.hide()

    def add(self, *parts: QWidget) -> None:
        for part in parts:
            self._column.addWidget(part)

    def attach(self, button: QAbstractButton) -> None:
        """Have a button open and close the card."""
        self._button = button
        button.clicked.connect(lambda: self.hide() if self.isVisible() else self.open())

    def open(self) -> None:
        close_cards(self.parentWidget())
        self.opening.emit()
        self.show()
        self._place()
        self.raise_()

    def hideEvent(self, event: QEvent) -> None:
        self.parentWidget().setFocus()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if watched is not self._content and kind == QEvent.Type.MouseButtonPress:
            self.setVisible(self.isVisible() and self.stays)
        elif kind == (
            QEvent.Type.LayoutRequest if watched is self._content else QEvent.Type.Resize
        ):
            self._place()
        return False

    def _place(self) -> None:
        if not (self.isVisible() and self._button):
            return
        area, button = self.parentWidget(), self._button
        corner = area.mapFromGlobal(button.mapToGlobal(QPoint()))
        below = corner.y() < area.height() / 2
        edge = corner.y() + button.height() + GAP if below else min(corner.y(), area.height()) - GAP
        wanted = self._column.totalHeightForWidth(self._width)
        wanted = wanted if wanted > 0 else self._column.totalSizeHint().height()
        height = min(wanted, (area.height() - edge if below else edge) - GAP)
        left = max(GAP, min(corner.x() - GAP // 2, area.width() - self._width - GAP))
        self.setGeometry(left, edge if below else edge - height, self._width, height)


def close_cards(area: QWidget) -> None:
    for card in area.findChildren(Card):
        card.hide()
