"""The controller of the guided tour: the open slide's regions in order, and a flight to each."""

from collections.abc import Iterator

import numpy as np
import shapely
from psygnal import Signal

from ...base.progress import Progress
from ...reports.drawing import region_picture
from ...results.regions import Ranking, Region, RegionKind, ranked_regions
from ...results.result import Result
from ...reviews.strokes import StrokeKind, area_of
from ...slide.decoder import Box
from ...slide.renderer import SlideRenderer
from ..canvas.controller import CanvasController
from ..canvas.flight import FlightStop
from ..canvas.layers import ViewedSlide
from ..canvas.viewport import Point, Viewport
from ..common.tasks import TaskManager
from ..review.drawing import DrawingController
from ..review.editor import ReviewEditor
from ..worklist.controller import WorklistController

# Regions are listed this many at a time, since a slide can have thousands.
PAGE = 40
_PICTURE_PX = 144


def flight_stops(region: Region, viewport: Viewport) -> list[FlightStop]:
    """The stops of a flight to a region: all of it, then its top patch at each finer level."""
    result, whole = viewport.viewed.result, viewport.zoom_to_fit(region.square)
    if result is None:
        return [FlightStop(_centre(region.square), whole)]
    zooms = [result.slide.mpp / level.mpp for level in result.tree]
    path = [FlightStop(_centre(box), zoom) for box, zoom in zip(region.path, zooms, strict=False)]
    return [FlightStop(_centre(region.square), min(whole, zooms[0])), *(path[1:] or path)]


class TourController:
    """Ranks the regions of the result on screen, and takes the reader to them.

    Attributes:
        regions: The ranked regions listed so far, then others that the reader has decided on.
        pictures: The `[height, width, 3]` picture of each region by its key, once it is drawn.
        has_more: Whether `list_more` would add regions.
    """

    changed = Signal()
    picture_added = Signal()

    def __init__(
        self,
        worklist: WorklistController,
        editor: ReviewEditor,
        drawing: DrawingController,
        canvas: CanvasController,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._editor = worklist, editor
        self._drawing, self._canvas = drawing, canvas
        self._runner = tasks.runner()
        self._ranked_for: tuple[ViewedSlide | None, Result | None] = (None, None)
        self._limit = PAGE
        self.ranking = Ranking.SUSPICION
        self.regions: list[Region] = []
        self.pictures: dict[str, np.ndarray] = {}
        self.current: Region | None = None
        self.has_more = False
        canvas.result_changed.connect(self._follow_result)
        tasks.reopened.connect(self._follow_result)
        worklist.slide_closing.connect(self._clear)

    def rank_by(self, ranking: Ranking) -> None:
        self.ranking, self._limit = ranking, PAGE
        self._rank()

    def list_more(self) -> None:
        if self.has_more:
            self._limit += PAGE
            self._rank()

    def step(self, places: int) -> None:
        """Visit the region so many places after the current one. The list wraps around."""
        if self.current in self.regions[self._limit - 1 :]:
            self.list_more()
        if self.current in self.regions:
            self.visit((self.regions.index(self.current) + places) % len(self.regions))
        elif self.regions:
            self.visit(0 if places > 0 else -1)

    def visit(self, index: int) -> None:
        if viewport := self._canvas.viewport:
            self.current = self.regions[index]
            self.changed.emit()
            self._canvas.flight.start(viewport, flight_stops(self.current, viewport))

    def decide(self, confirmed: bool) -> None:
        """Confirm or reject the current region. The same decision again clears it."""
        if region := self.current:
            same = self._worklist.review.regions.get(region.wkt) == confirmed
            self._editor.edit(lambda each: each.deciding(region.wkt, None if same else confirmed))

    def redraw(self) -> None:
        """Show the whole of the current region, for the reader to outline the lesion in it."""
        if (region := self.current) and (viewport := self._canvas.viewport):
            self._canvas.flight.stop()
            viewport.move_to(_centre(region.square), viewport.zoom_to_fit(region.square))
            self._drawing.redraw(region)

    def _clear(self) -> None:
        self._runner.cancel()
        self._ranked_for = (None, None)
        self.regions, self.pictures, self.current = [], {}, None
        self._limit, self.has_more = PAGE, False
        self.changed.emit()

    def _follow_result(self) -> None:
        if (self._canvas.viewed, self._canvas.result) != self._ranked_for:
            self._rank()

    def _rank(self) -> None:
        if (viewed := self._canvas.viewed) is None:
            return
        result, review = viewed.result, self._worklist.review
        self._ranked_for = (viewed, result)
        ranked = ranked_regions(result, self.ranking, self._limit + 1) if result else []
        ranked, self.has_more = ranked[: self._limit], len(ranked) > self._limit
        if result and result is viewed.taught:
            # What the reader has outlined is skipped, except for places, which the verdict counts.
            outlined = area_of(review.all_strokes, *StrokeKind)
            ranked = [
                region
                for region in ranked
                if region.kind == RegionKind.PLACE
                or not shapely.contains_xy(outlined, *_centre(region.path[-1]))
            ]
        # A decision outlasts the result that proposed its region, and can still be changed.
        keys = {region.key for region in ranked}
        self.regions = ranked + [each for each in review.decided_regions() if each.key not in keys]
        by_key = {region.key: region for region in self.regions}
        self.current = by_key.get(self.current.key) if self.current else None
        self.pictures = {key: picture for key, picture in self.pictures.items() if key in by_key}
        if missing := [region for region in self.regions if region.key not in self.pictures]:
            self._draw_pictures(SlideRenderer(viewed.slide, viewed.overview), missing)
        self.changed.emit()

    def _draw_pictures(self, renderer: SlideRenderer, regions: list[Region]) -> None:
        def work(progress: Progress) -> Iterator[dict[str, np.ndarray]]:
            for region in regions:
                progress("Drawing regions", 0, 0)
                yield {region.key: region_picture(renderer, region, _PICTURE_PX, progress)}

        def keep(drawn: dict[str, np.ndarray]) -> None:
            self.pictures |= drawn
            self.picture_added.emit()

        self._runner.start(work, keep)


def _centre(box: Box) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
