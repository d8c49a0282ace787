"""The settings of the paper's network."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ..shape import AttentionShape


class Position(StrEnum):
    """The positional encoding of the paper's network."""

    TNAM = "tnam"
    NONE = "none"
    SINUSOIDAL = "sinusoidal"
    LEARNED = "learned"
    PPEG = "ppeg"
    ROTARY = "rotary"


@dataclass(frozen=True)
class PaperSettings(AttentionShape):
    """The settings of UFC-MIL as Hong et al. describe it."""

    kind: Literal["paper"] = "paper"
    position: Position = Position.TNAM

    has_mask = True

    @property
    def description(self) -> str:
        return "UFC-MIL as in its paper"
