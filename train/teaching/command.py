"""`ufcmil-train teach`: a model from outlines alone, with no label table."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from napari_ufcmil.base.errors import SlideError, UfcmilError, count_with_noun
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress, batch_progress
from napari_ufcmil.base.settings import SMALL_NET, Classes, Pipeline, Tiling
from napari_ufcmil.features.encoders.backends import choose_precision
from napari_ufcmil.features.encoders.resolve import resolve_encoder
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import model_path
from napari_ufcmil.reports.wording.guarantees import NOT_CALIBRATED
from napari_ufcmil.reports.wording.model_facts import describe_held_out
from napari_ufcmil.reviews.review import CLASSES_WITHOUT_MODEL
from napari_ufcmil.slide.discovery import find_slides, slide_id
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.tables.problems import a_few

from ..cohort.annotations.folder import AnnotationLoader
from ..cohort.annotations.matching import match_annotation_files
from ..cohort.cohort import LabelledSlide
from ..cohort.label_table.matching import match_slides
from ..cohort.label_table.rows import read_patients
from ..cohort.loader import check_scales
from ..cohort.stains import keep_to_stain
from ..pipeline.encoder import StartingPoint
from ..pipeline.int8_check import check_int8, sample_patches
from .options import TeachOptions
from .teacher import Teacher

_log = logging.getLogger("ufcmil")


def teach(
    options: TeachOptions, model_file: Path, device: torch.device, progress: Progress
) -> tuple[str, ...]:
    """Write the taught model, and return the ids of the slides that were left out."""
    require_plausible(options.mpp)
    if model_file.exists():
        raise UfcmilError(f"{model_file}: is there already, and is kept. Give --out a new folder.")
    require_writable(model_file.parent)
    files = _of_one_stain(
        match_annotation_files(_find_slides(options), options.annotations), options, progress
    )
    start = _starting_point(options, list(files), device, progress)
    teacher = Teacher(start, device, FeatureStore(options.store))
    classes = start.model.card.classes if start.model else CLASSES_WITHOUT_MODEL
    annotations = AnnotationLoader(
        options.annotations, classes, files, start.pipeline.tiling, progress
    )
    grids = {each: annotations.read(each, options.exhaustive) for each in annotations.each_slide()}
    _log.info(f"{options.annotations.folder}: {annotations.meaning}.")

    examples, left_out = {}, []
    for index, slide in enumerate(files):
        report = batch_progress(progress, "Encoding slides", index, len(files))
        try:
            scored = teacher.score_slide(slide.path, slide.given_mpp, report)
            found = teacher.examples_of(scored, slide.patient_id, grids[slide], slide.stain)
            if not len(found.targets):
                raise SlideError(f"{files[slide]}: marks none of its slide's tissue. Check it.")
            examples[found.fingerprint] = found
        except SlideError as error:
            _log.warning(f"Left out: {error}")
            left_out.append(slide.slide_id)
    if lacking := teacher.lacking([*examples.values()]):
        raise UfcmilError(
            f"{options.annotations.folder}: teaching still needs {lacking}. Outline it as Lesion "
            "or Normal; or, if all lesion is outlined and the rest is clean, add --exhaustive."
        )
    model = teacher.model([*examples.values()], progress)
    model.save(model_file)
    held_out = describe_held_out(model.card.taught[-1].held_out)
    slides_taught = count_with_noun(len(examples), "slide")
    _log.info(f"Taught on {slides_taught}: {model_file}\n{held_out}\n{NOT_CALIBRATED}")
    return tuple(left_out)


def _of_one_stain(
    files: dict[LabelledSlide, Path], options: TeachOptions, progress: Progress
) -> dict[LabelledSlide, Path]:
    """The annotations of the slides whose stain the model is to learn."""
    h_and_e = MODEL_FORMAT.read(model_path(options.model))[0].h_and_e if options.model else None
    by_path = {slide.path: file for slide, file in files.items()}
    return {each: by_path[each.path] for each in keep_to_stain(list(files), h_and_e, progress)}


def _find_slides(options: TeachOptions) -> list[LabelledSlide]:
    """The slides, with their patients if a table gives them. Their label is a placeholder."""
    assert options.slides
    if options.patients:
        rows = read_patients(options.patients)
        unnamed = Classes(("", "other"))
        return match_slides(options.patients, rows, unnamed, options.slides, options.mpp)
    paths = find_slides(options.slides)
    ids = [slide_id(path.name) for path in paths]
    if doubled := sorted(each for each, times in Counter(ids).items() if times > 1):
        raise UfcmilError(f"{options.slides}: slides share the ids {a_few(doubled)}. Rename them.")
    return [
        LabelledSlide(each, "", 0, at, options.mpp) for each, at in zip(ids, paths, strict=True)
    ]


def _starting_point(
    options: TeachOptions, slides: list[LabelledSlide], device: torch.device, progress: Progress
) -> StartingPoint:
    weights, included = options.encoder_weights, options.encoder in (None, SMALL_NET)
    if options.model:
        start = StartingPoint.of_model(model_path(options.model), device, weights)
        check_scales(slides, start.pipeline.tiling, progress)
        return start
    start = StartingPoint.included()
    usual = start.pipeline.tiling if included else Tiling()
    patch_px = usual.patch_px if options.patch_size is None else options.patch_size
    tiling = Tiling(options.mpps or usual.mpps, patch_px)
    check_scales(slides, tiling, progress)
    if included:
        return replace(start, pipeline=replace(start.pipeline, tiling=tiling))
    progress("Getting the encoder", 0, 0)
    encoder = resolve_encoder(options.encoder or "", weights)
    pipeline = Pipeline(tiling, encoder, choose_precision(encoder, "auto", device))
    if pipeline.precision == "int8":
        pipeline = check_int8(pipeline, sample_patches(slides, tiling), False, weights, progress)
    return StartingPoint(pipeline, weights)
