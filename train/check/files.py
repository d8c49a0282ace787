"""Opens a cohort's files to find unusable ones, and estimates their number of patches."""

import filecmp
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.files import size_if_present
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.imported.importer import ExpectedFeatures, FeatureImporter
from napari_ufcmil.features.imported.layout import feature_id
from napari_ufcmil.features.tissue import find_tissue
from napari_ufcmil.slide.discovery import files_of, slide_digest
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tree import build_tree, count_selected, every_patch

from ..cohort.cohort import LabelledSlide
from ..cohort.inspection import FileInspection, inspect_files

_SAMPLED, _SAMPLING_SECONDS = 30, 10


class OutOfTime(Exception):
    """The time limit of `with_time_limit` has passed."""


def with_time_limit(seconds: float, progress: Progress) -> Progress:
    """Wrap `progress`, so that it raises `OutOfTime` once these seconds have passed."""
    end = time.monotonic() + seconds

    def limited(stage: str, done: float, total: float) -> None:
        if time.monotonic() > end:
            raise OutOfTime
        progress(stage, done, total)

    return limited


class PatchEstimate(NamedTuple):
    """The estimated number of patches in a cohort, and how many slides the estimate rests on."""

    patches: int
    sampled_slides: int


def inspect_slides(
    slides: Sequence[LabelledSlide], tiling: Tiling, progress: Progress
) -> tuple[FileInspection, PatchEstimate]:
    """Open every slide, and detect the tissue on a random sample of them."""
    inspection = inspect_files(slides, tiling, progress)
    areas, limited = inspection.areas, with_time_limit(_SAMPLING_SECONDS, progress)
    found, sampled = 0, []
    with suppress(OutOfTime):
        for slide in _shuffled(list(areas))[:_SAMPLED]:
            try:
                with open_slide(slide.path, slide.given_mpp) as opened:
                    tissue = find_tissue(opened.tolerating_damage()[0], tiling, limited)
            except SlideError as error:
                inspection.unreadable[slide] = str(error)
                continue
            if not tissue.any():
                inspection.unreadable[slide] = f"{slide.path}: no tissue was found."
            found += count_selected(every_patch(build_tree(tissue, tiling, 1)))
            sampled.append(areas[slide])
    all_tissue = sum(tiling.span(level) ** -2 for level in range(len(tiling.mpps)))
    density = found / sum(sampled) if sampled else all_tissue
    return inspection, PatchEstimate(round(sum(areas.values()) * density), len(sampled))


def inspect_features(
    slides: Sequence[LabelledSlide],
    importer: FeatureImporter,
    expected: ExpectedFeatures,
    progress: Progress,
) -> tuple[FileInspection, PatchEstimate]:
    """Read as many files of features as there is time for, in random order."""
    inspection, limited = FileInspection(), with_time_limit(_SAMPLING_SECONDS, progress)
    found = read_bytes = sampled = 0
    with suppress(OutOfTime):
        for slide in _shuffled(slides):
            try:
                found += sum(map(len, importer.bag(feature_id(slide.path), expected).bag.features))
                read_bytes += size_if_present(slide.path)
            except SlideError as error:
                inspection.unreadable[slide] = str(error)
            sampled += 1
            limited("Reading features", sampled, len(slides))
    usable_bytes = sum(size_if_present(s.path) for s in slides if s not in inspection.unreadable)
    return inspection, PatchEstimate(round(found * usable_bytes / max(read_bytes, 1)), sampled)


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


def _shuffled(slides: Sequence[LabelledSlide]) -> list[LabelledSlide]:
    return [slides[index] for index in np.random.default_rng(0).permutation(len(slides))]
