"""The settings of the default network."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ..shape import NetworkShape, SlidePooling, finest_level_only


class Part(StrEnum):
    """A block of the default network, which an ablation may leave out."""

    ATTENTION = "attention"
    TNAM = "TNAM"
    CROSS_ATTENTION = "cross-attention"


@dataclass(frozen=True)
class UfcMilSettings(NetworkShape):
    """The settings of the default network.

    Each level has an ensemble of `members` MLPs, with `hidden` units each. `parts` are its context
    blocks, whose tokens have `width` channels. Features without coordinates allow no context
    blocks.
    """

    kind: Literal["ufc-mil"] = "ufc-mil"
    members: int = 4
    hidden: int = 32
    width: int = 16
    parts: tuple[Part, ...] = tuple(Part)
    pooling: SlidePooling = "focal"

    has_mask = has_scaled_maps = True

    @property
    def description(self) -> str:
        if not self.parts:
            return "UFC-MIL's patch scores and pooling, without its attention blocks"
        pooled = "" if self.pooling == "focal" else f", with {self.pooling} pooling"
        return f"UFC-MIL, as corrections to each patch's own score{pooled}"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return (1,) * present if self.negative is None else finest_level_only(present)
