"""The settings of a fit. Those that are annotated with `option` are on the command line too."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.networks.catalogue import ARCHITECTURES
from napari_ufcmil.networks.settings import UFC_MIL, Part, Position, SlidePooling
from napari_ufcmil.terminal.options import option

from ..cohort.options import Splitting

_Architecture: Any = Literal[ARCHITECTURES]


@dataclass(frozen=True)
class Training(Splitting):
    """The settings that every model shares, and so that a comparison takes too."""

    epochs: Annotated[
        int, option("Rounds of training; for other models, the most epochs.", min=1)
    ] = 20
    learning_rate: Annotated[float, option("Adam's, at its start.")] = 1e-4
    max_imbalance: Annotated[
        float, option("Weight up any class that the commonest outnumbers by more than this.")
    ] = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.max_imbalance >= 1:
            raise UfcmilError("--max-imbalance must be 1 or more; inf weights no class.")
        if not 0 < self.learning_rate < 1:
            raise UfcmilError("--learning-rate must lie between 0 and 1, as 0.0001 does.")


@dataclass(frozen=True)
class Recipe(Training):
    """Which model is fitted, and how."""

    architecture: Annotated[_Architecture, option("UFC-MIL, or a baseline.")] = UFC_MIL
    preset: Annotated[
        Literal["default", "paper"], option("paper is the model as in Hong et al.")
    ] = "default"
    pooling: Annotated[
        SlidePooling, option("How the map gives the slide's score. focal reads its peaks.")
    ] = "focal"
    train_on_masks: Annotated[bool, option("Else annotations only calibrate and test.")] = True
    patience: int = 8
    delta: float | None = 0.49  # of the patch-wise loss, or None to leave it out
    parts: tuple[Part, ...] = tuple(Part)  # of the default network
    position: Position = Position.TNAM  # of the paper's
    label_smoothing: float = 0.0  # in the main epochs
    last_epochs: Literal["SRLS", "UDLS", "none"] | None = None  # SRLS, except for a baseline
    srls_epochs: int = 3
    smoothing: float = 0.1  # scales that of the last epochs
    srls_std: bool = True
    guided: bool = True  # whether the model gets guided zoom

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.last_epochs is None:
            vars(self)["last_epochs"] = "none" if self.is_baseline else "SRLS"
        if not self.is_default:
            if self.pooling not in ("focal", "conjunctive"):
                raise UfcmilError(
                    "--pooling does not apply to --preset paper or to a baseline, which pool in "
                    "their own way. Leave out one of them."
                )
            vars(self)["pooling"] = "conjunctive"

    @property
    def is_baseline(self) -> bool:
        return self.architecture != UFC_MIL

    @property
    def is_default(self) -> bool:
        return not self.is_baseline and self.preset == "default"

    @property
    def until_last_epochs(self) -> "Recipe":
        """The recipe that all share which differ from this one only after their main epochs."""
        return replace(self, last_epochs="none", smoothing=0, srls_std=True, guided=False)

    @property
    def until_context(self) -> "Recipe":
        """The recipe that all share whose default network has the same committees."""
        return replace(self.until_last_epochs, parts=(), delta=None, pooling="focal")

    def of_paper(self) -> "Recipe":
        return replace(self, preset="paper")

    def of_baseline(self, architecture: str) -> "Recipe":
        return replace(self, architecture=architecture, last_epochs=None)
