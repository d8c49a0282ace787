"""What a model's card records of the slides behind it. It holds no slide's or patient's id."""

from collections.abc import Iterable, Sequence

from napari_ufcmil.model.card import Population
from napari_ufcmil.uncertainty.sizes import SizeRange

from .cohort import Cohort, Member
from .splits import patients_per_class


def population_of(cohort: Cohort, members: Sequence[Member], patches: Iterable[int]) -> Population:
    """Summarise some of a cohort's slides. `patches` has each one's number of finest patches."""
    sizes, mpps = list(patches), [member.slide_mpp for member in members]
    negative = cohort.classes.negative
    positive = {member.patient_id for member in members if member.label != negative}
    # A patient with any positive slide does not count as negative.
    counted = [
        each for each in members if each.label != negative or each.patient_id not in positive
    ]
    return Population(
        patients_per_class(counted, cohort.classes),
        len(members),
        None if cohort.pipeline.imported else (min(mpps), max(mpps)),
        SizeRange(min(sizes), max(sizes)),
        tuple(sorted({group for member in members for group in member.groups})),
    )
