"""The settings of a fit. Those that are annotated with `option` are on the command line too."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.networks.catalogue import ARCHITECTURES
from napari_ufcmil.networks.paper.settings import Position
from napari_ufcmil.networks.settings import UFC_MIL
from napari_ufcmil.networks.shape import SlidePooling
from napari_ufcmil.networks.ufcmil.settings import Part
from napari_ufcmil.terminal.options import option

from ..cohort.options import SplitOptions

_Architecture: Any = Literal[ARCHITECTURES]


@dataclass(frozen=True)
class SharedTrainingSettings(SplitOptions):
    """The training settings that all networks share, which `compare` also takes."""

    epochs: Annotated[
        int, option("Training epochs. The paper's network and baselines may stop early.", min=1)
    ] = 20
    learning_rate: Annotated[float, option("Initial learning rate of Adam.")] = 1e-4
    max_imbalance: Annotated[
        float, option("Upweight a class that the largest class outnumbers by over this ratio.")
    ] = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.max_imbalance >= 1:
            raise UfcmilError("--max-imbalance must be 1 or more; inf weights no class.")
        if not 0 < self.learning_rate < 1:
            raise UfcmilError("--learning-rate must lie between 0 and 1, as 0.0001 does.")


@dataclass(frozen=True)
class TrainingSettings(SharedTrainingSettings):
    """The choice of network and all settings of its training.

    The fields that are not options are varied by the ablation studies of `compare`.
    """

    architecture: Annotated[_Architecture, option("The network: UFC-MIL, or a baseline.")] = UFC_MIL
    preset: Annotated[
        Literal["default", "paper"], option("paper trains UFC-MIL exactly as in Hong et al.")
    ] = "default"
    pooling: Annotated[
        SlidePooling,
        option("How patch scores are pooled into the slide's score. focal uses the highest."),
    ] = "focal"
    train_on_masks: Annotated[
        bool, option("Train on the annotations. Otherwise they only calibrate and test.")
    ] = True
    patience: int = 8  # epochs without improvement before early stopping
    delta: float | None = 0.49  # of the patch-wise loss, or None to leave it out
    parts: tuple[Part, ...] = tuple(Part)  # of the default network
    position: Position = Position.TNAM  # of the paper's
    label_smoothing: float = 0.0  # in the main epochs
    last_epochs: Literal["SRLS", "UDLS", "none"] | None = None  # SRLS, except for a baseline
    srls_epochs: int = 3
    smoothing: float = 0.1  # the largest ε of SRLS or UDLS
    srls_std: bool = True  # whether SRLS also uses the standard deviation of entropy
    guided: bool = True  # whether the model gets guided zoom

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.last_epochs is None:
            object.__setattr__(self, "last_epochs", "none" if self.is_baseline else "SRLS")
        # The settings.toml of an earlier release names conjunctive pooling for any network.
        if not self.is_default and self.pooling not in ("focal", "conjunctive"):
            raise UfcmilError(
                "--pooling does not apply to --preset paper or to a baseline, which pool in "
                "their own way. Leave out one of them."
            )

    @property
    def is_baseline(self) -> bool:
        return self.architecture != UFC_MIL

    @property
    def is_default(self) -> bool:
        return not self.is_baseline and self.preset == "default"

    @property
    def for_main_epochs(self) -> "TrainingSettings":
        """The settings that decide the main epochs, so that fits can share a checkpoint."""
        return replace(self, last_epochs="none", smoothing=0, srls_std=True, guided=False)

    @property
    def for_ensembles(self) -> "TrainingSettings":
        """The settings that decide the default network's ensembles, for their checkpoint."""
        return replace(self.for_main_epochs, parts=(), delta=None, pooling="focal")

    def of_paper(self) -> "TrainingSettings":
        return replace(self, preset="paper")

    def of_baseline(self, architecture: str) -> "TrainingSettings":
        return replace(self, architecture=architecture, last_epochs=None)
