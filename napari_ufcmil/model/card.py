"""The model card, which is the header of a model file, and that file's format."""

import math
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from ..base import limits
from ..base.errors import UfcmilError
from ..base.file_format import Format
from ..base.files import atomic_path
from ..base.settings import Classes, Pipeline, Precision, Zoom
from ..legacy.model_format import card_5_to_10, card_10_to_12, card_12_to_13
from ..legacy.settings import FocalSettings, LocalHeadSettings
from ..networks.baselines.settings import BaselineSettings
from ..networks.settings import BlankSettings, TrainableSettings
from ..slide.fingerprint import fingerprint_in
from ..uncertainty.conformal import Calibration
from ..uncertainty.probability import softmax
from ..uncertainty.sizes import SizeRange
from ..uncertainty.slide_rules import SlideRule
from .patients import is_recorded, patient_digest, record_patient

NetworkSettings = Annotated[
    TrainableSettings | FocalSettings | LocalHeadSettings, Field(discriminator="kind")
]


@dataclass(frozen=True)
class Population:
    """The slides that a model was trained or calibrated on.

    `patients` counts those of each class; one with any lesion is not negative. `mpps` has the
    finest and the coarsest scan's scale, if known. `sources` has pairs such as ("site", "A").
    """

    patients: tuple[int, ...]
    slides: int
    mpps: tuple[float, float] | None
    sizes: SizeRange
    sources: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class GuidedZoom:
    """The temperature and calibration of guided zoom, whose scores differ from full zoom's.

    `share_encoded` is the mean share of patches that it encodes on the validation slides. A model
    before format 13 also has the `shares` or the `thresholds` of its `ProbeZoom`.
    """

    share_encoded: float
    temperature: float
    calibration: Calibration | None = None
    thresholds: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()

    @property
    def has_probes(self) -> bool:
        return bool(self.thresholds or self.shares)


@dataclass(frozen=True)
class TeachingEvaluation:
    """The cross-validated results of teaching, on the outlined slides.

    Each pair counts lesion patches and then clean ones: all of them, those predicted to be lesion
    after teaching, and those predicted to be lesion before it.
    """

    slides: int
    patches: tuple[int, int]
    called_lesion: tuple[int, int]
    called_before: tuple[int, int] | None
    auc: float | None


@dataclass(frozen=True)
class TeachingRound:
    """One round of teaching from outlines."""

    slides: int
    held_out: TeachingEvaluation | None


