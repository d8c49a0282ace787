"""The scores of one slide under one model, from which verdicts, maps and exports are made."""

from dataclasses import dataclass, field, fields, replace
from pathlib import PureWindowsPath
from typing import NamedTuple, Self

import numpy as np

from ..base.settings import Precision
from ..model.card import ModelCard
from ..slide.decoder import Box
from ..slide.slide import WholeSlide
from ..slide.tree import PatchSelection, PatchTree
from ..uncertainty.conformal import Calibration
from ..uncertainty.probability import entropy, lesion_probability, softmax
from .fine_scores import FineScores
from .places import PlaceSummary, summarise_places
from .warnings import ResultWarning, WarningKind


@dataclass(frozen=True)
class SlideRecord:
    """The slide that was analysed. Sizes and positions are (x, y) in base pixels."""

    path: str
    fingerprint: str
    size: tuple[int, int]
    mpp: float
    bounds_origin: tuple[int, int] = (0, 0)
    correction: str = ""  # as in the slide's `SourceInfo`
    seen_as_h_and_e: bool = field(default=False, compare=False)  # by its colours, if they were read

    @classmethod
    def of(cls, slide: WholeSlide, fingerprint: str) -> Self:
        path, info = str(slide.path.absolute()), slide.source.info
        return cls(path, fingerprint, slide.size, slide.mpp, info.bounds_origin, info.correction)


@dataclass(frozen=True)
class ModelRecord:
    """The model file that was used."""

    path: str
    sha256: str

    @property
    def label(self) -> str:
        """The model's name in tables and reports, such as "run/model.ufcmil (1a2b3c4d)"."""
        name = "/".join(PureWindowsPath(self.path).parts[-2:])  # splits at either slash
        return f"{name} ({self.sha256[:8]})"


@dataclass(frozen=True)
class Exploration:
    """How many patches the user had analysed after guided zoom skipped them, and their top score.

    They change a result's maps. The conformal rules were not calibrated with them, and ignore them.
    """

    patches: int
    highest: float


class Unexplored(NamedTuple):
    """The finest level before any exploration: its logits, `[N, C]`, and which were encoded."""

    logits: np.ndarray
    encoded: np.ndarray


