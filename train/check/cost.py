"""Rough times on this machine. Nothing is downloaded, and no encoder is built in memory."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from napari_ufcmil.bundle import network_input
from napari_ufcmil.device import computing_at
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.features.encoder import Encoder
from napari_ufcmil.model.ufcmil import UfcMil
from napari_ufcmil.settings import EncoderSpec, NetworkSettings, Precision, Tiling
from napari_ufcmil.slide.tree import build_tree, count, every_patch

from ..descent import Descent

_MATRIX = 1024
# Networks reach about this share of the speed of one large product, and int8 this multiple.
_EFFICIENCY, _INT8_GAIN = 0.7, 3.0
# One core decodes and resamples about so many pixels a second, and a GPU waits for the cores.
_READ_PIXELS_PER_SECOND = 25e6
_MOST_TIMED_PATCHES = 2000
# The maps' epochs and the validation passes, as a share of the main epochs' time.
_OTHER_PASSES = 0.5


def encoder_cost(
    spec: EncoderSpec, patch_px: int, precision: Precision, device: torch.device, cores: int
) -> tuple[int, float]:
    """The width of its features, and the seconds for a patch."""
    with torch.device("meta"), torch.no_grad():
        encoder = Encoder(spec).requires_grad_(False)
        side = spec.input_px or patch_px
        with FlopCounterMode(display=False) as counter:
            width = encoder.embed(torch.empty(1, 3, side, side)).shape[1]
    device = torch.device("cpu") if precision == "int8" else device
    matrix = torch.ones((_MATRIX if device.type == "cpu" else 4 * _MATRIX,) * 2, device=device)
    with computing_at(precision, device):
        speed = 2 * len(matrix) ** 3 / _fastest(lambda: (matrix @ matrix)[0, 0].item())
    gain = _INT8_GAIN if precision == "int8" else 1
    reading = patch_px**2 / _READ_PIXELS_PER_SECOND / cores
    return width, reading + counter.get_total_flops() / (_EFFICIENCY * gain * speed)


def step_seconds(patches: float, width: int, tiling: Tiling, device: torch.device) -> float:
    """One epoch's work for a training slide of so many patches."""
    side = max(1, round(math.sqrt(min(patches, _MOST_TIMED_PATCHES))))
    tree = build_tree(np.ones((side, side), bool), tiling, 1)
    bag = Bag(tree, tuple(np.ones((level.tissue.sum(), width), np.float16) for level in tree))
    network = UfcMil(NetworkSettings(width, len(tree), 2)).to(device)
    descent = Descent(network, 1e-6, 1, "fp32")

    def step() -> None:
        outputs = network(network_input(bag, device))
        descent.take(0, torch.stack([each.token_logits[0] for each in outputs]).sum(), "")

    longer = max(1, patches / count(every_patch(tree)))
    return _fastest(step) * longer * (1 + _OTHER_PASSES)


def _fastest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
