"""The extract step: labelled slides into the feature store, by encoding or by importing."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.analysis.batch.look_ahead import Opener
from napari_ufcmil.analysis.batch.workers import Workers, require_shared
from napari_ufcmil.base.device import choose_device, require_precision
from napari_ufcmil.base.errors import SlideError, UfcmilError, short_list
from napari_ufcmil.base.progress import Progress, with_progress
from napari_ufcmil.base.settings import Pipeline
from napari_ufcmil.features.extractor import FeatureExtractor
from napari_ufcmil.features.imported.importer import ExpectedFeatures, FeatureImporter
from napari_ufcmil.features.imported.layout import feature_id
from napari_ufcmil.features.store import BagKey, FeatureStore
from napari_ufcmil.features.survey import open_prepared, survey
from napari_ufcmil.model.card import ModelCard
from napari_ufcmil.slide.fingerprint import fingerprint_in
from napari_ufcmil.slide.slide import WholeSlide
from napari_ufcmil.slide.stains.names import names_other_stain

from ..cohort.cohort import Cohort, CohortSlide, LabelledSlide, SlideLabel
from ..cohort.loader import CohortLoader
from ..cohort.options import CohortSource
from .encoder import weights_file_of

_log = logging.getLogger("ufcmil")
# Imported patches are where their files say, at whatever scale.
_NO_SCALE = 0.0


class _StoredBag(NamedTuple):
    key: BagKey
    damaged: bool = False


_Outcomes = Iterator[tuple[int, _StoredBag | SlideError]]


def extract(
    loader: CohortLoader,
    slides: list[LabelledSlide],
    source: Pipeline | ExpectedFeatures,
    workers: Workers,
) -> Cohort:
    """Encode the slides with a pipeline, or import the features that are expected.

    A slide that cannot be used is left out with a warning. Stored features are not made again.
    """
    if isinstance(source, ExpectedFeatures):
        pipeline, outcomes = source.pipeline, _import_all(loader, slides, source)
    else:
        pipeline, outcomes = source, _encode_all(loader, slides, source, workers)
    by_fingerprint: dict[str, CohortSlide] = {}
    for index, stored in outcomes:
        if isinstance(stored, SlideError):
            _log.warning(f"Left out: {stored}")
            continue
        require_shared(loader.store.path(stored.key), "--store")
        _add_slide(by_fingerprint, slides[index], stored.key)
        if stored.damaged:
            _log.warning(
                f"{slides[index].path}: part of the image cannot be decoded, and only the rest is "
                "used. If its lesion may lie there, copy the slide again or delete its row."
            )
    if not by_fingerprint:
        raise UfcmilError(f"{loader.sources.table}: none of its slides could be used; see above.")
    by_id = {slide.slide_id: slide for slide in by_fingerprint.values()}
    kept = tuple(by_id[slide.slide_id] for slide in slides if slide.slide_id in by_id)
    left_out = tuple(slide.slide_id for slide in slides if slide.slide_id not in by_id)
    h_and_e = not (pipeline.imported or any(names_other_stain(slide.stain) for slide in slides))
    return Cohort(
        loader.classes, pipeline, str(loader.store.folder), kept, left_out, h_and_e=h_and_e
    )


def match_for_model(
    card: ModelCard, model_file: Path, sources: CohortSource, progress: Progress
) -> tuple[CohortLoader, list[LabelledSlide]]:
    """Find and check the slides of a label table that is to test or recalibrate a model."""
    pipeline = card.pipeline
    weights_file = weights_file_of(pipeline.encoder, model_file, sources.encoder_weights)
    sources = replace(sources, encoder_weights=weights_file)
    loader = CohortLoader.for_model(
        sources, card.classes, pipeline.imported is not None, card.h_and_e, progress
    )
    return loader, loader.matched(pipeline.tiling)


def extract_unseen(
    card: ModelCard,
    loader: CohortLoader,
    slides: list[LabelledSlide],
    seen: Collection[str],
    workers: Workers,
) -> Cohort:
    """Extract slides as a model needs them. Refuse its patients, and the fingerprints `seen`."""
    taught = (s for s in slides if card.learned_from("", s.patient_id))
    if patients := sorted({slide.patient_id for slide in taught}):
        raise UfcmilError(
            f"{loader.sources.table}: the model has learned from {len(patients)} of its patients: "
            f"{short_list(patients)}. Delete their rows; or, if they are other people, rename them."
        )
    if card.pipeline.imported:
        expected = ExpectedFeatures(card.pipeline, card.network.feature_dim)
        cohort = extract(loader, slides, expected, workers)
        _refuse_seen(loader, [s.slide_id for s in cohort.members if s.fingerprint in seen])
    else:
        _refuse_seen(loader, seen_slides(loader, slides, seen))
        cohort = extract(loader, slides, card.pipeline, workers)
    return replace(cohort, generated_tissue=card.generated_tissue)


def seen_slides(
    loader: CohortLoader, slides: list[LabelledSlide], fingerprints: Collection[str]
) -> list[str]:
    """The ids of the slides whose files have one of these fingerprints."""
    seen = []
    for slide in with_progress(slides, loader.progress, "Looking for training slides"):
        with suppress(SlideError):  # extraction reports it, and goes on without it
            if fingerprint_in(loader.store.fingerprint(slide.path), fingerprints):
                seen.append(slide.slide_id)
    return seen


def _refuse_seen(loader: CohortLoader, seen: list[str]) -> None:
    if seen:
        raise UfcmilError(
            f"{loader.sources.table}: the model was trained or calibrated on {len(seen)} of these "
            f"slides: {short_list(seen)}. They would make it look better than it is. Delete their "
            "rows, and all other rows of the same patients."
        )


def _encode_all(
    loader: CohortLoader, slides: list[LabelledSlide], pipeline: Pipeline, workers: Workers
) -> _Outcomes:
    store, weights = loader.store, loader.sources.encoder_weights
    device = workers.ask(choose_device, str)
    levels = ", ".join(f"{mpp:g}" for mpp in pipeline.tiling.mpps)
    _log.info(
        f"Encoding {len(slides)} slides with {pipeline.encoder.name} on {device} at "
        f"{pipeline.precision}, in {pipeline.tiling.patch_px} px patches at {levels} µm/px. "
        f"Features are kept in {store.folder}."
    )
    make = partial(_extractor, pipeline, store, weights and weights.absolute())
    jobs = [replace(slide, path=slide.path.absolute()) for slide in slides]
    with workers.ahead(partial(_open_surveyed, pipeline, store), jobs) as opener:
        task = partial(_encode, opener)
        yield from workers.each(make, task, jobs, loader.progress, "Encoding slides")


def _import_all(
    loader: CohortLoader, slides: list[LabelledSlide], expected: ExpectedFeatures
) -> _Outcomes:
    pipeline, store, importer = expected.pipeline, loader.store, loader.folder
    assert isinstance(importer, FeatureImporter)
    importer.require_levels(pipeline)
    _log.info(
        f"Importing {len(slides)} slides from {importer.name}: {expected.feature_dim} features a "
        f"patch, {'with' if pipeline.placed else 'without'} coordinates. "
        f"A copy is kept in {store.folder}."
    )
    for index, slide in enumerate(with_progress(slides, loader.progress, "Importing features")):
        try:
            imported = importer.bag(feature_id(slide.path), expected)
            if pipeline.placed and not imported.bag.tree[-1].placed:
                raise SlideError(
                    f"{slide.path}: has no coordinates, unlike the others. Give them to all "
                    "slides, or to none."
                )
        except SlideError as error:
            yield index, error
            continue
        key = BagKey(imported.fingerprint, _NO_SCALE, pipeline)
        if store.find(key) is None:
            store.save(key, imported.bag)
        yield index, _StoredBag(key)


def _extractor(
    pipeline: Pipeline, store: FeatureStore, weights: Path | None, device: str
) -> FeatureExtractor:
    chosen = choose_device(device)
    require_precision(pipeline.precision, chosen)  # a cluster's workers may differ
    return FeatureExtractor(pipeline, chosen, store, weights)


def _open_surveyed(
    pipeline: Pipeline, store: FeatureStore, labelled: LabelledSlide, progress: Progress
) -> WholeSlide:
    prepare = partial(survey, pipeline=pipeline, store=store, progress=progress)
    return open_prepared(labelled.path, labelled.given_mpp, prepare)


def _encode(
    opener: Opener[LabelledSlide],
    extractor: FeatureExtractor,
    labelled: LabelledSlide,
    progress: Progress,
) -> _StoredBag:
    with opener(labelled, progress) as slide:
        key = extractor.key(slide, progress)
        return _StoredBag(key, bool(extractor.bag(slide, key, progress).lost))


def _add_slide(
    by_fingerprint: dict[str, CohortSlide], labelled: LabelledSlide, key: BagKey
) -> None:
    if twin := by_fingerprint.get(key.fingerprint):
        raise UfcmilError(
            f"{labelled.path} is an exact copy of slide {twin.slide_id}, and could land on "
            "both sides of a split. Delete one of their rows from the label table."
        )
    facts = {each.name: getattr(labelled, each.name) for each in fields(SlideLabel)}
    by_fingerprint[key.fingerprint] = CohortSlide(
        **facts, fingerprint=key.fingerprint, slide_mpp=key.slide_mpp, correction=key.correction
    )
