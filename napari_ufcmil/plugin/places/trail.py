"""The controller of the trail: where the reader has looked, and what is left to look at."""

import math
from collections.abc import Iterator

import numpy as np
from psygnal import Signal

from ...base.progress import Progress
from ...base.units import POWER_AT_1_MPP
from ...results.result import Result
from ...reviews.trail import Field, adds_to
from ...slide.renderer import SlideRenderer
from ...slide.slide import WholeSlide
from ...worklist.unseen import (
    Target,
    dense_targets,
    describe_unseen,
    next_field,
    node_target,
    place_targets,
    tissue_targets,
    unassessed_targets,
    unseen,
)
from ...worklist.views import SlideView
from ..canvas.camera import CameraController
from ..canvas.controller import CanvasController
from ..canvas.flight import FlightStop
from ..common.keys import with_key
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController
from .tour import TourController

# A field counts once it has stayed on screen for this long, or has drifted only by this share.
_GLANCE_MS, _DRIFT_SHARE = 300, 0.25
# Each save makes every window on the folder look at its reviews again.
_SAVE_MS = 30_000
# A large area is shown field by field at this power, in the part that no tool or legend covers.
_SWEEP_POWER, _CLEAR_SHARE = 5, 0.85
_ALL_SEEN = "You have looked at every place, node, dense area and unassessed area here."


