"""Opens a cohort's files to find unusable ones, and estimates their number of patches."""

import filecmp
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from napari_ufcmil.base.errors import ScaleError, SlideError, UfcmilError
from napari_ufcmil.base.files import size_if_present
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.extractor import require_fine_enough
from napari_ufcmil.features.imported.importer import Importer, Survey
from napari_ufcmil.features.imported.layout import feature_id
from napari_ufcmil.slide.finding import files_of, slide_digest
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.detect import find_tissue, grid_shape
from napari_ufcmil.slide.tree import build_tree, count, every_patch

from ..cohort.cohort import LabelledSlide

_OPENERS = 8
_SAMPLED, _SAMPLING_SECONDS = 30, 10


class OutOfTime(Exception):
    """The time limit of `with_time_limit` has passed."""

    pass


def with_time_limit(seconds: float, progress: Progress) -> Progress:
    """Wrap `progress`, so that it raises `OutOfTime` once these seconds have passed."""
    end = time.monotonic() + seconds

    def limited(stage: str, done: float, total: float) -> None:
        if time.monotonic() > end:
            raise OutOfTime
        progress(stage, done, total)

    return limited


@dataclass
class FileInspection:
    """Errors and warnings by slide id, and `patches` in all, estimated from `sampled` slides."""

    unreadable: dict[str, str] = field(default_factory=dict)
    unscaled: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    patches: int = 0
    sampled: int = 0


def inspect_slides(
    slides: Sequence[LabelledSlide], tiling: Tiling, progress: Progress
) -> FileInspection:
    """Open every slide, and detect the tissue on a random sample of them."""
    inspection, areas = FileInspection(), {}
    with ThreadPoolExecutor(_OPENERS, "ufcmil-check") as pool:
        outcomes = zip(slides, pool.map(partial(_try_opening, tiling), slides), strict=True)
        for index, (slide, outcome) in enumerate(outcomes):
            progress("Opening slides", index, len(slides))
            if isinstance(outcome, SlideError):
                faults = (
                    inspection.unscaled
                    if isinstance(outcome, ScaleError)
                    else inspection.unreadable
                )
                faults[slide.slide_id] = str(outcome)
            else:
                areas[slide], inspection.warnings[slide.slide_id] = outcome
    found, searched, limited = 0, 0.0, with_time_limit(_SAMPLING_SECONDS, progress)
    with suppress(OutOfTime):
        for slide in _shuffled(list(areas))[:_SAMPLED]:
            try:
                with open_slide(slide.path, slide.given_mpp) as opened:
                    tissue = find_tissue(opened.salvaged()[0], tiling, limited)
            except SlideError as error:
                inspection.unreadable[slide.slide_id] = str(error)
                continue
            if not tissue.any():
                inspection.unreadable[slide.slide_id] = f"{slide.path}: no tissue was found."
            found += count(every_patch(build_tree(tissue, tiling, 1)))
            searched, inspection.sampled = searched + areas[slide], inspection.sampled + 1
    all_tissue = sum(tiling.span(level) ** -2 for level in range(len(tiling.mpps)))
    inspection.patches = round(sum(areas.values()) * (found / searched if searched else all_tissue))
    return inspection


def inspect_features(
    slides: Sequence[LabelledSlide], importer: Importer, survey: Survey, progress: Progress
) -> FileInspection:
    """Read as many files of features as there is time for, in random order."""
    inspection, found, read_bytes, limited = (
        FileInspection(),
        0,
        0,
        with_time_limit(_SAMPLING_SECONDS, progress),
    )
    with suppress(OutOfTime):
        for index, slide in enumerate(_shuffled(slides)):
            try:
                found += sum(map(len, importer.bag(feature_id(slide.path), survey).bag.features))
                read_bytes += size_if_present(slide.path)
            except SlideError as error:
                inspection.unreadable[slide.slide_id] = str(error)
            inspection.sampled += 1
            limited("Reading features", index, len(slides))
    usable_bytes = sum(
        size_if_present(slide.path)
        for slide in slides
        if slide.slide_id not in inspection.unreadable
    )
    inspection.patches = round(found * usable_bytes / max(read_bytes, 1))
    return inspection


def exact_copies(slides: Sequence[LabelledSlide]) -> list[tuple[LabelledSlide, LabelledSlide]]:
    """Find slides with equal content. Only files of equal size are read at all."""
    by_size, alike = defaultdict(list), defaultdict(list)
    main_file = {slide: files_of(slide.path)[0] for slide in slides}
    for slide in slides:
        by_size[size_if_present(main_file[slide])].append(slide)
    for slide in (s for size, same in by_size.items() if size and len(same) > 1 for s in same):
        with suppress(UfcmilError):
            alike[slide_digest(slide.path)].append(slide)
    pairs = (pair for same in alike.values() for pair in pairwise(same))
    return [(a, b) for a, b in pairs if filecmp.cmp(main_file[a], main_file[b], False)]


def _try_opening(tiling: Tiling, slide: LabelledSlide) -> tuple[int, list[str]] | SlideError:
    """Return the slide's area in finest patches and its warnings, or else its error."""
    try:
        with open_slide(slide.path, slide.given_mpp) as opened:
            require_fine_enough(opened, tiling)
            return math.prod(grid_shape(opened, tiling)), opened.warnings
    except SlideError as error:
        return error


def _shuffled(slides: Sequence[LabelledSlide]) -> list[LabelledSlide]:
    return [slides[index] for index in np.random.default_rng(0).permutation(len(slides))]
