"""Each network's settings, as a model file stores them. `kind` tells them apart."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import ClassVar, Literal

from ..base.errors import UfcmilError

UFC_MIL = "ufc-mil"
SlidePooling = Literal["focal", "conjunctive", "attention", "additive"]
_MOST_LANDMARKS = 1024


class Part(StrEnum):
    """A block of the default network, which an ablation may leave out."""

    ATTENTION = "attention"
    TNAM = "TNAM"
    CROSS_ATTENTION = "cross-attention"


class Position(StrEnum):
    """How the paper's network learns where patches lie."""

    TNAM = "tnam"
    NONE = "none"
    SINUSOIDAL = "sinusoidal"
    LEARNED = "learned"
    PPEG = "ppeg"
    ROTARY = "rotary"


@dataclass(frozen=True)
class NetworkShape:
    """What every network has. `negative` is the class without lesion, if there is one."""

    feature_dim: int
    levels: int
    classes: int
    negative: int | None = None

    # Whether a level's doubt goes into the next one, through the uncertainty mask.
    has_mask: ClassVar[bool] = False
    # Whether the patches' probabilities are fitted to held-out scores of the training slides.
    has_scaled_maps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        sizes = [getattr(self, each.name) for each in fields(self) if each.type is int]
        if not 0 < min(sizes) <= max(sizes) <= 2**20:
            raise UfcmilError("Network sizes must be positive.")

    @property
    def description(self) -> str:
        raise NotImplementedError

    def level_votes(self, present: int) -> tuple[int, ...]:
        """Each level's weight in the slide's score, given only the coarsest so many."""
        return (1,) * present


def finest_alone(present: int) -> tuple[int, ...]:
    return (*(0,) * (present - 1), 1)


@dataclass(frozen=True)
class UfcMilSettings(NetworkShape):
    """The default network.

    Each level has a committee of `members` perceptrons, with `hidden` units each. `width` is that
    of the tokens in its `parts`. Features without coordinates have no parts.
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
        return (1,) * present if self.negative is None else finest_alone(present)


@dataclass(frozen=True)
class AttentionShape(NetworkShape):
    """The sizes of a network that may have Nyström attention."""

    width: int = 128
    heads: int = 4
    landmarks: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise UfcmilError("A network's heads must divide its width.")
        # No weights bear the landmarks out, and memory grows with their square.
        if self.landmarks > _MOST_LANDMARKS:
            raise UfcmilError(f"A network can have up to {_MOST_LANDMARKS:,} landmarks.")


@dataclass(frozen=True)
class PaperSettings(AttentionShape):
    """The network as Hong et al. describe it."""

    kind: Literal["paper"] = "paper"
    position: Position = Position.TNAM

    has_mask = True

    @property
    def description(self) -> str:
        return "UFC-MIL as in its paper"


@dataclass(frozen=True)
class BaselineSettings(AttentionShape):
    """A baseline, which `architecture` names. Unless `finest_decides`, its levels are averaged."""

    kind: Literal["baseline"] = "baseline"
    architecture: str = "abmil"
    finest_decides: bool = False

    @property
    def description(self) -> str:
        return f"{self.architecture}, a baseline"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return finest_alone(present) if self.finest_decides else (1,) * present


@dataclass(frozen=True)
class BlankSettings(NetworkShape):
    """The network of a model that was only taught from outlines."""

    kind: Literal["blank"] = "blank"

    @property
    def description(self) -> str:
        return "taught from outlines alone"

    def level_votes(self, present: int) -> tuple[int, ...]:
        return finest_alone(present)
