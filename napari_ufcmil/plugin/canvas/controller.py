"""The controller of napari's canvas: which slide, result and map it shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.utils.events import Event
from psygnal import Signal

from ...reports.wording.maps import MapKind
from ...results.result import Result
from ..common.tasks import TaskManager
from . import layers
from .flight import Flight
from .layers import ViewedSlide
from .map_choice import MapChoice
from .overviews import build_overviews
from .slow_open import open_layers
from .viewport import Viewport


class CanvasController:
    """Shows one slide at a time, and keeps its map in step with the user's choice and the zoom.

    It shows whatever result it is given. Its callers decide what the reader may see.
    """

    moved = Signal()  # the camera
    result_changed = Signal()  # the slide, its result or its taught result
    map_changed = Signal()  # any of those, the choice of map, or the level that the zoom asks for
    rescaling = Signal()  # the slide is about to get another scale
    layers_changed = Signal()  # napari itself has opened or closed a slide

    def __init__(self, viewer: ViewerModel, tasks: TaskManager) -> None:
        self.viewer, self._tasks = viewer, tasks
        self.viewport: Viewport | None = None
        self.choice = MapChoice()
        self.flight = Flight(tasks)
        self._switching = self._frozen = self._out_of_date = False
        self._result: Result | None = None
        self._taught: Result | None = None
        # Delayed, because napari may be in the middle of adding or removing several layers.
        self._layers_timer = tasks.timer(self.layers_changed.emit)
        self._thaw_timer = tasks.timer(self._update_maps)
        tasks.reopened.connect(lambda: self.layers_changed.emit())
        camera, dims = viewer.scene.camera.events, viewer.dims.events
        viewer.layers.events.inserted.connect(self._on_layer)
        viewer.layers.events.removed.connect(self._on_layer)
        camera.zoom.connect(self._on_zoom)
        modes = (dims.order, dims.ndisplay, viewer.canvas.grid.events.enabled)
        for event in (camera.center, camera.orientation, *modes):
            event.connect(self._on_move)

    @property
    def viewed(self) -> ViewedSlide | None:
        return self.viewport.viewed if self.viewport else None

    @property
    def result(self) -> Result | None:
        """The result on screen. It may be provisional, or only what the reader has taught."""
        return self.viewed.result if self.viewed else None

    @property
    def taught(self) -> Result | None:
        return self.viewed.taught if self.viewed else None

    @property
    def model_result(self) -> Result | None:
        """The result on screen, unless it is only what the reader has taught."""
        return None if self.result is self.taught else self.result

    def show_slide(self, slide: Path | ViewedSlide | None, mpp: float | None = None) -> None:
        """Show a file at a scale in µm/px, a slide that already has a layer, or nothing."""
        self.flight.stop()
        self.viewport, self._switching = None, True
        self._set_choice(hidden=False)
        self._result = self._taught = None
        self._layers_timer.cancel()
        try:
            layers.show_only_slide(self.viewer, None if isinstance(slide, Path) else slide)
            if isinstance(slide, Path):
                added = open_layers(slide, mpp)
                layers.add_layers(self.viewer, added)
                build_overviews(self.viewer, added)
            for viewed, layer in layers.open_slides(self.viewer).items():
                layers.select_none(self.viewer)
                viewed.choice, viewed.result = self.choice, None
                self.viewport = Viewport(self.viewer, layer, viewed)
                self.viewport.fit()
        finally:
            self._switching = False
            self.viewer.canvas.overlays.scale_bar.visible = self.viewport is not None
            self._announce_result()

    def has_scale(self, mpp: float | None) -> bool:
        """Whether the slide is already shown as it would be at that scale. None is the file's."""
        slide = self.viewed.slide if self.viewed else None
        return slide is not None and slide.with_mpp(mpp).scale.mpp == slide.scale.mpp

    def show_scale(self, mpp: float | None) -> None:
        if self.viewport and self._layers_are_ours and not self.has_scale(mpp):
            self.rescaling.emit()
            self._result = self._taught = None
            layers.set_scale(self.viewer, self.viewport.viewed, mpp)
            self.viewport.fit()
            self._announce_result()

    def show_result(self, result: Result | None) -> None:
        self._result = result
        self._update_maps()

    def show_taught(self, taught: Result | None, choose: bool = False) -> None:
        """Add or remove the taught map. With `choose`, it becomes the map on screen."""
        if taught and choose:
            self._set_choice(kind=MapKind.TAUGHT)
        if taught is not self._taught:
            self._taught = taught
            self._update_maps()

    def freeze_maps(self, frozen: bool) -> None:
        """Postpone new maps during a stroke, which napari would end if a layer were added."""
        self._frozen = frozen
        if self._out_of_date and not frozen:
            self._thaw_timer.start()

    def choose_map(self, **changes: Any) -> None:
        """Change these fields of the `MapChoice`."""
        with self._keeping_view():
            self._set_choice(**changes)
        self._show_chosen_map()
        self.map_changed.emit()

    @property
    def _layers_are_ours(self) -> bool:
        """Whether the layers match `viewport`: nobody is opening or closing a slide."""
        return not (self._switching or self._layers_timer.pending)

    @contextmanager
    def _keeping_view(self) -> Iterator[None]:
        """Keep the same tissue in view, at another magnification, while panes come or go."""
        viewport = self.viewport
        before = viewport.pane_size[0] if viewport else 0
        yield
        if viewport and viewport.pane_size[0] != before:
            viewport.move_to(zoom=viewport.zoom * viewport.pane_size[0] / before)

    def _set_choice(self, **changes: Any) -> None:
        self.choice = replace(self.choice, **changes)
        if self.viewed:
            self.viewed.choice = self.choice

    def _update_maps(self) -> None:
        self._out_of_date = self._frozen
        if self.viewed and self._layers_are_ours and not self._frozen:
            with self._keeping_view():
                if result := self._result or self._taught:
                    layers.set_maps(self.viewer, self.viewed, result, self._taught)
                else:
                    layers.remove_maps(self.viewer, self.viewed)
            self._announce_result()

    def _announce_result(self) -> None:
        self.result_changed.emit()
        self.map_changed.emit()

    def _show_chosen_map(self) -> bool:
        """Show the map that the choice and the zoom ask for. Returns whether it is another."""
        if not (self.viewed and self._layers_are_ours):
            return False
        before = self.viewed.shown_map
        layers.show_chosen_map(self.viewer, self.viewed)
        return self.viewed.shown_map is not before

    def _on_layer(self, event: Event) -> None:
        if not self._switching and layers.slide_in(event.value.metadata):
            self._layers_timer.start()

    def _on_zoom(self) -> None:
        if not self._tasks.closed and self._show_chosen_map():
            self.map_changed.emit()
        self._on_move()

    def _on_move(self) -> None:
        if not self._tasks.closed:  # napari's camera outlives the widgets that listen
            self.moved.emit()
