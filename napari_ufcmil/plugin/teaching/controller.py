"""The controller that keeps the map and the places up to date with the reader's marks."""

from functools import partial
from pathlib import Path

from psygnal import Signal

from ufcmil_train.cohort.splitting.diagnoses import OutlinedSlide
from ufcmil_train.process.client import TrainingProcess
from ufcmil_train.process.messages import (
    CorrectedResult,
    HeldOutFigures,
    SaveRequest,
    TeachingInputs,
    TeachRequest,
)

from ...base.errors import UfcmilError, count_with_noun
from ...reports.wording.maps import MapKind
from ...reports.wording.model_facts import describe_held_out
from ...reports.wording.vocabulary import CLINICAL
from ...slide.stains.names import mostly_h_and_e
from ...worklist.checklist import Place
from ..canvas.controller import CanvasController
from ..common import recent
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..places.tour import TourController
from ..review.drawing import DrawingController
from ..review.editor import ReviewEditor
from ..worklist.analysis_queue import AnalysisQueue
from ..worklist.controller import WorklistController
from .improve_plan import outlined_slide

_UPDATE_MS, _MOST_NAMED = 10, 4
_OWN_MAP = "This result is another model's, so your outlines have taught a map of their own."


class TeachingController:
    """Teaches the chosen model, or none, with the outlines and decisions of all listed slides.

    Attributes:
        on: True unless the user has turned it off.
        updating: Whether the taught map of the open slide is being computed.
        lacking: What must still be outlined before there can be a map.
        figures: How well the teaching does on outlined slides that were held out.
    """

    changed = Signal()
    progressed = Signal(str, float, float)

    def __init__(
        self,
        worklist: WorklistController,
        analysis: AnalysisQueue,
        editor: ReviewEditor,
        drawing: DrawingController,
        tour: TourController,
        canvas: CanvasController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._analysis, self._drawing = worklist, analysis, drawing
        self._editor, self._tour, self._canvas, self._messages = editor, tour, canvas, messages
        self._updates = tasks.runner(self.changed.emit)
        self._saves = tasks.runner(self._after_saving, writes_files=True)
        self._process = tasks.process(TrainingProcess)
        self._update_timer = tasks.timer(self._update, _UPDATE_MS)
        self._request: TeachRequest | None = None
        self.on = recent.recall("learning") != "off"
        self.updating = False
        self.lacking = self.figures = self.problem = ""
        worklist.list_changed.connect(self._update_soon)
        worklist.slide_changed.connect(self._update_soon)
        for signal in (worklist.slide_changed, self.changed):
            signal.connect(self._tell_tour)
        worklist.slide_closing.connect(self._cancel)
        drawing.changed.connect(self._update_soon)
        tour.taught.connect(self._say_what_changed)

    @property
    def busy(self) -> bool:
        return self._updates.busy or self._saves.busy or self._update_timer.pending

    @property
    def waits_for_analysis(self) -> bool:
        slide = self._worklist.current
        return slide is not None and self._analysis.is_pending(slide.id)

    def inputs(self, with_outlines: bool = True) -> TeachingInputs:
        """The chosen model and its settings, with all outlined slides of a stain that it learns."""
        analysis = self._analysis
        slides = self._worklist.disclosure.slides if with_outlines else ()
        skips_others = self._keeps_to_h_and_e
        outlined = tuple(
            outlined_slide(each)
            for each in slides
            if each.review.all_strokes and not (skips_others and each.is_other_stain)
        )
        model = analysis.model.path.absolute() if analysis.model else None
        return TeachingInputs(model, analysis.device, analysis.encoder_weights, outlined)

    def set_on(self, on: bool) -> None:
        self.on = on
        recent.remember("learning", "on" if on else "off")
        self._update()
        if not on and not self._saves.busy:
            self._process.stop()

    def save(self, path: Path) -> None:
        """Write what is taught as a model file. No file is ever replaced."""
        self._worklist.sync(check_files=False)
        with self._messages.reporting():
            if path.exists():
                raise UfcmilError(f"{path}: is there already, and is kept. Choose a new name.")
            self._messages.show("Saving the model…")
            self._updates.cancel()
            work = partial(self._process.get().stream, SaveRequest(self.inputs(), path.absolute()))
            self._saves.start(work, self._on_saved, self._messages.show_error)
        self.changed.emit()

    def _on_saved(self, path: Path) -> None:
        self._messages.show(f"Saved {path}. It promises nothing until it is calibrated.")

    def _after_saving(self) -> None:
        self._request = None  # saving may have cancelled it
        self._update()

    def _tell_tour(self) -> None:
        is_due = self._update_timer.pending and self._wanted_request() not in (None, self._request)
        self._tour.await_teaching(self.updating or is_due)

    def _say_what_changed(self, cleared: list[Place], added: list[Place]) -> None:
        changes = (("cleared", cleared), ("found", added))
        said = " and ".join(f"{verb} {_name_places(places)}" for verb, places in changes if places)
        here = self._editor.can_undo_mark
        back = (
            ("Undo", self._drawing.undo) if here else ("Stop learning", partial(self.set_on, False))
        )
        show = ("Show", partial(self._tour.visit_number, (cleared or added)[0].number))
        self._messages.mention(f"Your marks have {said}.", show, back)

    def _update_soon(self) -> None:
        if self.on:
            self._update_timer.start()

    @property
    def _keeps_to_h_and_e(self) -> bool:
        if model := self._analysis.model:
            return model.card.h_and_e
        return mostly_h_and_e(each.stain for each in self._worklist.disclosure.slides)

    @property
    def _corrects(self) -> bool:
        """Whether the open slide's result is that of the model that is being taught."""
        slide = self._worklist.current
        return bool(self._analysis.model and slide and not slide.is_outdated)

    def _wanted_request(self) -> TeachRequest | None:
        slide, viewed = self._worklist.current, self._canvas.viewed
        disclosure = self._worklist.disclosure
        if not (self.on and slide and viewed and viewed.slide.scale.mpp):
            return None
        # In a blind read, the work would be wasted.
        if disclosure.blind or slide.is_loading or slide.error or self.waits_for_analysis:
            return None
        if self._analysis.model and self._analysis.model.card.classes.negative is None:
            return None
        if slide.is_other_stain and self._keeps_to_h_and_e:
            return None
        inputs = self.inputs()
        # Decisions on another model's places alone would make a far worse map than its own.
        taught_here = (
            inputs.outlined if self._corrects else any(e.review.strokes for e in disclosure.slides)
        )
        if not (taught_here or self._drawing.outlining):
            return None
        # With a model, the worklist's own analyses encode the slides to come.
        after = None if inputs.model else disclosure.neighbour(1)
        ahead = OutlinedSlide(after.path.absolute(), after.given_mpp) if after else None
        return TeachRequest(inputs, OutlinedSlide(slide.path.absolute(), slide.given_mpp), ahead)

    def _update(self) -> None:
        wanted, before = self._wanted_request(), self._request
        if wanted != before:
            self._updates.cancel()
            self._request, self.updating = wanted, wanted is not None
            self.lacking = self.figures = self.problem = ""
            if not (wanted and before and wanted.inputs.model == before.inputs.model):
                self._canvas.show_taught(None)
            if wanted:
                work = partial(self._process.get().stream, wanted)
                self._updates.start(work, self._on_result, self._on_error, self.progressed.emit)
        elif wanted is None:
            self._canvas.show_taught(None)
        self.changed.emit()

    def _on_result(self, note: CorrectedResult | HeldOutFigures) -> None:
        if isinstance(note, HeldOutFigures):
            self.figures = describe_held_out(note.figures, CLINICAL)
        elif slide := self._worklist.current:
            self.updating, self.lacking = False, note.lacking
            self.problem = " ".join(f"Not taught: {each}" for each in note.problems[:2])
            is_first = self._canvas.taught is None
            self._canvas.show_taught(slide.reveal(note.result), self._corrects)
            if is_first and note.result and self._canvas.model_result and not self._corrects:
                show = partial(self._canvas.choose_map, kind=MapKind.TAUGHT, hidden=False)
                self._messages.mention(_OWN_MAP, ("Show it", show))
            if note.lacking and not self._canvas.result:
                self._messages.mention(f"Outline {note.lacking}, and a map appears.")
            elif self.problem:
                self._messages.mention(self.problem)
        self.changed.emit()

    def _on_error(self, error: UfcmilError) -> None:
        self.updating, self.problem = False, str(error)
        self._canvas.show_taught(None)
        self._messages.mention(f"Your marks are saved, but cannot teach the model. {error}")

    def _cancel(self) -> None:
        self._updates.cancel()
        self._request, self.updating = None, False


def _name_places(places: list[Place]) -> str:
    """Such as "places 4, 7 and 9"; or their count, if they are many."""
    *others, last = (str(each.number) for each in places)
    if len(places) > _MOST_NAMED:
        return count_with_noun(len(places), "place")
    return f"places {', '.join(others)} and {last}" if others else f"place {last}"
