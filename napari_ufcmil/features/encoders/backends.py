"""Chooses how an encoder runs on a device: the library, the batch size and the threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...base.child_process import allowed_cores
from ...base.device import fastest_precision, on_one_core, require_precision, usable_cores
from ...base.progress import Progress
from ...base.settings import EncoderSpec, Pipeline, Precision, PrecisionChoice
from .catalogue import INT8_BY_DEFAULT
from .feature_maps import has_feature_maps

_CPU_BATCH_PIXELS = 8 * 256**2
_GPU_BATCH_PIXELS = 128 * 256**2
_MAX_GPU_BATCH = 256  # one reader decodes a batch, and small patches must keep all of them busy
_MAX_READERS = 16


@dataclass(frozen=True)
class BackEnd:
    """An encoder that is ready to run on one device.

    `prepare` runs in each of `threads` reader threads, on `[B, H, W, 3]` uint8 patches. `finish`
    runs in the caller's thread, and turns that output into `[B, D]` float16 features. On a CPU,
    `prepare` does all the work. If the encoder has feature maps, `in_parts` gives a back end whose
    features are `[B, k, k, D]`, for the parts of each patch.
    """

    prepare: Callable[[np.ndarray], Any]
    finish: Callable[[Any], np.ndarray]
    threads: int
    batch_size: int
    in_parts: "Callable[[], BackEnd] | None" = None

    def encode(self, patches: np.ndarray) -> np.ndarray:
        """Encode `[N, H, W, 3]` uint8 patches, any number of them, as `[N, D]` features."""
        batches = np.split(patches, range(self.batch_size, len(patches), self.batch_size))
        with on_one_core(), ThreadPoolExecutor(self.threads, "ufcmil-encoder") as pool:
            return np.concatenate([self.finish(each) for each in pool.map(self.prepare, batches)])


def choose_precision(
    encoder: EncoderSpec, wanted: PrecisionChoice, device: torch.device
) -> Precision:
    """Choose a new model's precision. "auto" gives the fastest that suits the encoder."""
    if wanted != "auto":
        require_precision(wanted, device)
        return wanted
    if device.type == "cpu" and encoder.name in INT8_BY_DEFAULT:
        return "int8"
    return fastest_precision(device)


def is_gpu(device: torch.device) -> bool:
    return device.type != "cpu"


def load_back_end(
    pipeline: Pipeline, device: torch.device, weights_file: Path | None, progress: Progress
) -> BackEnd:
    """Load a pipeline's encoder, and import only the library that runs it."""
    spec, patch_px = pipeline.encoder, pipeline.tiling.patch_px
    pixels = max(patch_px, spec.input_px or 0) ** 2
    cpu_batch, gpu_batch = (max(1, n // pixels) for n in (_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS))

    def on_cpu(encode: Callable[[np.ndarray], np.ndarray]) -> BackEnd:
        # A batch for each core: threads that share one wait for each other when it is busy.
        return BackEnd(encode, np.asarray, usable_cores(), cpu_batch)

    def on_gpu(prepare: Callable[[np.ndarray], Any], finish: Callable[..., np.ndarray]) -> BackEnd:
        readers = min(allowed_cores(), _MAX_READERS)
        return BackEnd(prepare, finish, readers, min(gpu_batch, _MAX_GPU_BATCH))

    if pipeline.precision == "int8":
        from .int8 import load_int8, load_int8_maps

        def back_end(in_parts: bool) -> BackEnd:
            if in_parts:
                int8 = load_int8_maps(pipeline, weights_file)
            else:
                int8 = load_int8(pipeline, weights_file, progress)
            if is_gpu(device):
                from .int8_on_gpu import moved_to

                if twin := moved_to(device, int8, patch_px, in_parts):
                    return on_gpu(twin.prepare, twin.finish)
            return on_cpu(int8.encode_in_parts if in_parts else int8.encode)
    else:
        from .encoder import load_encoder

        encoder = load_encoder(spec, device, weights_file)

        def back_end(in_parts: bool) -> BackEnd:
            encode = partial(encoder.encode, precision=pipeline.precision, in_parts=in_parts)
            return on_gpu(encoder.pinned_batch, encode) if is_gpu(device) else on_cpu(encode)

    in_parts = partial(back_end, in_parts=True) if has_feature_maps(spec) else None
    return replace(back_end(in_parts=False), in_parts=in_parts)
