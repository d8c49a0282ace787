"""The options that say what a cohort is made of, and how it is split."""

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
    as_typed,
    option,
    second_fills,
)
from napari_ufcmil.uncertainty.ranks import require_alpha

AlphaOption = Annotated[
    float | None, option("The error rate. Default: the smallest supported of 0.05, 0.1 and 0.2.")
]
Origin = Literal["bounds", "slide"]
_USUAL_SHARES = (50, 15, 15, 20)


@dataclass(frozen=True)
class Masks:
    """A folder of annotations, and the user's word on which classes or pixel values mean what."""

    masks: Annotated[
        Path | None,
        option("Annotations named after the slides: label images, GeoJSON, XML or NDPA."),
    ] = None
    mask_lesion: Annotated[
        tuple[str, ...],
        option("The pixel values or outline names that are lesion, joined by commas."),
    ] = ()
    mask_ignore: Annotated[
        tuple[str, ...], option("Likewise, those that are unknown, or 'none'.")
    ] = ()
    mask_origin: Annotated[
        Origin | None,
        option(
            "The corner that GeoJSON and label images count from: the scanned bounds', as in "
            "QuPath, or the whole slide's. Default: the one that puts the lesion on the scan."
        ),
    ] = None
    suffix: str = ""  # files whose names end otherwise are passed over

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
    def usual_ignores(self) -> bool:
        """Whether 255 and names such as Ignore* are ignored, besides what the user named."""
        return "none" not in map(str.casefold, self.mask_ignore)


@dataclass(frozen=True)
class Sources:
    """Where labelled slides or their imported features are, whatever the pipeline."""

    labels: Annotated[
        Path | None,
        option("CSV, TSV or xlsx: slide_id, patient_id, label. A second one is the --slide-table."),
    ] = field(default=None, metadata=second_fills("slide_table"))
    slides: Annotated[Path | None, option("The folder that holds the slides.")] = None
    features: FeaturesOption = None
    slide_table: Annotated[
        Path | None, option("Each slide's patient, if --labels has a row for each patient.")
    ] = None
    label_column: Annotated[
        str | None, option("The heading of the labels. Default: label, class or diagnosis.")
    ] = None
    annotations: Masks = Masks()
    encoder_weights: EncoderWeightsOption = None
    mpp: MppOption = None
    store: StoreOption = None

    @property
    def table(self) -> Path:
        """The label table, of sources that are complete."""
        if self.labels is None:
            raise UfcmilError("The label table is missing. Give it with --labels.")
        if (self.slides is None) == (not self.features):
            raise UfcmilError("Give either --slides or --features, and only one of them.")
        if self.annotations and self.features:
            raise UfcmilError("--masks needs the slides, not --features. Leave out one of them.")
        return self.labels


@dataclass(frozen=True)
class Inputs(Sources):
    """The sources of a new model, and the pipeline that takes them to features."""

    dataset: Annotated[
        Literal["camelyon16", "dhmc", "bcnb"] | None,
        option("Take slides, labels and splits from this dataset, in --data."),
    ] = None
    data: Annotated[Path | None, option("The dataset's folder, in its own layout.")] = None
    mpps: Annotated[
        tuple[float, ...],
        option(f"Each level's µm/px, coarse to fine. Default: {as_typed(Tiling.mpps)}."),
    ] = field(default=(), metadata=NEVER_EMPTY)
    patch_size: Annotated[
        int | None, option(f"The side of a patch in pixels. Default: {Tiling.patch_px}.")
    ] = None
    drop_ink: Annotated[
        bool, option("Take marker ink on the glass as glass.", "--drop-ink/--keep-ink")
    ] = Tiling.drop_ink
    encoder: Annotated[
        str | None,
        option(
            f"{', '.join(ENCODERS)}; a timm name or hub id; or local weights. Default: "
            f"{DEFAULT_ENCODER}. With --features, the one that made them."
        ),
    ] = None
    precision: Annotated[
        PrecisionChoice,
        option("The encoder's; the model then runs at it. Choose int8 for use on laptops."),
    ] = "auto"
    negative: Annotated[
        str | None,
        option("The class that holds no lesion, or 'none'. Default: from names like normal."),
    ] = None
    split_column: Annotated[
        str | None,
        option("The table's column of splits or folds, or 'none'. Default: one headed split."),
    ] = None
    credit: Annotated[str, option("Where the data came from, for the model's card.")] = ""
    generated_tissue: bool = False

    def __post_init__(self) -> None:
        if self.features and self.precision not in ("auto", "fp32"):
            raise UfcmilError("With --features nothing is encoded. Leave out --precision.")

    @property
    def tiling(self) -> Tiling:
        patch_px = Tiling.patch_px if self.patch_size is None else self.patch_size
        return Tiling(self.mpps or Tiling.mpps, patch_px, drop_ink=self.drop_ink)


@dataclass(frozen=True)
class External:
    """A cohort that only tests the model."""

    test_labels: Annotated[Path | None, option("An external test cohort's label table.")] = field(
        default=None, metadata=second_fills("test_slide_table")
    )
    test_slides: Annotated[Path | None, option("Its slides.")] = None
    test_features: Annotated[list[Path] | None, option("Or its features.")] = None
    test_slide_table: Annotated[Path | None, option("Its slide table, if it has two.")] = None
    test_label_column: Annotated[str | None, option("The heading of its labels.")] = None

    def sources(self, encoder_weights: Path | None) -> Sources | None:
        if self == External():
            return None
        if self.test_labels is None or (self.test_slides is None) == (not self.test_features):
            raise UfcmilError(
                "An external cohort needs --test-labels, and --test-slides or --test-features."
            )
        where = (self.test_labels, self.test_slides, self.test_features)
        return Sources(
            *where, self.test_slide_table, self.test_label_column, encoder_weights=encoder_weights
        )


@dataclass(frozen=True)
class Splitting:
    """How the patients are dealt into train, validation, calibration and test."""

    seed: Annotated[int, option("Fixes the splits and the training.", min=0, max=2**32)] = 0
    split: Annotated[
        tuple[float, ...],
        option(
            "Patient shares: train, validation, calibration, test. Default: "
            f"{as_typed(_USUAL_SHARES)}, with more for calibration if --alpha needs it."
        ),
    ] = field(default=(), metadata=NEVER_EMPTY)
    folds: Annotated[
        int | None, option("Cross-validate by patient. Default: 1; in compare, 5.", min=1, max=100)
    ] = None
    sites_apart: Annotated[bool, option("Put all slides of a site in the same split.")] = False
    alpha: AlphaOption = None
    split_for_alpha: Annotated[
        float | None,
        option("The α that a run was split for, or 0 for none.", hidden=True, min=0, max=0.999),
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
        return self.split or _USUAL_SHARES

    @property
    def fold_count(self) -> int:
        return self.folds or 1

    @property
    def room_for_alpha(self) -> float | None:
        """The α that the calibration split grows to support, if it can."""
        alpha = self.alpha if self.split_for_alpha is None else self.split_for_alpha
        return None if self.split else alpha or None
