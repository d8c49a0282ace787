"""The options of `ufcmil-train`, in the groups that its commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_ufcmil.console import (
    DeviceOption,
    EncoderWeightsOption,
    FeaturesOption,
    MppOption,
    PrecisionChoice,
    SchedulerOption,
    StoreOption,
    WorkersOption,
    numbers,
)
from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.features.catalogue import DEFAULT_ENCODER, ENCODERS
from napari_ufcmil.settings import Architecture, SlidePooling, Tiling, new_tiling
from napari_ufcmil.uncertainty.ranks import require_alpha

from .compare.plan import MODELS, Study
from .datasets.catalogue import Dataset, of_dataset
from .recipe import Features, Inputs, Masks, Recipe, Sources


class Preset(StrEnum):
    default = "default"
    paper = "paper"


class PoolingChoice(StrEnum):
    focal = "focal"
    conjunctive = "conjunctive"
    attention = "attention"
    additive = "additive"


def _listed(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in values)


def _said(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, **settings)


@dataclass(frozen=True)
class SourceOptions:
    labels: Annotated[Path | None, _said("CSV, TSV or xlsx: slide_id, patient_id, label.")] = None
    slides: Annotated[Path | None, _said("The folder that holds the slides.")] = None
    features: FeaturesOption = None
    masks: Annotated[
        Path | None, _said("Annotations named after the slides: label images, GeoJSON or ASAP XML.")
    ] = None
    mask_lesion: Annotated[
        str, _said("The pixel values or outline names that are lesion, joined by commas.")
    ] = ""
    mask_ignore: Annotated[str, _said("Likewise, those that are unknown, or 'none'.")] = ""
    encoder_weights: EncoderWeightsOption = None
    mpp: MppOption = None
    store: StoreOption = None

    def sources(self) -> Sources:
        if self.labels is None:
            raise UfcmilError("The label table is missing. Give it with --labels.")
        if (self.slides is None) == (not self.features):
            raise UfcmilError("Give either --slides or --features, and only one of them.")
        if self.masks is None and (self.mask_lesion or self.mask_ignore):
            raise UfcmilError("--mask-lesion and --mask-ignore describe annotations. Add --masks.")
        texts = (self.mask_lesion, self.mask_ignore)
        lesion, ignore = (tuple(filter(None, map(str.strip, text.split(",")))) for text in texts)
        masks = Masks(self.masks, lesion, ignore) if self.masks else None
        slides = self.slides or Features(tuple(self.features or ()))
        return Sources(self.labels, slides, self.encoder_weights, self.mpp, self.store, masks)


@dataclass(frozen=True)
class CohortOptions(SourceOptions):
    dataset: Annotated[
        Dataset | None, _said("Take slides, labels and splits from this dataset, in --data.")
    ] = None
    data: Annotated[Path | None, _said("The dataset's folder, in its own layout.")] = None
    mpps: Annotated[
        str | None, _said(f"Each level's µm/px, coarse to fine. Default: {_listed(Tiling.mpps)}.")
    ] = None
    patch_size: Annotated[
        int | None, _said(f"The side of a patch in pixels. Default: {Tiling.patch_px}.")
    ] = None
    drop_ink: Annotated[
        bool, typer.Option("--drop-ink/--keep-ink", help="Take marker ink on the glass as glass.")
    ] = True
    encoder: Annotated[
        str | None,
        _said(
            f"{', '.join(ENCODERS)}; a timm name or hub id; or local weights. Default: "
            f"{DEFAULT_ENCODER}. With --features, the one that made them."
        ),
    ] = None
    precision: Annotated[
        PrecisionChoice,
        _said("The encoder's; the model then runs at it. Choose int8 for use on laptops."),
    ] = PrecisionChoice.auto
    negative: Annotated[
        str | None,
        _said("The class that holds no lesion, or 'none'. Default: from names like normal."),
    ] = None
    split_column: Annotated[
        str | None,
        _said("The table's column of splits or folds, or 'none'. Default: one headed split."),
    ] = None

    def inputs(self) -> Inputs:
        if (self.dataset is None) != (self.data is None):
            raise UfcmilError("--dataset and --data go together. Give both, or neither.")
        if self.dataset and self.data:
            if self.labels or self.slides:
                raise UfcmilError("--dataset brings its own. Leave out --labels and --slides.")
            slides = None if self.features else self.data
            plain = replace(self, dataset=None, data=None, labels=self.data, slides=slides)
            return of_dataset(self.dataset, self.data, plain.inputs())
        sources, mpps = self.sources(), None if self.mpps is None else numbers("--mpps", self.mpps)
        patch_px = Tiling.patch_px if self.patch_size is None else self.patch_size
        if isinstance(sources.slides, Features):
            if self.precision.chosen not in (None, "fp32"):
                raise UfcmilError("With --features nothing is encoded. Leave out --precision.")
            sources = replace(
                sources, slides=Features(sources.slides.folders, mpps, self.patch_size)
            )
        return Inputs(
            **vars(sources),
            tiling=new_tiling(mpps or Tiling.mpps, patch_px, self.drop_ink),
            encoder=self.encoder or ("" if self.features else DEFAULT_ENCODER),
            negative=self.negative,
            precision=self.precision.chosen,
            split_column=self.split_column,
        )


@dataclass(frozen=True)
class SplitOptions:
    seed: Annotated[int, _said("Fixes the splits and the training.", min=0, max=2**32)] = (
        Recipe.seed
    )
    split: Annotated[
        str | None,
        _said(
            "Patient shares: train, validation, calibration, test. Default: "
            f"{_listed(Recipe.shares)}, with more for calibration if --alpha needs it."
        ),
    ] = None
    folds: Annotated[
        int | None, _said("Cross-validate by patient. Default: 1; in compare, 5.", min=1, max=100)
    ] = None
    sites_apart: Annotated[bool, _said("Put all slides of a site in the same split.")] = False
    alpha: Annotated[
        float | None, _said("The error rate. Default: the smallest supported of 0.05, 0.1 and 0.2.")
    ] = None
    # Written by `calibrate`: the α that the splits were made for, or 0 for none.
    split_for_alpha: Annotated[float | None, typer.Option(hidden=True, min=0, max=0.999)] = None

    def recipe(self) -> Recipe:
        require_alpha(self.alpha)
        room = self.alpha if self.split_for_alpha is None else self.split_for_alpha or None
        return Recipe(
            self.seed,
            Recipe.shares if self.split is None else numbers("--split", self.split),
            folds=self.folds or 1,
            sites_apart=self.sites_apart,
            room_for_alpha=room if self.split is None else None,
        )


@dataclass(frozen=True)
class TrainingOptions(SplitOptions):
    epochs: Annotated[
        int, _said("Rounds of training; for other models, the most epochs.", min=1)
    ] = Recipe.epochs
    learning_rate: Annotated[float, _said("Adam's, at its start.")] = Recipe.learning_rate
    max_imbalance: Annotated[
        float, _said("Weight up any class that the commonest outnumbers by more than this.")
    ] = Recipe.max_imbalance

    def recipe(self) -> Recipe:
        own = {name: getattr(self, name) for name in ("epochs", "learning_rate", "max_imbalance")}
        return replace(super().recipe(), **own)


@dataclass(frozen=True)
class FitOptions(TrainingOptions):
    architecture: Annotated[Architecture, _said("UFC-MIL, or a baseline.")] = Architecture.UFC_MIL
    preset: Annotated[Preset, _said("paper is the model as in Hong et al.")] = Preset.default
    pooling: Annotated[
        PoolingChoice, _said("focal, or the paper's model with a local head that pools so.")
    ] = PoolingChoice.focal
    train_on_masks: Annotated[bool, _said("Else annotations only calibrate and test.")] = True

    def recipe(self) -> Recipe:
        pooling: SlidePooling = self.pooling.value
        recipe = replace(super().recipe(), pooling=pooling, train_on_masks=self.train_on_masks)
        if self.architecture != Architecture.UFC_MIL:
            return recipe.of_baseline(self.architecture)
        return recipe.of_paper() if self.preset == Preset.paper else recipe


@dataclass(frozen=True)
class ExternalOptions:
    test_labels: Annotated[Path | None, _said("An external test cohort's label table.")] = None
    test_slides: Annotated[Path | None, _said("Its slides.")] = None
    test_features: Annotated[list[Path] | None, _said("Or its features.")] = None

    def sources(self, encoder_weights: Path | None = None) -> Sources | None:
        if self == ExternalOptions():
            return None
        if self.test_labels is None or (self.test_slides is None) == (not self.test_features):
            raise UfcmilError(
                "An external cohort needs --test-labels, and --test-slides or --test-features."
            )
        slides = self.test_slides or Features(tuple(self.test_features or ()))
        return Sources(self.test_labels, slides, encoder_weights)


@dataclass(frozen=True)
class CompareOptions:
    studies: Annotated[str, _said(f"all, or some of {', '.join(Study)}.")] = Study.MODELS.value
    models: Annotated[str, _said(f"all, or some of {', '.join(MODELS)}.")] = ""
    repeats: Annotated[int, _said("Seeds, each with all its folds.", min=1)] = 1


@dataclass(frozen=True)
class MachineOptions:
    device: DeviceOption = "auto"
    workers: WorkersOption = 1
    scheduler: SchedulerOption = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is one of the groups above becomes an option for each field."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    flat = []
    for name, parameter in own.items():
        members = (
            inspect.signature(groups[name]).parameters if name in groups else {name: parameter}
        )
        flat += [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in members.values()]

    @wraps(command)
    def flattened(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened
