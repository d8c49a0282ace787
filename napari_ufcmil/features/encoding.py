"""Encodes one slide's patches batch by batch, in an order that the caller can change."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.device import on_one_core
from ..base.errors import SlideError
from ..base.progress import ENCODING_STAGE, Progress
from ..base.settings import Tiling
from ..slide.salvage import DamageTolerantDecoder
from ..slide.slide import WholeSlide
from ..slide.tree import PatchSelection, count_selected, every_patch, tissue_roots
from .bag import Bag
from .encoders.backends import BackEnd

# `[N, 3]`: each patch's coarsest ancestor, its level, and its index among that level's tissue.
Batch = np.ndarray


class SlideEncoding:
    """The encoding of one slide, which fills `bag` with features.

    `decoder` records the parts of the slide that cannot be decoded. `back_end` loads the encoder,
    and is called only if a patch is missing. `after_batch` is called after each batch.

    `expected` is the number of patches that progress counts up to, and `added` the number encoded
    so far.
    """

    def __init__(
        self,
        slide: WholeSlide,
        decoder: DamageTolerantDecoder,
        bag: Bag,
        tiling: Tiling,
        back_end: Callable[[], BackEnd],
        progress: Progress,
        after_batch: Callable[["SlideEncoding"], None],
    ) -> None:
        self._slide, self._back_end = slide.as_read_for(tiling), back_end
        self._shape = (tiling.patch_px, tiling.patch_px)
        self._decoder, self._progress, self._after_batch = decoder, progress, after_batch
        self._encoded = bag.encoded or every_patch(bag.tree)
        self._corners = [level.cells[level.tissue] * level.size_base_px for level in bag.tree]
        self._queue: deque[Batch] = deque()
        self._priority = np.zeros(len(bag.tree[0].cells))
        self.bag = bag
        self.expected = count_selected(every_patch(bag.tree))
        self.added = 0

    def set_priority(self, priority: np.ndarray) -> None:
        """Encode in this order from now on. `priority` has a value for each coarsest patch."""
        self._priority = priority
        self._queue = deque(sorted(self._queue, key=lambda batch: -priority[batch[:, 0]].max()))

    def reuse_preview(self, other: Bag) -> None:
        """Copy the features from a preview's bag, which has the same grids."""
        if not (other.features and other.encoded) or other.lost:
            return
        for n, (own, previewed) in enumerate(zip(self.bag.tree, other.tree, strict=True)):
            preview_rows = np.where(other.encoded[n], np.arange(len(other.encoded[n])), -1)
            sources = own.from_grid(previewed.to_grid(preview_rows, -1))
            if len(rows := np.flatnonzero((sources >= 0) & ~self._encoded[n])):
                batch = np.stack([rows, np.full_like(rows, n), rows], 1)
                self._store_features(batch, other.features[n][sources[rows]])

    def lacks(self, wanted: PatchSelection) -> bool:
        """Whether any of these patches is not encoded yet."""
        return any(mask.any() for mask in self._missing(wanted))

    def steps(self, wanted: PatchSelection) -> Generator[None, None, None]:
        """Encode the wanted patches that are missing, and yield after each batch."""
        missing = self._missing(wanted)
        if not count_selected(missing):
            return
        back_end = self._back_end()
        self._queue = deque(self._batches(missing, back_end.batch_size))
        self.set_priority(self._priority)
        done = count_selected(self._encoded)
        total = max(self.expected, done + count_selected(missing))
        running: deque[tuple[Batch, Future[Any]]] = deque()
        with on_one_core(), ExitStack() as stack:  # the pool's threads inherit the limit
            pool = ThreadPoolExecutor(back_end.threads, "ufcmil-reader")
            stack.callback(pool.shutdown, cancel_futures=True)
            while self._queue or running:
                self._progress(ENCODING_STAGE, done, total)
                while self._queue and len(running) < back_end.threads + 2:
                    batch = self._queue.popleft()
                    running.append((batch, pool.submit(self._read, batch, back_end)))
                batch, prepared = running.popleft()
                self._store_features(batch, back_end.finish(prepared.result()))
                done += len(batch)
                self._after_batch(self)
                yield

    def encode(self, wanted: PatchSelection) -> None:
        """Encode the wanted patches that are missing."""
        for _ in self.steps(wanted):
            pass

    def _missing(self, wanted: PatchSelection) -> PatchSelection:
        return tuple(want & ~have for want, have in zip(wanted, self._encoded, strict=True))

    def _batches(self, missing: PatchSelection, size: int) -> list[Batch]:
        """Group the patches below one coarsest patch, so that shared tiles are decoded once.

        The batches do not depend on the priority, and so neither do the features.
        """
        parts = []
        for level, mask in enumerate(missing):
            rows = np.flatnonzero(mask)
            roots = tissue_roots(self.bag.tree, level)[rows]
            parts.append(np.stack([roots, np.full(len(rows), level), rows], 1))
        patches = np.concatenate(parts)
        patches = patches[np.argsort(patches[:, 0], kind="stable")]
        return np.split(patches, range(size, len(patches), size))

    def _read(self, batch: Batch, back_end: BackEnd) -> Any:
        positions = [
            (*self._corners[level][row, ::-1].tolist(), self.bag.tree[level].mpp)
            for _, level, row in batch.tolist()
        ]
        return back_end.prepare(self._slide.read_patches(positions, self._shape))

    def _store_features(self, batch: Batch, features: np.ndarray) -> None:
        if not np.isfinite(features).all():
            raise SlideError(
                f"{self._slide.path}: the encoder gave features that are not finite numbers. "
                "Check its weights, or train with --precision fp32."
            )
        if not self.bag.features:  # the first batch shows the number of features
            self.bag = Bag.blank(self.bag.tree, features.shape[1], self._encoded)
        for (_, level, row), feature in zip(batch.tolist(), features, strict=True):
            self.bag.features[level][row], self._encoded[level][row] = feature, True
        if (lost := self._decoder.lost) != self.bag.lost:
            self.bag = replace(self.bag, lost=lost)
        self.added += len(batch)
