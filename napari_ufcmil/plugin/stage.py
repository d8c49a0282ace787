"""The one slide on napari's canvas, with its map: put there, kept up with the zoom, taken off."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from napari.components import ViewerModel
from napari.utils.events import Event, EventEmitter
from qtpy.QtCore import QObject, QTimer, Signal

from ..results.result import Result
from . import layers
from .canvas.view import View
from .layers import LayerData, ViewedSlide
from .map_choice import MapChoice
from .overviews import build_overviews
from .reader import read_layers
from .stalls import patiently


class Stage(QObject):
    moved = Signal()
    map_changed = Signal()
    disturbed = Signal()  # napari itself has opened or closed a slide
    rescaling = Signal()
    caught_up = Signal()  # with the maps that were held back

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = viewer
        self.choice = MapChoice()
        self.view: View | None = None
        self._changing = self._held = self._behind = False
        self._result: Result | None = None
        self._taught: Result | None = None
        # Later, because napari may be in the middle of adding or removing several layers.
        self._disturbance = QTimer(self, singleShot=True, interval=0, timeout=self.disturbed)
        self._catching_up = QTimer(self, singleShot=True, interval=0, timeout=self._catch_up)
        for event, slot in self._events():
            event.connect(slot)

    @property
    def _settled(self) -> bool:
        return not (self._changing or self._disturbance.isActive())

    def show(self, slide: Path | ViewedSlide | None, mpp: float | None = None) -> None:
        """Show a file, a slide whose layer is already there, or nothing."""
        self.view, self.choice.hidden, self._changing = None, False, True
        self._result = self._taught = None
        self._disturbance.stop()
        try:
            layers.show_only_slide(self.viewer, None if isinstance(slide, Path) else slide)
            if isinstance(slide, Path):
                added = patiently(slide, partial(_ready_layers, slide, mpp))
                layers.add_layers(self.viewer, added)
                build_overviews(self.viewer, added)
            for viewed, layer in layers.open_slides(self.viewer).items():
                layers.select_none(self.viewer)
                viewed.choice, viewed.result = self.choice, None
                self.view = View(self.viewer, layer, viewed)
                self.view.fit()
        finally:
            self._changing = False
            self.viewer.canvas.overlays.scale_bar.visible = self.view is not None

    def has_scale(self, mpp: float | None) -> bool:
        slide = self.view.viewed.slide if self.view else None
        return slide is not None and slide.with_mpp(mpp).scale.mpp == slide.scale.mpp

    def show_scale(self, mpp: float | None) -> None:
        if self.view and self._settled and not self.has_scale(mpp):
            self.rescaling.emit()
            self._result = self._taught = None
            layers.set_scale(self.viewer, self.view.viewed, mpp)
            self.view.fit()

    def show_result(self, result: Result | None) -> None:
        self._result = result
        self._show_maps()

    def show_taught(self, taught: Result | None) -> None:
        if taught is not self._taught:
            self._taught = taught
            self._show_maps()

    def hold(self, held: bool) -> None:
        """Keep new maps back during a stroke, which napari would end if a layer were added."""
        self._held = held
        if self._behind and not held:
            self._catching_up.start()

    def choose_map(self, **choices: object) -> None:
        """Change these fields of the `MapChoice`."""
        with self._keeping_the_field():
            vars(self.choice).update(choices)
        self._follow_choice()
        self.map_changed.emit()

    def detach(self) -> None:
        self._disturbance.stop()
        for event, slot in self._events():
            event.disconnect(slot)

    def _events(self) -> list[tuple[EventEmitter, Callable[..., None]]]:
        stack, camera = self.viewer.layers.events, self.viewer.scene.camera.events
        moves = (camera.center, camera.orientation, self.viewer.dims.events.order)
        modes = (self.viewer.dims.events.ndisplay, self.viewer.canvas.grid.events.enabled)
        return [
            (stack.inserted, self._layers_changed),
            (stack.removed, self._layers_changed),
            (camera.zoom, self._zoomed),
            *((event, self._moved) for event in (*moves, *modes)),
        ]

    @contextmanager
    def _keeping_the_field(self) -> Iterator[None]:
        """Keep what is in view, at another magnification, while panes come or go."""
        view = self.view
        before = view.pane_size[0] if view else 0
        yield
        if view and view.pane_size[0] != before:
            view.go(zoom=view.zoom * view.pane_size[0] / before)

    def _catch_up(self) -> None:
        self._show_maps()
        self.caught_up.emit()

    def _show_maps(self) -> None:
        self._behind = self._held
        if self.view and self._settled and not self._held:
            with self._keeping_the_field():
                if result := self._result or self._taught:
                    layers.extend_maps(self.viewer, self.view.viewed, result, self._taught)
                else:
                    layers.remove_maps(self.viewer, self.view.viewed)
            self.map_changed.emit()

    def _follow_choice(self) -> bool:
        """Show the chosen map, and say whether that changed anything."""
        if not (self.view and self._settled):
            return False
        before = self.view.viewed.shown
        layers.follow_choice(self.viewer, self.view.viewed)
        return self.view.viewed.shown is not before

    def _layers_changed(self, event: Event) -> None:
        if not self._changing and layers.slide_in(event.value.metadata):
            self._disturbance.start()

    def _zoomed(self) -> None:
        if self._follow_choice():
            self.map_changed.emit()
        self._moved()

    def _moved(self) -> None:
        self.moved.emit()


def _ready_layers(path: Path, mpp: float | None) -> list[LayerData]:
    """A slide's layers with their coarsest level, which napari reads in the window's thread."""
    added = read_layers(path, mpp)
    np.asarray(added[0][0][-1])
    return added
