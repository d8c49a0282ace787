"""New thresholds for a finished model, from labelled slides that it has never seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from napari_ufcmil.analysis.batch.workers import Workers
from napari_ufcmil.base.device import say_if_gpu_is_idle
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.model.card import MODEL_FORMAT, ModelCard
from napari_ufcmil.model.model import Bundle, load_bundle
from napari_ufcmil.uncertainty.ranks import require_alpha
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from .calibration.thresholds import calibrated, choose_rule, foresee_alpha
from .cohort.bags import Bags
from .cohort.cohort import Cohort, Member
from .cohort.extraction import unseen_by
from .cohort.intake import Intake
from .cohort.options import Sources
from .fitting.known import admitting
from .run_folder import COHORT_NAME, MODEL_NAME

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
    """Write the model, with its weights and temperature unchanged; return the slides left out.

    The thresholds are set at the precision at which this device runs the model.
    """
    require_alpha(alpha)
    bundle = load_bundle(model_file, device)
    own = bundle.card.pipeline.precision
    bundle = bundle.runnable()
    card, classes, precision = bundle.card, bundle.card.classes, bundle.card.pipeline.precision
    rule = choose_rule(card, rule)
    _require_own_folder(out, model_file, card)

    if card.pipeline.encoder.tuned:
        sources = replace(sources, encoder_weights=model_file)
    intake = Intake.for_model(sources, classes, card.pipeline.imported is not None, progress)
    slides = intake.matched(card.pipeline.tiling)
    require_writable(out)
    foresee_alpha([slides], classes, alpha, rule)

    if precision != own:
        _log.info(
            f"The model was calibrated at {own} precision, which {device} lacks. It is "
            f"recalibrated at {precision}, and the new model runs at {precision} on every device."
        )
    if device.type != "cpu":
        say_if_gpu_is_idle(str(device), card.pipeline)
    cohort = unseen_by(card, intake, slides, set(card.fitted_on), Workers(str(device)))
    recalibrated(bundle, cohort, cohort.members, alpha, rule, progress).save(out / MODEL_NAME)
    _log.info(
        f"The probabilities are unchanged{' but for rounding' * (precision != own)}, and still "
        "calibrated for the training lab. The "
        "unfamiliar-slide warning still measures from that lab's slides, and so will not tell them "
        f"from these.\nThe recalibrated model: {out / MODEL_NAME}"
    )
    return cohort.left_out


def recalibrated(
    bundle: Bundle,
    cohort: Cohort,
    members: Sequence[Member],
    alpha: float | None,
    rule: SlideRule,
    progress: Progress,
) -> Bundle:
    bundle = calibrated(bundle, cohort, members, alpha, rule, progress)
    if bundle.known:  # or a new lab's stain would hide most of every map
        bags = Bags(cohort)
        return replace(bundle, known=admitting(bundle, bags, bags.with_tissue(members)))
    return bundle


def _require_own_folder(out: Path, model_file: Path, card: ModelCard) -> None:
    """Refuse an `out` that holds anything but an earlier recalibration of this same model."""
    target = out / MODEL_NAME
    taken = (out / COHORT_NAME).exists()
    if target.exists() and not taken:
        other = MODEL_FORMAT.read(target)[0].at_precision(card.pipeline.precision)
        same_model = other.without_calibration() == card.without_calibration()
        taken = target.samefile(model_file) or not same_model
    if taken:
        raise UfcmilError(
            f"{out}: holds a training run, another model, or the model to be recalibrated. "
            "Give --out a new folder, so that nothing is replaced."
        )
