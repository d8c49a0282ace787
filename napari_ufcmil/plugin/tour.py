"""The guided tour: the open slide's regions in order, and the flight to each."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely
from qtpy.QtCore import QObject, QVariantAnimation, Signal

from ..base.progress import Progress
from ..reports.drawing import region_picture
from ..results.regions import PLACE, Ranking, Region, ranked_regions
from ..results.result import Result
from ..reviews.strokes import Kind, area_of
from ..slide.pictures import Pictures
from ..slide.source import Box
from .canvas.view import Point, View
from .drawing import Drawing
from .job import Lane
from .layers import ViewedSlide
from .session import Session

# Regions are outlined and pictured so many at a time, since a slide can have thousands.
PAGE = 40
_PICTURE_PX = 144
_MOVE_MS, _REST_MS = 350, 450


class Stop(NamedTuple):
    centre: Point
    zoom: float


def stops_to(region: Region, view: View) -> list[Stop]:
    """A flight's stops: the whole region, then its top patch at each finer level."""
    result, whole = view.viewed.result, view.zoom_to_hold(region.square)
    if result is None:
        return [Stop(_middle(region.square), whole)]
    zooms = [result.slide.mpp / level.mpp for level in result.tree]
    path = [Stop(_middle(box), zoom) for box, zoom in zip(region.path, zooms, strict=False)]
    return [Stop(_middle(region.square), min(whole, zooms[0])), *(path[1:] or path)]


class Tour(QObject):
    changed = Signal()
    pictured = Signal()

    def __init__(self, session: Session, drawing: Drawing) -> None:
        super().__init__()
        self._session, self._drawing = session, drawing
        self._ranked_for: tuple[ViewedSlide | None, Result | None] = (None, None)
        self._lane = Lane()
        self._stops: list[Stop] = []
        self._flight = QVariantAnimation(self)
        self._flight.valueChanged.connect(self._fly)
        self.ranking = Ranking.SUSPICION
        self.regions: list[Region] = []
        self.pictures: dict[str, np.ndarray] = {}
        self.current: Region | None = None
        self._listed, self.has_more = PAGE, False
        session.map_changed.connect(self._follow_result)
        session.leaving.connect(self._leave)

    @property
    def flying(self) -> bool:
        return self._flight.state() == QVariantAnimation.State.Running

    def rank_by(self, ranking: Ranking) -> None:
        self.ranking, self._listed = ranking, PAGE
        self._rank()

    def list_more(self) -> None:
        if self.has_more:
            self._listed += PAGE
            self._rank()

    def step(self, places: int) -> None:
        if self.current in self.regions[self._listed - 1 :]:
            self.list_more()
        if self.current in self.regions:
            self.visit((self.regions.index(self.current) + places) % len(self.regions))
        elif self.regions:
            self.visit(0 if places > 0 else -1)

    def visit(self, index: int) -> None:
        view, region = self._session.view, self.regions[index]
        if view is None:
            return
        self.land()
        self.current = region
        self.changed.emit()
        stops = [Stop(view.centre, view.zoom), *stops_to(region, view)]
        duration = (len(stops) - 1) * (_MOVE_MS + _REST_MS) - _REST_MS
        self._flight.setStartValue(0.0)
        self._flight.setEndValue(float(duration))
        self._flight.setDuration(duration)
        self._stops = stops
        self._flight.start()

    def land(self) -> None:
        """End the flight where it is: the user has taken over."""
        self._flight.stop()
        self._stops = []

    def decide(self, confirmed: bool) -> None:
        """Confirm or reject the current region. The same decision again takes it back."""
        region, entry = self.current, self._session.entry
        if region and entry:
            decision = None if entry.review.regions.get(region.wkt) == confirmed else confirmed
            self._drawing.decide(region, decision)

    def redraw(self) -> None:
        """Show the whole of the current region, for the reader to outline the lesion herself."""
        if (region := self.current) and (view := self._session.view):
            self.land()
            view.go(_middle(region.square), view.zoom_to_hold(region.square))
            self._drawing.redraw(region)

    def _leave(self) -> None:
        self.land()
        self._lane.stop()
        self._ranked_for = (None, None)
        self.regions, self.pictures, self.current = [], {}, None
        self._listed, self.has_more = PAGE, False
        self.changed.emit()

    def _follow_result(self) -> None:
        if (self._session.viewed, self._session.result) != self._ranked_for:
            self._rank()

    def _rank(self) -> None:
        viewed, entry = self._session.viewed, self._session.entry
        if viewed is None or entry is None:
            return
        result = viewed.result
        self._ranked_for = (viewed, result)
        ranked = ranked_regions(result, self.ranking, self._listed + 1) if result else []
        ranked, self.has_more = ranked[: self._listed], len(ranked) > self._listed
        if result and result is viewed.taught:
            # What she has marked herself is skipped, except for places, which the headline counts.
            known = area_of(entry.review.all_strokes, *Kind)
            ranked = [
                region
                for region in ranked
                if region.kind == PLACE or not shapely.contains_xy(known, *_middle(region.path[-1]))
            ]
        # A decision outlasts the run and the α that proposed its region, and can be taken back.
        keys = {region.key for region in ranked}
        earlier = [region for region in entry.review.decided_regions() if region.key not in keys]
        self.regions = ranked + earlier
        at = self.current.key if self.current else None
        self.current = next((region for region in self.regions if region.key == at), None)
        self.pictures = {
            r.key: self.pictures[r.key] for r in self.regions if r.key in self.pictures
        }
        pictures = Pictures(viewed.slide, viewed.overview)
        missing = [region for region in self.regions if region.key not in self.pictures]

        def draw(progress: Progress) -> Iterator[tuple[str, np.ndarray]]:
            for region in missing:
                progress("Drawing regions", 0, 0)
                yield region.key, region_picture(pictures, region, _PICTURE_PX, progress)

        if missing:
            self._lane.start(draw, self._keep_picture)
        self.changed.emit()

    def _keep_picture(self, drawn: tuple[str, np.ndarray]) -> None:
        self.pictures[drawn[0]] = drawn[1]
        self.pictured.emit()

    def _fly(self, elapsed_ms: float) -> None:
        view = self._session.view
        if view is None or not self._stops:
            return
        leg, within = divmod(elapsed_ms, _MOVE_MS + _REST_MS)
        start, end = self._stops[int(leg) : int(leg) + 2]
        eased = (1 - math.cos(math.pi * min(within / _MOVE_MS, 1))) / 2
        zoom = start.zoom * (end.zoom / start.zoom) ** eased
        # Most of the way is covered at the lower power, so that tissue does not race past.
        closer = abs(end.zoom / start.zoom - 1) > 1e-6
        share = (1 / zoom - 1 / start.zoom) / (1 / end.zoom - 1 / start.zoom) if closer else eased
        x, y = (a + share * (b - a) for a, b in zip(start.centre, end.centre, strict=True))
        view.go((x, y), zoom)


def _middle(box: Box) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
