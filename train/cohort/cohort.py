"""A cohort: labelled slides matched to their files, then to their stored features."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from napari_ufcmil.base.file_format import Format, add_defaults
from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.settings import Classes, Pipeline
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.features.store import BagKey, FeatureStore, read_bag
from napari_ufcmil.legacy.pipeline_format import FIRST_RELEASE_PIPELINE
from napari_ufcmil.slide.tree import PatchTree

from .lesion_grid import LesionGrid, grid_path, read_grid
from .options import CohortOptions

# Pairs of a grouping and its value, such as ("site", "A").
Groups = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class SlideLabel:
    """What the label table and the annotations say of one slide."""

    slide_id: str
    patient_id: str
    label: int
    _: KW_ONLY
    annotation: str = ""  # its name in the feature store
    exhaustive: bool = True  # whether all of the slide's lesion is annotated
    groups: Groups = ()
    split: str = ""


AnySlide = TypeVar("AnySlide", bound=SlideLabel)


@dataclass(frozen=True)
class LabelledSlide(SlideLabel):
    """A labelled slide with its file, or that of its imported features."""

    path: Path
    given_mpp: float | None
    stain: str = ""  # as its table gives it, until `keep_to_stain` has looked at the rest


@dataclass(frozen=True)
class CohortSlide(SlideLabel):
    """A labelled slide whose features are in the store. `fingerprint` is its content's digest."""

    fingerprint: str
    slide_mpp: float
    correction: str = ""  # names any correction to how its pixels are read


@dataclass(frozen=True)
class Cohort:
    """Labelled slides whose features, all made by one `pipeline`, are in the folder `store`."""

    classes: Classes
    pipeline: Pipeline
    store: str
    members: tuple[CohortSlide, ...]
    left_out: tuple[str, ...] = ()  # the ids of the slides that could not be used
    generated_tissue: bool = False
    old_readers: bool = False  # made by the first release, which misread some kinds of file
    tuned_on_train: bool = False  # the encoder was tuned on the slides whose split is train
    credit: str = ""
    lymph_nodes: bool = False
    h_and_e: bool = False  # whether all its slides are known to be H&E

    def described_by(self, inputs: CohortOptions) -> Self:
        """The same cohort, with what the options say of its slides for the model's card."""
        return replace(
            self,
            generated_tissue=inputs.generated_tissue,
            credit=inputs.credit,
            lymph_nodes=inputs.lymph_nodes,
        )

    def bag(self, slide: CohortSlide) -> Bag:
        """Read a slide's features from the store."""
        return read_bag(self._bag_file(slide)).readable()

    def lesion_grid(self, slide: CohortSlide) -> LesionGrid | None:
        """A positive slide's annotation. All of a negative slide is clean, whatever is drawn."""
        return None if slide.label == self.classes.negative else self._stored_grid(slide)

    def unfamiliar_patches(self, slide: CohortSlide, tree: PatchTree) -> np.ndarray:
        """Which of a slide's finest tissue patches are outlined as unfamiliar."""
        grid = self.lesion_grid(slide) or self._stored_grid(slide)
        return grid.unfamiliar_patches(tree) if grid else np.zeros(tree[-1].tissue.sum(), bool)

    def _stored_grid(self, slide: CohortSlide) -> LesionGrid | None:
        return read_grid(Path(self.store), slide.annotation) if slide.annotation else None

    @property
    def stored_files(self) -> list[Path]:
        grids = (grid_path(Path(self.store), s.annotation) for s in self.members if s.annotation)
        return [*map(self._bag_file, self.members), *grids]

    def _bag_file(self, slide: CohortSlide) -> Path:
        key = BagKey(slide.fingerprint, slide.slide_mpp, self.pipeline, slide.correction)
        return FeatureStore(Path(self.store)).path(key)


_FROM_FIRST_RELEASE = add_defaults(
    pipeline=FIRST_RELEASE_PIPELINE,
    members={"correction": ""},
    old_readers=True,
    tuned_on_train=False,
    credit="",
)
COHORT_FORMAT = Format(
    "cohort",
    9,
    Cohort,
    "Run `ufcmil-train extract` with this --out first.",
    {(5, 8): _FROM_FIRST_RELEASE, (8, 9): add_defaults(lymph_nodes=False, h_and_e=False)},
)


def cohort_digest(slides: Iterable[CohortSlide]) -> str:
    """A digest of these slides' pixels, labels and scales. Masks may be added after a fit."""
    return text_digest(
        sorted((s.fingerprint + s.correction, s.label, float(s.slide_mpp)) for s in slides)
    )
