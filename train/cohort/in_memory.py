"""A cohort that is made up, and so has no files."""

from dataclasses import dataclass, field

import numpy as np

from napari_ufcmil.features.bag import Bag

from .annotations.grid import LesionGrid
from .cohort import Cohort, Member


@dataclass(frozen=True)
class InMemory(Cohort):
    """A cohort that is held in memory. `held` has each slide's bag and its grid of lesion."""

    held: dict[str, tuple[Bag, np.ndarray]] = field(default_factory=dict)

    def bag(self, member: Member) -> Bag:
        return self.held[member.slide_id][0]

    def lesion_grid(self, member: Member) -> LesionGrid | None:
        lesion = self.held[member.slide_id][1].astype(np.float32)
        return LesionGrid(lesion, 1 - lesion) if member.annotation else None
