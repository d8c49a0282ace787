"""A cohort with generated bags, which have no files."""

from dataclasses import dataclass, field

import numpy as np

from napari_ufcmil.features.bag import Bag

from .cohort import Cohort, CohortSlide
from .lesion_grid import LesionGrid


@dataclass(frozen=True)
class InMemoryCohort(Cohort):
    """A cohort that holds some or all bags in memory: in `held`, by id, with lesion masks."""

    held: dict[str, tuple[Bag, np.ndarray]] = field(default_factory=dict)

    def bag(self, slide: CohortSlide) -> Bag:
        held = self.held.get(slide.slide_id)
        return held[0] if held else super().bag(slide)

    def lesion_grid(self, slide: CohortSlide) -> LesionGrid | None:
        if slide.slide_id not in self.held:
            return super().lesion_grid(slide)
        lesion = self.held[slide.slide_id][1].astype(np.float32)
        return LesionGrid(lesion, 1 - lesion) if slide.annotation else None
