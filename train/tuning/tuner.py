"""Resumable fine-tuning of an encoder, and the file that holds the result."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from napari_ufcmil.base.device import computing_at, fastest_precision, usable_cores
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.file_format import Arrays, Format, add_defaults, read_if_valid
from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import SMALL_NET, Classes, EncoderSpec, Precision, Tiling
from napari_ufcmil.features.encoders.encoder import Encoder, load_encoder, tuned_state_dict
from napari_ufcmil.features.encoders.tuned import TUNED_PREFIX, tuned_weights_sha256

from ..fitting.checkpoints import CheckpointFolder, TrainingStage
from ..fitting.optimiser import Optimiser
from .batches import BATCH, ViewBatch, ViewSampler
from .heads import TunedHeads
from .muon import Muon
from .rotations import could_be_tied, tie_filters, untie_filters
from .views import UNFAMILIAR, TuningView, digest_of_views

_log = logging.getLogger("ufcmil")
_STEPS_PER_EPOCH = 25
_FEWEST_STEPS = 300
_MOST_DECODERS = 12
# The first steps see parts of patches, which is quicker: the side, by the share of steps done.
_SIDES, _SMALLEST_CROP_PX = {0.4: 1 / 2, 0.85: 2 / 3, 1.0: 1.0}, 48
_SMOOTHING, _INITIAL_LESION_PROBABILITY = 0.04, 0.2


class _Schedule(NamedTuple):
    """The default steps for 96 px patches, the peak learning rate, and whether to use Muon."""

    steps: int
    rate: float
    muon: bool = False

    @classmethod
    def of(cls, start: EncoderSpec) -> "_Schedule":
        if start.architecture == SMALL_NET:
            return cls(20_000, 3e-3, muon=True)
        # Muon erases pretraining, and transformers need the lowest rate to keep it.
        return cls(1_000, 3e-4 if start.pooling == "stages" else 2e-5)


@dataclass(frozen=True)
class TunedEncoderHeader:
    """A tuned encoder's header. `key` is a digest of all that decided its weights."""

    spec: EncoderSpec
    key: str
    inherited_slides: tuple[str, ...] = ()  # the `fitted_on` of the model that it started from


_MIGRATIONS = {(1, 2): add_defaults()}  # all that version 2 adds is optional
TUNED_FORMAT = Format(
    "tuned encoder", 2, TunedEncoderHeader, "Run `ufcmil-train run --tune` again.", _MIGRATIONS
)


@dataclass(frozen=True)
class EncoderTuner:
    """Fine-tunes the encoder `start`, and writes its weights to `file`.

    `start_weights` is a local file of its initial weights, if any. `steps` is None for the default.
    """

    start: EncoderSpec
    start_weights: Path | None
    steps: int | None
    seed: int
    device: torch.device
    file: Path
    checkpoints: CheckpointFolder
    progress: Progress
    inherited_slides: tuple[str, ...] = ()

    def steps_for(self, tiling: Tiling) -> int:
        usual, side_px = _Schedule.of(self.start).steps, self.start.input_px or tiling.patch_px
        return self.steps or max(round(usual * min(96 / side_px, 1) ** 2), _FEWEST_STEPS)

    def tune(self, views: Sequence[TuningView], classes: Classes, tiling: Tiling) -> EncoderSpec:
        """Return the tuned encoder. One that the file already holds is not tuned again."""
        steps, seen = self.steps_for(tiling), digest_of_views(views)
        key = text_digest(seen, *self.start.identity, tiling.ratios, steps, self.seed)
        if (stored := read_if_valid(TUNED_FORMAT.read, self.file)) and stored[0].key == key:
            _log.info(f"{self.file}: holds the encoder, already tuned.")
            return stored[0].spec
        counts = " and ".join(f"{count:,}" for count in _finest_counts(views, classes, tiling))
        _log.info(
            f"Tuning {self.start.name} on {self.device}, on {counts} patches, in {steps:,} steps "
            f"of {BATCH}. If it is stopped, the same command carries on."
        )
        network = self._trained(views, classes, tiling, key, steps)
        weights = _encoder_arrays(network.encoder)
        spec = replace(self.start, repository=None, revision=None, tuned=True)
        spec = replace(spec, weights_sha256=tuned_weights_sha256(weights))
        heads = TunedHeads.of(network.linear_maps(), views)
        header = TunedEncoderHeader(spec, key, self.inherited_slides)
        TUNED_FORMAT.write(self.file, header, weights | heads.to_arrays())
        return spec

    def _trained(
        self, views: Sequence[TuningView], classes: Classes, tiling: Tiling, key: str, steps: int
    ) -> "EncoderWithHeads":
        torch.manual_seed(self.seed)
        random = np.random.default_rng(self.seed)
        sampler = ViewSampler(views, classes, tiling, random, self.device)
        encoder = self._initial_encoder()
        width = encoder.encode(views[0].pixels[None], "fp32").shape[1]
        network = EncoderWithHeads(encoder, width, len(tiling.mpps), classes, len(views))
        network.to(self.device).train()
        _, rate, muon = _Schedule.of(self.start)
        optimiser = Muon(network, rate, steps) if muon else Optimiser(network, rate, steps)
        stage_key = (key, self.device.type)
        stage = TrainingStage(self.checkpoints, "tuning", stage_key, optimiser, random)
        precision: Precision = "bf16" if fastest_precision(self.device) == "bf16" else "fp32"
        # On a CPU, the network itself has work for every core.
        threads = 0 if self.device.type == "cpu" else min(usable_cores(), _MOST_DECODERS)
        for epoch in stage.remaining(math.ceil(steps / _STEPS_PER_EPOCH)):
            losses, own = [], range(steps)[epoch * _STEPS_PER_EPOCH :][:_STEPS_PER_EPOCH]
            sampler.mine_hard_negatives(network.lesion_probability.cpu().numpy())
            sides_px = [self._side_px(tiling.patch_px, step / steps) for step in own]
            batches = sampler.draw(sides_px, threads)
            with closing(batches), computing_at("fp32", self.device):
                for step, batch in zip(own, batches, strict=True):
                    self.progress("Tuning the encoder", step, steps)
                    with computing_at(precision, self.device):
                        loss = network.loss(batch)
                    if not loss.isfinite():
                        raise UfcmilError(
                            f"Tuning {self.start.name} gave a loss that is not a finite number. "
                            "Try another --seed or --encoder, or --device cpu."
                        )
                    losses.append(optimiser.step(step, loss))
            stage.record(float(np.mean(losses)))
            stage.save_periodically()
        stage.finish()
        untie_filters(encoder)
        return network

    def _initial_encoder(self) -> Encoder:
        layout = layout_on(self.device)
        if self.start.architecture != SMALL_NET:
            encoder = load_encoder(self.start, self.device, self.start_weights)
        else:
            encoder = Encoder(self.start)
            if self.start_weights:
                encoder.backbone.load_state_dict(tuned_state_dict(self.start_weights, self.start))
            if not self.start_weights or could_be_tied(encoder):
                tie_filters(encoder, layout)
        return encoder.to(self.device, memory_format=layout)  # type: ignore[call-overload]

    def _side_px(self, patch_px: int, done: float) -> int:
        # An encoder with a size of its own would enlarge a part, and learn another scale.
        if self.start.input_px:
            return patch_px
        side = next(side for until, side in _SIDES.items() if done < until)
        return min(max(round(side * patch_px), _SMALLEST_CROP_PX), patch_px)


