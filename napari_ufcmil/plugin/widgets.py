"""The panel's small parts: they show what they are given, and decide nothing."""

import time
from pathlib import PureWindowsPath

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QFrame,
    QGridLayout,
    QLabel,
    QProgressBar,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from ..maps import PatchMap, Ramp, Rgba
from ..result import Result
from ..summary import summarise

_BLUE, _VERMILION, _AMBER = "#0072b2", "#b84a00", "#f0c53d"
_TYPICAL_TISSUE = (0.89, 0.62, 0.80)
_WARM_UP_SECONDS = 2


class Text(QLabel):
    """Wraps, hides while empty, and never reads file or class names as markup."""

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


def banner(background: str, ink: str) -> str:
    return f"background: {background}; color: {ink}; padding: 6px; border-radius: 3px;"


WARNING_STYLE = banner(_AMBER, "black")
SMALL_PRINT = "font-size: 10px;"
ERROR_STYLE = banner("#a31515", "white")


class ProgressView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stage = Text()
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(10)
        self._started = ("", 0.0)
        stack(self, self.stage, self.bar)
        self.hide()

    def report(self, stage: str, done: float, total: float) -> None:
        if stage != self._started[0]:
            self._started = (stage, time.monotonic())
        elapsed = time.monotonic() - self._started[1]
        text = f"{stage}: {done / total:.0%}" if total else f"{stage}…"
        if done and elapsed > _WARM_UP_SECONDS:
            left = elapsed * (total - done) / done
            text += f", {left:.0f} s left" if left < 90 else f", {left / 60:.0f} min left"
        self.stage.say(text)
        self.bar.setRange(0, 1000 if total else 0)
        self.bar.setValue(round(1000 * done / total) if total else 0)
        self.show()


class VerdictCard(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict = Text()
        self.confidence = Text("font-weight: bold;")
        self.warnings = Text(WARNING_STYLE)
        self.promise, self.flags, self.ruled_out = Text(), Text(), Text()
        self.familiarity, self.model = Text(SMALL_PRINT), Text(SMALL_PRINT)
        self._promises = (self.promise, self.flags, self.ruled_out, self.familiarity)
        stack(self, self.verdict, self.confidence, self.warnings, *self._promises, self.model)

    def show_result(self, result: Result | None) -> None:
        self.setVisible(result is not None)
        if result is None:
            return
        self.warnings.say("\n".join(result.warnings))
        # The Model field may hold another file by now.
        name = "/".join(PureWindowsPath(result.model.path).parts[-2:])
        self.model.say(f"Analysed with {name} ({result.model.sha256[:8]})")
        if not result.complete:
            self._headline("No verdict yet", "#555", "white")
            self.confidence.say("Only the coarser levels have been analysed.")
            for promise in self._promises:
                promise.say("")
            return
        summary = summarise(result)
        if result.verdict is None:
            colours = (_AMBER, "black")
        else:
            colours = (
                _BLUE if result.verdict == result.card.classes.negative else _VERMILION,
                "white",
            )
        self._headline(f"Verdict: {summary.verdict}", *colours)
        self.confidence.say(summary.confidence)
        self.promise.say(summary.promise)
        self.flags.say(summary.flags)
        self.ruled_out.say(summary.ruled_out)
        self.familiarity.say(summary.familiarity)

    def _headline(self, text: str, background: str, ink: str) -> None:
        self.verdict.setStyleSheet(banner(background, ink) + "font-size: 18px; font-weight: bold;")
        self.verdict.say(text)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.description = Text()
        self._key = QWidget()
        stack(self, self._key, self.description)

    def show_map(self, patch_map: PatchMap | None) -> None:
        self.setVisible(patch_map is not None)
        if patch_map is None:
            return
        self.description.say(patch_map.description)
        old, self._key = self._key, QWidget()
        self.layout().replaceWidget(old, self._key)
        old.hide()
        old.deleteLater()
        grid = QGridLayout(self._key)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(2)
        legend = patch_map.legend
        if isinstance(legend, Ramp):
            stops = ", ".join(
                f"stop:{index / (len(legend.colours) - 1):.3f} {_over_tissue(colour)}"
                for index, colour in enumerate(legend.colours)
            )
            grid.addWidget(_swatch(f"qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops})"), 0, 0, 1, 2)
            grid.addWidget(QLabel(legend.low), 1, 0)
            grid.addWidget(QLabel(legend.high), 1, 1, Qt.AlignmentFlag.AlignRight)
            return
        grid.setColumnStretch(1, 1)
        for row, (name, colour) in enumerate(legend):
            label = Text()
            grid.addWidget(_swatch(_over_tissue(colour)), row, 0)
            grid.addWidget(label, row, 1)
            label.say(name)


def stack(parent: QWidget, *children: QWidget) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)
    return layout


def _swatch(background: str) -> QFrame:
    swatch = QFrame()
    swatch.setMinimumSize(24, 14)
    swatch.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
    swatch.setStyleSheet(f"background: {background};")
    return swatch


def _over_tissue(colour: Rgba) -> str:
    """Maps are translucent, so the legend shows their colours as they look on H&E."""
    *ink, alpha = colour
    mixed = (alpha * a + (1 - alpha) * b for a, b in zip(ink, _TYPICAL_TISSUE, strict=True))
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in mixed)
