"""Keeps other stains out of a cohort that trains, calibrates or tests a model of H&E."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_ufcmil.base.errors import SlideError, UfcmilError, count_with_noun
from napari_ufcmil.base.progress import Progress, map_in_threads
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.stains.fields import FIELDS, Fields
from napari_ufcmil.slide.stains.names import mostly_h_and_e, names_other_stain
from napari_ufcmil.slide.stains.recognition import Staining, signs_in, stain_of_slide
from napari_ufcmil.tables.problems import Problem, a_few

from .cohort import LabelledSlide

_THREADS = 4
_WAY_OUT = "If one is H&E, write that in a column stain of the table."


def keep_to_stain(
    slides: Sequence[LabelledSlide], h_and_e: bool | None, progress: Progress
) -> list[LabelledSlide]:
    """Return the slides to use, each with its stain, and warn of those that are left out.

    `h_and_e` says whether the model is one of H&E. None makes it so if the slides mostly are.
    """
    stained = list(map_in_threads(_with_stain, slides, _THREADS, progress, "Checking stains"))
    others = [each.slide_id for each in stained if names_other_stain(each.stain)]
    if h_and_e is None:
        h_and_e = mostly_h_and_e(each.stain for each in stained)
        if not h_and_e and len(others) < len(stained):
            count = f"{len(others)} of the {len(stained)} slides"
            Problem(f"{count} are not H&E, so the model learns from every stain.", others).warn()
    if not (h_and_e and others):
        return stained
    if len(others) == len(stained):
        raise UfcmilError(
            f"The model learned from H&E, and none of these slides is: {a_few(others)}. {_WAY_OUT} "
            "Otherwise, make a new model for their stain."
        )
    count = count_with_noun(len(others), "slide")
    Problem(f"Left out, as not H&E: {count}: {a_few(others)}. {_WAY_OUT}", others).warn()
    return [each for each in stained if not names_other_stain(each.stain)]


def are_h_and_e(patches: np.ndarray) -> bool:
    """Whether `[N, height, width, 3]` patches are of H&E."""
    return signs_in(Fields(patches[:: -(-len(patches) // FIELDS)])).staining != Staining.OTHER


def _with_stain(labelled: LabelledSlide) -> LabelledSlide:
    try:
        with open_slide(labelled.path, labelled.given_mpp) as slide:
            return replace(labelled, stain=stain_of_slide(slide, labelled.stain))
    except SlideError:  # extraction reports it
        return labelled
