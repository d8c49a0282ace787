"""Checking, on the user's own patches, how much an encoder's features lose at int8."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from napari_ufcmil.base.errors import EncoderError, SlideError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Pipeline, Tiling
from napari_ufcmil.features.encoders.backends import load_back_end
from napari_ufcmil.features.tissue import rough_tree
from napari_ufcmil.slide.slide import open_slide

from ..cohort.cohort import LabelledSlide

_log = logging.getLogger("ufcmil")
SAMPLED_PATCHES, _SAMPLED_SLIDES, _MIN_PATCHES = 128, 8, 8
# Noise that takes this share of a normal score's variance costs it at most 0.005 of its AUC.
MAX_LOST = 0.04


def sample_patches(slides: Sequence[LabelledSlide], tiling: Tiling) -> np.ndarray:
    """Read `[N, side, side, 3]` finest patches, spread over the tissue of a few slides."""
    chosen = slides[:: -(-len(slides) // _SAMPLED_SLIDES)]
    shape = (tiling.patch_px, tiling.patch_px)
    parts = [np.empty((0, *shape, 3), np.uint8)]
    for labelled in chosen:
        # Extraction reports a bad slide, and goes on without it.
        with suppress(SlideError), open_slide(labelled.path, labelled.given_mpp) as slide:
            finest = rough_tree(slide, tiling)[-1]
            if corners := finest.boxes()[finest.tissue, :2].tolist():
                spread = corners[:: -(-len(corners) * len(chosen) // SAMPLED_PATCHES)]
                places = [(x, y, finest.mpp) for x, y in spread]
                parts.append(slide.as_read_for(tiling).read_patches(places, shape))
    return np.concatenate(parts)[:SAMPLED_PATCHES]


def share_lost(exact: np.ndarray, quantised: np.ndarray) -> float:
    """1 − r² between `[N, D]` features and their quantised values, averaged over the D."""
    exact, quantised = (rows - rows.mean(0, float) for rows in (exact, quantised))
    varies = exact.std(0) > 0
    if not varies.any():
        return 0
    both = (exact.var(0) * quantised.var(0)).clip(np.finfo(float).tiny)
    return float(1 - ((exact * quantised).mean(0) ** 2 / both)[varies].mean())


def check_int8(
    pipeline: Pipeline,
    patches: np.ndarray,
    required: bool,
    weights: Path | None,
    progress: Progress,
) -> Pipeline:
    """Return the int8 pipeline; or its fp32 form, if it loses too much and is not `required`."""
    exact, name = replace(pipeline, precision="fp32"), pipeline.encoder.name
    if len(patches) < _MIN_PATCHES:
        _log.warning(f"Too few patches could be read to check what {name} loses at int8.")
        return pipeline if required else exact

    def features(of: Pipeline) -> np.ndarray:
        progress("Checking int8", 0, 0)
        return load_back_end(of, torch.device("cpu"), weights, progress).encode(patches)

    wanted = features(exact)
    try:
        lost = share_lost(wanted, features(pipeline))
    except EncoderError as error:
        if required:
            raise
        _log.info(f"{name} runs at fp32. {str(error).removesuffix(' Use --precision fp32.')}")
        return exact
    found = f"At int8, {name} loses {lost:.1%} of what tells {len(patches)} of your patches apart"
    if lost <= MAX_LOST:
        _log.info(f"{found}, which is within the limit of {MAX_LOST:.0%}.")
    elif required:
        _log.warning(f"{found}. Over {MAX_LOST:.0%} may cost accuracy: try --precision fp32.")
    else:
        _log.info(f"{found}, which is over {MAX_LOST:.0%}. So it runs at fp32, more slowly.")
    return pipeline if required or lost <= MAX_LOST else exact
