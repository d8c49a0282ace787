"""What a comparison covers. It imports no torch, so that a bad call fails at once."""

from dataclasses import dataclass
from enum import StrEnum

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.settings import Architecture

from ..recipe import Recipe

PAPER = "ufc-mil-paper"
MODELS = (Architecture.UFC_MIL.value, PAPER, *(each.value for each in list(Architecture)[1:]))


class Study(StrEnum):
    MODELS = "models"
    CALIBRATION = "calibration"
    ABLATIONS = "ablations"
    GAP = "gap"
    GENERATED_GAP = "generated-gap"


@dataclass(frozen=True)
class Plan:
    """Without `models`: all of them in that study, and the paper's in the calibration study."""

    studies: tuple[Study, ...] = (Study.MODELS,)
    models: tuple[str, ...] = ()
    repeats: int = 1
    alpha: float | None = None

    @classmethod
    def parse(cls, studies: str, models: str, repeats: int, alpha: float | None) -> "Plan":
        chosen = tuple(map(Study, _names("--studies", studies, tuple(Study))))
        return cls(chosen, _names("--models", models, MODELS) if models else (), repeats, alpha)


def recipe_of(model: str, base: Recipe) -> Recipe:
    if model == Architecture.UFC_MIL:
        return base
    if model == PAPER:
        return base.of_paper()
    return base.of_baseline(Architecture(model))


def _names(flag: str, text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(word.strip().casefold() for word in text.split(",")))
    if names == ("all",):
        return known
    if unknown := [name for name in names if name not in known]:
        raise UfcmilError(
            f"{flag} has no choice “{unknown[0]}”. Give all, or some of {','.join(known)}."
        )
    return names
