"""The settings of the networks that earlier releases trained by default."""

import math
from dataclasses import dataclass
from typing import Literal

from ..base.errors import UfcmilError
from ..networks.settings import AttentionShape, NetworkShape, Position, finest_alone


@dataclass(frozen=True)
class FocalSettings(NetworkShape):
    """Committees of `members` perceptrons with `hidden` units each, and a hand-set context."""

    kind: Literal["focal"] = "focal"
    members: int = 4
    hidden: int = 32

    has_scaled_maps = True

    @property
    def description(self) -> str:
        return "focal pooling of patch scores, without UFC-MIL's attention or mask"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return (1,) * present if self.negative is None else finest_alone(present)


@dataclass(frozen=True)
class LocalHeadSettings(AttentionShape):
    """The paper's network, with a local head that draws the maps.

    `smoothing` is the τ of neighbour smoothing, or 0 for none. `local_vote` names the levels whose
    local head takes part in the slide's score. With `rescaled_maps`, its patch logits have a scale
    and a shift of their own.
    """

    kind: Literal["local-head"] = "local-head"
    position: Position = Position.TNAM
    pooling: Literal["conjunctive", "attention", "additive"] = "conjunctive"
    activation: Literal["elu", "relu"] = "relu"
    smoothing: float = 0.5
    local_vote: Literal["all", "finest"] = "finest"
    rescaled_maps: bool = True

    has_mask = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.smoothing < math.inf:
            raise UfcmilError("Neighbour smoothing must be a finite number, 0 or more.")

    @property
    def description(self) -> str:
        return "UFC-MIL with a local head"

    @property
    def local_votes(self) -> tuple[int, ...]:
        """The votes of each level's local head. In all they match the class tokens' one each."""
        if self.local_vote == "all":
            return (1,) * self.levels
        return (*(0,) * (self.levels - 1), self.levels)

    def level_votes(self, present: int) -> tuple[int, ...]:
        return tuple(1 + votes for votes in self.local_votes[:present])
