"""The options of `ufcmil-train teach`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.model.included import LYMPH_NODE
from napari_ufcmil.terminal.options import (
    NEVER_EMPTY,
    EncoderWeightsOption,
    MppOption,
    StoreOption,
    option,
)

from ..cohort.options import AnnotationOptions


@dataclass(frozen=True)
class TeachOptions:
    """The slides and outlines to teach from, and the model or encoder to start with."""

    slides: Annotated[Path | None, option("The folder that holds the slides.")] = None
    annotations: AnnotationOptions = field(default_factory=AnnotationOptions)
    exhaustive: Annotated[
        bool, option("All lesion is outlined, so other tissue counts as clean, not unknown.")
    ] = False
    model: Annotated[Path | None, option(f"A model file, or {LYMPH_NODE}, to correct.")] = None
    patients: Annotated[
        Path | None,
        option("A table of slide_id and patient_id. These patients can never calibrate the model."),
    ] = None
    mpp: MppOption = None
    mpps: Annotated[
        tuple[float, ...], option("Without --model: each level's µm/px, coarse to fine.")
    ] = field(default=(), metadata=NEVER_EMPTY)
    patch_size: Annotated[int | None, option("Without --model: a patch's side in pixels.")] = None
    encoder: Annotated[
        str | None, option("Without --model: as for `run`. Default: that of the included model.")
    ] = None
    encoder_weights: EncoderWeightsOption = None
    store: StoreOption = None

    def __post_init__(self) -> None:
        if not (self.slides and self.annotations):
            raise UfcmilError(
                "Teaching takes slides and their outlines. Give --slides and --masks."
            )
        if self.model and (self.mpps or self.patch_size is not None or self.encoder):
            raise UfcmilError(
                f"{self.model}: a model has its own encoder and levels. Leave out --encoder, "
                "--mpps and --patch-size, or leave out --model."
            )
