"""The worklist's controller: which slide is open, at what scale and α, and who is reading."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from psygnal import Signal

from ...base.errors import SlideError, UfcmilError, count_with_noun, short_list
from ...base.settings import Classes
from ...results.result import SlideScores
from ...reviews.entry import Entry, EntryState
from ...reviews.reads import login_name
from ...reviews.review import CLASSES_WITHOUT_MODEL, Review
from ...slide.scale import require_plausible
from ...slide.slide import open_slide
from ...worklist.blind_read import Disclosure
from ...worklist.views import SlideView
from ...worklist.worklist import Worklist
from ..canvas import layers
from ..canvas.controller import CanvasController
from ..canvas.view import recall_view, remember_view, view_key
from ..common import recent
from ..common.messages import Messages
from ..common.tasks import TaskManager
from .analysis_queue import AnalysisQueue

# A large folder reports its slides far faster than they can be grouped and sorted. So regrouping
# waits this long, and a multiple of what it last took, up to a limit.
_REGROUP_MS, _REST_FACTOR, _LONGEST_REST_MS = 150, 10, 850
_RESULT_MS, _AHEAD_MS = 60, 1500


class WorklistController:
    """Keeps track of the open slide, and puts it and its result on the canvas.

    Widgets read the slides through `disclosure`, which leaves out what the reader may not see.
    The methods that take an `Entry` are for other controllers.
    """

    syncing = Signal()  # input that is not yet in the review must be put there now
    slide_closing = Signal()  # the open slide is about to be replaced
    slide_changed = Signal()  # which slide is open, or its state, result or review
    list_changed = Signal()  # any slide
    regrouped = Signal()  # soon after `list_changed`, when the cases are up to date
    reader_changed = Signal()  # the reader's name, or whether the read is blind

    def __init__(
        self,
        worklist: Worklist,
        analysis: AnalysisQueue,
        canvas: CanvasController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._analysis = worklist, analysis
        self._canvas, self._messages = canvas, messages
        worklist.reader = recent.recall("reader") or login_name()
        self.disclosure = Disclosure(worklist)
        self.disclosure.set_blind(recent.recall("blind") == "yes")
        self._shown_scores: SlideScores | None = None
        self._shown_stamp: str | None = None
        self._view_key = ""
        self._other_stains: set[int] = set()
        self._regroup_timer, self._rest_ms = tasks.timer(self.regroup, _REGROUP_MS), 0
        self._result_timer = tasks.timer(self._show_result_late, _RESULT_MS)
        self._ahead_timer = tasks.timer(self._read_ahead, _AHEAD_MS)
        analysis.changed.connect(self.refresh_list)
        analysis.entry_changed.connect(self._on_entry_changed)
        canvas.moved.connect(self._on_moved)
        self.slide_changed.connect(lambda: canvas.show_marks(self.review.all_strokes))

    @property
    def current(self) -> SlideView | None:
        """The open slide."""
        return self.disclosure.current

    @property
    def busy(self) -> bool:
        """Whether a slide has only just been opened, and its result is not yet on screen."""
        return self._result_timer.pending

    @property
    def review(self) -> Review:
        """The reader's review of the open slide; an empty one if none is open."""
        return self.current.review if self.current else Review()

    @property
    def classes(self) -> Classes:
        """The classes among which the open slide is diagnosed."""
        source = self._canvas.result or self._worklist.model
        return source.card.classes if source else self.review.classes or CLASSES_WITHOUT_MODEL

    def load_cases(self, table: Path) -> None:
        """Group the slides into cases, by a table of their patients."""
        with self._messages.reporting():
            entries = self._worklist.entries
            if not entries:
                raise UfcmilError("Open the folder of slides first, and then its table of cases.")
            warnings = self._worklist.group_by(table)
            self.refresh()
            self.regroup()
            if typed := [each.name for each in entries if each.patient != each.given_patient]:
                warnings.append(f"The ids that you typed go first, for {short_list(typed, 4)}.")
            count = count_with_noun(
                sum(bool(case.patient) for case in self._worklist.cases()), "case"
            )
            self._messages.show("\n".join([f"The slides are grouped into {count}.", *warnings]))

    def replace_slides(self, entries: list[Entry], folder: Path) -> None:
        """List a folder's slides in place of the present ones. None of them is open yet."""
        self._close_slide()
        self._analysis.interrupt(self._worklist.entries)
        self._worklist.replace(entries, folder)
        self.disclosure.hide_if_second_read()
        self.reader_changed.emit()

    def show_entry(self, entry: Entry | None, viewed: layers.ViewedSlide | None = None) -> None:
        """Make an entry the open slide. `viewed` is its slide, if that already has a layer."""
        self._close_slide()
        self._worklist.current = entry
        try:
            if entry is None:
                self._canvas.show_slide(None)
                return
            if entry.reset_if_file_changed():
                self._analysis.discard_work(entry)
            self._shown_stamp = None if entry.unreachable else entry.stamp
            entry.read_review()
            recent.remember("slide", entry.path)
            self._view_key = view_key(entry.path, entry.stamp, self._worklist.reader)
            view = recall_view(self._view_key)
            self._canvas.show_slide(viewed or entry.path, entry.given_mpp, view, self._shown_stamp)
            self._ahead_timer.restart()
            # While napari reads the slide in the background, the window gets a turn to draw it.
            self._result_timer.restart() if self._canvas.shows_last_slide else self._show_result()
        finally:
            self._analysis.advance()
            self.slide_changed.emit()
            self.regroup()

    def update_open_slide(self) -> None:
        """Follow a change to the open slide's result or scale."""
        try:
            self._show_result()
        finally:
            self._analysis.advance()
            self.slide_changed.emit()

    def select(self, slide_id: int) -> None:
        """Open a listed slide."""
        entry = self._worklist.entry(slide_id)
        if entry and (entry is not self._worklist.current or not self._canvas.viewport):
            with self._messages.reporting():
                self.show_entry(entry)

    def step(self, rows: int) -> None:
        """Open the slide so many rows below the open one."""
        if neighbour := self.disclosure.neighbour(rows):
            self.select(neighbour.id)

    def arrange(self, order: str, filter_name: str, search: str) -> None:
        """Sort and filter the list. The first two are labels that `disclosure` offers."""
        disclosure = self.disclosure
        disclosure.order, disclosure.filter, disclosure.search = order, filter_name, search
        self.regroup()

    def set_reader(self, name: str) -> None:
        """Continue as another reader, with that reader's reviews."""
        name, before, entry = " ".join(name.split()), self._worklist.reader, self._worklist.current
        if name and name != before:
            with self._messages.reporting():
                if entry:
                    self._close_slide()
                self._analysis.interrupt(self._worklist.entries)
                self._worklist.set_reader(name)
                recent.remember("reader", name)
                self.reader_changed.emit()
                if entry:
                    self._messages.show(f"The reviews of “{before}” are kept under that name.")
                    self.show_entry(entry)
                else:
                    self._analysis.advance()

    def set_blind(self, blind: bool) -> None:
        with self._messages.reporting():
            self.disclosure.set_blind(blind)
            recent.remember("blind", "yes" if blind else "no")
            self._canvas.show_taught(None)
            self.reader_changed.emit()
            self.update_open_slide()
            self.regroup()

    def set_alpha(self, alpha: float) -> None:
        """Set the error rate of all results by the model whose result is on screen."""
        if result := self._canvas.result:
            with self._messages.reporting():
                self._worklist.set_alpha(alpha, result.model.sha256)
                self.update_open_slide()

    def set_scale(self, mpp: float | None, also_unscaled: bool) -> None:
        """Give the open slide a scale in µm/px, which its review keeps. None is the file's own.

        With `also_unscaled`, the other slides that have no scale get it too.
        """
        if (current := self._worklist.current) is None:
            return
        require_plausible(mpp)
        listed = self._worklist.entries if also_unscaled else ()
        others = [each for each in listed if each is not current and _lacks_scale(each)]
        self._analysis.forget_results(others if self._canvas.has_scale(mpp) else [current, *others])
        for entry in (current, *others):
            entry.rescale(mpp)
            entry.read_review()
            entry.edit_review(lambda review: replace(review, mpp=mpp, own_scale=mpp is None))
        self._canvas.show_scale(mpp)
        self.update_open_slide()

    def explore_visible(self) -> None:
        """Analyse the tissue in view at full resolution, where guided zoom passed over it."""
        entry, result, viewport = self._worklist.current, self._canvas.result, self._canvas.viewport
        if entry and entry.result and result and viewport and viewport.is_2d:
            box = viewport.visible_box()
            with self._messages.reporting():
                if result.encoded_at(-1)[result.tree[-1].touching(box)].all():
                    done = "All tissue in view is already analysed at full resolution."
                    self._messages.show(done)
                else:
                    self._analysis.explore(entry, box)

    def sync(self, check_files: bool = True) -> None:
        """Take in pending input and look for replaced files, before an export or a signature."""
        self.syncing.emit()
        if check_files:
            self.check_files(self._worklist.entries)

    def check_files(self, entries: Iterable[Entry]) -> None:
        """Forget the results of slides whose files have been replaced, and note which are away."""
        for entry in entries:
            was_away = bool(entry.unreachable)
            if reset := entry.reset_if_file_changed():
                self._analysis.discard_work(entry)
            if was_away and not entry.unreachable and isinstance(self._messages.error, SlideError):
                self._messages.show("")
            if reset or was_away != bool(entry.unreachable):
                self._on_entry_changed(entry.id)
        self._analysis.advance()

    def refresh(self) -> None:
        """Follow a change to reviews, which may include the open slide's."""
        if self._note_stains():  # a result may have come or gone
            with self._messages.reporting():
                self.update_open_slide()
        self.slide_changed.emit()
        self.refresh_list()

    def refresh_list(self) -> None:
        """Follow a change to any slide's state."""
        self.list_changed.emit()
        self._regroup_timer.start(extra_ms=self._rest_ms)

    def regroup(self) -> None:
        """Bring the cases up to date at once."""
        self._regroup_timer.cancel()
        start = time.perf_counter()
        self._worklist.cases()
        self.regrouped.emit()
        elapsed_ms = 1000 * (time.perf_counter() - start)
        self._rest_ms = min(round(_REST_FACTOR * elapsed_ms), _LONGEST_REST_MS)

    def close(self) -> None:
        """End the work on the open slide, and start to save the results that are not yet saved."""
        self._close_slide()
        self._analysis.wind_up()

    def _note_stains(self) -> bool:
        """Remember which slides are not H&E, and say whether that has changed."""
        before = self._other_stains
        self._other_stains = {each.id for each in self._worklist.entries if each.stain}
        return before != self._other_stains

    def _close_slide(self) -> None:
        self._canvas.flight.stop()
        if self._canvas.viewport:
            remember_view(self._view_key, self._canvas.viewport.view)
        self.syncing.emit()
        self.slide_closing.emit()

    def _read_ahead(self) -> None:
        following = self.disclosure.neighbour(1)
        if following and following is not self.current and not following.error:
            self._canvas.read_ahead.start(following.path, following.given_mpp)

    def _show_result_late(self) -> None:
        if entry := self._worklist.current:
            self._on_entry_changed(entry.id)

    def _show_result(self) -> None:
        """Put the open slide's scale on the canvas, and its newest result if that may be seen."""
        self._result_timer.cancel()
        entry, slide, canvas = self._worklist.current, self.current, self._canvas
        if entry is None or slide is None or canvas.viewport is None:
            return
        if entry.state != EntryState.NEW:
            canvas.show_scale(entry.mpp)
        scores = slide.reveal_scores()
        provisional = None if scores else slide.reveal(self._analysis.provisional(entry))
        newest = scores or provisional
        if newest is not self._shown_scores or bool(newest) != bool(canvas.model_result):
            canvas.show_result(slide.reveal_result() if scores else provisional)
            self._shown_scores = newest

    def _on_entry_changed(self, slide_id: int) -> None:
        if (changed := self._worklist.entry(slide_id)) and changed.stain:
            self._other_stains.add(slide_id)
        entry = self._worklist.current
        if entry and entry.id == slide_id:
            try:
                if entry.stamp != self._shown_stamp and not entry.unreachable:  # changed, or back
                    self.show_entry(entry)
                self._show_result()
            except UfcmilError as error:
                self._messages.show_error(error)
            self.slide_changed.emit()
        self.refresh_list()

    def _on_moved(self) -> None:
        viewport = self._canvas.viewport
        self._analysis.visible_box = viewport.visible_box() if viewport and viewport.is_2d else None


def _lacks_scale(entry: Entry) -> bool:
    try:
        with open_slide(entry.path, entry.given_mpp) as slide:
            return slide.scale.mpp is None
    except UfcmilError:
        return False
