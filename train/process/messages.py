"""The requests and replies between the viewer and its training process. It imports no torch."""

from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.model.card import TeachingEvaluation
from napari_ufcmil.results.result import Result

from ..cohort.splitting.diagnoses import DiagnosedSlide, OutlinedSlide


class TeachingInputs(NamedTuple):
    """A model file, or none, its encoder's `weights`, and the slides whose outlines teach it."""

    model: Path | None
    device: str
    weights: Path | None
    outlined: tuple[OutlinedSlide, ...] = ()


class TeachRequest(NamedTuple):
    """Asks for a slide's `CorrectedResult`, then for `HeldOutFigures`.

    The slide `ahead`, which the reader is likely to open next, is encoded afterwards.
    """

    inputs: TeachingInputs
    slide: OutlinedSlide
    ahead: OutlinedSlide | None = None


class SaveRequest(NamedTuple):
    """Asks for the taught model to be saved. The reply is the `path`."""

    inputs: TeachingInputs
    path: Path


class ImproveRequest(NamedTuple):
    """Asks for the model to be calibrated on diagnosed slides; or, if it `trains`, for a new one.

    The model is saved at `path`, and the reply is a `ModelComparison`.
    """

    inputs: TeachingInputs
    slides: tuple[DiagnosedSlide, ...]
    classes: Classes
    trains: bool
    path: Path


TrainingRequest = TeachRequest | SaveRequest | ImproveRequest


class TrainingProgress(NamedTuple):
    """The arguments of one call of a `Progress`."""

    stage: str
    done: float
    total: float


class CorrectedResult(NamedTuple):
    """The taught model's result for a slide, or else what is `lacking` from the outlines.

    `problems` are the errors of other outlined slides, which were left out.
    """

    result: Result | None
    lacking: str
    problems: list[str]


class HeldOutFigures(NamedTuple):
    """How teaching did in cross-validation over the outlined patients; None with too few."""

    figures: TeachingEvaluation | None


class VerdictCounts(NamedTuple):
    """A model's verdicts on the test slides, counted. Without an `alpha`, all need review."""

    alpha: float | None
    right: int
    needs_review: int
    missed: int
    otherwise_wrong: int
    likeliest_right: int


class ModelComparison(NamedTuple):
    """The old and the new model on the same test slides.

    `before` is None if there was no old model, or if it was calibrated on one of these slides.
    """

    before: VerdictCounts | None
    after: VerdictCounts
    slides: int
    patients: int
    promise: str
    warnings: list[str]
