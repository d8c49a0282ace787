"""The controller of napari's canvas: which slide, result and map it shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.utils.events import Event
from psygnal import Signal

from ...results.result import Result
from ...reviews.marks.strokes import Stroke
from ..common.tasks import TaskManager
from . import layers
from .flight import Flight
from .layers import ViewedSlide
from .map_choice import MapChoice
from .overviews import build_overviews
from .slide_maps import SlideMaps
from .slow_open import SlideReadAhead, open_layers
from .view import View
from .viewport import Viewport


class CanvasController:
    """Shows one slide at a time, and keeps its map in step with the user's choice and the zoom.

    It shows whatever result it is given. Its callers decide what the reader may see.
    """

    moved = Signal()  # the camera
    result_changed = Signal()  # the slide, its result or its taught result
    map_changed = Signal()  # the maps, the choice among them, or the level that the zoom asks for
    status_changed = Signal()
    layers_changed = Signal()  # napari itself has opened or closed a slide

    def __init__(self, viewer: ViewerModel, tasks: TaskManager) -> None:
        self.viewer, self._tasks = viewer, tasks
        self.viewport: Viewport | None = None
        self.choice = MapChoice()
        self.flight = Flight(tasks, self._on_zoom)
        self.status = ""  # how far the slide's overview is built, while that is grey
        self.taught_corrects = False  # whether teaching started from the result on screen
        self.shows_last_slide = False  # while napari is still reading the next one's first view
        self._switching = self._maps_are_stale = False
        self._result: Result | None = None
        self._taught: Result | None = None
        self._marks: tuple[Stroke, ...] = ()
        self.read_ahead = SlideReadAhead(tasks)
        self._painter = tasks.runner(self._make_maps)
        # Delayed, because napari may be in the middle of adding or removing several layers.
        self._layers_timer = tasks.timer(self.layers_changed.emit)
        tasks.reopened.connect(lambda: self.layers_changed.emit())
        camera, dims = viewer.scene.camera.events, viewer.dims.events
        viewer.layers.events.inserted.connect(self._on_layer)
        viewer.layers.events.removed.connect(self._on_layer)
        tasks.reopened.connect(self._update_maps)
        viewer.canvas.events.size.connect(self._on_resize)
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
        return self._taught

    @property
    def model_result(self) -> Result | None:
        """The result on screen, unless it is only what the reader has taught."""
        return None if self.result is self.taught else self.result

    @property
    def maps(self) -> SlideMaps | None:
        return self.viewed.maps if self.viewed else None

    @property
    def is_sharp(self) -> bool:
        """Whether the view has been read from the slide, and is no coarser stand-in or grey."""
        viewport = self.viewport
        return bool(viewport and viewport.layer.loaded and not (self.status or viewport.covered))

    @property
    def busy(self) -> bool:
        """Whether new maps are being made."""
        return self._painter.busy

    def show_slide(
        self,
        slide: Path | ViewedSlide | None,
        mpp: float | None = None,
        view: View | None = None,
        stamp: str | None = None,
    ) -> None:
        """Show a file at a scale in µm/px, a slide that already has a layer, or nothing.

        With a file's `slide_stamp`, it need not be opened if it was read ahead.
        """
        self.flight.stop()
        self.viewport, self._switching = None, True
        self._set_choice(hidden=False)
        self._forget_results()
        self._marks, self.status = (), ""
        self._layers_timer.cancel()
        try:
            if isinstance(slide, Path):
                self._open(slide, mpp, stamp)
            else:
                layers.show_only_slide(self.viewer, slide)
            for viewed, layer in layers.open_slides(self.viewer).items():
                layers.select_none(self.viewer)
                layers.remove_maps(self.viewer, viewed)
                viewed.choice = self.choice
                viewport = Viewport(self.viewer, layer, viewed)
                viewport.restore(view or View())
                self.viewport, self.shows_last_slide = viewport, not layer.loaded
                layer.events.set_data.connect(self._on_loaded)
        finally:
            self._switching = False
            self.viewer.canvas.overlays.scale_bar.visible = self.viewport is not None
            self._announce_result()
            self._on_move()

    def has_scale(self, mpp: float | None) -> bool:
        """Whether the slide is already shown as it would be at that scale. None is the file's."""
        slide = self.viewed.slide if self.viewed else None
        return slide is not None and slide.with_mpp(mpp).scale.mpp == slide.scale.mpp

    def show_scale(self, mpp: float | None) -> None:
        if self.viewport and self._layers_are_ours and not self.has_scale(mpp):
            view = self.viewport.view
            self._forget_results()
            layers.set_scale(self.viewer, self.viewport.viewed, mpp)
            self.viewport.restore(view)
            self._announce_result()

    def show_result(self, result: Result | None) -> None:
        self._result = result
        self._update_maps()

    def show_taught(self, taught: Result | None, corrects: bool = False) -> None:
        """Show what teaching makes of the slide, or nothing. It `corrects` the result on screen."""
        if taught is not self._taught:
            self._taught, self.taught_corrects = taught, corrects
            self._update_maps()

    def show_marks(self, marks: tuple[Stroke, ...]) -> None:
        """Take the reader's outlines and decisions, within which the model's doubt is settled."""
        if marks != self._marks:
            self._marks, self._maps_are_stale = marks, True
            self._make_maps()

    def choose_map(self, **changes: Any) -> None:
        """Change these fields of the `MapChoice`."""
        with self._keeping_view():
            self._set_choice(**changes)
        self._show_chosen_map()
        self.map_changed.emit()

    def share_canvas(self, half: int | None, covered: bool = False) -> None:
        """Give another slide one half of the canvas, or all of it. See `Viewport`."""
        if (viewport := self.viewport) and (half, covered) != (viewport.half, viewport.covered):
            centre, fitted = viewport.centre, viewport.is_fitted
            viewport.half, viewport.covered = half, covered
            viewport.fit() if fitted else viewport.move_to(centre)
            self.map_changed.emit()

    @property
    def _layers_are_ours(self) -> bool:
        """Whether the layers match `viewport`: nobody is opening or closing a slide."""
        return not (self._switching or self._layers_timer.pending)

    @contextmanager
    def _keeping_view(self) -> Iterator[None]:
        """Keep the same tissue in view, at another magnification, while panes come or go."""
        viewport = self.viewport
        if viewport is None:
            yield
            return
        grid, width, centre = viewport.pane_grid, viewport.pane_size[0], viewport.centre
        fitted = viewport.is_fitted
        yield
        if viewport.pane_grid != grid:
            zoom = viewport.zoom * viewport.pane_size[0] / width
            viewport.fit() if fitted else viewport.move_to(centre, zoom)

    def _open(self, path: Path, mpp: float | None, stamp: str | None) -> None:
        try:
            opened = self.read_ahead.take(path, mpp, stamp) or open_layers(path, mpp)
        except BaseException:  # the last slide must not pass for this one
            layers.show_only_slide(self.viewer, None)
            raise
        layers.replace_slide(self.viewer, opened)
        build_overviews(self.viewer, opened, self._say)

    def _say(self, status: str) -> None:
        self.status = status
        if not self._tasks.closed:
            self.status_changed.emit()

    def _on_loaded(self) -> None:
        if self.viewport and self.viewport.layer.loaded and self.shows_last_slide:
            self.shows_last_slide = False
            self._on_move()

    def _forget_results(self) -> None:
        self._result = self._taught = None
        self._painter.cancel()

    def _set_choice(self, **changes: Any) -> None:
        self.choice = replace(self.choice, **changes)
        if self.viewed:
            self.viewed.choice = self.choice

    def _update_maps(self) -> None:
        if not (self.viewed and self._layers_are_ours):
            return
        result, self._maps_are_stale = self._result or self._taught, True
        # Only a finer result by the same model may leave the last maps up until its own are made.
        before = self.viewed.result
        if not (result and before and result.model == before.model):
            self._painter.cancel()
            with self._keeping_view():
                layers.remove_maps(self.viewer, self.viewed)
        self.viewed.result = result
        self._make_maps()
        self._announce_result()

    def _make_maps(self) -> None:
        """Start on new maps. Results can come faster than that, so a start is never cancelled."""
        if self._maps_are_stale and not self._painter.busy and (result := self.result):
            self._maps_are_stale = False
            inputs = (result, self._taught, self.taught_corrects, self._marks)
            self._painter.start(lambda _: [SlideMaps.of(*inputs)], self._show_maps)

    def _show_maps(self, maps: SlideMaps) -> None:
        if self.viewed:
            with self._keeping_view():
                self.viewed.maps = maps
            self._show_chosen_map()
            self.map_changed.emit()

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

    def _on_resize(self) -> None:
        if self.viewport and self.viewport.is_fitted and not self._tasks.closed:
            self.viewport.fit()

    def _on_zoom(self) -> None:
        # A flight passes through several levels, and each change of the layer would cost a frame.
        if not (self._tasks.closed or self.flight.moving) and self._show_chosen_map():
            self.map_changed.emit()
        self._on_move()

    def _on_move(self) -> None:
        if not self._tasks.closed:  # napari's camera outlives the widgets that listen
            self.moved.emit()
