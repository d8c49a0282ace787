"""The settings of a run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.settings import Architecture, Position, Precision, SlidePooling, Tiling


@dataclass(frozen=True)
class Masks:
    """A folder of annotations, and the user's word on which classes or pixel values mean what.

    Only files whose names end in `suffix` are looked at.
    """

    folder: Path
    lesion: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    suffix: str = ""

    @property
    def usual_ignores(self) -> bool:
        """Whether 255 and names such as Ignore* are ignored, besides what the user named."""
        return "none" not in map(str.casefold, self.ignore)


@dataclass(frozen=True)
class Features:
    """Folders of another tool's features, and the user's word on their scale, if any."""

    folders: tuple[Path, ...]
    mpps: tuple[float, ...] | None = None
    patch_px: int | None = None


@dataclass(frozen=True)
class Sources:
    """Where labelled slides or their imported features are, whatever the pipeline."""

    labels: Path
    slides: Path | Features
    encoder_weights: Path | None = None
    mpp: float | None = None
    store: Path | None = None
    masks: Masks | None = None

    def __post_init__(self) -> None:
        if self.masks and isinstance(self.slides, Features):
            raise UfcmilError("--masks needs the slides, not --features. Leave out one of them.")


@dataclass(frozen=True)
class Inputs:
    """What to extract, and how. Without `precision`: the device's own if mixed, else fp32.

    For imported features, `tiling` is not used, and `encoder` is the one that made them, or empty.
    """

    labels: Path
    slides: Path | Features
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
    split_column: str | None = None

    @property
    def sources(self) -> Sources:
        return Sources(
            self.labels, self.slides, self.encoder_weights, self.mpp, self.store, self.masks
        )


@dataclass(frozen=True)
class Recipe:
    """`shares` are of the patients: train, validation, calibration, test.

    With `room_for_alpha`, the calibration split grows until it supports that α, if it can.
    `label_smoothing` is for the main epochs; `smoothing` scales that of the `srls_epochs` after
    them. Without `guided_epochs` there is no guided zoom.

    Its text names checkpoints and trials: with another field, stored ones would not be found.
    """

    seed: int = 0
    shares: tuple[float, ...] = (50, 15, 15, 20)
    local_head: bool = True
    epochs: int = 20
    patience: int = 8
    srls_epochs: int = 3
    learning_rate: float = 1e-4
    delta: float = 0.49
    smoothing: float = 0.1
    pooling: SlidePooling = "focal"
    pseudo_labels: bool = True
    neighbour_smoothing: float = 0.5
    guided_epochs: int = 3
    folds: int = 1
    sites_apart: bool = False
    room_for_alpha: float | None = None
    max_imbalance: float = 5.0
    train_on_masks: bool = True
    architecture: Architecture = Architecture.UFC_MIL
    position: Position = Position.TNAM
    label_smoothing: float = 0.0
    last_epochs: Literal["SRLS", "UDLS", "none"] = "SRLS"
    srls_std: bool = True

    def of_paper(self) -> "Recipe":
        pooling = "conjunctive" if self.pooling == "focal" else self.pooling
        return replace(self, pooling=pooling, local_head=False)

    def of_baseline(self, architecture: Architecture) -> "Recipe":
        return replace(self.of_paper(), architecture=architecture, last_epochs="none")

    @property
    def until_last_epochs(self) -> "Recipe":
        """The same for recipes that differ only after their main epochs."""
        return replace(self, last_epochs="none", smoothing=0, srls_std=True, guided_epochs=0)

    def __post_init__(self) -> None:
        if not self.max_imbalance >= 1:
            raise UfcmilError("--max-imbalance must be 1 or more; inf weights no class.")
        if not 0 < self.learning_rate < 1:
            raise UfcmilError("--learning-rate must lie between 0 and 1, as 0.0001 does.")
        if len(self.shares) != 4 or not all(0 < share < math.inf for share in self.shares):
            raise UfcmilError(
                "--split needs four positive shares, for train, validation, calibration and test, "
                "as in --split 50,15,15,20."
            )
        if self.pooling != "conjunctive" and not self.local_head:
            raise UfcmilError(
                "--pooling does not apply to --preset paper or to a baseline, which pool in their "
                "own way. Leave out one of them."
            )
