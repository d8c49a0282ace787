"""The middle of the bottom bar: the places, how far the reader has come, and the decision."""

from collections import Counter
from functools import partial

from qtpy.QtWidgets import QHBoxLayout, QWidget

from ...base.errors import count_with_noun
from ...reports.wording.findings import makes_positive
from ...reports.wording.verdicts import describe_places
from ...results import ruling
from ...reviews.marks.findings import OUTSIDE
from ...reviews.marks.strokes import COLOURS, StrokeKind
from ...worklist.checklist import PlaceState
from ..canvas.controller import CanvasController
from ..common.keys import with_key
from ..common.style import WARNING_INK, icon_button, set_primary
from ..common.tasks import TaskManager
from ..common.widgets import BOLD, GAP, ElidedLabel, checked_style, column, muted, tooltip
from ..review.nodes import NodeController
from ..worklist.controller import WorklistController
from .clusters import ClusterSearch
from .strip import PlaceStrip, describe_place
from .tour import Route, TourController

_TEXT_PX = 250
_DECISIONS = {True: PlaceState.CONFIRMED, False: PlaceState.REJECTED}


class PlacesBar(QWidget):
    """The strip of places, two lines about the current one or about all, and what to do next."""

    def __init__(
        self,
        tour: TourController,
        worklist: WorklistController,
        canvas: CanvasController,
        clusters: ClusterSearch,
        nodes: NodeController,
        tasks: TaskManager,
        carry: QWidget,
    ) -> None:
        super().__init__()
        self._tour, self._worklist, self._canvas = tour, worklist, canvas
        self._clusters, self._nodes = clusters, nodes
        self.strip = PlaceStrip(tour, canvas, tasks)
        self.title, self.details = ElidedLabel(BOLD), muted(ElidedLabel())
        text = QWidget(minimumWidth=_TEXT_PX // 2, maximumWidth=_TEXT_PX)
        column(text, self.title, self.details, spacing=0).setContentsMargins(0, 10, 0, 10)
        self.confirm, self.reject = (
            icon_button(icon, with_key(hint, name), partial(self._decide, yes), label)
            for yes, icon, name, label, hint in (
                (True, "check", "confirm", "Confirm  Y", "It is lesion. Go on"),
                (False, "close", "reject", "Reject  X", "It is not lesion. Go on"),
            )
        )
        for each, colour in ((self.confirm, COLOURS[StrokeKind.LESION]), (self.reject, "#6b7280")):
            each.setCheckable(True)
            each.setStyleSheet(checked_style(colour))
        self.outside = icon_button(
            "check",
            with_key("It is tumour outside any node, as in a vessel. Go on", "confirm_outside"),
            partial(tour.decide, True, outside=True),
            "Outside node  O",
        )
        self.next = icon_button(
            "arrow_right", with_key("Go to the next one", "next_place"), tour.next, "N"
        )
        self.next.setAccessibleName("Next place")
        layout = QHBoxLayout(self, spacing=GAP)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.strip, 1)
        layout.addWidget(text, 100)
        # The button that comes and goes is first, so that the others stay under the pointer.
        for each in (self.outside, self.confirm, carry, self.reject, self.next):
            layout.addWidget(each)
        tour.changed.connect(self._refresh)
        canvas.result_changed.connect(self._refresh)
        self._refresh()

    def _decide(self, confirmed: bool) -> None:
        """A click on the button that is down takes the decision back."""
        place = self._tour.current
        if place and place.state == _DECISIONS[confirmed]:
            self._tour.reopen()
        else:
            self._tour.decide(confirmed)
        self._refresh()

    def _refresh(self) -> None:
        tour = self._tour
        place, left = tour.current, tour.left
        if place:
            noun = "Place" if tour.route == Route.PLACES else "Region"
            untouched = len(left) == len(tour.stops) == tour.stops[-1].number
            rest = f" of {len(left)}" if untouched else f" · {len(left) or 'none'} left"
            title = f"{noun} {place.number}{rest}"
            details = describe_place(place, tour.describe_size(place))
        else:
            title, details = self._summary()
        self.title.setText(title)
        self.details.setText(details)
        self.details.setToolTip(tooltip(details))
        for yes, each in ((True, self.confirm), (False, self.reject)):
            each.setVisible(place is not None)
            each.setChecked(place is not None and place.state == _DECISIONS[yes])
        self._show_node()
        started = len(left) < len(tour.stops)
        self.next.setText("N" if place else "Continue  N" if started else "Start  N")
        # Among nodes, `outside` needs its room.
        self.next.setVisible(not self._nodes.counter.count.nodes if place else bool(left))
        set_primary(self.next, place is None)

    def _show_node(self) -> None:
        """A node's outline can take in a vessel, so tumour in it may yet be outside the node."""
        counter, index, place = self._nodes.counter, self._nodes.index, self._tour.current
        deposit = self._tour.deposit_at(place) if place and counter.count.nodes else None
        self.outside.setVisible(bool(deposit and counter.home_of(index, deposit) != OUTSIDE))
        is_decisive = deposit and makes_positive(counter, index, deposit)
        if (style := f"color: {WARNING_INK};" if is_decisive else "") != self.details.styleSheet():
            self.details.setStyleSheet(style)

    def _summary(self) -> tuple[str, str]:
        tour, result = self._tour, self._canvas.result
        left, states = len(tour.left), Counter(each.state for each in tour.stops)
        counts = {
            "confirmed": states[PlaceState.CONFIRMED] + states[PlaceState.REDRAWN],
            "rejected": states[PlaceState.REJECTED],
            "cleared": states[PlaceState.CLEARED],
        }
        done = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        if tour.route != Route.PLACES:
            return f"{count_with_noun(left, 'region')} to visit", tour.route
        if self._clusters.busy:
            return "Seeking stained clusters…", ""
        if (stained := self._clusters.of(self._worklist.current)) == () and not tour.stops:
            return "No stained cluster found", "Faint or single cells are not ruled out"
        if not (stained or (result and result.complete)) or (tour.busy and not tour.stops):
            return "", done
        if left:
            title = f"{count_with_noun(left, 'stained cluster')} to check"
            return title if stained else describe_places(left), done or "Click a number, or press N"
        if not tour.is_final:
            return "Seeking more places…", done
        if tour.stops:
            return "All places done", done
        is_negative = result and ruling.outcome(result) == ruling.Outcome.NEGATIVE
        other = "Other lesion" if self._worklist.review.marks_lesion else "Lesion"
        return describe_places(0), "" if is_negative else f"{other} is not ruled out"