@dataclass(frozen=True)
class ModelCard:
    """Everything about a model except its weights.

    temperature, calibration   those of `zoom`, which is full in a model file
    fitted_on         content digests of the training and validation slides, never their ids
    fitted_digest     one digest of those slides with their labels and scales
    calibrated_on     content digests of the slides that set the thresholds
    from_patches      whether it was fitted on mosaics of patches, and on no slide
    credit            the source of its training data
    lymph_nodes       whether its slides are of lymph nodes, which are then found and counted
    h_and_e           whether it is known to have learned from H&E alone, and so scores no other
                      stain
    distance_limit    the outlier score above which a slide is unfamiliar, unless the
                      calibration has its own limit
    fitted_patients   digests of patient ids in a model of format 12. They are never written,
                      since an id can be guessed from its digest.
    """

    classes: Classes
    pipeline: Pipeline
    network: NetworkSettings
    temperature: float = 1.0
    calibration: Calibration | None = None
    generated_tissue: bool = False
    seed: int = 0
    fitted_on: tuple[str, ...] = ()
    fitted_digest: str = ""
    guided: GuidedZoom | None = None
    zoom: Zoom = Zoom.FULL
    from_patches: bool = False
    credit: str = ""
    distance_limit: float | None = None
    taught: tuple[TeachingRound, ...] = ()
    fitted_patients: Annotated[tuple[str, ...], Field(exclude=True)] = field(
        default=(), compare=False
    )
    calibrated_on: tuple[str, ...] = ()
    training_slides: Population | None = None
    calibration_slides: Population | None = None
    lymph_nodes: bool = False
    h_and_e: bool = False

    def __post_init__(self) -> None:
        classes = len(self.classes.names)
        consistent = (
            self.network.classes == classes
            and self.network.negative == self.classes.negative
            and self.network.levels == len(self.pipeline.tiling.mpps)
            and (self.pipeline.placed or self.network.levels == 1)
            and not (self.taught and (self.classes.negative is None or self.guided))
            and all(
                len(each.patients) == classes
                for each in (self.training_slides, self.calibration_slides)
                if each
            )
            and self._fits(self.temperature, self.calibration)
            and (self.guided is None or self._can_be_guided(self.guided))
        )
        if not consistent:
            raise UfcmilError("The model's classes, levels and calibration do not agree.")

    def slide_logits(self, level_logits: np.ndarray) -> np.ndarray:
        """Average `[..., levels, C]` logits to `[..., C]`, weighted by `level_votes`."""
        votes = self.network.level_votes(level_logits.shape[-2])
        return np.average(level_logits.astype(np.float64), axis=-2, weights=votes)

    def slide_probabilities(self, level_logits: np.ndarray) -> np.ndarray:
        return softmax(self.slide_logits(level_logits) / self.temperature)

    @property
    def calibration_sizes(self) -> SizeRange | None:
        return self.calibration.sizes if self.calibration else None

    def learned_from(self, fingerprint: str, patient_id: str) -> bool:
        """Whether the model was fitted on a slide, or on another of that patient's.

        Patients are known only to the account that taught the model, or trained it in the viewer.
        """
        if fingerprint_in(fingerprint, self.fitted_on):
            return True
        digest = patient_digest(patient_id)
        return digest in self.fitted_patients or is_recorded(digest, self.fitted_on)

    def record_patients(self) -> None:
        """Copy `fitted_patients` to the user's data folder, before the card is written."""
        for digest in self.fitted_patients:
            record_patient(digest, self.fitted_on)

    def mark_if_demo(self, name: str) -> str:
        """Add “(demo model)” to a name, if the model was trained on generated tissue."""
        return f"{name} (demo model)" if self.generated_tissue else name

    def at_alpha(self, alpha: float | None, rule: SlideRule | None = None) -> "ModelCard":
        """The same model with thresholds for another α or slide rule; None keeps its own."""
        own = self.calibration
        if own is None:
            return self
        alpha = own.alpha if alpha is None else alpha
        return replace(self, calibration=replace(own, alpha=alpha, rule=rule or own.rule))

    def at_precision(self, precision: Precision) -> "ModelCard":
        return replace(self, pipeline=replace(self.pipeline, precision=precision))

    def at_zoom(self, zoom: Zoom) -> "ModelCard":
        """The card with that zoom's temperature and calibration. `self` must be full zoom."""
        if zoom == self.zoom:
            return self
        assert self.guided
        temperature, calibration = self.guided.temperature, self.guided.calibration
        calibration = calibration and replace(calibration, sizes=self.calibration_sizes)
        return replace(self, zoom=zoom, temperature=temperature, calibration=calibration)

    def require_zoom(self, zoom: Zoom, path: Path) -> None:
        """Raise an error that says why, if the model in `path` lacks this zoom."""
        if zoom == Zoom.GUIDED and self.guided is None:
            cause = (
                "it was trained by an earlier release, by `compare`, or without a positive "
                "validation slide. Train it again, or use"
                if self.could_be_guided
                else "that takes UFC-MIL trained on slides and not taught since, a negative class "
                "and two or more levels. Use"
            )
            raise UfcmilError(
                f"{path}: this model has no guided zoom (quick scan): {cause} full zoom (the "
                "thorough scan)."
            )

    @property
    def could_be_guided(self) -> bool:
        return (
            not isinstance(self.network, BaselineSettings | BlankSettings)
            and not self.pipeline.imported
            and not self.taught
            and self.classes.negative is not None
            and self.network.levels > 1
        )

    def without_calibration(self) -> "ModelCard":
        guided = self.guided and replace(self.guided, calibration=None)
        return replace(
            self, calibration=None, guided=guided, calibrated_on=(), calibration_slides=None
        )

    def _can_be_guided(self, guided: GuidedZoom) -> bool:
        lengths = sorted([len(guided.thresholds), len(guided.shares)])
        return (
            self.could_be_guided
            and lengths in ([0, 0], [0, self.network.levels - 1])
            and all(0 < share <= 1 for share in guided.shares)
            and all(map(math.isfinite, guided.thresholds))
            and 0 < guided.share_encoded <= 1
            and self._fits(guided.temperature, guided.calibration)
        )

    def _fits(self, temperature: float, calibration: Calibration | None) -> bool:
        classes = len(self.classes.names)
        if not 0 < temperature < math.inf:
            return False
        return calibration is None or (
            len(calibration.class_scores) == classes
            and len(calibration.one_vs_rest_scores) in (0, classes)
            and calibration.negative in (None, self.classes.negative)
        )


MODEL_FORMAT = Format(
    "model",
    13,
    ModelCard,
    "Choose the model.ufcmil that ufcmil-train wrote, or copy it again.",
    {(5, 10): card_5_to_10, (10, 12): card_10_to_12, (12, 13): card_12_to_13},
    limits.MODEL_BYTES,
)


def export_model(model: Path, path: Path) -> None:
    """Copy a model for someone else, without the digests of patients' ids that it may hold."""
    if path.exists():
        raise UfcmilError(f"{path}: is there already, and no model is replaced. Choose a new name.")
    card, arrays = MODEL_FORMAT.read(model)
    if card.fitted_patients:
        card.record_patients()
        MODEL_FORMAT.write(path, card, arrays)
    else:  # byte for byte, since results know their model by its digest
        with atomic_path(path) as draft:
            shutil.copyfile(model, draft)
