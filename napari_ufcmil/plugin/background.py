"""The work behind a worklist, always for the open slide first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtCore import QObject, Signal

from ..errors import SlideError, UfcmilError
from ..progress import Progress
from ..result import Result
from ..settings import Zoom
from ..slide.overview import grey
from ..slide.pictures import Pictures
from ..slide.slide import open_slide
from ..slide.source import Box
from ..summary import describe_model
from ..worklist.case import Case, Held
from ..worklist.cases import Model, Worklist
from ..worklist.request import Request
from ..worklist.stored import look_up, save_result
from .analysis_process import AnalysisProcess
from .job import Lane

_THUMBNAIL_PX = 160


class Background(QObject):
    """Four lanes, so that no kind of work waits for another. Only one of them writes results."""

    changed = Signal(object)  # a case, or None for the state of the work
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
        self.device = "auto"
        self.encoder_weights: Path | None = None
        self.in_view: Box | None = None  # of the open slide; the analysis goes there first
        self.paused = False
        self.halted_by: UfcmilError | None = None

    @property
    def analysing(self) -> Case | None:
        return self._analyses.subject if self._analyses.busy else None

    @property
    def busy(self) -> bool:
        return self._lookups.busy or self._analyses.busy or self._saves.busy

    def provisional(self, case: Case) -> Result | None:
        return self._provisional if case is self._analyses.subject else None

    def advance(self) -> None:
        """Give each idle lane its next case."""
        first = self._worklist.first
        case = first(lambda each: not each.looked_up)
        if case and self._has_turn(case, self._lookups):
            self._look_up(case)
        if not self._saves.busy and (case := first(lambda each: each.needs_saving)):
            self._save(case)
        case = first(lambda each: each.thumbnail is None)
        if case and self._has_turn(case, self._thumbnails):
            self._draw(case)
        case = first(self._waits_for_the_model)
        ready = case and case.looked_up and not self.paused
        if case and ready and self._has_turn(case, self._analyses):
            self._analyse(case)
        self.changed.emit(None)

    def explore(self, case: Case, box: Box) -> None:
        """Analyse a box of a guided result at full resolution, ahead of the other slides."""
        assert case.result is not None
        if self._worklist.model is None or self._worklist.is_outdated(case):
            raise UfcmilError(
                f"First choose the model that made this result: {describe_model(case.result)}."
            )
        case.to_explore.append(box)
        self._explore(case, self._worklist.model)
        self.changed.emit(None)

    def restart(self, case: Case | None = None) -> None:
        """Drop the work that began before a case, or with None anything else, was changed."""
        self._lookups.stop()
        if case in (None, self._analyses.subject):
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
        """Stop everything, and save what is not yet saved."""
        self._end_process()
        self.leave(self._worklist.cases)

    def leave(self, cases: list[Case]) -> None:
        """Stop every lane until `advance`, and save these cases now."""
        self.restart()
        self._thumbnails.stop()
        self._saves.stop(wait=True)
        for case in cases:
            if case.needs_saving and case.held:
                try:
                    self._saved(case, case.held, save_result(case.path, case.held))
                except UfcmilError as error:
                    self._not_saved(case, error)

    def _waits_for_the_model(self, case: Case) -> bool:
        worklist = self._worklist
        return not case.looked_up or worklist.needs_analysis(case) or worklist.needs_exploring(case)

    def _has_turn(self, case: Case, lane: Lane) -> bool:
        """Only the open slide takes a lane from another."""
        return not lane.busy or (case is self._worklist.current and case is not lane.subject)

    def _end_process(self) -> None:
        self._analyses.stop()
        if self._process:
            self._process.stop()

    def _look_up(self, case: Case) -> None:
        case.notice_new_file()
        model, copy = self._worklist.model, replace(case)

        def found(known: Case) -> None:
            case.held, case.notice, case.error = known.held, known.notice, known.error
            case.mpp, case.chosen, case.looked_up = known.mpp, known.chosen, True
            case.needs_saving = False
            self._worklist.apply_alpha(case)
            if case.review_file is None:
                case.review_file, case.review_error = known.review_file, known.review_error
            self.changed.emit(case)

        def failed(error: UfcmilError) -> None:
            case.notice, case.looked_up = str(error), True
            self.changed.emit(case)

        sha256 = model.sha256 if model else None
        self._lookups.subject = case
        self._lookups.start(lambda progress: [look_up(copy, sha256, progress)], found, failed)

    def _draw(self, case: Case) -> None:
        def work(progress: Progress) -> Iterator[np.ndarray]:
            with open_slide(case.path) as slide:
                yield Pictures(slide).whole(_THUMBNAIL_PX, progress)

        def drawn(thumbnail: np.ndarray) -> None:
            case.thumbnail = thumbnail
            self.changed.emit(case)

        self._thumbnails.subject = case
        self._thumbnails.start(work, drawn, lambda _: drawn(grey(4, 3)))

    def _analyse(self, case: Case) -> None:
        model = self._worklist.model
        if model and self._worklist.needs_analysis(case):
            request = self._request(case, model, self._worklist.zoom)
            self._run(case, request, partial(self._got, case), partial(self._failed, case))
        elif model:
            self._explore(case, model)

    def _explore(self, case: Case, model: Model) -> None:
        """The latest box. It stays on the case until done, since another slide may cut in."""
        box = case.to_explore[-1]

        def failed(error: UfcmilError) -> None:
            case.to_explore, case.notice = [], f"The region was not analysed. {error}"
            self.changed.emit(case)

        assert case.held is not None
        try:
            before = case.held.whole()
        except UfcmilError as error:
            failed(error)
            self.advance()
        else:
            request = self._request(case, model, Zoom.GUIDED)._replace(explore=(before, box))
            self._run(case, request, partial(self._explored, case, before, box), failed)

    def _request(self, case: Case, model: Model, zoom: Zoom) -> Request:
        weights = self.encoder_weights and self.encoder_weights.absolute()
        slide, model_file = case.path.absolute(), model.path.absolute()
        return Request(slide, case.mpp, model_file, self.device, weights, zoom)

    def _run(
        self,
        case: Case,
        request: Request,
        got: Callable[[Result], None],
        failed: Callable[[UfcmilError], None],
    ) -> None:
        if not (self._process and self._process.alive):
            self._process = AnalysisProcess()

        def in_view() -> Box | None:
            return self.in_view if case is self._worklist.current else None

        work = partial(self._process.stream, request, in_view=in_view)
        self._analyses.subject, self._provisional = case, None
        self._analyses.start(work, got, failed, self.progressed.emit)
        self.progressed.emit("Loading the model", 0, 0)

    def _explored(self, case: Case, before: Result, box: Box, result: Result) -> None:
        held, case.to_explore = case.held, [each for each in case.to_explore if each != box]
        if held and held.brief.origin == before.origin:  # else it has been replaced meanwhile
            # The verdict as it stands, since α may have changed.
            whole = replace(held.brief.with_patches_of(result), exploration=result.exploration)
            case.held, case.needs_saving = replace(Held.of(whole), folder=held.folder), True
            self.changed.emit(case)

    def _got(self, case: Case, result: Result) -> None:
        model = self._worklist.model
        if case.notice_new_file():
            self.restart(case)
            self.advance()
        elif model and result.model.sha256 != model.sha256:
            self._halt(UfcmilError(f"{model.path}: the file has changed. Press Analyse to use it."))
        elif result.complete:
            self._provisional = None
            self._worklist.take(case, result)
        else:
            self._provisional = result
        self.changed.emit(case)

    def _failed(self, case: Case, error: UfcmilError) -> None:
        if isinstance(error, SlideError):
            case.error, self._provisional = type(error)(*error.args), None  # without its frames
            self.changed.emit(case)
        else:
            self._halt(error)

    def _halt(self, error: UfcmilError) -> None:
        self.paused, self.halted_by = True, error.with_traceback(None)
        self._analyses.stop()
        self.halted.emit(error)
        self.advance()

    def _save(self, case: Case) -> None:
        held = case.held
        assert held is not None
        saved, failed = partial(self._saved, case, held), partial(self._not_saved, case)
        self._saves.start(lambda _: [save_result(case.path, held)], saved, failed)

    def _saved(self, case: Case, held: Held, folder: Path) -> None:
        if case.held is held:  # else it changed meanwhile, and is saved again
            case.held, case.needs_saving = replace(held, folder=folder, unsaved=None), False
            case.chosen = case.chosen and folder
            self.changed.emit(case)

    def _not_saved(self, case: Case, error: UfcmilError) -> None:
        case.needs_saving, case.notice = False, f"The result is not saved. {error}"
        self.changed.emit(case)
