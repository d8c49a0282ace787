"""The settings of the baselines."""

from dataclasses import dataclass
from typing import Literal

from ..shape import AttentionShape, finest_level_only


@dataclass(frozen=True)
class BaselineSettings(AttentionShape):
    """The settings of the baseline that `architecture` names.

    With `finest_decides`, the finest level alone gives the slide's score. Otherwise the levels'
    logits are averaged.
    """

    kind: Literal["baseline"] = "baseline"
    architecture: str = "abmil"
    finest_decides: bool = False

    @property
    def description(self) -> str:
        return f"{self.architecture}, a baseline"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return finest_level_only(present) if self.finest_decides else (1,) * present
