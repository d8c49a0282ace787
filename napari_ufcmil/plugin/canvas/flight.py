"""An animated move of the camera."""

import math
from collections.abc import Callable
from typing import NamedTuple

from qtpy.QtCore import QObject, QVariantAnimation

from .viewport import Point, Viewport

_MOVE_MS = 400


class FlightStop(NamedTuple):
    """A centre in base pixels, and a zoom in screen pixels per base pixel."""

    centre: Point
    zoom: float


class Flight:
    """Moves the camera to a stop. `on_halt` is called when it arrives or is stopped.

    Attributes:
        moving: Whether it has moved the camera, and has yet to halt.
    """

    def __init__(self, parent: QObject, on_halt: Callable[[], object]) -> None:
        self._on_halt, self.moving = on_halt, False
        self._viewport: Viewport | None = None
        self._ends: tuple[FlightStop, ...] = ()
        self._animation = QVariantAnimation(parent, startValue=0.0, endValue=1.0, duration=_MOVE_MS)
        self._animation.valueChanged.connect(self._move)

    @property
    def active(self) -> bool:
        return self._animation.state() == QVariantAnimation.State.Running

    def is_at(self, viewport: Viewport, stop: FlightStop) -> bool:
        """Whether the camera is at a stop, or on its way there."""
        centre, zoom = self._ends[1] if self.active else (viewport.centre, viewport.zoom)
        is_centred = math.dist(centre, stop.centre) * zoom < 1
        return is_centred and math.isclose(zoom, stop.zoom, rel_tol=0.01)

    def start(self, viewport: Viewport, stop: FlightStop) -> None:
        self.stop()
        self._viewport = viewport
        self._ends = FlightStop(viewport.centre, viewport.zoom), stop
        self._animation.start()

    def stop(self) -> None:
        """Leave the camera where it is. Whatever else moves the camera calls this first."""
        self._animation.stop()
        self._viewport = None
        self._halt()

    def _halt(self) -> None:
        if self.moving:
            self.moving = False
            self._on_halt()

    def _move(self, elapsed: float) -> None:
        if self._viewport is None:
            return
        start, end = self._ends
        eased = (1 - math.cos(math.pi * elapsed)) / 2
        zoom = start.zoom * (end.zoom / start.zoom) ** eased
        # Most of the way is covered at the lower power, so that tissue does not race past.
        zooms = abs(end.zoom / start.zoom - 1) > 1e-6
        share = (1 / zoom - 1 / start.zoom) / (1 / end.zoom - 1 / start.zoom) if zooms else eased
        x, y = (a + share * (b - a) for a, b in zip(start.centre, end.centre, strict=True))
        # Between two high powers, it rises until both ends are in view.
        apart = math.dist(start.centre, end.centre) / min(self._viewport.pane_size)
        rise = max(apart - 1 / min(start.zoom, end.zoom), 0) * 4 * share * (1 - share)
        self.moving |= elapsed < 1
        self._viewport.move_to((x, y), 1 / (1 / zoom + rise) if rise else zoom)
        if elapsed >= 1:
            self._halt()