class TrailController:
    """Records the fields on which the reader pauses, with the reader's review of the open slide."""

    changed = Signal()

    def __init__(
        self,
        worklist: WorklistController,
        canvas: CanvasController,
        camera: CameraController,
        tour: TourController,
        nodes: NodeController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._messages, self._nodes = messages, nodes
        self._unseen_nodes: tuple[object, set[int]] = None, set()
        self._worklist, self._canvas, self._camera, self._tour = worklist, canvas, camera, tour
        self._runner = tasks.runner(self.changed.emit)
        self._saving = tasks.timer(self._save, _SAVE_MS)
        self._unsaved: list[Field] = []
        self._unsaved_for: tuple[SlideView, int | None] | None = None
        self._was_sent = False  # by `show_unseen`, to the field on screen
        self._clear()
        tasks.repeat(self._glance, _GLANCE_MS)
        tasks.reopened.connect(self._find_targets)
        worklist.syncing.connect(self._save)
        worklist.slide_closing.connect(self._clear)
        canvas.result_changed.connect(self._find_targets)
        tour.finished.connect(self._say_what_is_left)
        tour.changed.connect(self.changed.emit)

    @property
    def fields(self) -> tuple[Field, ...]:
        slide = self._worklist.current
        return (*slide.trail, *self._unsaved) if slide else ()

    @property
    def busy(self) -> bool:
        """Whether what there is to look at is still being found."""
        return any(e.busy for e in (self._runner, self._tour, self._nodes, self._worklist))

    @property
    def unseen_nodes(self) -> set[int]:
        """The numbers of the open slide's nodes that the reader has not looked at all over."""
        viewed, nodes = self._canvas.viewed, self._nodes.nodes
        mpp = viewed.slide.scale.mpp if viewed else None
        if (key := (nodes, self.fields, mpp)) != self._unseen_nodes[0]:
            left = {e.number for e in nodes if unseen([node_target(e)], self.fields, mpp)}
            self._unseen_nodes = key, left
        return self._unseen_nodes[1]

    def unseen(self) -> list[Target]:
        """The places, nodes, dense areas and unassessed areas that the reader has not looked at."""
        viewed = self._canvas.viewed
        if viewed is None:
            return []
        tissue = tissue_targets(self._nodes.nodes, self._dense or ())
        targets = [*place_targets(self._tour.places), *tissue, *self._unassessed]
        return unseen(targets, self.fields, viewed.slide.scale.mpp)

    def show_unseen(self) -> None:
        """Fly to the next field that has something left to look at, or say that there is none."""
        viewport = self._canvas.viewport
        if viewport is None or self.busy or self._canvas.flight.active:
            return
        if self._was_sent and not self._canvas.is_sharp:
            return
        if self._was_sent:  # a quick reader may ask again before the field has counted
            self._record(viewport.field())
        if not ((targets := self.unseen()) and viewport.viewed.slide.scale.mpp):
            self._messages.mention(describe_unseen(targets) or _ALL_SEEN)
            return
        target, zoom = targets[0], viewport.viewed.slide.mpp * _SWEEP_POWER / POWER_AT_1_MPP
        stop = self._camera.stop_at(target.box)
        if stop.zoom < zoom:
            turn = viewport.to_screen()[:2, :2] / viewport.zoom
            width, height = np.multiply(viewport.pane_size, _CLEAR_SHARE / zoom)
            x, y = (next_field(target.points @ turn.T, (width, height)) @ turn).tolist()
            stop = FlightStop((x, y), zoom)
        self._canvas.flight.start(viewport, stop)
        self._was_sent = True
        self._messages.mention(
            describe_unseen(targets), (with_key("Next", "next_unseen"), self.show_unseen)
        )

    def show_unseen_on(self, slide: SlideView) -> None:
        """Open a slide, and `show_unseen` once that is known."""
        self._worklist.select(slide.id)
        self._is_asked = True

    def _say_what_is_left(self) -> None:
        left = describe_unseen(self.unseen())
        offers = [(with_key("Show me", "next_unseen"), self.show_unseen)] * bool(left)
        self._messages.mention(f"All places are done. {left}".strip(), *offers)

    def _clear(self) -> None:
        self._runner.cancel()
        self._found_in: tuple[WholeSlide | None, Result | None] = (None, None)
        self._dense: list[Target] | None = None
        self._unassessed: list[Target] = []
        self._last: Field | None = None
        self._judged: Field | None = None
        self._was_sent = self._is_asked = False

    def _find_targets(self) -> None:
        viewed, result = self._canvas.viewed, self._canvas.model_result
        result = result if result and result.complete else None
        if viewed is None or (viewed.slide, result) == self._found_in:
            return
        slide, renderer = viewed.slide, SlideRenderer(viewed.slide, viewed.overview)
        known = self._dense if slide is self._found_in[0] else None
        self._found_in, self._dense, self._unassessed = (slide, result), known, []

        def work(progress: Progress) -> Iterator[tuple[list[Target], list[Target]]]:
            dense = dense_targets(slide, renderer, progress) if known is None else known
            yield dense, unassessed_targets(slide, renderer, result, progress) if result else []

        self._runner.start(work, self._keep_targets)

    def _keep_targets(self, found: tuple[list[Target], list[Target]]) -> None:
        self._dense, self._unassessed = found

    def _glance(self) -> None:
        viewport, slide = self._canvas.viewport, self._worklist.current
        if not (viewport and viewport.is_2d and slide) or self._canvas.flight.active:
            self._last = None
            return
        if self._is_asked and not self.busy:
            self._is_asked = False
            self.show_unseen()
        last, field, mpp = self._last, viewport.field(), viewport.viewed.slide.scale.mpp
        self._last = field
        if not (mpp and last) or field == self._judged or last.power(mpp) < field.power(mpp):
            return
        if self._canvas.is_sharp and math.dist(last[:2], field[:2]) <= _DRIFT_SHARE * min(
            field.width, field.height
        ):
            self._judged, self._was_sent = field, False
            self._record(field)

    def _record(self, field: Field) -> None:
        viewed, slide = self._canvas.viewed, self._worklist.current
        if (
            viewed
            and slide
            and viewed.slide.scale.mpp
            and adds_to(field, self.fields, viewed.slide.mpp)
        ):
            self._unsaved.append(field)
            self._unsaved_for = (slide, slide.review_id)
            self._saving.start()
            self.changed.emit()

    def _save(self) -> None:
        fields, self._unsaved = self._unsaved, []
        # If the file was replaced meanwhile, the fields are not of the scan that it has now.
        if self._unsaved_for and self._unsaved_for[0].review_id == self._unsaved_for[1]:
            self._unsaved_for[0].extend_trail(fields)
