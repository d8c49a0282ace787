"""The settings of the blank network."""

from dataclasses import dataclass
from typing import Literal

from ..shape import NetworkShape, finest_level_only


@dataclass(frozen=True)
class BlankSettings(NetworkShape):
    """The settings of a model that was trained from outlines alone."""

    kind: Literal["blank"] = "blank"

    @property
    def description(self) -> str:
        return "taught from outlines alone"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return finest_level_only(present)
