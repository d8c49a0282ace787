"""The background work on a worklist's slides, and the model and settings that it uses."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from psygnal import Signal

from ...analysis.process.client import AnalysisRequest, new_process
from ...base.errors import CancelledReadError, SlideError, UfcmilError
from ...base.progress import Progress
from ...base.settings import Zoom
from ...base.stalled_reads import cancel_reads, stalled
from ...model.included import LYMPH_NODE, model_path
from ...results.result import Result
from ...reviews.entry import Entry, EntryState, Lookup
from ...slide.decoder import Box
from ...slide.overview import grey
from ...slide.renderer import SlideRenderer
from ...slide.slide import open_slide
from ...worklist.result_lookup import look_up, save_result
from ...worklist.worklist import ChosenModel, Worklist
from ..common import recent
from ..common.tasks import TaskManager, TaskRunner

_THUMBNAIL_PX = 160
# Slides are looked up in batches, because each `advance` goes through the whole list.
_LOOKUP_BATCH = 16


class AnalysisQueue:
    """Looks up stored results, analyses slides, saves results and draws thumbnails.

    Each of the four has its own runner, so that none waits for another. The open slide always
    goes first. Widgets name slides by their id; methods that take an `Entry` are for controllers.
    """

    changed = Signal()  # what is running, or why nothing is
    entry_changed = Signal(int)  # with the slide's id
    progressed = Signal(str, float, float)
    halted = Signal(object)  # with an error that every slide would meet
    first_look_suggested = Signal()  # a new user has a slide open, and no other model's result

    def __init__(self, worklist: Worklist, tasks: TaskManager) -> None:
        self._worklist, self._tasks = worklist, tasks
        self._lookups, self._thumbnails, self._analyses = (
            tasks.runner(self.advance) for _ in range(3)
        )
        self._saves = tasks.runner(self.advance, writes_files=True)
        self._process = tasks.process(new_process)
        self._provisional: Result | None = None
        self._wanted_thumbnails: list[int] = []
        self.visible_box: Box | None = None  # of the open slide, which is analysed first
        self._is_new_user = recent.recall("model") is None
        self.device = "auto"
        self.encoder_weights: Path | None = None
        self.paused = False
        self.halted_by: UfcmilError | None = None
        worklist.zoom = Zoom.GUIDED if recent.recall("zoom") == Zoom.GUIDED else Zoom.FULL
        tasks.reopened.connect(self.advance)

    @property
    def model(self) -> ChosenModel | None:
        return self._worklist.model

    @property
    def zoom(self) -> Zoom:
        return self._worklist.zoom

    @property
    def analysing(self) -> int | None:
        """The id of the slide that is being analysed."""
        return self._analyses.subject if self._analyses.busy else None

    @property
    def busy(self) -> bool:
        return self._lookups.busy or self._analyses.busy or self._saves.busy

    @property
    def speed_note(self) -> str:
        """Why the running analysis leaves a GPU idle, if it does."""
        process = self._process.running
        return process.speed_note if process and self._analyses.busy else ""

    @property
    def stalled(self) -> list[Path]:
        """The files that the window or the analysis has long been waiting for."""
        process = self._process.running
        return sorted({*stalled(), *(process.stalled if process else ())})

    def set_model(self, path: Path | None) -> None:
        """Choose a model, whose analyses start at once. Raises if the file is not a model."""
        worklist = self._worklist
        old, worklist.model = worklist.model, None
        try:
            worklist.model = ChosenModel.read(path) if path else None
        finally:
            if worklist.model != old:
                self.interrupt(worklist.entries)
                for entry in worklist.entries:
                    entry.reset_for_new_model()
                self._announce(worklist.current)
                self.resume()
        # The demo's model knows no real tissue, and must not await the user's own slides.
        if (path or old) and not (worklist.model and worklist.model.card.generated_tissue):
            recent.remember_model(path)

    def set_device(self, device: str, encoder_weights: Path | None) -> None:
        """Set where the analyses to come run, and a local copy of the encoder's weights."""
        self.device, self.encoder_weights = device, encoder_weights and encoder_weights.absolute()

    def set_zoom(self, zoom: Zoom) -> None:
        """Set the zoom of the analyses to come. Full zoom also completes guided results."""
        if zoom != self.zoom:
            self._worklist.zoom = zoom
            recent.remember("zoom", zoom)
            self.discard_work()
            self._announce(self._worklist.current)
            if self.halted_by:
                self.resume()
            self.advance()

    def analyse_all(self) -> None:
        """Resume, retry the slides that failed, and replace the results of other models."""
        for entry in self._worklist.entries:
            entry.retry()
            if self._worklist.would_redo(entry):
                entry.chosen = None
        self._announce(self._worklist.current)
        self.resume()

    def resume(self) -> None:
        self.paused, self.halted_by = False, None
        self.advance()

    def pause(self) -> None:
        """End the analysis at once, whatever it is doing, and start no other."""
        self.paused = True
        self._end_process()
        self.changed.emit()

    def stop_waiting(self) -> None:
        """Give up on the stalled files, and go on with the others."""
        for path in stalled():
            cancel_reads(path)
        process = self._process.running
        entry = None if self.analysing is None else self._worklist.entry(self.analysing)
        if process and process.stalled and entry:
            self._end_process()
            self._on_failure(entry, CancelledReadError.of(str(entry.path)))
            self.advance()

    def is_pending(self, slide_id: int) -> bool:
        """Whether the chosen model has still to analyse a slide."""
        entry = self._worklist.entry(slide_id)
        return bool(self.model and entry and self._worklist.needs_analysis(entry))

    def awaits_first_map(self, slide_id: int) -> bool:
        """Whether a slide's first map is on its way, which other work should not hold up."""
        has_map = slide_id == self._analyses.subject and self._provisional is not None
        return self.is_pending(slide_id) and not (self.paused or has_map)

    def request_thumbnails(self, slide_ids: list[int]) -> None:
        """Draw the thumbnails of the open slide and then of these."""
        self._wanted_thumbnails = slide_ids
        wanted = (self._worklist.current, *map(self._worklist.entry, slide_ids))
        entry = next((each for each in wanted if each and each.thumbnail is None), None)
        if entry and self._may_start(entry, self._thumbnails):
            self._draw_thumbnail(entry)

    def advance(self) -> None:
        """Give each idle runner its next slide."""
        if self._tasks.closed:
            return
        worklist = self._worklist
        running = None if self.analysing is None else worklist.entry(self.analysing)
        if running and running.is_set_aside:
            self._analyses.cancel()
        new = worklist.by_urgency(lambda each: each.state == EntryState.NEW)
        if (entry := next(new, None)) and self._may_start(entry, self._lookups):
            others = () if entry is worklist.current else islice(new, _LOOKUP_BATCH - 1)
            self._look_up([entry, *others])
        if not self._saves.busy and (entry := worklist.first(_is_unsaved)):
            self._save(entry)
        self.request_thumbnails(self._wanted_thumbnails)
        entry = worklist.first(self._may_need_model)
        ready = entry and entry.state != EntryState.NEW and not self.paused
        if entry and ready and self.model and self._may_start(entry, self._analyses):
            if worklist.needs_analysis(entry):
                self._analyse(entry, self.model)
            else:
                self._explore(entry, self.model)
        self._suggest_first_look()
        self.changed.emit()

    def provisional(self, entry: Entry) -> Result | None:
        """The unfinished result of the slide that was analysed last."""
        is_own = entry.id == self._analyses.subject and not entry.is_set_aside
        return self._provisional if is_own else None

    def explore(self, entry: Entry, box: Box) -> None:
        """Analyse a box of a guided result at full resolution, ahead of the other slides."""
        assert entry.scores is not None
        if self.model is None or self._worklist.is_outdated(entry):
            made_by = entry.scores.model.label
            raise UfcmilError(f"First choose the model that made this result: {made_by}.")
        entry.to_explore += (box,)
        self._explore(entry, self.model)
        self.changed.emit()

    def discard_work(self, entry: Entry | None = None) -> None:
        """Cancel the work that a change to this entry, or else to the settings, makes stale."""
        self._lookups.cancel()
        if entry is None or entry.id == self._analyses.subject:
            self._analyses.cancel()
            self._provisional = None

    def interrupt(self, entries: Iterable[Entry]) -> None:
        """Cancel all work until the next `advance`, and save these entries' results at once."""
        self.discard_work()
        self._thumbnails.cancel()
        self._saves.cancel()
        for entry in filter(_is_unsaved, entries):
            assert entry.stored is not None
            try:
                entry.saved(entry.stored, save_result(entry.path, entry.stored))
            except UfcmilError as error:
                entry.not_saved(error)
            self._announce(entry)

    def wind_up(self) -> None:
        """Hand all unsaved results to a thread, which a drive that hangs may hold for ever."""
        self.discard_work()
        unsaved = [
            (e.path, e.stored) for e in self._worklist.entries if e.stored and _is_unsaved(e)
        ]

        def work(_: Progress) -> None:
            for path, lazy in unsaved:
                with suppress(UfcmilError):  # no window is left to say it, and it can be made again
                    save_result(path, lazy)

        if unsaved:
            self._saves.start(work)

    def forget_results(self, entries: list[Entry]) -> None:
        """Have these entries' results looked up again."""
        self.interrupt(entries)
        for entry in entries:
            entry.forget_result()

    def _may_need_model(self, entry: Entry) -> bool:
        return (
            entry.state == EntryState.NEW
            or self._worklist.needs_analysis(entry)
            or self._worklist.needs_exploring(entry)
        )

    def _may_start(self, entry: Entry, runner: TaskRunner) -> bool:
        """Whether a runner is idle, or works on another slide and this is the open one."""
        return not runner.busy or (entry is self._worklist.current and entry.id != runner.subject)

    def _suggest_first_look(self) -> None:
        if not self._is_new_user:
            return
        entries, current = self._worklist.entries, self._worklist.current
        stored = {each.scores.model.sha256 for each in entries if each.scores}
        # A colleague's results by the included model can be taught only if that is chosen.
        by_included = stored and stored == {ChosenModel.read(model_path(Path(LYMPH_NODE))).sha256}
        if self.model or (not by_included and any(e.result or e.candidates for e in entries)):
            self._is_new_user = False
        elif by_included or (current and current.state == EntryState.WAITING):
            self._is_new_user = False
            self._tasks.post(self.first_look_suggested.emit)

    def _end_process(self) -> None:
        self._analyses.cancel()
        self._process.stop()

    def _look_up(self, entries: list[Entry]) -> None:
        for entry in entries:
            entry.reset_if_file_changed()
        sha256, copies = self._worklist.model_sha256, [entry.copy() for entry in entries]

        def work(progress: Progress) -> Iterator[Lookup]:
            for copy in copies:
                progress("", 0, 0)  # raises if cancelled
                yield look_up(copy, sha256, progress)

        def on_found(found: Lookup) -> None:
            (entry := entries.pop(0)).apply_lookup(found)
            self._worklist.apply_alpha(entry)
            self._announce(entry)

        def on_error(error: UfcmilError) -> None:
            entry = entries[0]
            as_before = Lookup(entry.stored, entry.mpp, entry.chosen, str(error), entry.error)
            on_found(
                as_before._replace(file_mpp=entry.file_mpp, recognised_stain=entry.recognised_stain)
            )

        self._lookups.start(work, on_found, on_error, subject=entries[0].id)

    def _draw_thumbnail(self, entry: Entry) -> None:
        def work(progress: Progress) -> Iterator[np.ndarray]:
            with open_slide(entry.path) as slide:
                yield SlideRenderer(slide).whole(_THUMBNAIL_PX, progress)

        keep = self._announcing(entry, entry.set_thumbnail)
        self._thumbnails.start(work, keep, lambda _: keep(grey(4, 3)), subject=entry.id)

    def _save(self, entry: Entry) -> None:
        lazy = entry.stored
        assert lazy is not None
        self._saves.start(
            lambda _: [save_result(entry.path, lazy)],
            self._announcing(entry, partial(entry.saved, lazy)),
            self._announcing(entry, entry.not_saved),
        )

    def _analyse(self, entry: Entry, model: ChosenModel) -> None:
        request = self._request(entry, model, self.zoom)
        self._run(entry, request, partial(self._on_result, entry), partial(self._on_failure, entry))

    def _explore(self, entry: Entry, model: ChosenModel) -> None:
        """Analyse the latest box. It stays on the entry until done, as a slide may cut in."""
        box, on_error = entry.to_explore[-1], self._announcing(entry, entry.not_explored)
        assert entry.result is not None
        try:
            before = entry.result.load()
        except UfcmilError as error:
            on_error(error)
            self.advance()
        else:
            request = self._request(entry, model, Zoom.GUIDED)._replace(explore=(before, box))
            on_result = self._announcing(entry, partial(entry.explored, box, before))
            self._run(entry, request, on_result, on_error)

    def _request(self, entry: Entry, model: ChosenModel, zoom: Zoom) -> AnalysisRequest:
        slide, model_file = entry.path.absolute(), model.path.absolute()
        return AnalysisRequest(
            slide, entry.mpp, model_file, self.device, self.encoder_weights, zoom
        )

    def _run(
        self,
        entry: Entry,
        request: AnalysisRequest,
        on_result: Callable[[Result], None],
        on_error: Callable[[UfcmilError], None],
    ) -> None:
        def in_view() -> Box | None:
            return self.visible_box if entry is self._worklist.current else None

        work = partial(self._process.get().stream, request, in_view=in_view)
        self._provisional = None
        self._analyses.start(work, on_result, on_error, self.progressed.emit, subject=entry.id)
        self.progressed.emit("Loading the model", 0, 0)

    def _on_result(self, entry: Entry, result: Result) -> None:
        if entry.reset_if_file_changed():
            self.discard_work(entry)
            self.advance()
        elif self.model and result.model.sha256 != self.model.sha256:
            path = self.model.path
            self._halt(UfcmilError(f"{path}: the file has changed. Press Analyse to use it."))
        elif result.complete:
            self._provisional = None
            self._worklist.take(entry, result)
        else:
            self._provisional = result
        self._announce(entry)

    def _on_failure(self, entry: Entry, error: UfcmilError) -> None:
        if isinstance(error, SlideError):
            self._provisional = None
            entry.fail(error)
            self._announce(entry)
        else:
            self._halt(error)

    def _halt(self, error: UfcmilError) -> None:
        self.paused, self.halted_by = True, error.with_traceback(None)
        self._analyses.cancel()
        self.halted.emit(error)
        self.advance()

    def _announce(self, entry: Entry | None) -> None:
        if entry:
            self.entry_changed.emit(entry.id)

    def _announcing(self, entry: Entry, change: Callable[..., None]) -> Callable[..., None]:
        """Make a callback that changes an entry, and then emits `entry_changed`."""

        def callback(*arguments: object) -> None:
            change(*arguments)
            self._announce(entry)

        return callback


def _is_unsaved(entry: Entry) -> bool:
    return entry.state == EntryState.UNSAVED
