"""The dock widget. It wires the viewer, the form and the analysis together."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from napari.utils.events import Event
from napari.viewer import Viewer
from qtpy.QtCore import QCoreApplication, QEvent, Qt, QTimer
from qtpy.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QPushButton, QScrollArea, QWidget

from ..errors import EncoderError, UfcmilError
from ..result import Result, is_result_folder
from ..slide.formats import SUFFIXES, find_slides
from . import layers
from .analysis_process import AnalysisProcess
from .form import Form
from .job import Job
from .layers import ViewedSlide
from .overviews import build_overviews
from .reader import read_layers
from .widgets import ERROR_STYLE, SMALL_PRINT, Legend, ProgressView, Text, VerdictCard, stack

_NO_MAP = "No map"


class AnalysisPanel(QScrollArea):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy that wraps each object anew, which would break identity.
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._viewed: ViewedSlide | None = None
        self._folder: list[Path] = []
        self._folder_mpp: float | None = None
        self._choices: list[ViewedSlide | Path] = []
        self._job: Job | None = None
        self._process: AnalysisProcess | None = None

        self.form = Form()
        self.open_button = QPushButton("Open slide…")
        self.run_button = QPushButton("Run")
        self.cancel_button = QPushButton("Cancel")
        self.progress = ProgressView()
        self.error = Text(ERROR_STYLE)
        self.card = VerdictCard()
        self.map_choice = QComboBox()
        self.legend = Legend()
        self._lay_out()

        self.open_button.clicked.connect(self._ask_for_slide)
        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self.form.slide.activated.connect(self._choose_slide)
        self.form.scale.editingFinished.connect(self._scale_edited)
        QCoreApplication.instance().aboutToQuit.connect(self.cancel)
        self.map_choice.activated.connect(self._choose_map)
        self._viewer.layers.events.inserted.connect(self._layer_added)
        self._viewer.layers.events.removed.connect(self._layer_removed)
        for layer in self._viewer.layers:
            layer.events.visible.connect(self._visibility_changed)
        self._select(next(reversed(layers.open_slides(self._viewer)), None))

    @property
    def running(self) -> bool:
        return self._job is not None

    def open(self, path: Path, mpp: float | None = None) -> None:
        """Show a slide, a result folder, or the first of a folder of slides, alone."""
        with self._showing_errors():
            if path.is_dir() and not is_result_folder(path):
                self._folder, self._folder_mpp = find_slides(path), mpp
                path = self._folder[0]
            added = read_layers(path, mpp)
            for viewed, layer in layers.open_slides(self._viewer).items():
                layers.remove_maps(self._viewer, viewed)
                self._viewer.layers.remove(layer)
            layers.add_layers(self._viewer, added)
            self._viewer.reset_view()
            build_overviews(self._viewer, added)
        self._refresh()

    def run(self) -> None:
        with self._showing_errors():
            viewed = self._viewed
            if viewed is None:
                raise UfcmilError("Open a slide first, with “Open slide…”.")
            model, weights = self.form.model_file, self.form.encoder_weights_file
            layers.set_scale(self._viewer, viewed, self.form.given_mpp)
            viewed.slide.require_scale()
            self.cancel()
            layers.remove_maps(self._viewer, viewed)
            if not (self._process and self._process.alive):
                self._process = AnalysisProcess()
                self.destroyed.connect(self._process.stop)
            device = self.form.device.value
            self._start(Job(partial(self._process.stream, viewed.slide, model, device, weights)))
        self._refresh()

    def cancel(self) -> None:
        if self._job and self._process:
            self._job.cancel()
            self._process.stop()
        self._idle()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # napari closes a dock by taking its widget out, without destroying it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.cancel()
            if self._process:
                self._process.stop()

    def _start(self, job: Job) -> None:
        self._job = job
        job.progressed.connect(self.progress.report)
        job.yielded.connect(self._show_result)
        job.failed.connect(self._show_error)
        job.finished.connect(self._idle)
        self.destroyed.connect(job.cancel)
        self.progress.report("Loading the model", 0, 0)
        job.start()

    def _idle(self) -> None:
        self._job = None
        self.progress.hide()
        self._refresh()

    def _lay_out(self) -> None:
        buttons = QWidget()
        row = QHBoxLayout(buttons)
        row.setContentsMargins(0, 0, 0, 0)
        for button in (self.open_button, self.run_button, self.cancel_button):
            row.addWidget(button)
        notice = Text(SMALL_PRINT)
        content = QWidget()
        parts = (self.progress, self.error, self.card, self.map_choice, self.legend)
        column = stack(content, self.form, buttons, *parts)
        column.setContentsMargins(6, 6, 6, 6)
        column.addStretch()
        column.addWidget(notice)
        notice.say("For research; not a medical device.")
        self.map_choice.setSizeAdjustPolicy(self.form.slide.sizeAdjustPolicy())
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(360)

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        self.error.say("")
        try:
            yield
        except UfcmilError as error:
            self._show_error(error)

    def _show_error(self, error: UfcmilError) -> None:
        message = str(error)
        if isinstance(error, EncoderError):
            self.form.offer_encoder_weights()
            message = message.replace("with --encoder-weights", "in the Weights field")
        self.error.say(message)

    def _show_result(self, result: Result) -> None:
        if self._viewed:
            layers.extend_maps(self._viewer, self._viewed, result)
        self._refresh()

    def _ask_for_slide(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        start = str(self._viewed.slide.path.parent) if self._viewed else ""
        path, _ = QFileDialog.getOpenFileName(
            self, "Open a slide", start, f"Slides ({patterns});;All files (*)"
        )
        if path:
            self.open(Path(path))

    def _choose_slide(self, index: int) -> None:
        choice = self._choices[index]
        if isinstance(choice, Path):
            self.open(choice, self._folder_mpp)
        elif choice is not self._viewed:
            self._select(choice)

    def _choose_map(self, index: int) -> None:
        if self._viewed:
            layers.show_only_map(self._viewer, self._viewed, self.map_choice.itemText(index))

    def _scale_edited(self) -> None:
        if self._viewed and self.form.scale.isModified():
            self.form.scale.setModified(False)
            with self._showing_errors():
                layers.set_scale(self._viewer, self._viewed, self.form.given_mpp)
            self._refresh()

    def _layer_added(self, event: Event) -> None:
        layer = event.value
        layer.events.visible.connect(self._visibility_changed)
        if viewed := layers.slide_in(layer.metadata):
            self._select(viewed)
        else:
            self._refresh_maps()

    def _layer_removed(self, event: Event) -> None:
        viewed = layers.slide_in(event.value.metadata)
        if viewed is None:
            self._refresh_maps()
            return
        remaining = layers.open_slides(self._viewer)
        if viewed not in remaining:
            # Later, because napari may be in the middle of removing those same layers.
            QTimer.singleShot(0, partial(layers.remove_maps, self._viewer, viewed))
            if viewed is self._viewed:
                self._select(next(reversed(remaining), None))
        self._refresh()

    def _visibility_changed(self, event: Event) -> None:
        """Showing anything of another slide turns to that slide, so maps stay on their own."""
        owner = layers.owner_of(event.source)
        if event.source.visible and owner and owner is not self._viewed:
            self._select(owner)
        self._refresh_maps()

    def _select(self, viewed: ViewedSlide | None) -> None:
        """A run belongs to one slide, and ends when another is chosen."""
        self._viewed = viewed
        self.error.say("")
        self.form.show_scale(viewed.slide if viewed else None)
        if viewed:
            layers.show_only_slide(self._viewer, viewed)
        self.cancel()

    def _refresh(self) -> None:
        viewed, shown = self._viewed, layers.open_slides(self._viewer)
        by_path = {each.slide.path: each for each in shown}
        self._choices = [by_path.get(path, path) for path in self._folder]
        self._choices += [each for each in shown if each not in self._choices]
        self.form.slide.clear()
        self.form.slide.addItems(
            [(each if isinstance(each, Path) else each.slide.path).name for each in self._choices]
        )
        self.form.slide.setCurrentIndex(self._choices.index(viewed) if viewed in shown else -1)
        self.form.setEnabled(not self.running)
        self.run_button.setEnabled(not self.running)
        self.cancel_button.setEnabled(self.running)
        self.card.show_result(viewed.result if viewed else None)
        self._refresh_maps()

    def _refresh_maps(self) -> None:
        """The list and the legend follow the layers, however those were shown or hidden."""
        maps = layers.open_maps(self._viewer, self._viewed)
        top = next((patch_map for patch_map, layer in reversed(maps) if layer.visible), None)
        self.map_choice.clear()
        self.map_choice.addItems([*(patch_map.name for patch_map, _ in maps), _NO_MAP])
        self.map_choice.setCurrentText(top.name if top else _NO_MAP)
        self.map_choice.setVisible(bool(maps))
        self.legend.show_map(top)
