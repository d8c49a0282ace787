"""What all encoders that run in torch share: getting patches to a device and features back."""

import sys

import numpy as np
import torch
from torch import nn

from ...base.device import computing_at, is_out_of_memory
from ...base.errors import UfcmilError
from ...base.settings import EncoderSpec, Precision


class DeviceEncoder(nn.Module):
    """The base of modules that map `[B, H, W, 3]` uint8 patches, and `in_parts`, to features."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(spec.std).view(3, 1, 1))
        self._max_batch_size = sys.maxsize

    def normalised(self, patches: torch.Tensor) -> torch.Tensor:
        return (patches.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def pinned_batch(self, patches: np.ndarray) -> torch.Tensor:
        """Wrap uint8 patches as a tensor, in pinned memory if the encoder is on CUDA."""
        batch = torch.from_numpy(patches)
        if self.mean.is_cuda:
            with torch.cuda.device(self.mean.device):  # a new thread would start on the first GPU
                return batch.pin_memory()
        return batch

    def features(
        self, patches: np.ndarray | torch.Tensor, precision: Precision, in_parts: bool = False
    ) -> torch.Tensor:
        """Encode patches on the encoder's device, and bring their features to the CPU."""
        device = self.mean.device
        try:
            with torch.inference_mode(), computing_at(precision, device):
                return self._forward_in_chunks(torch.as_tensor(patches), in_parts).cpu()
        except (RuntimeError, AssertionError) as error:
            raise UfcmilError(
                f"The encoder {self.spec.name} failed on {patches.shape[1]} px patches on {device} "
                f"({error}). Try the device cpu, or train with another patch size or encoder."
            ) from error

    def _forward_in_chunks(self, patches: torch.Tensor, in_parts: bool) -> torch.Tensor:
        """Run the network. If memory runs out, halve the batch size, for later calls too."""
        while True:
            size = min(self._max_batch_size, len(patches))
            try:
                parts = (p.to(self.mean.device, non_blocking=True) for p in patches.split(size))
                return torch.cat([self(part, in_parts) for part in parts])
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                self._max_batch_size = size // 2
