"""The one path from a slide to a bag, for training, batch prediction and the viewer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ..errors import NoTissueError, ScaleError, SlideError, UfcmilError
from ..progress import Progress, silent
from ..settings import Pipeline, Tiling
from ..slide.slide import Slide
from ..slide.tissue import find_tissue
from ..slide.tree import build_tree, every_patch
from .backends import BackEnd, load_back_end
from .bag import Bag
from .encoding import Encoding
from .store import BagKey, FeatureStore

MAX_ENLARGEMENT = 1.5
_SAVE_EVERY_SECONDS = 120


class Extractor:
    """Loads its encoder only when the store lacks a patch.

    Whatever is encoded goes into the store, so an interrupted slide carries on where it stopped.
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

    def key(self, slide: Slide, progress: Progress = silent) -> BagKey:
        require_fine_enough(slide, self.pipeline.tiling)
        return BagKey(self._store.fingerprint(slide.path, progress), slide.mpp, self.pipeline)

    def bags(self, slide: Slide, key: BagKey, progress: Progress = silent) -> Iterator[Bag]:
        """The bag with its coarsest level, unless all of it is stored; then the complete one."""
        with self.encoding(slide, key, progress) as work:
            tree = work.bag.tree
            if len(tree) > 1 and not work.bag.complete:
                work.encode(every_patch(tree, levels=1))
                yield Bag(tree, work.bag.features[:1])
            work.encode(every_patch(tree))
        yield Bag(tree, work.bag.features)

    @contextmanager
    def encoding(self, slide: Slide, key: BagKey, progress: Progress) -> Iterator[Encoding]:
        """For a caller that chooses the patches. It starts from what the store has."""
        saved, saved_at = 0, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            if work.added > saved:
                self._keep(slide, key, work.bag)
                saved, saved_at = work.added, time.monotonic()

        def save_now_and_then() -> None:
            if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                save()

        bag = self._store.find(key) or self._store.find_part(key) or self._start(slide, progress)
        patch_px = self.pipeline.tiling.patch_px
        work = Encoding(
            slide, bag, patch_px, lambda: self._loaded(progress), progress, save_now_and_then
        )
        try:
            yield work
        except BaseException:
            with suppress(UfcmilError):  # what stopped the work is the error to show
                save()
            raise
        save()

    def _loaded(self, progress: Progress) -> BackEnd:
        if self._back_end is None:
            progress("Loading the encoder", 0, 0)
            self._back_end = load_back_end(
                self.pipeline, self._device, self._weights_file, progress
            )
        return self._back_end

    def _start(self, slide: Slide, progress: Progress) -> Bag:
        tiling = self.pipeline.tiling
        tree = build_tree(find_tissue(slide, tiling, progress), tiling, slide.mpp)
        if not len(tree[0].cells):
            raise NoTissueError(
                f"{slide.path}: no tissue was found; nothing in the image is stained. "
                "Check that it is a stained brightfield slide and that its scale is right."
            )
        return Bag(tree, (), every_patch(tree, levels=0))

    def _keep(self, slide: Slide, key: BagKey, bag: Bag) -> None:
        if self._store.fingerprint(slide.path) != key.fingerprint:
            raise SlideError(f"{slide.path}: the file changed while it was read. Run it again.")
        self._store.save(key, bag)


def require_fine_enough(slide: Slide, tiling: Tiling) -> None:
    if slide.mpp > tiling.mpps[-1] * MAX_ENLARGEMENT:
        raise ScaleError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it is too coarse for the model's finest "
            f"level, {tiling.mpps[-1]:.3g} µm/px. Use a finer scan, or a model with coarser levels."
        )
