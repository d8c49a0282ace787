"""The controller of the camera: steps, magnifications, rotation and tone."""

import numpy as np
from psygnal import Signal

from ...base.units import POWER_AT_1_MPP
from ...slide.decoder import Box
from .controller import CanvasController
from .flight import FlightStop
from .view import Tone
from .viewport import centre_of

POWERS = (2, 5, 10, 20, 40)
# A step of one field leaves a strip of the last one in view, so that nothing falls between them.
FIELD_STEP, SMALL_STEP = 0.9, 0.1
_ZOOM_STEP = 1.5
# Something is shown with this much room around it, and at no higher a magnification than this.
_ROOM, _HIGHEST_POWER = 1.25, 20


class CameraController:
    """Moves the camera for keys and buttons. Each move ends a flight."""

    tone_changed = Signal()

    def __init__(self, canvas: CanvasController) -> None:
        self._canvas = canvas

    def pan(self, right: float, down: float) -> None:
        """Move by shares of the field on screen, but not off the slide."""
        self._canvas.flight.stop()
        if (viewport := self._canvas.viewport) and viewport.is_2d:
            target = viewport.point_at(np.multiply(viewport.pane_size, (0.5 + right, 0.5 + down)))
            x, y = np.clip(target, 0, viewport.viewed.slide.size).tolist()
            viewport.move_to((x, y))

    def zoom_by(self, steps: float) -> None:
        self._canvas.flight.stop()
        if viewport := self._canvas.viewport:
            viewport.move_to(zoom=viewport.zoom * _ZOOM_STEP**steps)

    def zoom_to(self, power: float | None) -> None:
        """Go to a magnification, which needs a scale. None fits the slide."""
        self._canvas.flight.stop()
        if viewport := self._canvas.viewport:
            if power is None:
                viewport.fit()
            elif mpp := viewport.viewed.slide.scale.mpp:
                viewport.move_to(zoom=mpp * power / POWER_AT_1_MPP)

    def stop_at(self, box: Box) -> FlightStop:
        """Where the camera shows all of a box, in base pixels. A slide must be open."""
        viewport = self._canvas.viewport
        assert viewport is not None
        mpp = viewport.viewed.slide.scale.mpp
        highest = mpp * _HIGHEST_POWER / POWER_AT_1_MPP if mpp else 1
        return FlightStop(centre_of(box), min(viewport.zoom_to_fit(box) / _ROOM, highest))

    def fly_to(self, box: Box) -> None:
        if viewport := self._canvas.viewport:
            self._canvas.flight.start(viewport, self.stop_at(box))

    def turn_to(self, angle: float) -> None:
        """Rotate the slide to so many degrees clockwise, about the centre of the view."""
        self._canvas.flight.stop()
        if viewport := self._canvas.viewport:
            viewport.turn_to(angle)
            self._canvas.moved.emit()  # the camera itself may not have

    def turn_by(self, degrees: float) -> None:
        if viewed := self._canvas.viewed:
            self.turn_to(viewed.angle + degrees)

    def set_tone(self, tone: Tone) -> None:
        if viewport := self._canvas.viewport:
            viewport.set_tone(tone)
            self.tone_changed.emit()
