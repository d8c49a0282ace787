"""The options that say whether the encoder is tuned, and on what."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import SMALL_NET
from napari_ufcmil.features.encoders.catalogue import DEFAULT_TO_TUNE
from napari_ufcmil.terminal.options import option


@dataclass(frozen=True)
class TuningOptions:
    tune: Annotated[
        bool,
        option(
            f"Tune the encoder too, and keep it in the model file. --encoder is then "
            f"{DEFAULT_TO_TUNE} by default; {SMALL_NET} starts from scratch."
        ),
    ] = False
    patches: Annotated[
        Path | None,
        option(
            "Tune on these patches: a folder or zip file with one folder for each class. Its val "
            "and test folders are not trained on."
        ),
    ] = None
    patch_mpp: Annotated[
        float | None,
        option("Scale of --patches, in µm/px. Default: the last of --mpps.", min=0.05, max=20),
    ] = None
    test_patches: Annotated[
        Path | None, option("Other patients' patches, to test a model that has no test slides.")
    ] = None
    tune_steps: Annotated[
        int | None, option("Tuning steps of 64 patches. Default: by encoder and patch size.", min=1)
    ] = None
    first_look: Annotated[
        bool, option("Train on every slide, with none kept to calibrate or test. Gives maps only.")
    ] = False

    def __post_init__(self) -> None:
        if not self.tune and (self.patches or self.tune_steps or self.first_look):
            raise UfcmilError(
                "--patches, --tune-steps and --first-look are for tuning the encoder. Add --tune."
            )
        if not self.patches and (self.patch_mpp or self.test_patches):
            raise UfcmilError("--patch-mpp and --test-patches go with --patches. Add it.")
