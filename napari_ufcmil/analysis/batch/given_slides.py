"""The slides that `ufcmil predict` is given: their ids, and what precedes their analysis."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base.errors import UfcmilError
from ...base.progress import Progress
from ...features.store import FeatureStore
from ...features.survey import open_prepared, survey
from ...model.card import ModelCard
from ...reports.tables import PREDICTIONS_NAME
from ...slide.discovery import find_slides, slide_id, slide_path, without_converted
from ...slide.slide import WholeSlide, open_slide
from ...slide.stains.names import names_other_stain
from ...slide.stains.recognition import stain_of_slide
from ...slide.tissue.nodes import find_nodes


class GivenSlide(NamedTuple):
    """A slide with the scale and the stain that were given for it, and its result's folder."""

    path: Path
    mpp: float | None
    stain: str
    folder: Path


def slides_by_id(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the slides by their ids. A folder stands for the slides in it."""
    groups = (find_slides(given) if given.is_dir() else [slide_path(given)] for given in paths)
    found = without_converted(path for group in groups for path in group)
    return unique_ids((slide_id(path.name), path) for path in found)


def unique_ids(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """Return (id, path) pairs as a dict, if each id can name a folder and is unique in any case."""
    files: dict[str, tuple[str, Path]] = {}
    for name, path in named:
        # Windows drops a space or a dot from the end of a folder's name.
        is_cut = sys.platform == "win32" and name.endswith((" ", "."))
        if is_cut or not name.strip(". ") or name.casefold() == PREDICTIONS_NAME:
            raise UfcmilError(f"{path}: “{name}” cannot name a result folder. Rename the file.")
        _, other = files.setdefault(name.casefold(), (name, path))
        if other.resolve() != path.resolve():
            raise UfcmilError(
                f"{other} and {path} share the id {name}, so one's results would replace the "
                "other's. Rename one, or predict them into different folders."
            )
    return dict(files.values())


def open_given(given: GivenSlide, progress: Progress) -> WholeSlide:
    return open_slide(given.path, given.mpp)


def open_surveyed(
    card: ModelCard, store: FeatureStore, given: GivenSlide, progress: Progress
) -> WholeSlide:
    """Open a slide, and find its stain, digest, tissue and nodes. None of that needs torch."""

    def prepare(slide: WholeSlide) -> None:
        if card.h_and_e and names_other_stain(stain_of_slide(slide, given.stain)):
            return
        survey(slide, card.pipeline, store, progress)
        if card.lymph_nodes:
            find_nodes(slide, progress)

    return open_prepared(given.path, given.mpp, prepare)
