"""A label table and its slides or features, checked, and then taken into the feature store."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from napari_ufcmil.base.errors import SlideError, UfcmilError, some_of
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.imported.importer import Importer, Survey
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.running.workers import Workers
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.trained.card import ModelCard

from .annotations.folder import annotate
from .classes import classes_of, in_classes
from .cohort import Cohort, LabelledSlide
from .extraction import check_scales, encode_cohort, import_cohort
from .labels import LabelRow, read_labels
from .matching import match_slides
from .options import Inputs, Sources


@dataclass(frozen=True)
class Intake:
    sources: Sources
    classes: Classes
    rows: list[LabelRow]
    progress: Progress

    @classmethod
    def for_classes(cls, sources: Sources, classes: Classes, progress: Progress) -> "Intake":
        """Slides that are not split: they test or recalibrate a model of these classes."""
        rows = in_classes(sources.table, read_labels(sources.table, "none"), classes)
        return cls(sources, classes, rows, progress)

    @classmethod
    def for_training(cls, inputs: Inputs, progress: Progress) -> "Intake":
        rows = read_labels(inputs.table, inputs.split_column)
        return cls(inputs, classes_of(inputs.table, rows, inputs.negative), rows, progress)

    @cached_property
    def folder(self) -> Path | Importer:
        return self.sources.slides or Importer(self.sources.features or ())

    @property
    def store(self) -> FeatureStore:
        return FeatureStore(self.sources.store)

    def matched(self, tiling: Tiling) -> list[LabelledSlide]:
        """With all that can be found wrong before any encoding."""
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

    def imported(self, slides: list[LabelledSlide], survey: Survey) -> Cohort:
        assert isinstance(self.folder, Importer)
        self.folder.require_levels(survey.pipeline)
        return import_cohort(slides, self.classes, self.folder, survey, self.store, self.progress)

    def require_kind(self, imported: bool) -> None:
        """Thresholds and test figures hold only for the pipeline that a model was trained on."""
        if imported != isinstance(self.folder, Importer):
            kind = "imported features" if imported else "slides"
            raise UfcmilError(
                f"{self.sources.table}: the model is trained on {kind}. Give these as {kind} too."
            )

    def unseen_by(
        self, card: ModelCard, slides: list[LabelledSlide], seen: Collection[str], workers: Workers
    ) -> Cohort:
        """Through the model's own pipeline. `seen` are the fingerprints that must not recur."""
        self.require_kind(card.pipeline.imported is not None)
        if isinstance(self.folder, Importer):
            cohort = self.imported(slides, Survey(card.pipeline, card.network.feature_dim))
            self._refuse([m.slide_id for m in cohort.members if m.fingerprint in seen])
        else:
            self._refuse(self._among(slides, seen))
            cohort = encode_cohort(
                slides, self.classes, self.sources, card.pipeline, workers, self.progress
            )
        return replace(cohort, generated_tissue=card.generated_tissue)

    def _among(self, slides: list[LabelledSlide], seen: Collection[str]) -> list[str]:
        found = []
        for index, slide in enumerate(slides):
            self.progress("Looking for training slides", index, len(slides))
            with suppress(SlideError):  # extraction reports it, and goes on without it
                if self.store.fingerprint(slide.path) in seen:
                    found.append(slide.slide_id)
        return found

    def _refuse(self, seen: list[str]) -> None:
        if seen:
            raise UfcmilError(
                f"{self.sources.table}: the model was trained or calibrated on {len(seen)} of "
                f"these slides: {some_of(seen)}. They would make it look better than it is. Delete "
                "their rows, and all other rows of the same patients."
            )
