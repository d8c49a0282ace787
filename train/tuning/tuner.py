"""Tuning an encoder on examples, resumably, into a file in the run's folder."""

import hashlib
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from napari_ufcmil.base.container import Arrays, Format, if_sound
from napari_ufcmil.base.device import computing_at, fastest_precision
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import SMALL_NET, EncoderSpec, Precision, Tiling
from napari_ufcmil.features.encoder import Encoder, load_encoder
from napari_ufcmil.features.tuned import PREFIX, digest_of

from ..fitting.checkpoints import Journal, Stage
from ..fitting.descent import Descent
from .batches import BATCH, Batches
from .examples import Examples
from .muon import Muon

_log = logging.getLogger("ufcmil")
_STEPS_PER_EPOCH = 25
_FEWEST_STEPS = 300
# The first steps see parts of patches, which costs less than half as much.
_CROPPED_STEPS, _CROPPED_SIDE, _SMALLEST_CROP_PX = 0.7, 2 / 3, 48
_SMOOTHING = 0.04


class _Schedule(NamedTuple):
    """The steps for patches of 96 px, the highest learning rate, and whether Muon takes them."""

    steps: int
    rate: float
    muon: bool = False

    @classmethod
    def of(cls, start: EncoderSpec) -> "_Schedule":
        if start.architecture == SMALL_NET:
            return cls(20_000, 3e-3, muon=True)
        # Muon undoes what a pretrained network knows, and a transformer forgets it soonest.
        return cls(1_000, 3e-4 if start.pooling == "stages" else 2e-5)


@dataclass(frozen=True)
class Tuned:
    """A tuned encoder's header. `key` is a digest of all that decided its weights."""

    spec: EncoderSpec
    key: str


TUNED_FORMAT = Format("tuned encoder", 1, Tuned, "Run `ufcmil-train run --tune` again.")


@dataclass(frozen=True)
class Tuner:
    """How an encoder is to be tuned. `file` gets its weights, and `journal` its checkpoints."""

    start: EncoderSpec
    start_weights: Path | None
    steps: int | None
    seed: int
    device: torch.device
    file: Path
    journal: Journal
    progress: Progress

    def tune(self, examples: Examples, classes: int, tiling: Tiling) -> EncoderSpec:
        """Return the tuned encoder. One that the file already holds is not tuned again."""
        usual = _Schedule.of(self.start).steps
        side_px = self.start.input_px or tiling.patch_px
        steps = self.steps or max(round(usual * min(96 / side_px, 1) ** 2), _FEWEST_STEPS)
        seen = (
            hashlib.sha256(each.data).hexdigest() for each in (examples.pixels, examples.labels)
        )
        key = text_digest(*seen, *self.start.identity, tiling.ratios, steps, self.seed)
        if (stored := if_sound(TUNED_FORMAT.read, self.file)) and stored[0].key == key:
            _log.info(f"{self.file}: holds the encoder, already tuned.")
            return stored[0].spec
        counts = " and ".join(f"{count:,}" for count in np.bincount(examples.labels))
        _log.info(
            f"Tuning {self.start.name} on {self.device}, on {counts} patches, in {steps:,} steps "
            f"of {BATCH}. If it is stopped, the same command carries on."
        )
        weights = _stored(self._trained(examples, classes, tiling, key, steps))
        spec = replace(self.start, repository=None, revision=None, tuned=True)
        spec = replace(spec, weights_sha256=digest_of(weights))
        TUNED_FORMAT.write(self.file, Tuned(spec, key), weights)
        return spec

    def _trained(
        self, examples: Examples, classes: int, tiling: Tiling, key: str, steps: int
    ) -> Encoder:
        torch.manual_seed(self.seed)
        random = np.random.default_rng(self.seed)
        spans = [tiling.span(level) for level in range(len(tiling.ratios))]
        batches = Batches(examples, classes, spans, random, self.device)
        encoder = self._untuned()
        width = encoder.encode(examples.pixels[:1], "fp32").shape[1]
        pupil = _Pupil(encoder, width, batches.levels, classes).to(self.device).train()
        _, rate, muon = _Schedule.of(self.start)
        descent = Muon(pupil, rate, steps) if muon else Descent(pupil, rate, steps, "fp32")
        stage = Stage(self.journal, "tuning", (key, self.device.type), descent, random)
        precision: Precision = "bf16" if fastest_precision(self.device) == "bf16" else "fp32"
        for epoch in stage.remaining(math.ceil(steps / _STEPS_PER_EPOCH)):
            losses, first = [], epoch * _STEPS_PER_EPOCH
            for step in range(first, min(first + _STEPS_PER_EPOCH, steps)):
                self.progress("Tuning the encoder", step, steps)
                with computing_at("fp32", self.device):
                    batch = batches.draw(self._side_px(tiling.patch_px, step / steps))
                    with computing_at(precision, self.device):
                        loss = pupil.loss(*batch)
                    if not loss.isfinite():
                        raise UfcmilError(
                            f"Tuning {self.start.name} gave a loss that is not a finite number. "
                            "Try another --seed or --encoder, or --device cpu."
                        )
                    losses.append(descent.take(step, loss))
            stage.record(float(np.mean(losses)))
            stage.save_now_and_then()
        stage.finish()
        return encoder

    def _untuned(self) -> Encoder:
        if self.start.architecture != SMALL_NET:
            return load_encoder(self.start, self.device, self.start_weights)
        return Encoder(self.start).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _side_px(self, patch_px: int, done: float) -> int:
        # An encoder with a size of its own would enlarge a part, and learn another scale.
        if self.start.input_px or done >= _CROPPED_STEPS:
            return patch_px
        return min(max(round(_CROPPED_SIDE * patch_px), _SMALLEST_CROP_PX), patch_px)


class _Pupil(nn.Module):
    """The encoder with a linear head for each level. The heads are dropped afterwards."""

    def __init__(self, encoder: Encoder, width: int, levels: int, classes: int) -> None:
        super().__init__()
        self.encoder, self.heads = encoder, nn.Linear(width, levels * classes)
        nn.init.zeros_(self.heads.weight)  # random heads would first undo what the encoder knows

    def loss(self, pixels: Tensor, shares: Tensor, levels: Tensor) -> Tensor:
        logits = self.heads(self.encoder(pixels)).float().view(len(pixels), -1, shares.shape[1])
        own = logits[torch.arange(len(pixels), device=logits.device), levels]
        return cross_entropy(own, shares, label_smoothing=_SMOOTHING)


def _stored(encoder: Encoder) -> Arrays:
    weights = encoder.backbone.state_dict().items()
    return {
        PREFIX + name: np.ascontiguousarray(value.float().cpu().numpy())
        for name, value in weights
        if not name.endswith("num_batches_tracked")
    }
