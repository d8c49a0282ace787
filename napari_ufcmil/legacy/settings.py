"""The settings of the networks that earlier releases trained by default."""

import math
from dataclasses import dataclass
from typing import Literal

from ..base.errors import UfcmilError
from ..networks.paper.settings import Position
from ..networks.shape import AttentionShape, NetworkShape, finest_level_only


@dataclass(frozen=True)
class FocalSettings(NetworkShape):
    """The focal network: ensembles of `members` MLPs with `hidden` units each."""

    kind: Literal["focal"] = "focal"
    members: int = 4
    hidden: int = 32

    has_scaled_maps = True

    @property
    def description(self) -> str:
        return "focal pooling of patch scores, without UFC-MIL's attention or mask"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return (1,) * present if self.negative is None else finest_level_only(present)


@dataclass(frozen=True)
class LocalHeadSettings(AttentionShape):
    """The paper's network, with a local head that gives the maps.

    `smoothing` is the τ of neighbour smoothing, or 0 for none.
    """

    kind: Literal["local-head"] = "local-head"
    position: Position = Position.TNAM
    pooling: Literal["conjunctive", "attention", "additive"] = "conjunctive"
    smoothing: float = 0.5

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
        """Each level's local head's weight. The finest weighs as much as all class tokens."""
        return (*(0,) * (self.levels - 1), self.levels)

    def level_votes(self, present: int) -> tuple[int, ...]:
        return tuple(1 + votes for votes in self.local_votes[:present])
