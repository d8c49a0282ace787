"""The viewer's one button: calibrate a model, or train one, on a reader's own diagnoses."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_ufcmil.analysis.batch.workers import Workers
from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress, counted
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.model.patients import patient_digest, record_patient
from napari_ufcmil.reports.wording.promises import slide_promise
from napari_ufcmil.slide.fingerprint import is_among
from napari_ufcmil.slide.slide import open_slide

from .calibration.patients import score_slides
from .calibration.thresholds import choose_rule
from .cohort.annotations.grid import Frame, store_grid
from .cohort.cohort import Cohort, LabelledSlide, Member
from .cohort.extraction import extracted
from .cohort.intake import Intake
from .cohort.options import Sources
from .cohort.splitting.diagnoses import DiagnosedSlide, DiagnosedSplits, split_diagnosed
from .evaluation.predictions import Predictions
from .fitting.fit import fit_model
from .fitting.learner import Fit
from .fitting.recipe import Recipe
from .process.messages import ImproveRequest, ModelComparison, VerdictCounts
from .recalibration import recalibrated
from .teaching.live import LiveTeacher
from .teaching.strokes import stroke_grid
from .teaching.teacher import Start

_log = logging.getLogger("ufcmil")
RECIPE = Recipe()


def improve(request: ImproveRequest, progress: Progress) -> ModelComparison:
    """Write the new model, and compare it with the old one on patients that were held back."""
    inputs, live = request.inputs, LiveTeacher.of(request.inputs)
    require_writable(request.path.parent)
    before = live.start.model
    model = live.model(inputs.outlined, progress) if inputs.outlined else before
    cohort, slides = _cohort(request, live, progress)
    card = model.card if model else None
    split = split_diagnosed(slides, request.classes, card, inputs.outlined, request.trains)
    if split.alpha is None:
        raise UfcmilError(
            f"Too few patients are left: {len(cohort.left_out)} slides cannot be read, and "
            f"{len(split.learned)} are of patients that the model has learned from. Diagnose more."
        )
    members = {member.slide_id: member for member in cohort.members}
    splits = {name: [members[each.name] for each in part] for name, part in split.splits.items()}
    if request.trains:
        fit = Fit(cohort, splits["train"], splits["validation"], RECIPE, live.device, progress)
        model = _trained(fit, live.start, split)
    assert model
    rule = choose_rule(model.card, None)
    after = recalibrated(model, cohort, splits["calibration"], split.alpha, rule, progress)
    test, old = splits["test"], None
    if before and not any(is_among(e.fingerprint, before.card.calibrated_on) for e in test):
        old = _verdicts(before, cohort, test, progress)
    new = _verdicts(after, cohort, test, progress)
    after.save(request.path)
    assert after.card.calibration
    promise = slide_promise(after.card.calibration, cohort.classes)
    return ModelComparison(
        old, new, len(test), len({each.patient_id for each in test}), promise, []
    )


def _cohort(
    request: ImproveRequest, live: LiveTeacher, progress: Progress
) -> tuple[Cohort, list[DiagnosedSlide]]:
    """Encode the slides, and return those that can be used, each with its fingerprint."""
    pipeline, folder = live.start.pipeline, request.slides[0].slide.path.parent
    sources = Sources(folder, folder, encoder_weights=live.start.weights)
    intake = Intake(sources, request.classes, [], progress)
    labelled: dict[str, LabelledSlide] = {}
    for each in counted(request.slides, progress, "Checking slides"):
        try:
            fingerprint = intake.store.fingerprint(each.slide.path)
            if twin := labelled.get(fingerprint):
                raise SlideError(f"{each.slide.path}: is a copy of {twin.slide_id}.")
            labelled[fingerprint] = _labelled(each, pipeline.tiling, intake)
        except SlideError as error:
            _log.warning(f"Left out: {error}")
    cohort = extracted(intake, [*labelled.values()], pipeline, Workers(str(live.device)))
    found = {member.slide_id: member.fingerprint for member in cohort.members}
    left_out = tuple(each.name for each in request.slides if each.name not in found)
    generated = bool(live.start.model and live.start.model.card.generated_tissue)
    usable = [s._replace(fingerprint=found[s.name]) for s in request.slides if s.name in found]
    credit = live.start.credit
    return replace(cohort, left_out=left_out, generated_tissue=generated, credit=credit), usable


def _labelled(diagnosed: DiagnosedSlide, tiling: Tiling, intake: Intake) -> LabelledSlide:
    marked, annotation = diagnosed.slide, ""
    if marked.strokes and diagnosed.label != intake.classes.negative:
        with open_slide(marked.path, marked.mpp) as slide:
            frame = Frame(slide.size, tiling.patch_um / slide.mpp)
        if (grid := stroke_grid(marked.strokes, marked.exhaustive, frame)).lesion.any():
            annotation = store_grid(intake.store.folder, grid)
    facts = (diagnosed.name, diagnosed.patient, diagnosed.label, marked.path, marked.mpp)
    return LabelledSlide(*facts, annotation=annotation, exhaustive=marked.exhaustive)


def _trained(fit: Fit, start: Start, split: DiagnosedSplits) -> Bundle:
    model = fit_model(fit)
    for each in (*split.splits["train"], *split.splits["validation"]):
        if each.slide.patient:
            record_patient(patient_digest(each.slide.patient), [each.fingerprint])
    slides = set(model.card.fitted_on)
    if start.model and start.pipeline.encoder.tuned:  # the encoder has learned from those too
        slides.update(start.model.card.fitted_on)
        start.model.card.record_patients()
    card = replace(model.card, fitted_on=tuple(sorted(slides)))
    return replace(model, card=card, encoder_weights=start.encoder_weights)


def _verdicts(
    model: Bundle, cohort: Cohort, members: Sequence[Member], progress: Progress
) -> VerdictCounts:
    scored, calibration = score_slides(model, cohort, members, progress), model.card.calibration
    probabilities = np.array([each.probabilities for each in scored])
    labels = np.array([each.label for each in scored])
    sets = np.ones(probabilities.shape, bool)
    if calibration:
        sets = Predictions.of(scored, calibration).sets
    decided, verdicts = sets.sum(1) == 1, sets.argmax(1)
    wrong, negative = decided & (verdicts != labels), verdicts == cohort.classes.negative
    kinds = (decided & ~wrong, ~decided, wrong & negative, wrong & ~negative)
    counts = (int(each.sum()) for each in (*kinds, probabilities.argmax(1) == labels))
    return VerdictCounts(calibration.alpha if calibration else None, *counts)
