"""Calibrating or training from the window: the plan, the progress, and before and after."""

import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QCheckBox, QDialog, QGridLayout, QWidget

from ufcmil_train.process.client import Comparison, Improve, TrainingProcess, Verdicts

from ...base.errors import UfcmilError
from ...base.files import unused_path, write_bytes
from ...base.locations import MODELS, folders_for, write_to_first
from ...reports.wording.promises import in_100
from ...reviews.review import CLASSES_WITHOUT_MODEL
from ...worklist.worklist import common_classes
from ..improve_plan import make_plan
from ..job import Lane
from ..session import Session
from ..teaching import Teaching
from ..widgets import (
    ERROR_STYLE,
    SMALL_PRINT,
    WARNING_STYLE,
    ProgressView,
    Text,
    button,
    heading,
    plain_label,
    row,
    stack,
)

_REPLAN_MS, _WIDTH_PX = 300, 560
_ROWS = (
    *("Accepted error rate", "Right verdicts", "Left for you to review", "Lesion missed"),
    *("Other wrong verdicts", "Likeliest diagnosis right"),
)


class ImproveDialog(QDialog):
    """One run of calibrating or training. The window stays in use meanwhile."""

    kept = Signal(object)  # the new model's file

    def __init__(self, parent: QWidget, session: Session, teaching: Teaching, trains: bool) -> None:
        what = "Train a model" if trains else "Calibrate the model"
        super().__init__(parent, windowTitle=f"{what} on your diagnoses")
        self._session, self._teaching, self._trains = session, teaching, trains
        self._lane = Lane()
        self._process: TrainingProcess | None = None
        self._request: Improve | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="ufcmil-", ignore_cleanup_errors=True)
        self.comparison: Comparison | None = None
        self.text, self.promise = Text(), Text(SMALL_PRINT)
        self.warnings, self.error = Text(WARNING_STYLE + SMALL_PRINT), Text(ERROR_STYLE)
        self.with_outlines = QCheckBox("First correct it with my outlines")
        self.table, self.progress = QWidget(), ProgressView()
        self.start = button("Train" if trains else "Calibrate", self._start)
        self.keep = button("Keep the new model", self._keep)
        self.cancel = button("Cancel", self.reject)
        spacer = QWidget()
        buttons = row(None, spacer, self.cancel, self.start, self.keep, stretch=spacer)
        parts = (self.text, self.with_outlines, self.table, self.promise, self.warnings)
        layout = stack(self, *parts, self.error, self.progress, buttons)
        layout.setContentsMargins(*[12] * 4)
        layout.setSpacing(8)
        self.setFixedWidth(_WIDTH_PX)
        self.keep.hide()
        self.table.hide()
        self.cancel.setAutoDefault(False)
        session.typing_ended.emit()
        session.notice_new_files()
        has_lessons = not trains and bool(teaching.course().lessons)
        self.with_outlines.setVisible(has_lessons)
        self.with_outlines.setChecked(has_lessons and teaching.on)
        self.with_outlines.toggled.connect(self._plan)
        self._soon = QTimer(self, singleShot=True, interval=_REPLAN_MS, timeout=self._plan)
        session.listed.connect(self._plan_soon)
        self.finished.connect(self._clear_up)
        self._plan()

    def _plan_soon(self) -> None:
        if self.isVisible() and not self._soon.isActive():
            self._soon.start()

    def _plan(self) -> None:
        if self._process:
            return
        session, course = self._session, self._teaching.course(self.with_outlines.isChecked())
        model = session.worklist.model
        own = CLASSES_WITHOUT_MODEL if course.lessons else common_classes(session.worklist.entries)
        classes = model.card.classes if model else own
        plan = make_plan(session.worklist, classes, course, self._trains)
        self.text.say(plan.text)
        self.warnings.say("\n\n".join(plan.warnings))
        self.error.say(plan.obstacle)
        self.start.setEnabled(not plan.obstacle)
        draft = Path(self._scratch.name, "model.ufcmil")
        self._request = Improve(course, plan.slides, classes, self._trains, draft)
        self._fit()

    def _start(self) -> None:
        self._plan()
        if self._request and self.start.isEnabled():
            self._process = TrainingProcess()
            self.start.setEnabled(False)
            self.with_outlines.setEnabled(False)
            work = partial(self._process.stream, self._request)
            self._lane.start(work, self._compare, self._failed, self._report)

    def _report(self, stage: str, done: float, total: float) -> None:
        self.progress.report(stage, done, total)
        self._fit()

    def _failed(self, error: UfcmilError) -> None:
        self._stop()
        self.error.say(str(error))
        self.cancel.setText("Close")
        self._fit()

    def _compare(self, comparison: Comparison) -> None:
        self._stop()
        self.comparison, before = comparison, comparison.before
        assert self._request
        had_model = self._request.course.model is not None
        grid = QGridLayout(self.table)
        columns = [("", _ROWS), ("After", _cells(comparison.after, comparison.slides))]
        columns[1:1] = [("Before", _cells(before, comparison.slides))] if before else []
        for column, (title, cells) in enumerate(columns):
            for line, label in enumerate((heading(title), *map(plain_label, cells))):
                if column:
                    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
                grid.addWidget(label, line, column)
        self.text.say(
            f"On {comparison.slides} slides of {comparison.patients} patients who set no threshold "
            "and taught nothing. Among so few, a difference of one or two may be luck."
            + " The present model was calibrated on some of them, and so is not shown."
            * (had_model and before is None)
        )
        self.promise.say(f"The new model's promise: {comparison.promise}")
        self.warnings.say(
            "\n\n".join(filter(None, [self.warnings.text(), *comparison.warnings[:5]]))
        )
        self.cancel.setText("Keep the present model" if had_model else "Discard")
        self.start.hide()
        self.with_outlines.hide()
        self.table.show()
        self.keep.show()
        self._fit()

    def _keep(self) -> None:
        assert self._request
        slide, data = self._request.slides[0].slide.path, self._request.path.read_bytes()
        name = f"{'trained' if self._trains else 'calibrated'}-{datetime.now():%Y-%m-%d}"
        try:
            paths = [unused_path(folder, name, ".ufcmil") for folder in folders_for(slide, MODELS)]
            path = write_to_first(slide, paths, partial(write_bytes, data=data))
        except UfcmilError as error:
            self.error.say(str(error))
            self._fit()
            return
        if self._request.course.lessons:
            self._teaching.turn(False)  # the new model holds those lessons
        self.kept.emit(path)
        self.accept()

    def _fit(self) -> None:
        self.layout().activate()
        height = self.layout().totalHeightForWidth(_WIDTH_PX)
        if self.isVisible():  # it grows both ways, so that its buttons stay on a small screen
            self.move(self.x(), max(0, self.y() - (height - self.height()) // 2))
        self.setFixedHeight(height)

    def _stop(self) -> None:
        self._lane.stop()
        self.progress.hide()
        if self._process:
            self._process.stop()

    def _clear_up(self) -> None:
        self._soon.stop()
        self._stop()
        self._scratch.cleanup()


def _cells(verdicts: Verdicts, slides: int) -> tuple[str, ...]:
    alpha, *counts = verdicts
    return (in_100(alpha) if alpha else "no promise", *(f"{n} of {slides}" for n in counts))
