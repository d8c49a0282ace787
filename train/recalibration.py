"""New thresholds for a finished model, from labelled slides that it has never seen."""

import logging
from contextlib import suppress
from pathlib import Path

import torch

from napari_ufcmil.bundle import MODEL_FORMAT, Bundle, load_bundle
from napari_ufcmil.card import ModelCard
from napari_ufcmil.errors import SlideError, UfcmilError, some_of
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.files import require_writable
from napari_ufcmil.progress import Progress
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.uncertainty.ranks import require_alpha
from napari_ufcmil.uncertainty.rules import SlideRule
from napari_ufcmil.workers import OneProcess

from .annotations.folder import annotate
from .cohort import LabelledSlide, check_scales, encode_cohort, match_slides
from .labels import in_classes, read_labels
from .recipe import Sources
from .steps import COHORT_NAME, MODEL_NAME
from .thresholds import calibrated, choose_rule, foresee_alpha, require_precision

_log = logging.getLogger("ufcmil")


def recalibrate(
    model_file: Path,
    sources: Sources,
    out: Path,
    alpha: float | None,
    rule: SlideRule | None,
    device: torch.device,
    progress: Progress,
) -> tuple[str, ...]:
    """Write the model, with its weights and temperature unchanged; return the slides left out."""
    require_alpha(alpha)
    require_plausible(sources.mpp)
    bundle = load_bundle(model_file, device)
    card, classes = bundle.card, bundle.card.classes
    rule = choose_rule(card, rule)
    require_precision(model_file, bundle, device)
    _require_own_folder(out, model_file, card)

    rows = in_classes(sources.labels, read_labels(sources.labels), classes)
    slides = match_slides(sources.labels, rows, classes, sources.slides, sources.mpp)
    check_scales(slides, card.pipeline.tiling, progress)
    store = FeatureStore(sources.store)
    for folder in (out, store.folder):
        require_writable(folder)
    _require_unseen(sources.labels, slides, bundle, store, progress)
    if sources.masks:
        tiling = card.pipeline.tiling
        slides = annotate(slides, sources.masks, classes, tiling, store.folder, progress)
    foresee_alpha(slides, classes, alpha, rule)

    workers = OneProcess(str(device))
    cohort = encode_cohort(slides, classes, sources, card.pipeline, workers, progress)
    bundle = calibrated(bundle, cohort, cohort.members, alpha, rule, progress)
    bundle.save(out / MODEL_NAME)
    _log.info(
        "The probabilities are unchanged, and still calibrated for the training lab. The "
        "unfamiliar-slide warning still measures from that lab's slides, and so will not tell them "
        f"from these.\nThe recalibrated model: {out / MODEL_NAME}"
    )
    return cohort.left_out


def _require_own_folder(out: Path, model_file: Path, card: ModelCard) -> None:
    """Only an earlier recalibration of this same model may be replaced."""
    target = out / MODEL_NAME
    taken = (out / COHORT_NAME).exists()
    if target.exists() and not taken:
        other, _ = MODEL_FORMAT.read(target)
        same_model = other.without_calibration() == card.without_calibration()
        taken = target.samefile(model_file) or not same_model
    if taken:
        raise UfcmilError(
            f"{out}: holds a training run, another model, or the model to be recalibrated. "
            "Give --out a new folder, so that nothing is replaced."
        )


def _require_unseen(
    table: Path,
    slides: list[LabelledSlide],
    bundle: Bundle,
    store: FeatureStore,
    progress: Progress,
) -> None:
    fitted_on, seen = set(bundle.card.fitted_on), []
    for index, slide in enumerate(slides):
        progress("Looking for training slides", index, len(slides))
        with suppress(SlideError):  # extraction reports it, and goes on without it
            if store.fingerprint(slide.path) in fitted_on:
                seen.append(slide.slide_id)
    if seen:
        raise UfcmilError(
            f"{table}: the model was trained on {len(seen)} of these slides: {some_of(seen)}. "
            "Thresholds set on them would promise too much. Delete their rows, and all other rows "
            "of the same patients."
        )
