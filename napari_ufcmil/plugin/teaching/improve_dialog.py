"""The dialog for calibrating or training: the plan, progress and comparison."""

from pathlib import Path

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QDialog, QGridLayout, QWidget

from ufcmil_train.process.messages import ModelComparison, VerdictCounts

from ...reports.wording.vocabulary import in_100
from ..common.messages import Messages
from ..common.widgets import (
    ERROR_STYLE,
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    ProgressView,
    button,
    column,
    heading,
    plain_label,
    row,
)
from ..worklist.controller import WorklistController
from ..worklist.model_form import ModelForm
from .improve_plan import ImprovePlan
from .improver import ModelImprover

_WIDTH_PX = 560
_ROWS = (
    *("Accepted error rate", "Right verdicts", "Left for you to review", "Lesion missed"),
    *("Other wrong verdicts", "Likeliest diagnosis right"),
)


class ImproveLauncher:
    """Opens one `ImproveDialog` at a time. A model that is kept there goes into the form."""

    def __init__(
        self,
        parent: QWidget,
        improver: ModelImprover,
        worklist: WorklistController,
        form: ModelForm,
        messages: Messages,
    ) -> None:
        self._parent, self._improver, self._worklist = parent, improver, worklist
        self._form, self._messages = form, messages
        self.dialog: ImproveDialog | None = None

    def open(self, trains: bool) -> None:
        if not (self.dialog and self.dialog.isVisible()):
            if self.dialog:
                self.dialog.deleteLater()
            self._worklist.sync()
            self.dialog = ImproveDialog(self._parent, self._improver, self._worklist, trains)
            self.dialog.kept.connect(self._use_model)
        self.dialog.show()
        self.dialog.activateWindow()

    def _use_model(self, path: Path) -> None:
        self._form.model.value = path
        if not self._messages.error:
            self._messages.show(
                f"The new model is in use, and lies in {path}. The one before is unchanged. "
                "To hand it on, choose File > Export > Model."
            )


class ImproveDialog(QDialog):
    """One calibration or training, from its plan to its outcome. The window stays in use."""

    kept = Signal(object)  # with the new model's path

    def __init__(
        self, parent: QWidget, improver: ModelImprover, worklist: WorklistController, trains: bool
    ) -> None:
        what = "Train a model" if trains else "Calibrate the model"
        super().__init__(parent, windowTitle=f"{what} on your diagnoses")
        self._improver, self._worklist, self._trains = improver, worklist, trains
        self.text, self.promise = Paragraph(), Paragraph(SMALL_PRINT)
        self.warnings, self.error = Paragraph(WARNING_STYLE + SMALL_PRINT), Paragraph(ERROR_STYLE)
        self.with_outlines = QCheckBox("First correct it with my outlines")
        self.table, self.progress = QWidget(), ProgressView()
        self.start = button("Train" if trains else "Calibrate", self._start)
        self.keep = button("Keep the new model", self._keep)
        self.cancel = button("Cancel", self.reject)
        buttons = row(spacer := QWidget(), self.cancel, self.start, self.keep, stretch=spacer)
        parts = (self.text, self.with_outlines, self.table, self.promise, self.warnings)
        column(self, *parts, self.error, self.progress, buttons, margin=12, spacing=8)
        self.setFixedWidth(_WIDTH_PX)
        self.keep.hide()
        self.table.hide()
        self.cancel.setAutoDefault(False)
        offers_outlines = not trains and bool(improver.teaching.inputs().outlined)
        self.with_outlines.setVisible(offers_outlines)
        self.with_outlines.setChecked(offers_outlines and improver.teaching.on)
        self.with_outlines.toggled.connect(self._show_plan)
        worklist.regrouped.connect(self._show_plan)
        improver.changed.connect(self._show_outcome)
        improver.progressed.connect(self._show_progress)
        self.finished.connect(self._clean_up)
        self._show_plan()

    def _plan(self) -> ImprovePlan:
        """The plan that is running, or else the one that would start now."""
        improver = self._improver
        return improver.plan or improver.make_plan(self._trains, self.with_outlines.isChecked())

    def _show_plan(self) -> None:
        if self._improver.plan is None:
            plan = self._plan()
            self.text.show_text(plan.text)
            self.warnings.show_text("\n\n".join(plan.warnings))
            self.error.show_text(plan.obstacle)
            self.start.setEnabled(not plan.obstacle)
            self._fit()

    def _start(self) -> None:
        self._show_plan()
        if self.start.isEnabled():
            self.start.setEnabled(False)
            self.with_outlines.setEnabled(False)
            self._improver.start(self._plan())

    def _show_progress(self, stage: str, done: float, total: float) -> None:
        self.progress.report(stage, done, total)
        self._fit()

    def _show_outcome(self) -> None:
        comparison, error = self._improver.comparison, self._improver.error
        self.progress.hide()
        self.error.show_text(str(error or ""))
        if comparison and self.table.isHidden():
            self._show_comparison(comparison, self._plan())
        elif error and not comparison:
            self.cancel.setText("Close")
        self._fit()

    def _show_comparison(self, comparison: ModelComparison, plan: ImprovePlan) -> None:
        columns: dict[str, tuple[str, ...]] = {"": _ROWS}
        for title, counts in (("Before", comparison.before), ("After", comparison.after)):
            if counts:
                columns[title] = _cells(counts, comparison.slides)
        grid = QGridLayout(self.table)
        for place, (title, cells) in enumerate(columns.items()):
            for line, label in enumerate((heading(title), *map(plain_label, cells))):
                if place:
                    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
                grid.addWidget(label, line, place)
        text = (
            f"On {comparison.slides} slides of {comparison.patients} patients who set no threshold "
            "and taught nothing. Among so few, a difference of one or two may be luck."
        )
        if plan.inputs.model and comparison.before is None:
            text += " The present model was calibrated on some of them, and so is not shown."
        self.text.show_text(text)
        self.promise.show_text(f"The new model's promise: {comparison.promise}")
        self.warnings.show_text("\n\n".join([*plan.warnings, *comparison.warnings[:5]]))
        self.cancel.setText("Keep the present model" if plan.inputs.model else "Discard")
        self.start.hide()
        self.with_outlines.hide()
        self.table.show()
        self.keep.show()

    def _keep(self) -> None:
        if path := self._improver.keep():
            self.kept.emit(path)
            self.accept()

    def _fit(self) -> None:
        self.layout().activate()
        height = self.layout().totalHeightForWidth(_WIDTH_PX)
        if self.isVisible():  # it grows both ways, so that its buttons stay on a small screen
            self.move(self.x(), max(0, self.y() - (height - self.height()) // 2))
        self.setFixedHeight(height)

    def _clean_up(self) -> None:
        self._worklist.regrouped.disconnect(self._show_plan)
        self._improver.changed.disconnect(self._show_outcome)
        self._improver.progressed.disconnect(self._show_progress)
        self._improver.discard()


def _cells(counts: VerdictCounts, slides: int) -> tuple[str, ...]:
    alpha, *numbers = counts
    return (in_100(alpha) if alpha else "no promise", *(f"{n} of {slides}" for n in numbers))
