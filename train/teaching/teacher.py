"""A model, or none, that is being taught: from slides to lessons, and from those to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from napari_ufcmil.base.container import Arrays
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Pipeline
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.features.encoders.tuned import read_tuned
from napari_ufcmil.features.extractor import Extractor
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.model.build_network import new_network
from napari_ufcmil.model.card import MODEL_FORMAT, HeldOut, ModelCard, Taught
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.model.model import Bundle, Scores, load_bundle
from napari_ufcmil.model.patients import patient_digest, record_patient
from napari_ufcmil.model.taught import Head, log_odds
from napari_ufcmil.networks.settings import BlankSettings
from napari_ufcmil.results.result import ModelRecord, Result, SlideRecord
from napari_ufcmil.reviews.review import CLASSES_WITHOUT_MODEL
from napari_ufcmil.slide.slide import open_slide

from ..cohort.annotations.grid import LesionGrid
from ..fitting.known import taken_in_turn
from .head import can_teach, fit_head, held_out, masses
from .lessons import Lesson

_OF_ENCODER = "for the encoder, "


@dataclass(frozen=True)
class Start:
    """What teaching or training starts from: a pipeline, its encoder's file, and maybe a model."""

    pipeline: Pipeline
    weights: Path | None
    model: Bundle | None = None
    credit: str = ""  # for the data that its encoder was tuned on

    @classmethod
    def included(cls) -> Self:
        """No model, with the included one's levels and encoder, which need no download."""
        path = model_path(Path(LYMPH_NODE))
        card, _ = MODEL_FORMAT.read(path)
        return cls(card.pipeline, path, credit=_encoder_credit(card))

    @classmethod
    def of_model(cls, path: Path, device: torch.device, weights: Path | None) -> Self:
        model = load_bundle(path, device).runnable()
        pipeline = model.card.pipeline
        if pipeline.imported:
            raise UfcmilError(
                f"{path}: this model reads another tool's features, and not slides. Choose another "
                "model, or none."
            )
        weights = path if pipeline.encoder.tuned else weights
        return cls(pipeline, weights, model, _encoder_credit(model.card))

    @property
    def encoder_weights(self) -> Arrays:
        encoder = self.pipeline.encoder
        return read_tuned(self.weights, encoder) if encoder.tuned and self.weights else {}


def _encoder_credit(card: ModelCard) -> str:
    if not (card.credit and card.pipeline.encoder.tuned):
        return ""
    return _OF_ENCODER + card.credit.removeprefix(_OF_ENCODER)


class Seen(NamedTuple):
    """A slide as the untaught model sees it."""

    slide: SlideRecord
    bag: Bag
    scores: Scores
    warnings: tuple[str, ...]


