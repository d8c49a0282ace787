"""The button with the magnification, and its card for zoom, rotation, brightness and contrast."""

from functools import partial

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFormLayout, QWidget

from ...base import units
from ..common.cards import Card
from ..common.style import icon_button
from ..common.widgets import button, row, slider
from .camera import POWERS, CameraController
from .controller import CanvasController
from .view import Tone


class ViewCard(Card):
    """The camera's controls. `opener` says how they are set, and is placed by the layout."""

    def __init__(self, area: QWidget, canvas: CanvasController, camera: CameraController) -> None:
        super().__init__(area, 330)
        self._canvas, self._camera = canvas, camera
        self.opener = icon_button("magnify", "Magnification, rotation, brightness and contrast")
        self.opener.setStyleSheet("font-weight: bold; text-align: left;")
        self.attach(self.opener)
        self.fit = button("Fit", partial(camera.zoom_to, None), "The whole slide (0)")
        self.powers = {
            power: button(f"{power}x", partial(camera.zoom_to, power), f"Key {key}")
            for key, power in enumerate(POWERS, 1)
        }
        self.angle = slider(-180, 180, camera.turn_to, "R turns the slide by a quarter")
        self.angle.setPageStep(15)
        self.brightness = slider(-100, 100, lambda _: self._set_tone())
        self.contrast = slider(0, 100, lambda _: self._set_tone())
        self.reset = button("Reset", self._reset, "Upright, and in the slide's own colours")
        rows = QFormLayout(form := QWidget())
        rows.setContentsMargins(0, 0, 0, 0)
        rows.addRow("Rotation", self.angle)
        rows.addRow("Brightness", self.brightness)
        rows.addRow("Contrast", self.contrast)
        self.add(row(self.fit, *self.powers.values()), form, self.reset)
        for signal in (canvas.moved, canvas.result_changed, camera.tone_changed):
            signal.connect(self._refresh)

    def _set_tone(self) -> None:
        self._camera.set_tone(Tone(self.brightness.value() / 100, self.contrast.value() / 100))

    def _reset(self) -> None:
        self._camera.turn_to(0)
        self._camera.set_tone(Tone())

    def _refresh(self) -> None:
        if (viewport := self._canvas.viewport) is None:
            return
        viewed = viewport.viewed
        mpp, tone = viewed.slide.scale.mpp, viewed.tone
        parts = (
            units.format_magnification(mpp / viewport.zoom) if mpp else "No scale",
            f"{viewed.angle:.0f}°" if viewed.angle else "",
            "colours adjusted" if any(tone) else "",
        )
        self.opener.setText(" · ".join(filter(None, parts)))
        self.opener.setMinimumWidth(self.fontMetrics().horizontalAdvance("0.00x") + 46)
        self.reset.setEnabled(any((viewed.angle, *tone)))
        for each in self.powers.values():
            each.setEnabled(mpp is not None)
        values = (viewed.angle, 100 * tone.brightness, 100 * tone.contrast)
        for each, value in zip((self.angle, self.brightness, self.contrast), values, strict=True):
            with QSignalBlocker(each):
                each.setValue(round(value))
