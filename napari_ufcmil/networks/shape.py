"""The sizes that the settings of all networks share. No settings module imports torch."""

from dataclasses import dataclass, fields
from typing import ClassVar, Literal

from ..base.errors import UfcmilError

SlidePooling = Literal["focal", "conjunctive", "attention", "additive"]
_MOST_LANDMARKS = 1024


@dataclass(frozen=True)
class NetworkShape:
    """The settings that every network has.

    `feature_dim` is the encoder's output width. `levels` and `classes` are counts. `negative` is
    the index of the class without lesion, if there is one.
    """

    feature_dim: int
    levels: int
    classes: int
    negative: int | None = None

    # Whether a level's uncertainty goes into the next one, through the uncertainty mask.
    has_mask: ClassVar[bool] = False
    # Whether the patches' probabilities are fitted to held-out scores of the training slides.
    has_scaled_maps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        sizes = [getattr(self, each.name) for each in fields(self) if each.type is int]
        if not 0 < min(sizes) <= max(sizes) <= 2**20:
            raise UfcmilError("Network sizes must be positive.")

    @property
    def description(self) -> str:
        """The network in a few words, for a model's summary."""
        raise NotImplementedError

    def level_votes(self, present: int) -> tuple[int, ...]:
        """Each level's weight in the slide's score, given the coarsest `present` levels."""
        return (1,) * present


def finest_level_only(present: int) -> tuple[int, ...]:
    """The `level_votes` by which the finest level present decides alone."""
    return (*(0,) * (present - 1), 1)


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
        # No stored weight limits the landmarks, and memory grows with their square.
        if self.landmarks > _MOST_LANDMARKS:
            raise UfcmilError(f"A network can have up to {_MOST_LANDMARKS:,} landmarks.")
