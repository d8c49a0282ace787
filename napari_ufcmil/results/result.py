"""What a model scored on one slide: the record that verdicts, maps and exports are made from."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from ..base.settings import Precision
from ..model.card import ModelCard
from ..slide.slide import Slide
from ..slide.source import Box
from ..slide.tree import Chosen, PatchTree
from ..uncertainty.conformal import Calibration
from ..uncertainty.probability import entropy, lesion_probability, softmax
from .places import Evidence, weigh_evidence
from .reasons import Reason


@dataclass(frozen=True)
class SlideRecord:
    """The slide that was analysed. Sizes and positions are (x, y) in base pixels."""

    path: str
    fingerprint: str
    size: tuple[int, int]
    mpp: float
    bounds_origin: tuple[int, int] = (0, 0)
    correction: str = ""  # that of the slide's `SourceInfo`

    @classmethod
    def of(cls, slide: Slide, fingerprint: str) -> Self:
        path, info = str(slide.path.absolute()), slide.source.info
        return cls(path, fingerprint, slide.size, slide.mpp, info.bounds_origin, info.correction)


@dataclass(frozen=True)
class ModelRecord:
    """The model file that was used."""

    path: str
    sha256: str


@dataclass(frozen=True)
class Exploration:
    """How many patches were zoomed by hand, and the highest lesion probability of the finest."""

    patches: int
    highest: float


class Unexplored(NamedTuple):
    """The finest level as it was before any exploring."""

    logits: np.ndarray
    encoded: np.ndarray


@dataclass(frozen=True, eq=False)
class SlideScores:
    """The part of a result that is about the whole slide. It is small, and gives the verdict."""

    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    level_logits: np.ndarray
    warnings: tuple[str, ...] = ()
    distance: float | None = None  # from the training slides
    first_alpha: float | None = None  # that of the analysis, if another was chosen afterwards
    exploration: Exploration | None = None
    precision: Precision | None = None  # that the encoder ran at, which may not be the model's
    lost: tuple[Box, ...] = ()  # the parts of the slide that cannot be decoded
    reasons: tuple[Reason, ...] = ()  # those against a negative that the scores do not show
    provisional: bool = False  # then it may lack the finer levels, and has no verdict or flags
    finest_patches: int = 0
    patches_encoded: int = 0
    obscured_patches: tuple[int, ...] = ()  # of the finest, for each cause in `Obscured`
    unfamiliar_patches: int | None = None  # of the finest; None if the model cannot tell
    # Only a model with a negative class and no thresholds has it. It is not stored, but worked
    # out from the patches.
    evidence: Evidence | None = None

    @property
    def complete(self) -> bool:
        return not self.provisional

    @property
    def obscured_share(self) -> float:
        """The share of the slide's tissue that is obscured."""
        obscured = sum(self.obscured_patches)
        return obscured / max(obscured + self.finest_patches, 1)

    @property
    def unfamiliar_share(self) -> float:
        return (self.unfamiliar_patches or 0) / max(self.finest_patches, 1)

    @property
    def origin(self) -> tuple[object, ...]:
        """What is equal for results with the same scores, whatever their α."""
        return self.slide, self.model, self.card.zoom, self.exploration

    @property
    def calibration(self) -> Calibration | None:
        """The thresholds that apply: none, until the whole pipeline has run."""
        return self.card.calibration if self.complete else None

    @property
    def probabilities(self) -> np.ndarray:
        """Each class's probability. Without thresholds, these are scores that only rank slides."""
        classes = self.card.classes
        if self.evidence and classes.negative is not None:
            return self.evidence.by_class(len(classes.names), classes.negative)
        return self.card.slide_probabilities(self.level_logits)

    @property
    def prediction(self) -> int | None:
        """The most probable class, which can differ from the verdict; None without thresholds."""
        return int(self.probabilities.argmax()) if self.card.calibration else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(SlideScores):
    """A slide's scores and those of its patches. Patch arrays have a row for each tissue patch."""

    tree: PatchTree
    patch_logits: tuple[np.ndarray, ...]
    encoded: Chosen = ()  # empty if every patch is; one that is not has its parent's logits
    unexplored: Unexplored | None = None
    unfamiliar: np.ndarray | None = None  # which finest patches are unlike the training patches

    def __post_init__(self) -> None:
        encoded = sum(int(self.encoded_at(n).sum()) for n in range(len(self.patch_logits)))
        vars(self).update(
            finest_patches=int(self.tree[-1].tissue.sum()),
            patches_encoded=encoded,
            obscured_patches=self.tree[-1].obscured_patches,
            unfamiliar_patches=None if self.unfamiliar is None else int(self.unfamiliar.sum()),
            evidence=self._weigh_evidence(),
        )

    def _weigh_evidence(self) -> Evidence | None:
        if self.card.calibration or self.provisional or self.card.classes.negative is None:
            return None
        return weigh_evidence(self.tree[-1], self.patch_scores(-1))

    def without_patches(self) -> SlideScores:
        return SlideScores(*(getattr(self, each.name) for each in fields(SlideScores)))

    def encoded_at(self, level: int) -> np.ndarray:
        return self.encoded[level] if self.encoded else np.ones(len(self.patch_logits[level]), bool)

    def patch_probabilities(self, level: int) -> np.ndarray:
        return softmax(self.patch_logits[level])

    def patch_entropy(self, level: int) -> np.ndarray:
        return entropy(self.patch_probabilities(level))

    def lesion_probability(self, level: int) -> np.ndarray | None:
        """Each patch's probability of any lesion; None for a model without a negative class."""
        negative = self.card.classes.negative
        if negative is None:
            return None
        return lesion_probability(self.patch_probabilities(level), negative)

    @property
    def mapped_class(self) -> int:
        """The class to map if none is negative: the likeliest, or the first if that is not told."""
        return self.prediction or 0

    def patch_scores(self, level: int) -> np.ndarray:
        """The lesion probability; without a negative class, that of `mapped_class`."""
        lesion = self.lesion_probability(level)
        return self.patch_probabilities(level)[:, self.mapped_class] if lesion is None else lesion
