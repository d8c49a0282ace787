"""What an analysis found; saving and loading it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import limits
from .card import ModelCard
from .container import Format
from .settings import Precision
from .slide.scale import is_plausible
from .slide.source import Box
from .slide.tree import Chosen, PatchTree, is_sound, tree_from_arrays, tree_to_arrays
from .uncertainty.conformal import Calibration
from .uncertainty.familiarity import is_unfamiliar
from .uncertainty.probability import entropy, lesion_probability, softmax
from .uncertainty.rules import PatchRule
from .uncertainty.sizes import Misfit

RESULT_NAME = "result.safetensors"
_UNEXPLORED = ("unexplored/logits", "unexplored/encoded")


@dataclass(frozen=True)
class SlideRecord:
    """The slide that was analysed. Sizes and positions are (x, y) in base pixels."""

    path: str
    fingerprint: str
    size: tuple[int, int]
    mpp: float
    bounds_origin: tuple[int, int] = (0, 0)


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
    logits: np.ndarray
    encoded: np.ndarray


@dataclass(frozen=True)
class ResultHeader:
    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    warnings: tuple[str, ...]
    distance: float | None = None
    first_alpha: float | None = None
    exploration: Exploration | None = None
    precision: Precision | None = None
    lost: tuple[Box, ...] = ()


RESULT_FORMAT = Format(
    "result", 7, ResultHeader, "Run `ufcmil predict` on the slide again.", limits.RESULT_BYTES
)


@dataclass(frozen=True, eq=False)
class Result:
    """Only logits are kept; probabilities, sets and flags follow from them and the card.

    Patch arrays have one row per tissue patch of their level. A provisional result may cover only
    the coarsest levels, and has neither verdict nor flags. `distance` is from the training
    slides. `first_alpha` is the α of the analysis, if another was chosen afterwards.

    `encoded` is empty if every patch is; one that is not has its parent's logits. After an
    `exploration`, `unexplored` is the finest level from before it, which the rules read.
    `precision` is the one that the encoder ran at, which may not be the model's. `lost` are
    the parts of the slide that cannot be decoded. `patches_let_go` counts the finest patches of a
    result that has dropped them.
    """

    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    tree: PatchTree
    level_logits: np.ndarray
    patch_logits: tuple[np.ndarray, ...]
    warnings: tuple[str, ...] = ()
    distance: float | None = None
    first_alpha: float | None = None
    exploration: Exploration | None = None
    precision: Precision | None = None
    lost: tuple[Box, ...] = ()
    encoded: Chosen = ()
    unexplored: Unexplored | None = None
    provisional: bool = False
    patches_let_go: int = 0

    @property
    def complete(self) -> bool:
        return not self.provisional and len(self.patch_logits) == len(self.tree)

    @property
    def origin(self) -> tuple[object, ...]:
        """The same for results with the same scores, whatever their α."""
        return self.slide, self.model, self.card.zoom, self.exploration

    @property
    def calibration(self) -> Calibration | None:
        """Thresholds hold only for the scores of the whole pipeline."""
        return self.card.calibration if self.complete else None

    @property
    def probabilities(self) -> np.ndarray:
        return self.card.slide_probabilities(self.level_logits)

    @property
    def level_probabilities(self) -> np.ndarray:
        """`[levels, C]` at the model's temperature, which was fitted for their mean alone."""
        return softmax(self.level_logits / self.card.temperature)

    @property
    def prediction(self) -> int:
        """The most probable class, which can differ from the verdict."""
        return int(self.probabilities.argmax())

    @property
    def prediction_set(self) -> np.ndarray:
        """`[C]` booleans. Without a calibration no class is excluded."""
        if self.calibration is None:
            return np.ones(len(self.card.classes.names), bool)
        members = self.calibration.prediction_sets(self.probabilities)
        negative = self.card.classes.negative
        # Lesion that was seen stays a finding. That none was seen says nothing of what is lost.
        return members | bool(self.lost and (negative is None or members[negative]))

    @property
    def verdict(self) -> int | None:
        """The set's one class; None, for "needs review", if it has several or none."""
        members = np.flatnonzero(self.prediction_set)
        return int(members[0]) if len(members) == 1 else None

    @property
    def unfamiliar(self) -> bool | None:
        """None for "not checked"."""
        if self.calibration is None or self.distance is None:
            return None
        return is_unfamiliar(self.distance, self.calibration.distances)

    @property
    def finest_patches(self) -> int:
        return int(self.tree[-1].tissue.sum()) if self.tree else self.patches_let_go

    @property
    def misfit(self) -> Misfit | None:
        """Whether the slide is far larger or smaller than the calibration slides."""
        sizes = self.card.calibration_sizes
        return sizes.misfit(self.finest_patches) if sizes else None

    @property
    def patches_encoded(self) -> int:
        return sum(int(self.encoded_at(level).sum()) for level in range(len(self.patch_logits)))

    def encoded_at(self, level: int) -> np.ndarray:
        return self.encoded[level] if self.encoded else np.ones(len(self.patch_logits[level]), bool)

    def with_patches_of(self, other: "Result | None") -> "Result":
        """With None, the verdict alone, which is small."""
        if other is None:
            counted = replace(self, patches_let_go=self.finest_patches)
            return replace(counted, tree=(), patch_logits=(), encoded=(), unexplored=None)
        return replace(
            self,
            tree=other.tree,
            patch_logits=other.patch_logits,
            encoded=other.encoded,
            unexplored=other.unexplored,
        )

    def explored(self, wider: "Result") -> "Result":
        """With the maps of a result that has more patches, and its own verdict and flags."""
        new = wider.patch_scores(-1)[wider.encoded_at(-1) & ~self.encoded_at(-1)]
        if not new.size:
            return self
        before = self.exploration or Exploration(0, 0.0)
        exploration = Exploration(
            before.patches + wider.patches_encoded - self.patches_encoded,
            max(before.highest, float(new.max())),
        )
        unexplored = self.unexplored or Unexplored(self.patch_logits[-1], self.encoded_at(-1))
        return replace(self.with_patches_of(wider), exploration=exploration, unexplored=unexplored)

    @property
    def as_ruled(self) -> "Result":
        """With the finest level that the conformal rules read."""
        if self.unexplored is None:
            return self
        return replace(
            self,
            patch_logits=(*self.patch_logits[:-1], self.unexplored.logits),
            encoded=(*map(self.encoded_at, range(len(self.tree) - 1)), self.unexplored.encoded),
            unexplored=None,
        )

    @property
    def by_hand(self) -> np.ndarray:
        """The finest patches that only exploring has encoded."""
        return self.encoded_at(-1) & ~self.as_ruled.encoded_at(-1)

    def at_alpha(self, alpha: float) -> "Result":
        """The same scores with the sets and verdict of another α, and a record of the change."""
        if self.card.calibration is None:
            return self
        first = self.first_alpha or self.card.calibration.alpha
        card = self.card.at_alpha(alpha)
        return replace(self, card=card, first_alpha=None if alpha == first else first)

    def patch_probabilities(self, level: int) -> np.ndarray:
        return softmax(self.patch_logits[level])

    def patch_entropy(self, level: int) -> np.ndarray:
        return entropy(self.patch_probabilities(level))

    def lesion_probability(self, level: int) -> np.ndarray | None:
        """None for a model without a negative class."""
        negative = self.card.classes.negative
        if negative is None:
            return None
        return lesion_probability(self.patch_probabilities(level), negative)

    def patch_scores(self, level: int) -> np.ndarray:
        """The lesion probability; without a negative class, that of the slide's likeliest class."""
        lesion = self.lesion_probability(level)
        return self.patch_probabilities(level)[:, self.prediction] if lesion is None else lesion

    def marks(self, rule: PatchRule) -> np.ndarray | None:
        """Booleans for the finest level; None where patch rules do not apply."""
        if self.calibration is None or self.card.classes.negative is None:
            return None
        return self.calibration.marks(rule, self.as_ruled.patch_scores(-1))

    def flagged(self) -> np.ndarray | None:
        return self.marks(PatchRule.FLAGGED)

    def transferred_sets(self) -> np.ndarray | None:
        """`[N, C]` for the finest level: the slide thresholds on patches, with no guarantee."""
        if self.calibration is None:
            return None
        # The thresholds were set on scores at the model's temperature.
        logits = self.as_ruled.patch_logits[-1] / self.card.temperature
        return self.calibration.prediction_sets(softmax(logits))

    def save(self, folder: Path) -> None:
        arrays = tree_to_arrays(self.tree) | {"level_logits": self.level_logits}
        arrays |= {f"{level}/logits": logits for level, logits in enumerate(self.patch_logits)}
        arrays |= {f"{level}/encoded": mask for level, mask in enumerate(self.encoded)}
        if self.unexplored:
            arrays |= dict(zip(_UNEXPLORED, self.unexplored, strict=True))
        card = replace(self.card, fitted_on=(), guided=None)
        notes = (self.warnings, self.distance, self.first_alpha, self.exploration, self.precision)
        header = ResultHeader(self.slide, self.model, card, *notes, self.lost)
        RESULT_FORMAT.write(folder / RESULT_NAME, header, arrays)


