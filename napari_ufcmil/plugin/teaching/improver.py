"""The controller that calibrates the model, or trains a new one, on the reader's diagnoses."""

import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

from psygnal import Signal

from ufcmil_train.process.client import TrainingProcess
from ufcmil_train.process.messages import ImproveRequest, ModelComparison

from ...base.errors import UfcmilError
from ...base.files import unused_path, write_bytes
from ...base.locations import MODELS, folders_for, write_to_first
from ...worklist.worklist import Worklist
from ..common.tasks import TaskManager
from .controller import TeachingController
from .improve_plan import ImprovePlan, make_plan


class ModelImprover:
    """Runs one calibration or training. Its model stays in a temporary folder until it is kept.

    Attributes:
        plan: The plan that was started; None before that.
        comparison: The old and the new model on held-out slides, once the run has ended.
        error: Why the run failed, or why its model could not be kept.
    """

    changed = Signal()
    progressed = Signal(str, float, float)

    def __init__(
        self, worklist: Worklist, teaching: TeachingController, tasks: TaskManager
    ) -> None:
        self._worklist, self.teaching = worklist, teaching
        self._runner, self._process = tasks.runner(), tasks.process(TrainingProcess)
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self.plan: ImprovePlan | None = None
        self.comparison: ModelComparison | None = None
        self.error: UfcmilError | None = None

    def make_plan(self, trains: bool, with_outlines: bool) -> ImprovePlan:
        """Plan a training or else a calibration, of a model first taught by the outlines or not."""
        return make_plan(self._worklist, self.teaching.inputs(with_outlines), trains)

    def start(self, plan: ImprovePlan) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="ufcmil-", ignore_cleanup_errors=True)
        self.plan = plan
        request = ImproveRequest(plan.inputs, plan.slides, plan.classes, plan.trains, self._draft)
        work = partial(self._process.get().stream, request)
        self._runner.start(work, self._end, partial(self._end, None), self.progressed.emit)
        self.changed.emit()

    def keep(self) -> Path | None:
        """Save the new model beside the slides, and return its path. On failure, set `error`."""
        assert self.plan is not None
        slide, data = self.plan.slides[0].slide.path, self._draft.read_bytes()
        name = f"{'trained' if self.plan.trains else 'calibrated'}-{datetime.now():%Y-%m-%d}"
        try:
            paths = [unused_path(folder, name, ".ufcmil") for folder in folders_for(slide, MODELS)]
            path = write_to_first(slide, paths, partial(write_bytes, data=data))
        except UfcmilError as error:
            self._end(self.comparison, error)
            return None
        return path

    def discard(self) -> None:
        """Stop the run, and delete its temporary model."""
        self.plan = None
        self._end(None)
        if self._scratch:
            self._scratch.cleanup()

    @property
    def _draft(self) -> Path:
        assert self._scratch is not None
        return Path(self._scratch.name, "model.ufcmil")

    def _end(self, comparison: ModelComparison | None, error: UfcmilError | None = None) -> None:
        self._runner.cancel()
        self._process.stop()
        self.comparison, self.error = comparison, error
        self.changed.emit()
