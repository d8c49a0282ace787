"""The command-line options that define a cohort, its features and its splits."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import PrecisionChoice, Tiling
from napari_ufcmil.features.encoders.catalogue import DEFAULT_ENCODER, ENCODERS
from napari_ufcmil.terminal.options import (
    NEVER_EMPTY,
    EncoderWeightsOption,
    FeaturesOption,
    MppOption,
    StoreOption,
    as_option_value,
    option,
    second_fills,
)
from napari_ufcmil.uncertainty.quantiles import require_alpha

AlphaOption = Annotated[
    float | None,
    option(
        "The error rate α of the conformal guarantees. Default: the smallest of 0.05, 0.1 and "
        "0.2 for which there are enough calibration patients."
    ),
]
Origin = Literal["bounds", "slide"]
_DEFAULT_SHARES = (50, 15, 15, 20)


@dataclass(frozen=True)
class AnnotationOptions:
    """The options for a folder of annotations. An instance without a folder is false."""

    masks: Annotated[
        Path | None,
        option(
            "A folder of annotations named after the slides: label images, GeoJSON, XML or NDPA."
        ),
    ] = None
    mask_lesion: Annotated[
        tuple[str, ...],
        option("The pixel values or outline names in --masks that mark lesion, joined by commas."),
    ] = ()
    mask_ignore: Annotated[
        tuple[str, ...],
        option(
            "The pixel values or outline names in --masks to ignore, joined by commas. 255 and "
            "names such as Ignore* are ignored too, unless you give 'none'."
        ),
    ] = ()
    mask_origin: Annotated[
        Origin | None,
        option(
            "The origin of GeoJSON and label images: the corner of the scanned bounds, as in "
            "QuPath, or of the whole slide. Default: the one that puts the lesion on the scan."
        ),
    ] = None
    suffix: str = ""  # if set, only files with this ending are read

    def __post_init__(self) -> None:
        if not self and (self.mask_lesion or self.mask_ignore or self.mask_origin):
            raise UfcmilError(
                "--mask-lesion, --mask-ignore and --mask-origin describe annotations. Add --masks."
            )

    def __bool__(self) -> bool:
        return self.masks is not None

    @property
    def folder(self) -> Path:
        assert self.masks
        return self.masks

    @property
    def uses_default_ignores(self) -> bool:
        """Whether the value 255 and names such as Ignore* are ignored, as they are by default."""
        return "none" not in map(str.casefold, self.mask_ignore)


@dataclass(frozen=True)
class CohortSource:
    """The options that locate a cohort: its label table, its slides or features, and the store."""

    labels: Annotated[
        Path | None,
        option(
            "The label table (CSV, TSV or xlsx), with the columns slide_id, patient_id and label. "
            "If given twice, the second is the --slide-table."
        ),
    ] = field(default=None, metadata=second_fills("slide_table"))
    slides: Annotated[Path | None, option("The folder that holds the slides.")] = None
    features: FeaturesOption = None
    slide_table: Annotated[
        Path | None,
        option("A table of each slide's patient, for use if --labels has one row per patient."),
    ] = None
    label_column: Annotated[
        str | None, option("The heading of the label column. Default: label, class or diagnosis.")
    ] = None
    annotations: AnnotationOptions = AnnotationOptions()
    encoder_weights: EncoderWeightsOption = None
    mpp: MppOption = None
    store: StoreOption = None

    @property
    def table(self) -> Path:
        """The label table. It raises unless the options define a whole cohort."""
        if self.labels is None:
            raise UfcmilError("The label table is missing. Give it with --labels.")
        if (self.slides is None) == (not self.features):
            raise UfcmilError("Give either --slides or --features, and only one of them.")
        if self.annotations and self.features:
            raise UfcmilError("--masks needs the slides, not --features. Leave out one of them.")
        return self.labels


@dataclass(frozen=True)
class CohortOptions(CohortSource):
    """The options for a new model's cohort, and for the extraction of its features."""

    dataset: Annotated[
        Literal["camelyon16", "dhmc", "bcnb"] | None,
        option("A public dataset, in the folder --data, that supplies slides, labels and splits."),
    ] = None
    data: Annotated[Path | None, option("The folder of the --dataset, as it was downloaded.")] = (
        None
    )
    mpps: Annotated[
        tuple[float, ...],
        option(f"Each level's µm/px, coarse to fine. Default: {as_option_value(Tiling.mpps)}."),
    ] = field(default=(), metadata=NEVER_EMPTY)
    patch_size: Annotated[
        int | None, option(f"The side of a patch in pixels. Default: {Tiling.patch_px}.")
    ] = None
    drop_ink: Annotated[
        bool,
        option(
            "Treat marker ink on the glass as background, not as tissue.", "--drop-ink/--keep-ink"
        ),
    ] = Tiling.drop_ink
    encoder: Annotated[
        str | None,
        option(
            f"The patch encoder: one of {', '.join(ENCODERS)}; a timm name or hub id; or a local "
            f"weights file. Default: {DEFAULT_ENCODER}. With --features, the one that made them."
        ),
    ] = None
    precision: Annotated[
        PrecisionChoice,
        option(
            "The numeric precision of the encoder, in training and whenever the model is used. "
            "Choose int8 for use on laptops."
        ),
    ] = "auto"
    negative: Annotated[
        str | None,
        option(
            "The class of slides without lesion, or 'none'. Default: a class named like normal."
        ),
    ] = None
    split_column: Annotated[
        str | None,
        option(
            "The label table's column of splits or folds, or 'none' to ignore it. Default: the "
            "column headed split."
        ),
    ] = None
    credit: Annotated[str, option("The source of the data, to be stored in the model.")] = ""
    lymph_nodes: Annotated[
        bool,
        option(
            "The slides are of lymph nodes, which are then found and counted wherever the model "
            "is used. --dataset camelyon16 implies it."
        ),
    ] = False
    keep_other_stains: Annotated[
        bool,
        option(
            "Train on every stain. By default, a cohort that is at least half H&E is trained on "
            "its H&E alone, and the model then scores no other stain."
        ),
    ] = False
    generated_tissue: bool = False

    def __post_init__(self) -> None:
        if self.features and self.precision not in ("auto", "fp32"):
            raise UfcmilError("With --features nothing is encoded. Leave out --precision.")

    @property
    def tiling(self) -> Tiling:
        patch_px = Tiling.patch_px if self.patch_size is None else self.patch_size
        return Tiling(self.mpps or Tiling.mpps, patch_px, drop_ink=self.drop_ink)


