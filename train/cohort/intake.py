"""A label table and its slides or features, matched and checked before any encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from napari_ufcmil.base.errors import ScaleError, SlideError, UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress, counted
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.extractor import require_fine_enough
from napari_ufcmil.features.imported.importer import Importer
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.tables.faults import Tally

from .annotations.folder import annotate
from .classes import classes_of, in_classes
from .cohort import LabelledSlide
from .labels import LabelRow, read_labels
from .matching import match_slides
from .options import Inputs, Sources


@dataclass(frozen=True)
class Intake:
    """A label table that has been read, with its classes and the sources that it refers to."""

    sources: Sources
    classes: Classes
    rows: list[LabelRow]
    progress: Progress

    @classmethod
    def for_model(
        cls, sources: Sources, classes: Classes, imported: bool, progress: Progress
    ) -> "Intake":
        """Slides that test or recalibrate a model, and so must be of the kind that it knows."""
        if imported != bool(sources.features):
            kind = "imported features" if imported else "slides"
            raise UfcmilError(
                f"{sources.table}: the model is trained on {kind}. Give these as {kind} too."
            )
        rows = in_classes(sources.table, _rows(sources, "none", classes.names), classes)
        return cls(sources, classes, rows, progress)

    @classmethod
    def for_training(cls, inputs: Inputs, progress: Progress) -> "Intake":
        rows = _rows(inputs, inputs.split_column, [inputs.negative] if inputs.negative else [])
        return cls(inputs, classes_of(inputs.table, rows, inputs.negative), rows, progress)

    @cached_property
    def folder(self) -> Path | Importer:
        return self.sources.slides or Importer(self.sources.features or ())

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(FeatureStore(self.sources.store).folder.resolve())

    def matched(self, tiling: Tiling) -> list[LabelledSlide]:
        """Match the rows to their files, and check all that can be checked before encoding."""
        sources = self.sources
        require_plausible(sources.mpp)
        slides = match_slides(sources.table, self.rows, self.classes, self.folder, sources.mpp)
        if isinstance(self.folder, Path):
            check_scales(slides, tiling, self.progress)
        require_writable(self.store.folder)
        if sources.annotations:
            where = (tiling, self.store.folder, self.progress)
            slides = annotate(slides, sources.annotations, self.classes, *where)
        return slides


def _rows(sources: Sources, split_column: str | None, classes: Sequence[str]) -> list[LabelRow]:
    columns = (split_column, sources.slide_table, sources.label_column)
    return read_labels(sources.table, *columns, classes)


def check_scales(slides: list[LabelledSlide], tiling: Tiling, progress: Progress) -> None:
    """Stop now for a scale that would otherwise stop a slide hours into the extraction."""
    problems, warnings = Tally(), Tally()
    for labelled in counted(slides, progress, "Checking slides"):
        try:
            with open_slide(labelled.path, labelled.given_mpp) as slide:
                require_fine_enough(slide, tiling)
                for warning in slide.warnings:
                    warnings.add(labelled.slide_id, slide.path, f"{slide.path}: {warning}")
        except ScaleError as error:
            problems.add(labelled.slide_id, labelled.path, str(error))
        except SlideError:
            continue  # extraction reports it, and goes on without it
    warnings.warn()
    problems.require_none()
