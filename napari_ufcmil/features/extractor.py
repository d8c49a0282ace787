"""The one path from a slide to a bag, for training, batch prediction and the viewer."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..errors import NoTissueError, ScaleError, SlideError
from ..files import change_stamp, text_digest
from ..progress import ENCODING, Progress, silent
from ..settings import Pipeline, Tiling
from ..slide.slide import Slide
from ..slide.tissue import find_tissue
from ..slide.tree import PatchLevel, PatchTree, build_tree
from .bag import Bag
from .encoder import Encoder, load_encoder
from .store import BagKey, FeatureStore

MAX_ENLARGEMENT = 1.5
_CPU_BATCH_PIXELS = 8 * 256**2
_GPU_BATCH_PIXELS = 64 * 256**2
_MOST_UNFINISHED = 6


class _Unfinished(NamedTuple):
    tree: PatchTree
    batches: list[list[np.ndarray]]  # for each level, the features so far


class Extractor:
    """Loads its encoder only when a slide is not in the store.

    A slide that was interrupted carries on where it stopped, if it is among the last few.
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
        self._encoder: Encoder | None = None
        self._unfinished: dict[str, _Unfinished] = {}

    def key(self, slide: Slide, progress: Progress = silent) -> BagKey:
        require_fine_enough(slide, self.pipeline.tiling)
        return BagKey(self._store.fingerprint(slide.path, progress), slide.mpp, self.pipeline)

    def bags(self, slide: Slide, key: BagKey, progress: Progress = silent) -> Iterator[Bag]:
        """The bag after each level, coarse to fine; only the complete one if it is stored."""
        if stored := self._store.find(key):
            yield stored
            return
        # By the file as it is now: what was read from one that has changed since is void.
        name = text_digest(self._store.path(key), change_stamp(slide.path))
        tree, encoded = work = self._unfinished.pop(name, None) or self._start(slide, progress)
        self._unfinished = dict([*self._unfinished.items(), (name, work)][-_MOST_UNFINISHED:])
        if self._encoder is None:
            progress("Loading the encoder", 0, 0)
            self._encoder = load_encoder(self.pipeline.encoder, self._device, self._weights_file)

        features: list[np.ndarray] = []
        done = sum(len(batch) for batches in encoded for batch in batches)
        total = sum(int(level.tissue.sum()) for level in tree)
        for level, batches in zip(tree, encoded, strict=True):
            for patches in self._read_batches(slide, level, sum(map(len, batches))):
                progress(ENCODING, done, total)
                batches.append(self._encoder.encode(patches, self.pipeline.precision))
                done += len(patches)
            features.append(np.concatenate(batches))
            if not np.isfinite(features[-1]).all():
                raise SlideError(
                    f"{slide.path}: the encoder gave features that are not finite numbers. "
                    "Check its weights, or train with --precision fp32."
                )
            bag = Bag(tree, tuple(features))
            if bag.complete:
                del self._unfinished[name]
                self._keep(slide, key, bag)
            yield bag

    def _start(self, slide: Slide, progress: Progress) -> _Unfinished:
        tiling = self.pipeline.tiling
        tree = build_tree(find_tissue(slide, tiling, progress), tiling, slide.mpp)
        if not len(tree[0].cells):
            raise NoTissueError(
                f"{slide.path}: no tissue was found; nothing in the image is stained. "
                "Check that it is a stained brightfield slide and that its scale is right."
            )
        return _Unfinished(tree, [[] for _ in tree])

    def _keep(self, slide: Slide, key: BagKey, bag: Bag) -> None:
        if self._store.fingerprint(slide.path) != key.fingerprint:
            raise SlideError(f"{slide.path}: the file changed while it was read. Run it again.")
        self._store.save(key, bag)

    def _read_batches(self, slide: Slide, level: PatchLevel, first: int) -> Iterator[np.ndarray]:
        """Tissue patches in order, decoded a few batches ahead of the encoder."""
        patch_px = self.pipeline.tiling.patch_px
        on_cpu = self._device.type == "cpu"
        encoded_px = max(patch_px, self.pipeline.encoder.input_px or 0)
        size = max(1, (_CPU_BATCH_PIXELS if on_cpu else _GPU_BATCH_PIXELS) // encoded_px**2)
        corners = level.cells[level.tissue] * level.size_base_px

        def read(start: int) -> np.ndarray:
            batch = corners[start : start + size]
            shape = (patch_px, patch_px)
            return np.stack([slide.read_region(x, y, level.mpp, shape) for y, x in batch])

        readers = 1 if on_cpu else 8
        pending: deque[Future[np.ndarray]] = deque()
        with ThreadPoolExecutor(readers, "ufcmil-reader") as pool:
            for start in range(first, len(corners), size):
                pending.append(pool.submit(read, start))
                if len(pending) > readers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def require_fine_enough(slide: Slide, tiling: Tiling) -> None:
    if slide.mpp > tiling.mpps[-1] * MAX_ENLARGEMENT:
        raise ScaleError(
            f"{slide.path}: at {slide.mpp:.3g} µm/px it is too coarse for the model's finest "
            f"level, {tiling.mpps[-1]:.3g} µm/px. Use a finer scan, or a model with coarser levels."
        )