class EncoderWithHeads(nn.Module):
    """The encoder with linear heads for each level: for the class, and for unfamiliar tissue.

    `lesion_probability` is each view's when it was last drawn, for hard-negative mining. As a
    buffer, it is in every checkpoint.
    """

    lesion_probability: Tensor

    def __init__(self, encoder: Encoder, width: int, levels: int, classes: Classes, views: int):
        super().__init__()
        self.encoder, self._levels, self._negative = encoder, levels, classes.negative or 0
        self.heads = nn.Linear(width, levels * (len(classes.names) + 1))
        # Random heads would disturb the pretrained weights.
        nn.init.zeros_(self.heads.weight)
        self.register_buffer(
            "lesion_probability", torch.full((views,), _INITIAL_LESION_PROBABILITY)
        )

    def linear_maps(self) -> np.ndarray:
        """`[levels, C + 1, D + 1]`: each class and then unfamiliar tissue, with the bias last."""
        both = torch.cat([self.heads.weight, self.heads.bias[:, None]], 1).detach().cpu()
        return both.unflatten(0, (self._levels, -1)).numpy()

    def loss(self, batch: ViewBatch) -> Tensor:
        logits = self.heads(self.encoder(batch.pixels)).float().unflatten(1, (self._levels, -1))
        own = logits[torch.arange(len(logits), device=logits.device), batch.levels]
        of_class, unfamiliar = own[:, :-1], (batch.labels == UNFAMILIAR).float()
        self.lesion_probability[batch.rows] = 1 - of_class.detach().softmax(1)[:, self._negative]
        each = cross_entropy(
            of_class,
            batch.labels,
            ignore_index=UNFAMILIAR,
            reduction="none",
            label_smoothing=_SMOOTHING,
        )
        return each.mean() + binary_cross_entropy_with_logits(own[:, -1], unfamiliar)


def layout_on(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but on MPS older torch gets batch norm's gradients wrong with it."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def _finest_counts(views: Sequence[TuningView], classes: Classes, tiling: Tiling) -> list[int]:
    """Count each class's finest views, and refuse a class that has none."""
    labels = [view.label for view in views if view.level == len(tiling.mpps) - 1]
    counts = [labels.count(label) for label in range(len(classes.names))]
    if 0 in counts:
        raise UfcmilError(
            f"The training slides gave no patch of “{classes.names[counts.index(0)]}” to tune on. "
            "A patch needs over a quarter of lesion: use a smaller --patch-size, or leave out "
            "--tune."
        )
    return counts


def _encoder_arrays(encoder: Encoder) -> Arrays:
    weights = encoder.backbone.state_dict().items()
    return {
        TUNED_PREFIX + name: np.ascontiguousarray(value.float().cpu().numpy())
        for name, value in weights
        if not name.endswith("num_batches_tracked")
    }
