"""An animated move of the camera through several stops."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from qtpy.QtCore import QObject, QVariantAnimation

from .viewport import Point, Viewport

_MOVE_MS, _PAUSE_MS = 400, 700


class FlightStop(NamedTuple):
    """A centre in base pixels, and a zoom in screen pixels per base pixel."""

    centre: Point
    zoom: float


class Flight:
    """Moves the camera from stop to stop, and pauses at each. `on_halt` is called whenever it does.

    Attributes:
        moving: Whether it is between two stops.
    """

    def __init__(self, parent: QObject, on_halt: Callable[[], object]) -> None:
        self._on_halt, self.moving = on_halt, False
        self._viewport: Viewport | None = None
        self._stops: list[FlightStop] = []
        self._animation = QVariantAnimation(parent, startValue=0.0)
        self._animation.valueChanged.connect(self._move)

    @property
    def active(self) -> bool:
        return self._animation.state() == QVariantAnimation.State.Running

    @property
    def approaching(self) -> bool:
        """Whether it has yet to reach its first stop."""
        return self.active and self._animation.currentTime() < _MOVE_MS

    def start(self, viewport: Viewport, stops: Sequence[FlightStop]) -> None:
        self.stop()
        duration = len(stops) * (_MOVE_MS + _PAUSE_MS) - _PAUSE_MS
        self._animation.setEndValue(float(duration))
        self._animation.setDuration(duration)
        self._viewport = viewport
        self._stops = [FlightStop(viewport.centre, viewport.zoom), *stops]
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

    def _move(self, elapsed_ms: float) -> None:
        if self._viewport is None:
            return
        leg, within = divmod(elapsed_ms, _MOVE_MS + _PAUSE_MS)
        start, end = self._stops[int(leg) : int(leg) + 2]
        eased = (1 - math.cos(math.pi * min(within / _MOVE_MS, 1))) / 2
        zoom = start.zoom * (end.zoom / start.zoom) ** eased
        # Most of the way is covered at the lower power, so that tissue does not race past.
        zooms = abs(end.zoom / start.zoom - 1) > 1e-6
        share = (1 / zoom - 1 / start.zoom) / (1 / end.zoom - 1 / start.zoom) if zooms else eased
        x, y = (a + share * (b - a) for a, b in zip(start.centre, end.centre, strict=True))
        # Between two high powers, it rises until both ends are in view.
        apart = math.dist(start.centre, end.centre) / min(self._viewport.pane_size)
        rise = max(apart - 1 / min(start.zoom, end.zoom), 0) * 4 * share * (1 - share)
        self.moving |= within < _MOVE_MS
        self._viewport.move_to((x, y), 1 / (1 / zoom + rise) if rise else zoom)
        if within >= _MOVE_MS:
            self._halt()