@dataclass(frozen=True, eq=False)
class SlideScores:
    """A result without its patches. It is small, and is enough to give the verdict."""

    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    level_logits: np.ndarray  # `[levels, C]`
    warnings: tuple[ResultWarning, ...] = ()
    distance: float | None = None  # from the training slides
    first_alpha: float | None = None  # the α of the analysis, if another was chosen afterwards
    exploration: Exploration | None = None
    precision: Precision | None = None  # that the encoder ran at, which may not be the model's
    lost: tuple[Box, ...] = ()  # the parts of the slide that cannot be decoded
    provisional: bool = False  # if so, it may lack the finer levels, and has no verdict or flags
    # `Result` derives the rest from its patches.
    finest_patches: int = 0
    patches_encoded: int = 0
    obscured_patches: tuple[int, ...] = ()  # of the finest, for each cause in `Obscured`
    unfamiliar_patches: int | None = None  # of the finest; None if the model cannot tell
    evidence: PlaceSummary | None = None  # its places, given a negative class and no thresholds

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
        """A key that is equal for results with the same scores, whatever their α."""
        return self.slide, self.model, self.card.zoom, self.exploration

    @property
    def calibration(self) -> Calibration | None:
        """The thresholds that apply. A provisional result has none."""
        return self.card.calibration if self.complete else None

    @property
    def probabilities(self) -> np.ndarray:
        """Each class's probability, `[C]`. Without thresholds, these only rank slides."""
        classes = self.card.classes
        if self.evidence and classes.negative is not None:
            return self.evidence.by_class(len(classes.names), classes.negative)
        return self.card.slide_probabilities(self.level_logits)

    @property
    def prediction(self) -> int | None:
        """The most probable class, which can differ from the verdict; None without thresholds."""
        return int(self.probabilities.argmax()) if self.card.calibration else None

    def has_warning(self, kind: WarningKind) -> bool:
        return any(each.kind == kind for each in self.warnings)

    def with_warning(self, kind: WarningKind, *values: str | float) -> Self:
        return replace(self, warnings=(*self.warnings, ResultWarning(kind, values)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(SlideScores):
    """A slide's scores and those of its patches.

    Patch arrays have a row for each tissue patch. A `level` indexes `tree`, coarsest first.
    """

    tree: PatchTree
    patch_logits: tuple[np.ndarray, ...]  # for each level, `[N, C]`
    encoded: PatchSelection = ()  # empty if every patch is; one that is not has its parent's logits
    unexplored: Unexplored | None = None
    unfamiliar: np.ndarray | None = None  # which finest patches are unlike the training patches
    fine: FineScores | None = None

    def __post_init__(self) -> None:
        finest = self.tree[-1]
        ranks_only = self.card.calibration is None and self.card.classes.negative is not None
        has_places = ranks_only and self.complete
        derived = {
            "finest_patches": int(finest.tissue.sum()),
            "patches_encoded": sum(
                int(self.encoded_at(level).sum()) for level in range(len(self.patch_logits))
            ),
            "obscured_patches": finest.obscured_patches,
            "unfamiliar_patches": None if self.unfamiliar is None else int(self.unfamiliar.sum()),
            "evidence": summarise_places(finest, self.patch_scores(-1)) if has_places else None,
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    def without_patches(self) -> SlideScores:
        return SlideScores(*(getattr(self, each.name) for each in fields(SlideScores)))

    def encoded_at(self, level: int) -> np.ndarray:
        """Return which of a level's patches were encoded, as `[N]` booleans."""
        return self.encoded[level] if self.encoded else np.ones(len(self.patch_logits[level]), bool)

    def patch_probabilities(self, level: int) -> np.ndarray:
        return softmax(self.patch_logits[level])

    def patch_entropy(self, level: int) -> np.ndarray:
        return entropy(self.patch_probabilities(level))

    def lesion_probability(self, level: int) -> np.ndarray | None:
        """Return each patch's probability of any lesion; None without a negative class."""
        negative = self.card.classes.negative
        if negative is None:
            return None
        return lesion_probability(self.patch_probabilities(level), negative)

    @property
    def mapped_class(self) -> int:
        """The class to map if none is negative: the prediction, or else the first class."""
        return self.prediction or 0

    def patch_scores(self, level: int) -> np.ndarray:
        """Return the lesion probabilities; without a negative class, those of `mapped_class`."""
        lesion = self.lesion_probability(level)
        return self.patch_probabilities(level)[:, self.mapped_class] if lesion is None else lesion

    def with_exploration(self, wider: "Result") -> Self:
        """Return the result with the patch scores of `wider`, in which more patches are encoded."""
        new = wider.patch_scores(-1)[wider.encoded_at(-1) & ~self.encoded_at(-1)]
        if not new.size:
            return self
        before = self.exploration or Exploration(0, 0.0)
        added = wider.patches_encoded - self.patches_encoded
        return replace(
            self,
            patch_logits=wider.patch_logits,
            encoded=wider.encoded,
            exploration=Exploration(before.patches + added, max(before.highest, float(new.max()))),
            unexplored=self.unexplored or Unexplored(self.patch_logits[-1], self.encoded_at(-1)),
        )

    def before_exploration(self) -> Self:
        """Return the result with its finest level as it was before any exploration."""
        if self.unexplored is None:
            return self
        return replace(
            self,
            patch_logits=(*self.patch_logits[:-1], self.unexplored.logits),
            encoded=(*map(self.encoded_at, range(len(self.tree) - 1)), self.unexplored.encoded),
            unexplored=None,
        )

    def explored_patches(self) -> np.ndarray:
        """Return which finest patches only exploration has encoded, as `[N]` booleans."""
        return self.encoded_at(-1) & ~self.before_exploration().encoded_at(-1)
