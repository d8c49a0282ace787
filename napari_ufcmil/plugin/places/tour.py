"""The controller of the open slide's places: their list, the flight to each, and the decision."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import shapely
from psygnal import Signal

from ...base.progress import Progress
from ...reports.wording.findings import describe_deposit
from ...results.proposals import propose_deposit
from ...results.regions import Region, RegionKind, lower_regions, place_regions, uncertain_regions
from ...results.result import Result
from ...results.taught import adopt_teaching
from ...reviews.marks.findings import OUTSIDE, Deposit
from ...reviews.marks.rulers import ruler_px
from ...reviews.marks.strokes import Stroke
from ...reviews.node_edits import changing_deposits
from ...reviews.trail import CORNERS
from ...worklist.checklist import Place, PlaceState, deciding, make_checklist, regions_to_visit
from ..canvas.camera import CameraController
from ..canvas.controller import CanvasController
from ..canvas.flight import FlightStop
from ..canvas.viewport import Viewport
from ..common.keys import with_key
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..review.drawing import DrawingController
from ..review.editor import ReviewEditor
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController
from .clusters import ClusterSearch

# Regions other than places are listed up to this many, since a slide can have thousands.
MOST_REGIONS = 500
_SETTLE_MS, _PROPOSED_AHEAD = 150, 24
# From this many µm per screen pixel on, the place in the middle of the view is the current one.
_FOLLOWING_MPP = 5
_MIDDLE_SHARE = 0.5
# A place is large if all of it fits only below this share of the power of a close look.
_LARGE_BELOW = 0.75


class Route(StrEnum):
    """What the tour goes through."""

    PLACES = "Places to check"
    LOWER_SCORES = "Highest scores outside the places"
    DOUBT = "Where the model is unsure"


class _Regions(NamedTuple):
    """The model's places, those after teaching, another route's regions, and new proposals."""

    own: Sequence[Region] = ()
    taught: Sequence[Region] | None = None
    route: Sequence[Region] = ()
    deposits: Sequence[Deposit] = ()


@dataclass
class _Memory:
    """What teaching has done to one slide's places. It outlasts a visit to another slide."""

    numbered: dict[int, Place] = field(default_factory=dict)
    found: list[Region] = field(default_factory=list)
    announced: set[int] = field(default_factory=set)


