"""The options of `ufcmil-train compare`. It imports no torch, so that a bad call fails at once."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.networks.catalogue import BASELINES
from napari_ufcmil.networks.settings import UFC_MIL
from napari_ufcmil.terminal.options import option

from ..fitting.settings import TrainingSettings

PAPER = "ufc-mil-paper"
MODELS = (UFC_MIL, PAPER, *BASELINES)


class Study(StrEnum):
    MODELS = "models"
    CALIBRATION = "calibration"
    ABLATIONS = "ablations"
    GAP = "gap"
    GENERATED_GAP = "generated-gap"


@dataclass(frozen=True)
class ComparisonOptions:
    """The studies and models of a comparison.

    Without `models`, the study of models has them all, and that of calibration has the paper's.
    """

    studies: Annotated[
        tuple[str, ...], option(f"Which to run: all, or some of {', '.join(Study)}.")
    ] = (Study.MODELS.value,)
    models: Annotated[
        tuple[str, ...], option(f"Which to fit: all, or some of {', '.join(MODELS)}.")
    ] = ()
    repeats: Annotated[int, option("The number of seeds. Each has all the folds.", min=1)] = 1

    def __post_init__(self) -> None:
        vars(self)["studies"] = _names("--studies", self.studies or ("",), tuple(Study))
        vars(self)["models"] = _names("--models", self.models, MODELS)


def settings_of(model: str, base: TrainingSettings) -> TrainingSettings:
    """The training settings of one of `MODELS`."""
    if model == UFC_MIL:
        return base
    if model == PAPER:
        return base.of_paper()
    return base.of_baseline(model)


def _names(flag: str, words: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(word.casefold() for word in words))
    if names == ("all",):
        return known
    if unknown := [name for name in names if name not in known]:
        raise UfcmilError(
            f"{flag} has no choice “{unknown[0]}”. Give all, or some of {','.join(known)}."
        )
    return names
