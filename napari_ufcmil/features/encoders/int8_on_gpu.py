"""Runs an int8 encoder on a GPU, with the arithmetic that ONNX Runtime does on the CPU."""

import logging

import numpy as np
import torch

from .device_encoder import DeviceEncoder
from .feature_maps import pooled_in_parts
from .graphs.patterns import stain_patterns
from .graphs.torch_graph import TorchGraph
from .int8 import Int8Encoder, resized

_log = logging.getLogger("ufcmil")
_CHECKED_PATTERNS = 2
# How far features may lie from the CPU's, as a share of their length. With ranges of its own for
# each image, as a transformer has, any change in a last bit grows into other rounding throughout.
TOLERANCE, TOLERANCE_WITH_OWN_RANGES = 0.01, 0.15


class Int8OnDevice(DeviceEncoder):
    """An `Int8Encoder`'s twin on a torch device. With `in_parts`, its graph must give maps."""

    def __init__(self, twin: Int8Encoder, device: torch.device, in_parts: bool = False) -> None:
        super().__init__(twin.spec)
        self._graph, self._takes_pixels = TorchGraph(twin.graph, device), twin.takes_pixels
        self._in_parts = in_parts
        own_ranges = "DynamicQuantizeLinear" in self._graph.operators
        self.tolerance = TOLERANCE_WITH_OWN_RANGES if own_ranges else TOLERANCE
        self.to(device)

    def forward(self, patches: torch.Tensor, in_parts: bool = False) -> torch.Tensor:
        outputs = self._graph(patches.float() if self._takes_pixels else self.normalised(patches))
        return pooled_in_parts(outputs) if in_parts else outputs[0]

    def prepare(self, patches: np.ndarray) -> torch.Tensor:
        """Resize patches on the CPU, since torch would give other pixels than Pillow."""
        if self.spec.input_px:
            patches = np.stack([resized(self.spec, each) for each in patches])
        return self.pinned_batch(patches)

    def finish(self, prepared: torch.Tensor) -> np.ndarray:
        features = self.features(prepared, "int8", self._in_parts)
        return (features if self._in_parts else features.half()).numpy()


def moved_to(
    device: torch.device, encoder: Int8Encoder, patch_px: int, in_parts: bool
) -> Int8OnDevice | None:
    """Return the encoder's twin on a device if the two agree. If not, say why and return None."""
    patterns = stain_patterns(patch_px, _CHECKED_PATTERNS)
    expected = (encoder.encode_in_parts if in_parts else encoder.encode)(patterns)
    try:
        twin = Int8OnDevice(encoder, device, in_parts)
        found = twin.finish(twin.prepare(patterns))
        if in_parts:  # the tolerance is that of whole patches
            found, expected = found.mean((1, 2)), expected.mean((1, 2))
        if (difference := relative_difference(found, expected)) <= twin.tolerance:
            return twin
        cause = f"its features there differ by {difference:.1%}"
    except Exception as error:  # whatever the device lacks, the CPU gives the right features
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
    _log.warning(f"The encoder {encoder.spec.name} runs on the CPU and not on {device} ({cause}).")
    return None


def relative_difference(found: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
