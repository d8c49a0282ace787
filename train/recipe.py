"""The settings of a run."""

import math
from dataclasses import dataclass
from pathlib import Path

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.settings import Precision, SlidePooling, Tiling


@dataclass(frozen=True)
class Masks:
    """A folder of annotations, and the user's word on which classes or pixel values mean what."""

    folder: Path
    lesion: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @property
    def usual_ignores(self) -> bool:
        """Whether 255 and names such as Ignore* are ignored, besides what the user named."""
        return "none" not in map(str.casefold, self.ignore)


@dataclass(frozen=True)
class Sources:
    """Where labelled slides and their features are, whatever the pipeline."""

    labels: Path
    slides: Path
    encoder_weights: Path | None = None
    mpp: float | None = None
    store: Path | None = None
    masks: Masks | None = None


@dataclass(frozen=True)
class Inputs:
    """What to extract, and how. Without `precision`: the device's own if mixed, else fp32."""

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
    masks: Masks | None = None
    precision: Precision | None = None

    @property
    def sources(self) -> Sources:
        return Sources(
            self.labels, self.slides, self.encoder_weights, self.mpp, self.store, self.masks
        )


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
    pooling: SlidePooling = "conjunctive"
    pseudo_labels: bool = True
    neighbour_smoothing: float = 0.5
    guided_epochs: int = 3

    def __post_init__(self) -> None:
        if len(self.shares) != 4 or not all(0 < share < math.inf for share in self.shares):
            raise UfcmilError(
                "--split needs four positive shares, for train, validation, calibration and test, "
                "as in --split 50,15,15,20."
            )
        if self.pooling != "conjunctive" and not self.local_head:
            raise UfcmilError(
                "--pooling sets the local head's pooling, and --preset paper has no local head. "
                "Leave out one of them."
            )
