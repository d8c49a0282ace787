"""What a model is, apart from its weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .container import Format
from .errors import UfcmilError
from .settings import Classes, NetworkSettings, Pipeline
from .uncertainty.conformal import Calibration
from .uncertainty.probability import softmax
from .uncertainty.rules import SlideRule

GENERATED_TISSUE = "Demo model, trained on generated tissue: it says nothing about real tissue."


@dataclass(frozen=True)
class ModelCard:
    """`fitted_on` holds content digests of the training and validation slides, never their ids.

    `fitted_digest` is one digest of those slides together with their labels and scales.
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

    def __post_init__(self) -> None:
        classes = len(self.classes.names)
        consistent = (
            self.network.classes == classes
            and self.network.levels == len(self.pipeline.tiling.mpps)
            and (self.calibration is None or self._fits(self.calibration))
            and 0 < self.temperature < math.inf
        )
        if not consistent:
            raise UfcmilError("The model's classes, levels and calibration do not agree.")

    def slide_logits(self, level_logits: np.ndarray) -> np.ndarray:
        """`[..., levels, C]` to `[..., C]`: the mean log-odds, each level by its heads' votes."""
        votes = 1 + np.array(self.network.local_votes[: level_logits.shape[-2]])
        return np.average(level_logits.astype(np.float64), axis=-2, weights=votes)

    def slide_probabilities(self, level_logits: np.ndarray) -> np.ndarray:
        return softmax(self.slide_logits(level_logits) / self.temperature)

    def mark_if_demo(self, name: str) -> str:
        """For the name of anything that is seen apart from the result's warnings."""
        return f"{name} (demo model)" if self.generated_tissue else name

    def at_alpha(self, alpha: float | None, rule: SlideRule | None = None) -> "ModelCard":
        """The same model with thresholds for another α or slide rule; None keeps its own."""
        own = self.calibration
        if own is None:
            return self
        alpha = own.alpha if alpha is None else alpha
        return replace(self, calibration=replace(own, alpha=alpha, rule=rule or own.rule))

    def _fits(self, calibration: Calibration) -> bool:
        classes = len(self.classes.names)
        return (
            len(calibration.class_scores) == classes
            and len(calibration.one_vs_rest_scores) in (0, classes)
            and calibration.negative in (None, self.classes.negative)
        )


MODEL_FORMAT = Format(
    "model", 2, ModelCard, "Choose the model.ufcmil that ufcmil-train wrote, or copy it again."
)
