"""Keeping the taught map up with a reader's outlines, on all slides of the worklist."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QObject, QTimer, Signal

from ufcmil_train.process.client import Course, Mended, SaveTaught, Teach, Tested, TrainingProcess
from ufcmil_train.process.diagnoses import Marked

from ..base.errors import UfcmilError
from ..reports.wording.model_facts import describe_held_out
from ..results.maps import TAUGHT
from ..reviews.entry import Entry, State
from . import recent
from .drawing import Drawing
from .job import Lane
from .session import Session

_SETTLE_MS = 10
_CHOICES = ("never chosen", "on", "off")


def marked(entry: Entry) -> Marked:
    review = entry.review
    said = (entry.patient, review.all_strokes, review.exhaustive)
    return Marked(entry.path.absolute(), entry.given_mpp, *said)


class Teaching(QObject):
    """The teaching of the chosen model, or of none. It is on from the first use of a tool."""

    changed = Signal()
    progressed = Signal(str, float, float)

    def __init__(self, session: Session, drawing: Drawing) -> None:
        super().__init__()
        self._session, self._drawing = session, drawing
        self._lane, self._saves = Lane(self.changed.emit), Lane(self.changed.emit)
        self._process: TrainingProcess | None = None
        self._asked: Teach | None = None
        self._choice = recent.recall_choice("teaching", _CHOICES)
        self._to_show = self.on
        self.mending = False
        self.lacking = self.figures = self.problem = ""
        self._soon = QTimer(self, singleShot=True, interval=_SETTLE_MS, timeout=self._follow)
        for signal in (session.changed, session.listed):
            signal.connect(self._follow_soon)
        session.leaving.connect(self._drop)
        drawing.changed.connect(self._tool_changed)
        drawing.marked.connect(self._expect_map)

    @property
    def on(self) -> bool:
        return self._choice == "on"

    @property
    def busy(self) -> bool:
        return self._lane.busy or self._saves.busy or self._soon.isActive()

    @property
    def waits_for_analysis(self) -> bool:
        worklist, entry = self._session.worklist, self._session.entry
        return bool(worklist.model and entry and worklist.needs_analysis(entry))

    def course(self, with_lessons: bool = True) -> Course:
        worklist, background = self._session.worklist, self._session.background
        entries = worklist.entries if with_lessons else ()
        lessons = tuple(marked(each) for each in entries if each.review.all_strokes)
        weights = background.encoder_weights and background.encoder_weights.absolute()
        model = worklist.model.path.absolute() if worklist.model else None
        return Course(model, background.device, weights, lessons)

    def turn(self, on: bool) -> None:
        self._choice, self._to_show = "on" if on else "off", on
        recent.remember_choice("teaching", self._choice)
        if not on and not self._saves.busy:
            self._end_process()
        self._follow()

    def save(self, path: Path) -> None:
        """Write what is taught as a model file. No file is ever replaced."""
        with self._session.reporting():
            if path.exists():
                raise UfcmilError(f"{path}: is there already, and is kept. Choose a new name.")
            self._session.message = "Saving the model…"
            self._lane.stop()
            work = partial(self._alive().stream, SaveTaught(self.course(), path.absolute()))
            self._saves.start(work, self._saved, self._session.report)
        self.changed.emit()

    def finish(self) -> None:
        self._soon.stop()
        self._saves.stop(wait=True)
        self._end_process()

    def _saved(self, path: Path) -> None:
        self._asked = None
        with self._session.reporting():
            self._session.message = f"Saved {path}. It promises nothing until it is calibrated."

    def _tool_changed(self) -> None:
        if self._drawing.tool and self._choice == "never chosen":
            self.turn(True)
        self._follow_soon()

    def _expect_map(self) -> None:
        self._to_show = True

    def _follow_soon(self) -> None:
        if self.on and not self._soon.isActive():
            self._soon.start()

    def _wanted(self) -> Teach | None:
        session, worklist = self._session, self._session.worklist
        entry, viewed = session.entry, session.viewed
        if not (self.on and entry and viewed and viewed.slide.scale.mpp) or worklist.blind:
            return None
        if (
            session.background.finished
            or entry.state in (State.NEW, State.FAILED)
            or self.waits_for_analysis
        ):
            return None
        course = self.course()
        if not (course.lessons or self._drawing.tool):
            return None
        # With a model, the worklist's own analyses encode the slides to come.
        after = None if worklist.model else worklist.neighbour(1)
        ahead = Marked(after.path.absolute(), after.given_mpp) if after else None
        return Teach(course, Marked(entry.path.absolute(), entry.given_mpp), ahead)

    def _follow(self) -> None:
        if (wanted := self._wanted()) != self._asked:
            same_model = wanted and self._asked and wanted.course.model == self._asked.course.model
            self._lane.stop()
            self._asked, self.mending = wanted, wanted is not None
            self.lacking = self.figures = self.problem = ""
            if not same_model:
                self._session.show_taught(None)
            if wanted:
                work = partial(self._alive().stream, wanted)
                self._lane.start(work, self._got, self._failed, self.progressed.emit)
        self.changed.emit()

    def _got(self, note: Mended | Tested) -> None:
        if isinstance(note, Tested):
            self.figures = describe_held_out(note.figures)
        else:
            self.mending, self.lacking = False, note.lacking
            self.problem = " ".join(f"Not taught: {each}" for each in note.problems[:2])
            if note.result and (self._to_show or not self._session.result):
                self._to_show, self._session.choice.kind = False, TAUGHT
            self._session.show_taught(note.result)
        self.changed.emit()

    def _failed(self, error: UfcmilError) -> None:
        self.mending, self.problem = False, str(error)
        self._session.show_taught(None)

    def _alive(self) -> TrainingProcess:
        if not (self._process and self._process.alive):
            self._process = TrainingProcess()
        return self._process

    def _drop(self) -> None:
        self._lane.stop()
        self._asked, self.mending = None, False

    def _end_process(self) -> None:
        self._drop()
        self._session.show_taught(None)
        if self._process:
            self._process.stop()
