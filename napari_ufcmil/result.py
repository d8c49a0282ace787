"""What an analysis found; saving and loading it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .card import ModelCard
from .container import Format
from .slide.tree import PatchTree, tree_from_arrays, tree_to_arrays
from .uncertainty.conformal import Calibration
from .uncertainty.familiarity import is_unfamiliar
from .uncertainty.probability import entropy, lesion_probability, softmax
from .uncertainty.rules import PatchRule

RESULT_NAME = "result.safetensors"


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
class ResultHeader:
    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    warnings: tuple[str, ...]
    distance: float | None = None
    first_alpha: float | None = None


RESULT_FORMAT = Format("result", 3, ResultHeader, "Run `ufcmil predict` on the slide again.")


@dataclass(frozen=True, eq=False)
class Result:
    """Only logits are kept; probabilities, sets and flags follow from them and the card.

    Patch arrays have one row per tissue patch of their level. A provisional result covers only
    the coarsest levels, and has neither verdict nor flags. `distance` is from the training
    slides. `first_alpha` is the α of the analysis, if another was chosen afterwards.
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

    @property
    def complete(self) -> bool:
        return len(self.patch_logits) == len(self.tree)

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
        return self.calibration.prediction_sets(self.probabilities)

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
    def patches_encoded(self) -> int:
        return sum(map(len, self.patch_logits))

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
        lesion = self.lesion_probability(-1)
        if self.calibration is None or lesion is None:
            return None
        return self.calibration.marks(rule, lesion)

    def flagged(self) -> np.ndarray | None:
        return self.marks(PatchRule.FLAGGED)

    def transferred_sets(self) -> np.ndarray | None:
        """`[N, C]` for the finest level: the slide thresholds on patches, with no guarantee."""
        if self.calibration is None:
            return None
        # The thresholds were set on scores at the model's temperature.
        return self.calibration.prediction_sets(
            softmax(self.patch_logits[-1] / self.card.temperature)
        )

    def save(self, folder: Path) -> None:
        arrays = tree_to_arrays(self.tree) | {"level_logits": self.level_logits}
        arrays |= {f"{level}/logits": logits for level, logits in enumerate(self.patch_logits)}
        card = replace(self.card, fitted_on=())
        header = ResultHeader(
            self.slide, self.model, card, self.warnings, self.distance, self.first_alpha
        )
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
    except (KeyError, ValueError) as error:
        raise RESULT_FORMAT.damaged(path, "some of its arrays are missing") from error
    scores = (tree, level_logits, logits)
    notes = (header.warnings, header.distance, header.first_alpha)
    return Result(header.slide, header.model, header.card, *scores, *notes)
