"""The work behind a worklist, always for the open slide first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from qtpy.QtCore import QObject, Signal

from ..analysis.process.client import AnalysisProcess, Request, new_process
from ..base.errors import CancelledReadError, SlideError, UfcmilError
from ..base.progress import Progress
from ..base.settings import Zoom
from ..base.waiting import cancel_reads, stalled
from ..results.result import Result
from ..results.summary import describe_model
from ..reviews.entry import Entry, Found, State
from ..slide.overview import grey
from ..slide.pictures import Pictures
from ..slide.slide import open_slide
from ..slide.source import Box
from ..worklist.stored import look_up, save_result
from ..worklist.worklist import Model, Worklist
from .job import Lane

_THUMBNAIL_PX = 160
# Slides are looked up several at a time, since each `advance` goes through the whole list.
_FURTHER_LOOKUPS = 15


class Background(QObject):
    """The worklist's work, in four lanes that do not wait for each other. One writes results."""

    changed = Signal(object)  # an entry, or None for the state of the work
    progressed = Signal(str, float, float)
    halted = Signal(object)  # an error that would strike every slide

    def __init__(self, worklist: Worklist) -> None:
        super().__init__()
        self._worklist = worklist
        self._lookups, self._thumbnails, self._analyses, self._saves = (
            Lane(self.advance) for _ in range(4)
        )
        self._process: AnalysisProcess | None = None
        self._provisional: Result | None = None
        self._in_sight: list[Entry] = []
        self.device = "auto"
        self.encoder_weights: Path | None = None
        self.in_view: Box | None = None  # of the open slide; the analysis goes there first
        self.paused = self.finished = False
        self.halted_by: UfcmilError | None = None

    @property
    def analysing(self) -> Entry | None:
        return self._analyses.subject if self._analyses.busy else None

    @property
    def busy(self) -> bool:
        return self._lookups.busy or self._analyses.busy or self._saves.busy

    @property
    def speed_note(self) -> str:
        return self._process.speed_note if self._process and self.analysing else ""

    @property
    def stalled(self) -> list[Path]:
        """The files that the window or the analysis has long been waiting for."""
        return sorted({*stalled(), *self._stalled_in_analysis()})

    def stop_waiting(self) -> None:
        """Give up on the stalled files, and go on with the others."""
        for path in stalled():
            cancel_reads(path)
        if self._stalled_in_analysis() and (entry := self.analysing):
            self._end_process()
            self._failed(entry, CancelledReadError.of(str(entry.path)))
            self.advance()

    def provisional(self, entry: Entry) -> Result | None:
        return self._provisional if entry is self._analyses.subject else None

    def advance(self) -> None:
        """Give each idle lane its next entry."""
        if self.finished:
            return
        first = self._worklist.first
        new = self._worklist.by_urgency(lambda each: each.state == State.NEW)
        if (entry := next(new, None)) and self._has_turn(entry, self._lookups):
            others = () if entry is self._worklist.current else islice(new, _FURTHER_LOOKUPS)
            self._look_up([entry, *others])
        if not self._saves.busy and (entry := first(lambda each: each.state == State.UNSAVED)):
            self._save(entry)
        self.draw(self._in_sight)
        entry = first(self._waits_for_the_model)
        ready = entry and entry.state != State.NEW and not self.paused
        if entry and ready and self._has_turn(entry, self._analyses):
            self._analyse(entry)
        self.changed.emit(None)

    def draw(self, in_sight: list[Entry]) -> None:
        """Make the thumbnails of the open slide and of these, one after the other."""
        self._in_sight, wanted = in_sight, (self._worklist.current, *in_sight)
        entry = next((each for each in wanted if each and each.thumbnail is None), None)
        if entry and not self.finished and self._has_turn(entry, self._thumbnails):
            self._draw(entry)

    def explore(self, entry: Entry, box: Box) -> None:
        """Analyse a box of a guided result at full resolution, ahead of the other slides."""
        assert entry.scores is not None
        if self._worklist.model is None or self._worklist.is_outdated(entry):
            made_by = describe_model(entry.scores.model)
            raise UfcmilError(f"First choose the model that made this result: {made_by}.")
        entry.explore(box)
        self._explore(entry, self._worklist.model)
        self.changed.emit(None)

    def restart(self, entry: Entry | None = None) -> None:
        """Drop the work that began before an entry, or with None anything else, was changed."""
        self._lookups.stop()
        if entry in (None, self._analyses.subject):
            self._analyses.stop()
            self._analyses.subject = self._provisional = None

    def resume(self) -> None:
        self.paused, self.halted_by = False, None
        self.advance()

    def pause(self) -> None:
        """End the analysis at once, whatever it is doing, and start no other."""
        self.paused = True
        self._end_process()
        self.changed.emit(None)

    def finish(self) -> None:
        """Stop everything until `reopen`, and save what is not yet saved."""
        self.finished = True
        self._end_process()
        self.leave(self._worklist.entries)

    def reopen(self) -> None:
        self.finished = False
        self.advance()

    def leave(self, entries: list[Entry]) -> None:
        """Stop every lane until `advance`, and save these entries now."""
        self.restart()
        self._thumbnails.stop()
        self._saves.stop(wait=True)
        for entry in entries:
            if entry.state == State.UNSAVED and entry.held:
                try:
                    self._tell(entry, entry.saved, entry.held, save_result(entry.path, entry.held))
                except UfcmilError as error:
                    self._tell(entry, entry.not_saved, error)

    def _waits_for_the_model(self, entry: Entry) -> bool:
        worklist = self._worklist
        return (
            entry.state == State.NEW
            or worklist.needs_analysis(entry)
            or worklist.needs_exploring(entry)
        )

    def _has_turn(self, entry: Entry, lane: Lane) -> bool:
        """Whether an entry may have a lane. Only the open slide takes one from another."""
        return not lane.busy or (entry is self._worklist.current and entry is not lane.subject)

    def _stalled_in_analysis(self) -> list[Path]:
        return self._process.stalled if self._process and self._process.alive else []

    def _end_process(self) -> None:
        self._analyses.stop()
        if self._process:
            self._process.stop()

    def _look_up(self, entries: list[Entry]) -> None:
        for entry in entries:
            entry.notice_new_file()
        sha256, copies = self._worklist.model_sha256, [replace(entry) for entry in entries]

        def found(known: Found) -> None:
            (entry := entries.pop(0)).settle(known)
            self._tell(entry, self._worklist.apply_alpha, entry)

        def failed(error: UfcmilError) -> None:
            entry = entries[0]
            found(Found(entry.held, entry.mpp, entry.chosen, str(error), entry.error))

        def work(progress: Progress) -> Iterator[Found]:
            for copy in copies:
                progress("", 0, 0)  # ends here if cancelled
                yield look_up(copy, sha256, progress)

        self._lookups.subject = entries[0]
        self._lookups.start(work, found, failed)

    def _draw(self, entry: Entry) -> None:
        def work(progress: Progress) -> Iterator[np.ndarray]:
            with open_slide(entry.path) as slide:
                yield Pictures(slide).whole(_THUMBNAIL_PX, progress)

        drawn = partial(self._tell, entry, entry.show_as)
        self._thumbnails.subject = entry
        self._thumbnails.start(work, drawn, lambda _: drawn(grey(4, 3)))

    def _analyse(self, entry: Entry) -> None:
        model = self._worklist.model
        if model and self._worklist.needs_analysis(entry):
            request = self._request(entry, model, self._worklist.zoom)
            self._run(entry, request, partial(self._got, entry), partial(self._failed, entry))
        elif model:
            self._explore(entry, model)

    def _explore(self, entry: Entry, model: Model) -> None:
        """Analyse the latest box. It stays on the entry until done, as another may cut in."""
        box = entry.to_explore[-1]
        failed = partial(self._tell, entry, entry.not_explored)
        assert entry.held is not None
        try:
            before = entry.held.whole()
        except UfcmilError as error:
            failed(error)
            self.advance()
        else:
            request = self._request(entry, model, Zoom.GUIDED)._replace(explore=(before, box))
            explored = partial(self._tell, entry, entry.explored, box, before)
            self._run(entry, request, explored, failed)

    def _request(self, entry: Entry, model: Model, zoom: Zoom) -> Request:
        weights = self.encoder_weights and self.encoder_weights.absolute()
        slide, model_file = entry.path.absolute(), model.path.absolute()
        return Request(slide, entry.mpp, model_file, self.device, weights, zoom)

    def _run(
        self,
        entry: Entry,
        request: Request,
        got: Callable[[Result], None],
        failed: Callable[[UfcmilError], None],
    ) -> None:
        if not (self._process and self._process.alive):
            self._process = new_process()

        def in_view() -> Box | None:
            return self.in_view if entry is self._worklist.current else None

        work = partial(self._process.stream, request, in_view=in_view)
        self._analyses.subject, self._provisional = entry, None
        self._analyses.start(work, got, failed, self.progressed.emit)
        self.progressed.emit("Loading the model", 0, 0)

    def _got(self, entry: Entry, result: Result) -> None:
        model = self._worklist.model
        if entry.notice_new_file():
            self.restart(entry)
            self.advance()
        elif model and result.model.sha256 != model.sha256:
            self._halt(UfcmilError(f"{model.path}: the file has changed. Press Analyse to use it."))
        elif result.complete:
            self._provisional = None
            self._worklist.take(entry, result)
        else:
            self._provisional = result
        self.changed.emit(entry)

    def _failed(self, entry: Entry, error: UfcmilError) -> None:
        if isinstance(error, SlideError):
            self._provisional = None
            self._tell(entry, entry.fail, error)
        else:
            self._halt(error)

    def _halt(self, error: UfcmilError) -> None:
        self.paused, self.halted_by = True, error.with_traceback(None)
        self._analyses.stop()
        self.halted.emit(error)
        self.advance()

    def _save(self, entry: Entry) -> None:
        held = entry.held
        assert held is not None
        saved = partial(self._tell, entry, entry.saved, held)
        failed = partial(self._tell, entry, entry.not_saved)
        self._saves.start(lambda _: [save_result(entry.path, held)], saved, failed)

    def _tell(self, entry: Entry, change: Callable[..., None], *news: object) -> None:
        change(*news)
        self.changed.emit(entry)