@dataclass(frozen=True)
class ExternalTestOptions:
    """The options for an external cohort, which is used only to test the model."""

    test_labels: Annotated[Path | None, option("The label table of an external test cohort.")] = (
        field(default=None, metadata=second_fills("test_slide_table"))
    )
    test_slides: Annotated[
        Path | None, option("The folder of the external test cohort's slides.")
    ] = None
    test_features: Annotated[
        list[Path] | None,
        option("A folder of the external test cohort's features. Repeat it for several levels."),
    ] = None
    test_slide_table: Annotated[
        Path | None,
        option(
            "A table of each external slide's patient, if --test-labels has one row per patient."
        ),
    ] = None
    test_label_column: Annotated[
        str | None, option("The heading of the label column in --test-labels.")
    ] = None

    def sources(self, encoder_weights: Path | None) -> CohortSource | None:
        """Return the external cohort's location, or None if none was given."""
        if self == ExternalTestOptions():
            return None
        if self.test_labels is None or (self.test_slides is None) == (not self.test_features):
            raise UfcmilError(
                "An external cohort needs --test-labels, and --test-slides or --test-features."
            )
        return CohortSource(
            self.test_labels,
            self.test_slides,
            self.test_features,
            self.test_slide_table,
            self.test_label_column,
            encoder_weights=encoder_weights,
        )


@dataclass(frozen=True)
class SplitOptions:
    """The options that split patients into train, validation, calibration and test."""

    seed: Annotated[
        int, option("The random seed of the splits and of training.", min=0, max=2**32)
    ] = 0
    split: Annotated[
        tuple[float, ...],
        option(
            "The shares of patients for train, validation, calibration and test. Default: "
            f"{as_option_value(_DEFAULT_SHARES)}, with more for calibration if --alpha needs it."
        ),
    ] = field(default=(), metadata=NEVER_EMPTY)
    folds: Annotated[
        int | None,
        option(
            "The number of cross-validation folds, split by patient. Default: 1; in compare, 5.",
            min=1,
            max=100,
        ),
    ] = None
    sites_apart: Annotated[bool, option("Put all slides of a site in the same split.")] = False
    alpha: AlphaOption = None
    split_for_alpha: Annotated[
        float | None,
        option(
            "The α for which an earlier step sized the splits, or 0 for none.",
            hidden=True,
            min=0,
            max=0.999,
        ),
    ] = None

    def __post_init__(self) -> None:
        require_alpha(self.alpha)
        if len(self.shares) != 4 or not all(0 < share < math.inf for share in self.shares):
            raise UfcmilError(
                "--split needs four positive shares, for train, validation, calibration and test, "
                "as in --split 50,15,15,20."
            )

    @property
    def shares(self) -> tuple[float, ...]:
        return self.split or _DEFAULT_SHARES

    @property
    def fold_count(self) -> int:
        return self.folds or 1

    @property
    def room_for_alpha(self) -> float | None:
        """The α for which the calibration split is enlarged. None if `--split` fixes its size."""
        alpha = self.alpha if self.split_for_alpha is None else self.split_for_alpha
        return None if self.split else alpha or None
