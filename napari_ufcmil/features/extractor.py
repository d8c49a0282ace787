"""Extracts a slide's bag, through the feature store, for training, prediction and the viewer."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..base import limits
from ..base.cache import in_use
from ..base.device import on_one_core
from ..base.errors import NoTissueError, SlideError, UfcmilError
from ..base.files import changed_slide_error, text_digest
from ..base.progress import Progress, no_progress
from ..base.settings import Pipeline
from ..slide.decoder import Box
from ..slide.slide import WholeSlide
from ..slide.tree import PatchTree, count_selected, describe_obscured, every_patch
from .bag import Bag
from .encoders.backends import BackEnd, load_back_end
from .encoding import SlideEncoding
from .store import BagKey, FeatureStore
from .survey import key_of, survey
from .tissue import find_tree, grid_shape, require_fine_enough, rough_tree, survey_tissue

_SAVE_EVERY_SECONDS = 120
_MIN_CELLS_FOR_PREVIEW = 2000
# The limit on the file's coarsest level, which a preview reads one more time.
_MAX_PIXELS_TO_PREVIEW = 2**26


class FeatureExtractor:
    """Extracts bags with one pipeline, and loads the encoder only if the store lacks a patch.

    All features go into the store, so an interrupted slide resumes where it stopped. `weights_file`
    is a local copy of the encoder's weights; for a tuned encoder, the file that holds it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        device: torch.device,
        store: FeatureStore,
        weights_file: Path | None = None,
    ) -> None:
        self.pipeline = pipeline
        self._device = device
        self._store = store
        self._weights_file = weights_file
        self._back_end: BackEnd | None = None
        self._in_parts: BackEnd | None = None

    def key(self, slide: WholeSlide, progress: Progress = no_progress) -> BagKey:
        """Check that the slide suits the pipeline, and return its key. This may read the file."""
        return key_of(slide, self.pipeline, self._store, progress)

    def bag(self, slide: WholeSlide, key: BagKey, progress: Progress = no_progress) -> Bag:
        """Encode every patch. The batches are those of an analysis, so the features are too."""
        with self.encoding(slide, key, progress) as encoding:
            for levels in (1, None):
                encoding.encode(every_patch(encoding.bag.tree, levels))
        return readable_part(slide, encoding.bag)

    def survey(self, slide: WholeSlide, progress: Progress) -> None:
        """Do what `key` and `encoding` would wait for, on a slide that is `remembering`."""
        survey(slide, self.pipeline, self._store, progress)

    def preview(self, slide: WholeSlide, progress: Progress) -> SlideEncoding | None:
        """Start an encoding for a preview, before the slide is hashed and its focus is checked.

        It uses a rough tissue mask, and is not stored. Returns None if a preview would save no
        time.
        """
        tiling = self.pipeline.tiling
        require_fine_enough(slide, tiling)
        is_small = math.prod(grid_shape(slide, tiling)) < _MIN_CELLS_FOR_PREVIEW
        if is_small or math.prod(slide.source.info.level_sizes[-1]) > _MAX_PIXELS_TO_PREVIEW:
            return None
        if self._store.has_quick_fingerprint(slide.path) and self._store.contains(self.key(slide)):
            return None
        slide.require_unchanged()
        slide, decoder = slide.tolerating_damage()
        tree = rough_tree(slide, tiling, progress)
        if not 0 < count_selected(every_patch(tree)) <= limits.PATCHES:
            return None
        bag = Bag(tree, (), every_patch(tree, levels=0))
        back_end = partial(self._load_encoder, progress)
        return SlideEncoding(slide, decoder, bag, tiling, back_end, progress, lambda _: None)

    @contextmanager
    def encoding(
        self, slide: WholeSlide, key: BagKey, progress: Progress
    ) -> Iterator[SlideEncoding]:
        """Resume a slide's encoding from the store, and save what the caller adds to it."""
        saved, saved_at = 0, time.monotonic()

        # These are given the encoding: a cycle with it would keep each slide's features in memory.
        def save(encoding: SlideEncoding) -> None:
            nonlocal saved, saved_at
            if encoding.added > saved:
                self._save(slide, key, encoding.bag)
                saved, saved_at = encoding.added, time.monotonic()

        def save_periodically(encoding: SlideEncoding) -> None:
            if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                save(encoding)

        tiling, (tolerant, decoder) = self.pipeline.tiling, slide.tolerating_damage()
        with in_use():
            bag = self._store.find(key) or self._store.find_part(key)
            if bag and not decoder.still_lost(bag.lost):
                self._store.discard(key)
                bag = None
            if bag is None:
                tree, lost = survey_tissue(slide, key.fingerprint, tiling, progress)
                if not decoder.still_lost(lost):
                    tree = find_tree(tolerant, tiling, progress)
                bag = self._empty_bag(slide, tree, decoder.lost)
            back_end = partial(self._load_encoder, progress)
            encoding = SlideEncoding(
                tolerant, decoder, bag, tiling, back_end, progress, save_periodically
            )
            try:
                yield encoding
            except BaseException:
                with suppress(UfcmilError):  # do not hide the original error
                    save(encoding)
                raise
            save(encoding)

    def score_parts(
        self,
        slide: WholeSlide,
        positions: np.ndarray,
        score: Callable[[np.ndarray], np.ndarray],
        progress: Progress,
    ) -> np.ndarray:
        """Encode patches of the finest level at `[N, 2]` x and y, and `score` their features.

        That gives `[N, k, k]` scores if the encoder has feature maps, and otherwise `[N]`.
        """
        if self._in_parts is None:
            whole = self._load_encoder(progress)
            self._in_parts = whole.in_parts() if whole.in_parts else whole
        back_end, tiling, scores = self._in_parts, self.pipeline.tiling, []
        reader, size = slide.tolerating_damage()[0].as_read_for(tiling), back_end.batch_size
        places = [(x, y, tiling.mpps[-1]) for x, y in positions.tolist()]

        def prepare(start: int) -> object:
            shape = (tiling.patch_px, tiling.patch_px)
            return back_end.prepare(reader.read_patches(places[start : start + size], shape))

        # A few batches at a time, which bounds the memory, and the wait after a cancellation.
        starts, at_once = range(0, len(places), size), 2 * back_end.threads
        with on_one_core(), ThreadPoolExecutor(back_end.threads, "ufcmil-reader") as pool:
            for first in range(0, len(starts), at_once):
                progress("Outlining deposits", first, len(starts))
                prepared = pool.map(prepare, starts[first : first + at_once])
                scores += [score(back_end.finish(each)) for each in prepared]
        slide.require_unchanged()
        return np.concatenate(scores)

    def cache_path(self, fingerprint: str, slide: WholeSlide, made_from: str) -> Path:
        """Where to cache scores that are made from a slide. Only bags have a file ending."""
        key = BagKey.of(slide, fingerprint, self.pipeline)
        bag = self._store.path(key)
        return bag.with_name(text_digest(bag.stem, made_from))

    def _load_encoder(self, progress: Progress) -> BackEnd:
        if self._back_end is None:
            progress("Loading the encoder", 0, 0)
            self._back_end = load_back_end(
                self.pipeline, self._device, self._weights_file, progress
            )
        return self._back_end

    def _empty_bag(self, slide: WholeSlide, tree: PatchTree, lost: tuple[Box, ...]) -> Bag:
        if lost and not len(tree[0].cells):
            raise _nothing_readable(slide)
        if tree[-1].obscured is not None and not len(tree[0].cells):
            obscured = describe_obscured(tree[-1].obscured_patches, self.pipeline.tiling)
            raise NoTissueError(
                f"{slide.path}: all of its tissue is obscured, and cannot be assessed: {obscured}. "
                "Check that its scale is right, or scan it again."
            )
        if not len(tree[0].cells):
            raise NoTissueError(
                f"{slide.path}: no tissue was found; nothing in the image is stained. "
                "Check that it is a stained brightfield slide and that its scale is right."
            )
        if (patches := count_selected(every_patch(tree))) > limits.PATCHES:
            raise SlideError(
                f"{slide.path}: its tissue takes {patches:,} patches, and the limit is "
                f"{limits.PATCHES:,}. Check its scale, or use larger patches."
            )
        return Bag(tree, (), every_patch(tree, levels=0), lost)

    def _save(self, slide: WholeSlide, key: BagKey, bag: Bag) -> None:
        if self._store.fingerprint(slide.path) != key.fingerprint:
            raise changed_slide_error(slide.path)
        self._store.save(key, bag)


def readable_part(slide: WholeSlide, bag: Bag) -> Bag:
    """Drop the patches that could not be decoded, and raise if no tissue is left."""
    if not (readable := bag.readable()).tree[-1].tissue.any():
        raise _nothing_readable(slide)
    return readable


def _nothing_readable(slide: WholeSlide) -> SlideError:
    return SlideError(
        f"{slide.path}: part of the image cannot be decoded, and the rest holds no tissue. "
        "Copy, export or scan the slide again."
    )
