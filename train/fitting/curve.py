"""The learning curve: each epoch's losses, kept for the report."""

from dataclasses import dataclass

from napari_ufcmil.base.file_format import Format


@dataclass(frozen=True)
class Epoch:
    """An epoch's training loss, and its validation log loss after temperature scaling."""

    stage: str
    loss: float
    validation_loss: float | None = None
    kept: bool = False  # early stopping kept its weights


@dataclass(frozen=True)
class Curve:
    epochs: tuple[Epoch, ...]


CURVE_FORMAT = Format("learning curve", 1, Curve, "Run `ufcmil-train fit` again.")
