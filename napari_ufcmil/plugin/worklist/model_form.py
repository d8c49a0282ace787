"""The dialog for the model, its device and zoom, and a local copy of its encoder's weights."""

import os
from pathlib import Path

from magicgui import widgets
from qtpy.QtWidgets import QFormLayout, QWidget

from ...base.errors import EncoderError, UfcmilError
from ...base.settings import Zoom
from ...model.included import LYMPH_NODE, model_path
from ..common.dialogs import Dialog
from ..common.messages import Messages
from ..common.widgets import DropDown, button
from .analysis_queue import AnalysisQueue
from .controller import WorklistController
from .file_dialogs import MODELS

_ZOOM_LABELS = {Zoom.FULL: "thorough", Zoom.GUIDED: "quick"}


class ModelForm(Dialog):
    """Passes the user's choices on to the analyses. A model is used as soon as it is chosen."""

    def __init__(
        self,
        parent: QWidget,
        worklist: WorklistController,
        analysis: AnalysisQueue,
        messages: Messages,
    ) -> None:
        super().__init__(parent, "Model and settings", form := QWidget())
        self._worklist, self._analysis, self._messages = worklist, analysis, messages
        self.resize(480, 0)
        self.model = _file_field(MODELS, "none: teach one by drawing")
        self.model.line_edit.native.setClearButtonEnabled(True)
        self.encoder_weights = _file_field("All files (*)", "the encoder's file")
        self.device = widgets.ComboBox(choices=("auto", "cpu", "cuda", "mps"))
        self.zoom = DropDown(
            tuple(_ZOOM_LABELS[zoom] for zoom in Zoom),
            "Thorough (full zoom) analyses all tissue. Quick (guided zoom) looks closely only "
            "where low power is suspicious, and can pass over small lesions.",
        )
        self.zoom.setMinimumContentsLength(len(_ZOOM_LABELS[Zoom.FULL]) + 1)
        self.zoom.setCurrentIndex(list(Zoom).index(analysis.zoom))
        self.first_look = button(
            "First look with the lymph-node model",
            self._choose_included_model,
            "The model that is included. It shows where an H&E lymph node looks like carcinoma, "
            "but gives no verdict and promises nothing.",
        )
        self._rows = QFormLayout(form)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.addRow("Model", self.model.native)
        self._rows.addRow(self.first_look)
        self._rows.addRow("Scan", self.zoom)
        self._rows.addRow("Device", self.device.native)
        self.model.changed.connect(self._on_model_edited)
        self.device.changed.connect(self._apply_device)
        self.zoom.currentIndexChanged.connect(self._on_zoom_chosen)
        analysis.halted.connect(self._offer_encoder_weights)
        analysis.first_look_suggested.connect(self._choose_included_model)

    def fill(self, model: Path | None, device: str) -> None:
        if device not in self.device.choices:
            self.device.choices = (*self.device.choices, device)
        self.device.value = device
        if model and model_path(model) == model_path(Path(LYMPH_NODE)):
            self._choose_included_model()
        elif model:
            self.model.value = model

    def analyse(self) -> None:
        """Analyse the slides that lack a result, with all fields as they are now."""
        with self._messages.reporting():
            if not self._worklist.disclosure.slides:
                raise UfcmilError("Open a slide first, or a folder of slides.")
            self._apply_device()
            if (path := _path_in(self.model)) is None:
                self.bring_up()
                raise UfcmilError(
                    "Choose a model file first, or take a first look with the lymph-node model. "
                    "You can also teach one by drawing, or choose Model > Train."
                )
            self._analysis.set_model(model_path(path))
            self._analysis.analyse_all()

    def _apply_device(self) -> None:
        self._analysis.set_device(self.device.value, _path_in(self.encoder_weights))

    def _choose_included_model(self) -> None:
        self.model.line_edit.value = LYMPH_NODE

    def _on_model_edited(self) -> None:
        path = (typed := _path_in(self.model)) and model_path(typed)
        # A path that is half typed is no error.
        exists = path is not None and os.path.isfile(path)  # noqa: PTH113 (never raises)
        self.first_look.setVisible(not exists)
        with self._messages.reporting():
            self._analysis.set_model(path if exists else None)

    def _on_zoom_chosen(self, index: int) -> None:
        with self._messages.reporting():
            self._analysis.set_zoom(list(Zoom)[index])

    def _offer_encoder_weights(self, error: UfcmilError) -> None:
        if isinstance(error, EncoderError) and self._rows.indexOf(self.encoder_weights.native) < 0:
            self._rows.addRow("Weights", self.encoder_weights.native)
            self.show()


def _file_field(pattern: str, hint: str) -> widgets.FileEdit:
    field = widgets.FileEdit(filter=pattern)
    field.line_edit.native.setPlaceholderText(hint)
    field.line_edit.min_width = 40
    field.choose_btn.native.setAutoDefault(False)
    field.choose_btn.text = "Choose…"
    return field


def _path_in(field: widgets.FileEdit) -> Path | None:
    text = field.line_edit.value.strip()
    return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111 (never raises)
