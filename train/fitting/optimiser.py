"""Adam with a cosine learning-rate schedule and loss scaling, in a state that can be saved."""

import math
from collections import defaultdict

import torch
from torch import nn

from napari_ufcmil.base.device import computing_at
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import Precision

_SCALER = "scaler"


def non_finite_loss_error(slide_id: str) -> UfcmilError:
    if not slide_id:
        return UfcmilError(
            "The loss is not a finite number. Run again with a lower --learning-rate."
        )
    return UfcmilError(
        f"The loss is not a finite number on slide {slide_id}. "
        "Run again with --precision fp32, or without that slide."
    )


class Optimiser:
    """Adam on a module, with a learning rate that decays from `rate` to 0 in `steps` steps.

    `decay` is the weight decay. At fp16 the loss is scaled.
    """

    def __init__(
        self, module: nn.Module, rate: float, steps: int, precision: Precision, decay: float = 0
    ) -> None:
        self.module, self.steps = module, steps
        self._rate = rate
        self.device = next(module.parameters()).device
        fused = self.device.type != "mps"
        self._adam = torch.optim.Adam(module.parameters(), rate, weight_decay=decay, fused=fused)
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")

    def step(self, step: int, loss: torch.Tensor, slide_id: str = "") -> float:
        """Back-propagate the loss, take step number `step`, and return the loss's value.

        `slide_id` is named in the error if the loss is not finite.
        """
        if not math.isfinite(value := loss.item()):
            raise non_finite_loss_error(slide_id)
        self._adam.zero_grad()
        with computing_at("fp32", self.device):
            self._scaler.scale(loss).backward()
        self._update(self._rate * self._schedule(step))
        return value

    def _schedule(self, step: int) -> float:
        """The learning rate at a step, as a share of the peak rate."""
        return (1 + math.cos(math.pi * step / self.steps)) / 2

    def _update(self, rate: float) -> None:
        self._adam.param_groups[0]["lr"] = rate
        self._scaler.step(self._adam)
        self._scaler.update()

    def state(self) -> dict[str, torch.Tensor]:
        """Adam's moments and the loss scale as flat tensors, for a checkpoint."""
        moments = self._adam.state_dict()["state"]
        flat = {f"{n}.{name}": value for n, each in moments.items() for name, value in each.items()}
        if scaler := self._scaler.state_dict():
            flat[_SCALER] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return flat

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        parameters = list(self.module.parameters())
        for key, value in state.items():
            if key == _SCALER:
                scaling = {"scale": float(value[0]), "_growth_tracker": int(value[1])}
                self._scaler.load_state_dict(self._scaler.state_dict() | scaling)
            else:
                index, _, name = key.partition(".")
                # Fused Adam assumes that a moment lies in memory as its parameter does.
                like = torch.empty(()) if name == "step" else parameters[int(index)]
                moments[int(index)][name] = torch.empty_like(like).copy_(value.view(like.shape))
        self._adam.load_state_dict(self._adam.state_dict() | {"state": dict(moments)})
