"""From labelled slides to a cohort in the feature store: by encoding, or by importing."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_ufcmil.base.device import choose_device, require_precision
from napari_ufcmil.base.errors import ScaleError, SlideError, UfcmilError, some_of
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes, Pipeline, Tiling
from napari_ufcmil.features.extractor import Extractor, require_fine_enough
from napari_ufcmil.features.imported.importer import Importer, Survey
from napari_ufcmil.features.imported.layout import feature_id
from napari_ufcmil.features.store import BagKey, FeatureStore
from napari_ufcmil.running.workers import Workers, require_shared
from napari_ufcmil.slide.slide import open_slide

from .cohort import Cohort, LabelledSlide, Member
from .options import Sources

_log = logging.getLogger("ufcmil")
# Imported patches are where their files say, at whatever scale.
_NO_SCALE = 0.0


class _Stored(NamedTuple):
    key: BagKey
    damaged: bool = False


def check_scales(slides: list[LabelledSlide], tiling: Tiling, progress: Progress) -> None:
    """Stop now for a scale that would otherwise stop a slide hours into the extraction."""
    problems = {}
    for index, labelled in enumerate(slides):
        progress("Checking slides", index, len(slides))
        try:
            with open_slide(labelled.path, labelled.given_mpp) as slide:
                require_fine_enough(slide, tiling)
                for warning in slide.warnings:
                    _log.warning(f"{slide.path}: {warning}")
        except ScaleError as error:
            problems[labelled.slide_id] = error
        except SlideError:
            continue  # extraction reports it, and goes on without it
    if problems:
        first, *others = problems
        also = f" Other slides without a usable scale: {some_of(others)}." if others else ""
        raise UfcmilError(f"{problems[first]}{also}")


def encode_cohort(
    slides: list[LabelledSlide],
    classes: Classes,
    sources: Sources,
    pipeline: Pipeline,
    workers: Workers,
    progress: Progress,
) -> Cohort:
    store = FeatureStore(FeatureStore(sources.store).folder.resolve())
    device = "cpu" if pipeline.precision == "int8" else workers.ask(choose_device, str)
    levels = ", ".join(f"{mpp:g}" for mpp in pipeline.tiling.mpps)
    _log.info(
        f"Encoding {len(slides)} slides with {pipeline.encoder.name} on {device} at "
        f"{pipeline.precision}, in {pipeline.tiling.patch_px} px patches at {levels} µm/px. "
        f"Features are kept in {store.folder}."
    )
    weights = sources.encoder_weights and sources.encoder_weights.absolute()
    make = partial(_extractor, pipeline, store, weights)
    jobs = [replace(slide, path=slide.path.absolute()) for slide in slides]
    keys = workers.each(make, _encode, jobs, progress, "Encoding slides")
    return _gathered(slides, keys, Cohort(classes, pipeline, str(store.folder), ()), sources.slides)


def import_cohort(
    slides: list[LabelledSlide],
    classes: Classes,
    importer: Importer,
    survey: Survey,
    store: FeatureStore,
    progress: Progress,
) -> Cohort:
    pipeline, store = survey.pipeline, FeatureStore(store.folder.resolve())
    _log.info(
        f"Importing {len(slides)} slides from {importer.name}: {survey.feature_dim} features a "
        f"patch, {'with' if pipeline.placed else 'without'} coordinates. "
        f"A copy is kept in {store.folder}."
    )

    def keys() -> Iterator[tuple[int, _Stored | SlideError]]:
        for index, slide in enumerate(slides):
            progress("Importing features", index, len(slides))
            try:
                imported = importer.bag(feature_id(slide.path), survey)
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
            yield index, _Stored(key)

    return _gathered(
        slides, keys(), Cohort(classes, pipeline, str(store.folder), ()), importer.name
    )


def _gathered(
    slides: list[LabelledSlide],
    keys: Iterable[tuple[int, _Stored | SlideError]],
    empty: Cohort,
    source: object,
) -> Cohort:
    members: dict[str, Member] = {}
    for index, stored in keys:
        if isinstance(stored, SlideError):
            _log.warning(f"Left out: {stored}")
            continue
        require_shared(FeatureStore(Path(empty.store)).path(stored.key), "--store")
        _join(members, slides[index], stored.key)
        if stored.damaged:
            _log.warning(
                f"{slides[index].path}: part of the image cannot be decoded, and only the rest is "
                "used. If its lesion may lie there, copy the slide again or delete its row."
            )
    if not members:
        raise UfcmilError(f"{source}: none of its slides could be used; see above.")
    by_id = {member.slide_id: member for member in members.values()}
    kept = tuple(by_id[slide.slide_id] for slide in slides if slide.slide_id in by_id)
    left_out = tuple(slide.slide_id for slide in slides if slide.slide_id not in by_id)
    return replace(empty, members=kept, left_out=left_out)


def _extractor(
    pipeline: Pipeline, store: FeatureStore, weights: Path | None, device: str
) -> Extractor:
    chosen = choose_device(device)
    require_precision(pipeline.precision, chosen)  # a cluster's workers may differ
    return Extractor(pipeline, chosen, store, weights)


def _encode(extractor: Extractor, labelled: LabelledSlide, progress: Progress) -> _Stored:
    with open_slide(labelled.path, labelled.given_mpp) as slide:
        key = extractor.key(slide, progress)
        return _Stored(key, bool(extractor.bag(slide, key, progress).lost))


def _join(members: dict[str, Member], labelled: LabelledSlide, key: BagKey) -> None:
    if twin := members.get(key.fingerprint):
        raise UfcmilError(
            f"{labelled.path} is an exact copy of slide {twin.slide_id}, and could land on "
            "both sides of a split. Delete one of their rows from the label table."
        )
    members[key.fingerprint] = Member(
        labelled.slide_id,
        labelled.patient_id,
        labelled.label,
        key.fingerprint,
        key.slide_mpp,
        labelled.annotation,
        labelled.exhaustive,
        labelled.groups,
        labelled.split,
    )
