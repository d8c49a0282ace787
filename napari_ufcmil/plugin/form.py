"""The panel's inputs: a slide, its scale, a model and a device."""

from pathlib import Path

from magicgui import widgets
from qtpy.QtWidgets import QComboBox, QFormLayout, QLineEdit, QWidget

from ..errors import UfcmilError
from ..slide.slide import Slide


class Form(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.slide = QComboBox()
        self.slide.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.scale = QLineEdit()
        self.scale.setToolTip("µm per pixel: about 0.5 for a 20x scan, 0.25 for 40x")
        self.model = _file_field("UFC-MIL models (*.ufcmil);;All files (*)", "a .ufcmil file")
        self.encoder_weights = _file_field("All files (*)", "the encoder's weights file")
        self.device = widgets.ComboBox(choices=("auto", "cpu", "cuda", "mps"))

        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.addRow("Slide", self.slide)
        self._rows.addRow("Scale, µm/px", self.scale)
        self._rows.addRow("Model", self.model.native)
        self._rows.addRow("Device", self.device.native)

    @property
    def model_file(self) -> Path:
        if path := _chosen(self.model):
            return path
        raise UfcmilError(
            "Choose a model file first. `ufcmil-train run` makes one from your slides, "
            "and `ufcmil demo` one to try."
        )

    @property
    def encoder_weights_file(self) -> Path | None:
        return _chosen(self.encoder_weights)

    @property
    def given_mpp(self) -> float | None:
        text = self.scale.text().strip()
        try:
            return float(text.replace(",", ".")) if text else None
        except ValueError as error:
            raise UfcmilError(
                f"The scale “{text}” is not a number. Type one such as 0.5."
            ) from error

    def fill(self, model: Path | None, device: str) -> None:
        if model:
            self.model.value = model
        if device not in self.device.choices:
            self.device.choices = (*self.device.choices, device)
        self.device.value = device

    def show_scale(self, slide: Slide | None) -> None:
        """The field holds what the user gave; its grey text is what the file says."""
        given = hint = ""
        if slide:
            own = slide.with_mpp(None).scale
            hint = f"{own.mpp:.4g}, from the {own.origin}" if own.mpp else "unknown: type it here"
            given = "" if slide.scale.mpp == own.mpp else repr(slide.scale.mpp)
        self.scale.setText(given)
        self.scale.setPlaceholderText(hint)

    def offer_encoder_weights(self) -> None:
        if self._rows.indexOf(self.encoder_weights.native) < 0:
            self._rows.addRow("Weights", self.encoder_weights.native)


def _file_field(pattern: str, hint: str) -> widgets.FileEdit:
    field = widgets.FileEdit(filter=pattern)
    field.line_edit.native.setPlaceholderText(hint)
    field.choose_btn.text = "Choose…"
    return field


def _chosen(field: widgets.FileEdit) -> Path | None:
    text = field.line_edit.value.strip()
    return Path(text).expanduser() if text else None
