"""The model to use, where and how it runs, and a local copy of its encoder if one is needed."""

import os
from pathlib import Path

from magicgui import widgets
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFormLayout, QWidget

from ...base.errors import UfcmilError
from ...base.settings import Zoom
from ...model.included import LYMPH_NODE, model_path
from ...reports.wording.words import in_her_words
from ..widgets import Choice, button, plain_label, row, tip


class Form(QWidget):
    model_chosen = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.model = _file_field("UFC-MIL models (*.ufcmil);;All files (*)", "a .ufcmil file")
        self.model.line_edit.native.setClearButtonEnabled(True)
        self.encoder_weights = _file_field("All files (*)", "the encoder's file")
        self.device = widgets.ComboBox(choices=("auto", "cpu", "cuda", "mps"))
        self.zoom = Choice(tuple(map(in_her_words, Zoom)))
        self.zoom.setMinimumContentsLength(len(in_her_words(Zoom.FULL)) + 1)
        self.device.max_width = 80
        self.zoom.setToolTip(
            tip(
                "Thorough (full zoom) analyses all tissue. Quick (guided zoom) looks closely only "
                "where low power is suspicious, and can pass over small lesions."
            )
        )
        self.first_look = button(
            "First look with the lymph-node model",
            self.take_first_look,
            "The model that is included. It shows where an H&E lymph node looks like carcinoma, "
            "but gives no verdict and promises nothing.",
        )
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.setSpacing(3)
        self._rows.addRow("Model", self.model.native)
        self._rows.addRow(self.first_look)
        self._rows.addRow("Device", row(None, self.device.native, plain_label("Scan"), self.zoom))
        self.model.changed.connect(self._model_edited)

    @property
    def chosen_model(self) -> Path | None:
        """The model file, or None while the field is empty or half typed."""
        path = (given := _chosen(self.model)) and model_path(given)
        return path if path and os.path.isfile(path) else None  # noqa: PTH113 (never raises)

    @property
    def model_file(self) -> Path:
        if path := _chosen(self.model):
            return model_path(path)
        raise UfcmilError(
            "Choose a model file first, or take a first look with the lymph-node model. "
            "You can also teach one by drawing, or press “Train…”."
        )

    @property
    def encoder_weights_file(self) -> Path | None:
        return _chosen(self.encoder_weights)

    def fill(self, model: Path | None, device: str) -> None:
        if device not in self.device.choices:
            self.device.choices = (*self.device.choices, device)
        self.device.value = device
        if model and model_path(model) == model_path(Path(LYMPH_NODE)):
            self.take_first_look()
        elif model:
            self.model.value = model

    def offer_encoder_weights(self) -> None:
        if self._rows.indexOf(self.encoder_weights.native) < 0:
            self._rows.addRow("Weights", self.encoder_weights.native)

    def take_first_look(self) -> None:
        self.model.line_edit.value = LYMPH_NODE

    def _model_edited(self) -> None:
        self.first_look.setVisible(self.chosen_model is None)
        self.model_chosen.emit()


def _file_field(pattern: str, hint: str) -> widgets.FileEdit:
    field = widgets.FileEdit(filter=pattern)
    field.line_edit.native.setPlaceholderText(hint)
    field.line_edit.min_width = 40
    field.choose_btn.text = "Choose…"
    return field


def _chosen(field: widgets.FileEdit) -> Path | None:
    text = field.line_edit.value.strip()
    return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111 (never raises)
