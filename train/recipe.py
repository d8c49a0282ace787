"""The settings of a run."""

import math
from dataclasses import dataclass
from pathlib import Path

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.settings import Tiling


@dataclass(frozen=True)
class Inputs:
    """What to extract, and how."""

    labels: Path
    slides: Path
    tiling: Tiling
    encoder: str
    encoder_weights: Path | None = None
    mpp: float | None = None
    negative: str | None = None
    store: Path | None = None
    mixed_precision: bool = True
    generated_tissue: bool = False


@dataclass(frozen=True)
class Recipe:
    """`shares` are of the patients: train, validation, calibration, test."""

    seed: int = 0
    shares: tuple[float, ...] = (50, 15, 15, 20)
    local_head: bool = True
    epochs: int = 20
    patience: int = 8
    srls_epochs: int = 3
    learning_rate: float = 1e-4
    delta: float = 0.49
    smoothing: float = 0.1

    def __post_init__(self) -> None:
        if len(self.shares) != 4 or not all(0 < share < math.inf for share in self.shares):
            raise UfcmilError(
                "--split needs four positive shares, for train, validation, calibration and test, "
                "as in --split 50,15,15,20."
            )