class Teacher:
    def __init__(self, start: Start, device: torch.device, store: FeatureStore) -> None:
        if start.model and start.model.card.classes.negative is None:
            raise UfcmilError(
                "This model tells kinds of lesion apart, and has no class for clean tissue, so "
                "outlines cannot correct it. Choose another model, or none."
            )
        self.start, self._device, self._store, self._model = start, device, store, start.model
        self._extractor = Extractor(start.pipeline, device, store, start.weights)

    @property
    def corrects(self) -> bool:
        return self.start.model is not None

    @property
    def _untaught(self) -> Bundle:
        assert self._model, "no slide has been seen yet"
        return self._model

    @property
    def _negative(self) -> int:
        return self._untaught.card.classes.negative or 0

    def see(self, path: Path, mpp: float | None, progress: Progress) -> Seen:
        """Take a slide's features from the store, or else encode them, and score them."""
        with open_slide(path, mpp) as slide:
            key = self._extractor.key(slide, progress)
            bag = self._extractor.bag(slide, key, progress)
            record, warnings = SlideRecord.of(slide, key.fingerprint), tuple(slide.warnings)
        self._model = self._model or self._blank(bag.features[-1].shape[1])
        return Seen(record, bag, self._model.score(bag), warnings)

    def prepare(self, path: Path, mpp: float | None, progress: Progress) -> None:
        """Put a slide's features in the store."""
        with open_slide(path, mpp) as slide:
            if not self._store.path(key := self._extractor.key(slide, progress)).exists():
                self._extractor.bag(slide, key, progress)

    def lesson(self, seen: Seen, patient: str, grid: LesionGrid) -> Lesson:
        scores = log_odds(seen.scores.patch_logits[-1], self._negative)
        digest = patient and patient_digest(patient)
        lesson = Lesson.of(seen.slide.fingerprint, digest, seen.bag, scores, grid)
        model = self._untaught
        if model.card.calibration or not (model.known and model.known.coresets):
            return lesson
        known, finest = model.known, model.known.coresets[-1]
        distances = finest.distances(lesson.sample)
        far = known.distance(lesson.sample, distances) > (model.card.distance_limit or np.inf)
        return replace(lesson, strange=far or bool(np.mean(distances > finest.limit) > 0.5))

    def lacking(self, lessons: Sequence[Lesson]) -> str:
        """What must still be outlined before anything can be learned."""
        if can_teach(lessons, self.corrects):
            return ""
        if self.corrects:
            return "some tissue"
        kinds = zip(("lesion", "tissue that is not lesion"), masses(lessons), strict=True)
        return " and ".join(f"some {name}" for name, mass in kinds if not mass)

    def head(self, lessons: Sequence[Lesson]) -> Head:
        return fit_head(lessons, self.corrects, self._untaught.lesion_examples)

    def held_out(self, lessons: Sequence[Lesson], progress: Progress) -> HeldOut | None:
        seen, lesion = set(self._untaught.card.fitted_on), self._untaught.lesion_examples
        return held_out(lessons, self.corrects, seen, progress, lesion)

    def result(self, seen: Seen, lessons: Sequence[Lesson], head: Head) -> Result:
        """What the taught model makes of a slide, apart from which patches are unfamiliar."""
        slide, patches = head.applied(seen.bag, *seen.scores, self._negative)
        about = (seen.slide, ModelRecord("taught, not saved", ""), self._card(lessons, None))
        tree, lost = seen.bag.tree, seen.bag.lost
        return Result(*about, slide, seen.warnings, lost=lost, tree=tree, patch_logits=patches)

    def model(self, lessons: Sequence[Lesson], progress: Progress) -> Bundle:
        """The taught model. It has no thresholds, and no guided zoom, which would ignore it."""
        before, known = self._untaught, self._untaught.known
        if known and known.coresets:
            taught = known.coresets[-1].admitting([each.features for each in lessons])
            known = replace(known, coresets=(*known.coresets[:-1], taught))
        card = self._card(lessons, self.held_out(lessons, progress))
        heads = (*before.heads, self.head(lessons))
        weights = self.start.encoder_weights
        before.card.record_patients()
        for each in lessons:
            if each.patient:
                record_patient(each.patient, [each.fingerprint])
        lesion = (before.lesion_examples, taken_in_turn([each.lesion for each in lessons]))
        return Bundle(
            card,
            before.network,
            known,
            encoder_weights=weights,
            heads=heads,
            lesion_examples=taken_in_turn([each for each in lesion if each is not None]),
        )

    def _card(self, lessons: Sequence[Lesson], figures: HeldOut | None) -> ModelCard:
        card = self._untaught.card.without_calibration()
        return replace(
            card,
            guided=None,
            fitted_on=tuple(sorted({*card.fitted_on, *(each.fingerprint for each in lessons)})),
            fitted_digest="",
            taught=(*card.taught, Taught(len(lessons), figures)),
        )

    def _blank(self, feature_dim: int) -> Bundle:
        pipeline = self.start.pipeline
        sizes = (feature_dim, len(pipeline.tiling.mpps), len(CLASSES_WITHOUT_MODEL.names))
        network = BlankSettings(*sizes, CLASSES_WITHOUT_MODEL.negative)
        card = ModelCard(CLASSES_WITHOUT_MODEL, pipeline, network, credit=self.start.credit)
        return Bundle(card, new_network(network).to(self._device))