class TourController:
    """Takes the reader through the places of the result on screen, or through stained clusters.

    Attributes:
        places: All places to check, whatever has become of them.
        stops: What the tour goes through: the places, unless another `route` is chosen.
        current: The stop that a decision is about. It is always in view, or being flown to.
    """

    changed = Signal()
    visiting = Signal()
    finished = Signal()  # the last place has been decided on, and teaching has added none
    taught = Signal(list, list)  # with the places that teaching has just cleared, and added

    def __init__(
        self,
        worklist: WorklistController,
        editor: ReviewEditor,
        drawing: DrawingController,
        nodes: NodeController,
        clusters: ClusterSearch,
        canvas: CanvasController,
        camera: CameraController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._editor, self._drawing = worklist, editor, drawing
        self._canvas, self._camera, self._messages = canvas, camera, messages
        self._nodes, self._clusters = nodes, clusters
        self._runner = tasks.runner(self._announce)
        self._settling = tasks.timer(self._follow_camera, _SETTLE_MS)
        self.current: Place | None = None
        self._awaits_teaching = False
        self._memories: defaultdict[object, _Memory] = defaultdict(_Memory)
        self._clear()
        canvas.result_changed.connect(self._follow_result)
        clusters.changed.connect(self._follow_result)
        canvas.moved.connect(self._settling.restart)
        tasks.reopened.connect(self._follow_result)
        worklist.slide_closing.connect(self._clear)
        worklist.slide_changed.connect(self._follow_review)
        editor.mark_undone.connect(self._return_to_change)
        nodes.changed.connect(self.changed.emit)

    @property
    def busy(self) -> bool:
        return self._runner.busy or self._clusters.busy

    @property
    def is_listed(self) -> bool:
        """Whether `places` are those of the complete result on screen, or the stained clusters."""
        result, stained = self._canvas.result, self._clusters.of(self._worklist.current)
        is_new = self._found_in[:2] == (self._canvas.model_result, stained or ())
        has_source = stained is not None or bool(result and result.complete)
        return has_source and is_new and not self.busy

    @property
    def is_final(self) -> bool:
        """Whether no more places are to come from the marks that the reader has made so far."""
        return self.is_listed and not self._awaits_teaching

    @property
    def left(self) -> list[Place]:
        """The stops that are still to be decided on."""
        return [each for each in self.stops if each.is_open]

    @property
    def proposed(self) -> Deposit | None:
        """The deposit that confirming the current stop would add."""
        place = self.current
        if place is None or place.state in (PlaceState.REJECTED, PlaceState.REDRAWN):
            return None
        return None if self._confirmed_at(place) else self._proposal_for(place)

    def await_teaching(self, is_due: bool) -> None:
        """Say whether teaching, which may add places, has yet to catch up with the marks."""
        if is_due != self._awaits_teaching:
            self._awaits_teaching = is_due
            self._announce()

    def propose(self, deposit: Deposit) -> None:
        """Keep a proposal as the reader has changed it, until its place is decided on."""
        self._proposals[deposit.mark] = deposit
        self.changed.emit()

    def deposit_at(self, place: Place) -> Deposit | None:
        """A stop's deposit, confirmed or proposed."""
        return self._confirmed_at(place) or self._proposal_for(place)

    def describe_size(self, place: Place) -> str:
        """The size of a stop's deposit, confirmed or proposed, with its node if there are nodes."""
        counter, deposit = self._nodes.counter, self.deposit_at(place)
        if deposit and counter.slides:
            return describe_deposit(counter, self._nodes.index, deposit)
        return ""

    def set_route(self, route: Route) -> None:
        self.route, self.current, self._last_number = route, None, 0
        self._follow_result()

    def next(self) -> None:
        """Visit the next stop that is left; or, with none left, the next in the list."""
        self._messages.let_pass()
        left = [each for each in self.left if each != self.current]
        later = [each for each in left or self.stops if each.number > self._last_number]
        if later:
            self.visit(later[0])
        elif left:
            self.visit(left[0])
            self._messages.mention(f"Back to number {left[0].number}, which you passed over.")
        elif self.stops and not self.current:
            self.visit(self.stops[0])
        elif self.stops:
            self._messages.mention("This is the last one.")
        elif self.route == Route.PLACES and (result := self._canvas.result) and result.complete:
            lower = ("Tour the highest scores", partial(self.set_route, Route.LOWER_SCORES))
            self._messages.mention("There is no place to check.", lower)

    def previous(self) -> None:
        before = self._last_number + (self.current is None)
        if earlier := [each for each in self.stops if each.number < before]:
            self.visit(earlier[-1])
        elif self.current:
            self._messages.mention("This is the first one.")

    def visit(self, place: Place) -> None:
        """Fly to all of a stop, with the ruler that confirming it would record."""
        if viewport := self._canvas.viewport:
            whole, close = self._views_of(place, viewport)
            self._canvas.flight.start(viewport, whole)
            self.visiting.emit()
            self._set_current(place)
            if whole.zoom < _LARGE_BELOW * close.zoom:
                closer = (with_key("Look closer", "closer"), self.look_closer)
                self._messages.mention(f"The view holds all of place {place.number}.", closer)

    def look_closer(self) -> None:
        """Fly from all of the current stop to its top patch, and from anywhere else back."""
        if (place := self.current) and (viewport := self._canvas.viewport):
            whole, close = self._views_of(place, viewport)
            flight = self._canvas.flight
            self._messages.let_pass()
            flight.start(viewport, close if flight.is_at(viewport, whole) else whole)

    def visit_number(self, number: int) -> None:
        """Visit one of the places, if it is still listed."""
        if place := next((each for each in self.places if each.number == number), None):
            self.visit(place)

    def decide(self, confirmed: bool, outside: bool = False) -> Deposit | None:
        """Confirm or reject the current stop, and go on.

        Returns the deposit that it has confirmed, which may be `outside` any node.
        """
        named = self.current
        self._follow_camera()
        if self.current not in (named, None):  # the view has only just come to it
            return None
        # A key that is pressed twice must not decide on a place that is not yet on screen.
        if (place := self.current) is None or self._canvas.flight.active:
            if self.left and place is None:
                self._messages.mention("Go to a place first: click its number, or press N.")
            return None
        deposit = None
        if confirmed:
            deposit = self._confirm(place, outside)
        else:
            self._editor.edit(lambda review: deciding(review, place.region, False))
        if self.left:
            self.next()
        elif place.is_open or (confirmed and place.state == PlaceState.REDRAWN):
            self._camera.zoom_to(None)
            self._set_current(None)
            self._is_finishing = self.route == Route.PLACES
            self._announce()
        return deposit

    def reopen(self) -> None:
        """Take back the decision on the current stop."""
        if place := self.current:
            self._editor.edit(lambda review: deciding(review, place.region, None))

    def redraw(self) -> None:
        """Show the whole of the current stop, for the reader to outline the lesion in it."""
        if (place := self.current) and (viewport := self._canvas.viewport):
            self._canvas.flight.stop()
            viewport.move_to(*self._camera.stop_at(place.region.outline.bounds))
            self._drawing.redraw(place.region)

    def _confirm(self, place: Place, outside: bool) -> Deposit | None:
        """Confirm a stop as it is shown, and return its largest deposit."""
        review, outline = self._worklist.review, place.region.outline
        strokes = {each.id for each in review.strokes if place.state == PlaceState.REDRAWN}
        # The proposal would outmeasure an outline that has corrected it.
        drawn = [e for e in review.deposits if e.mark in strokes and e.outline.intersects(outline)]
        if drawn:
            if outside:
                moved = [replace(each, node=OUTSIDE) for each in drawn]
                self._editor.edit(lambda own: changing_deposits(own, [], *moved))
            return max(drawn, key=lambda each: ruler_px(each.ruler))
        if deposit := self._proposal_for(place):
            deposit = {each.id: each for each in review.deposits}.get(deposit.id, deposit)
            deposit = replace(deposit, node=OUTSIDE) if outside else deposit
        self._editor.edit(lambda own: deciding(own, place.region, True, deposit))
        return deposit

    def _views_of(self, place: Place, viewport: Viewport) -> tuple[FlightStop, FlightStop]:
        """All of a stop with its ruler, and its top patch at the model's highest power."""
        shapes, result = [place.region.outline], self._canvas.result
        if deposit := self.deposit_at(place):
            shapes.append(shapely.MultiPoint([deposit.ruler[:2], deposit.ruler[2:]]))
        whole = self._camera.stop_at(shapely.GeometryCollection(shapes).bounds)
        finest = (viewport.viewed.slide.scale.mpp or 1) / (result.tree[-1].mpp if result else 1)
        return whole, FlightStop(place.region.peak, max(finest, whole.zoom))

    def _confirmed_at(self, place: Place) -> Deposit | None:
        """The largest deposit that came from a stop, or from the marks that have settled it."""
        deposits, region = self._worklist.review.deposits, place.region
        own = [each for each in deposits if each.mark == region.key]
        if not own and place.state in (PlaceState.CONFIRMED, PlaceState.REDRAWN):
            own = [each for each in deposits if each.outline.intersects(region.outline)]
        return max(own, key=lambda each: ruler_px(each.ruler), default=None)

    def _proposal_for(self, place: Place) -> Deposit | None:
        own, region = self._canvas.model_result, place.region
        if region.kind == RegionKind.STAINED:
            if region.key not in self._proposals:
                self._proposals[region.key] = Deposit.within(region.outline, region.key)
            return self._nodes.located(self._proposals[region.key])
        result = self._canvas.taught or own if place.taught else own or self._canvas.taught
        if (
            result
            and result.card.classes.negative is not None
            and region.key not in self._proposals
        ):
            self._proposals[region.key] = _propose(result, region)
        return self._proposals.get(region.key)

    def _set_current(self, place: Place | None) -> None:
        self.current = place
        self._last_number = place.number if place else self._last_number
        self.changed.emit()

    def _announce(self) -> None:
        self.changed.emit()
        if self._is_finishing and self.is_final:
            self._is_finishing = False
            if self.places and not any(each.is_open for each in self.places):
                self.finished.emit()

    def _clear(self) -> None:
        self._runner.cancel()
        self._is_finishing = False
        self._found_in: tuple[object, ...] = ()
        self._listed_for: tuple[dict[str, bool], tuple[Stroke, ...]] | None = None
        self._regions, self._last_number, self.route = _Regions(), 0, Route.PLACES
        self._memory, self._proposals = _Memory(), dict[str, Deposit]()
        self.places: list[Place] = []
        self.stops: list[Place] = []
        self._before_edit: list[Place] = []
        self.current = None
        self.changed.emit()

    def _follow_result(self) -> None:
        canvas, route = self._canvas, self.route
        own, taught = canvas.model_result, canvas.taught
        stained = self._clusters.of(self._worklist.current) or ()
        if (own, stained, taught, route) == self._found_in:
            self.changed.emit()  # a search may have begun, or have found nothing
            return
        if self._found_in[:2] != (own, stained):
            self._proposals = {}
        self._found_in, known = (own, stained, taught, route), set(self._proposals)
        corrects, marked = canvas.taught_corrects, self._worklist.review.marks_lesion

        def work(progress: Progress) -> Iterator[_Regions]:
            adopted = adopt_teaching(own, taught, marked) if own and taught and corrects else taught
            return _find(own, stained, adopted, route, known, progress)

        if own or stained or taught:
            self._runner.start(work, self._take)
            self.changed.emit()
        else:
            self._runner.cancel()
            self._take(_Regions())

    def _take(self, regions: _Regions) -> None:
        slide, own = self._worklist.current, [each.key for each in regions.own]
        if own != [each.key for each in self._regions.own]:
            self.current, self._last_number = None, 0
        memory = self._memories[slide and slide.review_id, hash(tuple(own))]
        # Without teaching, as in a blind read, nothing that it once found may show.
        had_teaching = self._regions.taught is not None
        self._memory = _Memory() if regions == _Regions() else memory
        if had_teaching and regions.taught is None:
            memory.found = []
        self._regions = regions
        self._proposals = {each.mark: each for each in regions.deposits} | self._proposals
        self._list()
        new = [each for each in self.places if each.number not in memory.announced]
        cleared = [each for each in new if each.state == PlaceState.CLEARED]
        added = [each for each in new if each.taught and each.is_open]
        memory.announced.update(each.number for each in cleared + added)
        if cleared or added:
            self.taught.emit(cleared, added)

    def _follow_review(self) -> None:
        review, (decided, drawn) = self._worklist.review, self._listed_for or ({}, ())
        if (review.regions, review.strokes) == self._listed_for:
            return
        if not (decided.keys() <= review.regions.keys() and set(drawn) <= set(review.strokes)):
            # What a mark has taught goes with it, and at once.
            self._regions, self._memory.found = self._regions._replace(taught=None), []
        self._list()

    def _list(self) -> None:
        review, memory, (own, taught, route, _) = self._worklist.review, self._memory, self._regions
        self._listed_for, self._before_edit = (review.regions, review.strokes), self.stops
        corrects, earlier = self._canvas.taught_corrects, [*memory.numbered.values()]
        self.places = make_checklist(own, review, taught, corrects, earlier, memory.found)
        memory.numbered |= {each.number: each for each in self.places}
        memory.found = [each.region for each in self.places if each.taught]
        self.stops = self.places if self.route == Route.PLACES else regions_to_visit(route, review)
        outline = self.current.region.outline if self.current else None
        same = (each for each in self.stops if outline and each.number == self._last_number)
        self._set_current(
            next((each for each in same if each.region.outline.intersects(outline)), None)
        )

    def _return_to_change(self) -> None:
        """After an undo, show the place whose decision it has taken back."""
        undecided = (PlaceState.OPEN, PlaceState.CLEARED)
        decided = {each.number for each in self._before_edit if each.state not in undecided}
        reopened = [each for each in self.left if each.number in decided]
        if len(reopened) == 1 and reopened[0] != self.current and not self._drawing.tool:
            self.visit(reopened[0])

    def _follow_camera(self) -> None:
        """Make the stop in the middle of the view the current one, and drop one out of view."""
        viewport, place = self._canvas.viewport, self.current
        if not (viewport and viewport.is_2d and self.stops) or self._canvas.flight.active:
            return
        # Another stop may lie in the middle of a scattered one.
        if place and self._canvas.flight.is_at(viewport, self._views_of(place, viewport)[0]):
            return
        field, near = viewport.field(), []
        if viewport.screen_mpp <= _FOLLOWING_MPP and not viewport.is_fitted:
            middle = shapely.Polygon(field.points(_MIDDLE_SHARE * CORNERS))
            near = [each for each in self.stops if each.region.outline.intersects(middle)]
        in_view = place and place.region.outline.intersects(shapely.Polygon(field.corners))
        if not (place in near or (in_view and not near)):
            centre = shapely.Point(viewport.centre)
            self._set_current(
                min(near, key=lambda e: e.region.outline.distance(centre), default=None)
            )


def _find(
    own: Result | None,
    stained: Sequence[Region],
    taught: Result | None,
    route: Route,
    proposed: set[str],
    progress: Progress,
) -> Iterator[_Regions]:
    # The order of these must not change with every decision on them.
    shown, others = own or taught, []
    if shown and route != Route.PLACES:
        others = (uncertain_regions if route == Route.DOUBT else lower_regions)(shown, MOST_REGIONS)
    elif own and own.card.classes.negative is None:
        yield _Regions(lower_regions(own, MOST_REGIONS))
        return
    after = place_regions(taught) if taught else None
    regions = _Regions(place_regions(own) if own else stained, after, others)
    for region in (*regions.own, *(regions.taught or ()), *others):
        progress("", 0, 0)  # raises if cancelled
        # These are cached, and then cost the main thread nothing.
        _ = region.key, region.square, region.peak, region.hull
    first = (each for each in regions.own[:_PROPOSED_AHEAD] if each.key not in proposed)
    yield regions._replace(deposits=[_propose(own, each) for each in first] if own else ())


def _propose(result: Result, region: Region) -> Deposit:
    return Deposit.proposed(propose_deposit(result, region), region.key)