def is_result_folder(path: Path) -> bool:
    return (path / RESULT_NAME).is_file()


def load_result(folder: Path) -> Result:
    path = folder / RESULT_NAME
    header, arrays = RESULT_FORMAT.read(path)
    levels = header.card.network.levels
    try:
        tree = tree_from_arrays(arrays, levels)
        logits = tuple(arrays[f"{level}/logits"] for level in range(levels))
        level_logits = arrays["level_logits"]
        encoded = tuple(arrays[f"{n}/encoded"] for n in range(levels) if "0/encoded" in arrays)
        unexplored = Unexplored(*(arrays[n] for n in _UNEXPLORED)) if header.exploration else None
        result = Result(
            **vars(header),
            tree=tree,
            level_logits=level_logits,
            patch_logits=logits,
            encoded=encoded,
            unexplored=unexplored,
        )
        if not _is_consistent(result):
            raise ValueError
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        raise RESULT_FORMAT.damaged(path, "its arrays are missing or do not fit") from error
    return result


def _is_consistent(result: Result) -> bool:
    """A checksum shows that a file is as it was written, not that this program wrote it."""
    classes, ruled = len(result.card.classes.names), result.as_ruled
    return (
        is_sound(result.tree)
        and is_plausible(result.slide.mpp)
        and all(0 < side <= limits.SLIDE_SIDE_PX for side in result.slide.size)
        and result.level_logits.shape == (len(result.tree), classes)
        and bool(np.isfinite(result.level_logits).all())
        and all(
            each.patch_logits[n].shape == (level.tissue.sum(), classes)
            and each.encoded_at(n).shape == (level.tissue.sum(),)
            for each in (result, ruled)
            for n, level in enumerate(result.tree)
        )
    )
