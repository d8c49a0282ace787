"""What a model's card records of the slides behind it. It holds no slide's or patient's id."""

from collections.abc import Iterable, Sequence

from napari_ufcmil.model.card import Population
from napari_ufcmil.uncertainty.sizes import SizeRange

from .cohort import Cohort, CohortSlide
from .splitting.splits import patients_per_class


def population_of(
    cohort: Cohort, slides: Sequence[CohortSlide], patches: Iterable[int]
) -> Population:
    """Summarise some of a cohort's slides. `patches` has each one's number of finest patches."""
    sizes, mpps = list(patches), [slide.slide_mpp for slide in slides]
    negative = cohort.classes.negative
    positive = {slide.patient_id for slide in slides if slide.label != negative}
    # A patient with any positive slide does not count as negative.
    counted = [each for each in slides if each.label != negative or each.patient_id not in positive]
    return Population(
        patients_per_class(counted, cohort.classes),
        len(slides),
        None if cohort.pipeline.imported else (min(mpps), max(mpps)),
        SizeRange(min(sizes), max(sizes)),
        tuple(sorted({group for slide in slides for group in slide.groups})),
    )
