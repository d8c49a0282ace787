"""The settings of the networks that can be trained, as a union that `kind` tags."""

from dataclasses import dataclass
from typing import Literal

from .baselines.settings import BaselineSettings
from .paper.settings import PaperSettings
from .shape import NetworkShape, finest_level_only
from .ufcmil.settings import UfcMilSettings

UFC_MIL = "ufc-mil"


@dataclass(frozen=True)
class BlankSettings(NetworkShape):
    """The settings of `BlankNetwork`, for a model that was taught from outlines alone."""

    kind: Literal["blank"] = "blank"

    @property
    def description(self) -> str:
        return "taught from outlines alone"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return finest_level_only(present)


TrainableSettings = UfcMilSettings | PaperSettings | BaselineSettings | BlankSettings
