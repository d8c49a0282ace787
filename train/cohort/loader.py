"""Reads a label table, matches it to slides or features, and checks them before encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.imported.importer import FeatureImporter
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.slide.scale import require_plausible

from .annotations.folder import store_annotations
from .cohort import LabelledSlide
from .inspection import inspect_files
from .label_table.classes import classes_of, with_model_classes
from .label_table.matching import match_slides
from .label_table.rows import LabelRow, read_labels
from .options import CohortOptions, CohortSource
from .stains import keep_to_stain


@dataclass(frozen=True)
class CohortLoader:
    """A cohort before extraction: its label rows, its classes, and where its files are.

    `h_and_e` says whether other stains are left out. With None, the cohort's own stains decide.
    """

    sources: CohortSource
    classes: Classes
    rows: list[LabelRow]
    progress: Progress
    h_and_e: bool | None = None

    @classmethod
    def for_model(
        cls,
        sources: CohortSource,
        classes: Classes,
        imported: bool,
        h_and_e: bool,
        progress: Progress,
    ) -> "CohortLoader":
        """Read a cohort that tests or recalibrates a model with these classes.

        `imported` says whether the model was trained on another tool's features, and `h_and_e`
        whether it learned from H&E.
        """
        if imported != bool(sources.features):
            kind = "imported features" if imported else "slides"
            raise UfcmilError(
                f"{sources.table}: the model is trained on {kind}. Give these as {kind} too."
            )
        rows = _read_rows(sources, "none", classes.names)
        return cls(
            sources, classes, with_model_classes(sources.table, rows, classes), progress, h_and_e
        )

    @classmethod
    def for_training(cls, inputs: CohortOptions, progress: Progress) -> "CohortLoader":
        """Read the cohort of a new model, whose classes come from the labels."""
        rows = _read_rows(inputs, inputs.split_column, [inputs.negative] if inputs.negative else [])
        classes = classes_of(inputs.table, rows, inputs.negative)
        return cls(inputs, classes, rows, progress, False if inputs.keep_other_stains else None)

    @cached_property
    def folder(self) -> Path | FeatureImporter:
        """The folder of slides, or the importer of features."""
        return self.sources.slides or FeatureImporter(self.sources.features or ())

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(FeatureStore(self.sources.store).folder.resolve())

    def matched(self, tiling: Tiling) -> list[LabelledSlide]:
        """Match the rows to their files, check scales and stains, and store the annotations."""
        sources = self.sources
        require_plausible(sources.mpp)
        slides = match_slides(sources.table, self.rows, self.classes, self.folder, sources.mpp)
        if isinstance(self.folder, Path):
            check_scales(slides, tiling, self.progress)
            slides = keep_to_stain(slides, self.h_and_e, self.progress)
        require_writable(self.store.folder)
        if sources.annotations:
            slides = store_annotations(
                slides, sources.annotations, self.classes, tiling, self.store.folder, self.progress
            )
        return slides


def _read_rows(
    sources: CohortSource, split_column: str | None, classes: Sequence[str]
) -> list[LabelRow]:
    return read_labels(
        sources.table, split_column, sources.slide_table, sources.label_column, classes
    )


def check_scales(slides: list[LabelledSlide], tiling: Tiling, progress: Progress) -> None:
    """Raise for every slide whose scale is missing or too coarse, before any is encoded."""
    inspection = inspect_files(slides, tiling, progress)
    inspection.warnings.warn()
    inspection.errors.require_none()  # extraction reports unreadable slides, and skips them
