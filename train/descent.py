"""Adam, one slide a step, with a learning rate that follows a cosine to zero."""

import math

import torch
from torch import nn

from napari_ufcmil.device import computing_at
from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.settings import Precision


class Descent:
    def __init__(self, module: nn.Module, rate: float, steps: int, precision: Precision) -> None:
        self.steps = steps
        self._rate = rate
        self._device = next(module.parameters()).device
        fused = self._device.type != "mps"
        self._optimiser = torch.optim.Adam(module.parameters(), rate, fused=fused)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=precision == "fp16")

    def take(self, step: int, loss: torch.Tensor, slide_id: str) -> None:
        if not loss.isfinite():
            raise UfcmilError(
                f"The loss is not a finite number on slide {slide_id}. "
                "Run again with --precision fp32, or without that slide."
            )
        cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
        self._optimiser.param_groups[0]["lr"] = self._rate * cosine
        self._optimiser.zero_grad()
        with computing_at("fp32", self._device):
            self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
