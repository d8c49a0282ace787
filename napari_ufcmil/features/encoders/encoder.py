"""The encoder as a torch module. timm is slow to import, and is imported only when needed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...base.errors import EncoderError, UfcmilError
from ...base.settings import SMALL_NET, EncoderSpec, Precision
from .catalogue import ANTIALIAS_POSITIONS
from .device_encoder import DeviceEncoder
from .feature_maps import pooled_in_parts
from .small_net import SmallNet
from .tuned import TUNED_PREFIX, read_tuned_weights
from .weights import StateDict, locate_weights, read_weights


class Encoder(DeviceEncoder):
    """Maps `[B, H, W, 3]` uint8 patches to `[B, D]` features. `load_encoder` adds its weights."""

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__(spec)
        self.backbone: Any = build_backbone(spec)
        self.eval()

    def forward(self, patches: torch.Tensor, in_parts: bool = False) -> torch.Tensor:
        images = self.normalised(patches)
        if self.spec.input_px not in (None, images.shape[-1]):
            images = functional.interpolate(
                images, self.spec.input_px, mode="bilinear", antialias=True
            )
        return pooled_in_parts(self._stage_maps(images)) if in_parts else self.embed(images)

    def _stage_maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        if isinstance(self.backbone, SmallNet):
            return self.backbone.stage_maps(images)
        # Middle stages keep the texture that the last one, tuned to ImageNet's objects, drops.
        return self.backbone.forward_intermediates(images, 3, intermediates_only=True)

    def embed(self, images: torch.Tensor) -> torch.Tensor:
        """Compute features from normalised `[B, 3, H, W]` images of the right size."""
        if self.spec.pooling == "stages":
            return torch.cat([stage.mean((2, 3)) for stage in self._stage_maps(images)], 1)
        if self.spec.pooling == "token+mean":
            tokens = self.backbone.forward_features(images)
            patch_tokens = tokens[:, self.backbone.num_prefix_tokens :]
            return torch.cat([tokens[:, 0], patch_tokens.mean(1)], 1)
        return self.backbone(images)

    def encode(
        self, patches: np.ndarray | torch.Tensor, precision: Precision, in_parts: bool = False
    ) -> np.ndarray:
        """Encode patches as `[B, D]` float16, so that fresh features equal stored ones."""
        return self.features(patches, precision, in_parts).half().numpy()


def load_encoder(
    spec: EncoderSpec, device: torch.device, weights_file: Path | None = None
) -> Encoder:
    """Load an encoder. A tuned one needs the `weights_file` that holds it."""
    if spec.tuned:
        assert weights_file
        path, weights = weights_file, tuned_state_dict(weights_file, spec)
    else:
        path = locate_weights(spec, weights_file)
        weights = read_weights(path)
    mismatch = EncoderError(
        f"{path}: these weights do not fit the architecture {spec.architecture}. "
        "Name the encoder that they belong to with --encoder."
    )
    # Random initial weights must not use up the random numbers of a seeded caller.
    with torch.random.fork_rng(devices=[]), _limit_parameters(weights, mismatch):
        encoder = Encoder(spec)
    try:
        _load_weights(
            encoder.backbone, weights, bool(spec.arguments.get(ANTIALIAS_POSITIONS, True))
        )
    except (RuntimeError, KeyError, ValueError, AttributeError) as error:
        raise mismatch from error
    return encoder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def tuned_state_dict(path: Path, spec: EncoderSpec) -> StateDict:
    arrays = read_tuned_weights(path, spec).items()
    return {name.removeprefix(TUNED_PREFIX): torch.tensor(each) for name, each in arrays}


@contextmanager
def _limit_parameters(weights: StateDict, mismatch: EncoderError) -> Iterator[None]:
    """Raise once a network being built is far larger than its weights file.

    A model file can claim an architecture of any size, which would exhaust the memory.
    """
    left = 2 * sum(each.numel() for each in weights.values() if isinstance(each, torch.Tensor))
    builder = threading.current_thread()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal left
        if threading.current_thread() is builder and (left := left - parameter.numel()) < -(2**24):
            raise mismatch

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def build_backbone(spec: EncoderSpec) -> nn.Module:
    if spec.architecture == SMALL_NET:
        return SmallNet()
    import timm

    arguments: dict[str, Any] = dict(spec.arguments)
    arguments.pop(ANTIALIAS_POSITIONS, None)
    if spec.swiglu:
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    try:
        # Unlike timm.create_model, an entry point reads no path or hub id from its arguments.
        build = timm.models.model_entrypoint(spec.architecture)
        return build(pretrained=False, num_classes=0, **arguments)
    except UfcmilError:
        raise
    except Exception as error:  # timm does not check its arguments
        raise EncoderError(
            f"timm {timm.__version__} cannot build the encoder {spec.name} ({error}). "
            "Upgrade timm, or train with another encoder."
        ) from error


def _load_weights(backbone: Any, weights: StateDict, antialias: bool) -> None:
    """Load the weights strictly, except for those of an unused classifier."""
    if isinstance(backbone, SmallNet):
        backbone.load_state_dict(weights)
        backbone.fuse()
        return
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    if isinstance(backbone, VisionTransformer):
        # This resamples embeddings of another size, which `check_weights` refuses for a new model.
        weights = checkpoint_filter_fn(weights, backbone, antialias=antialias)
    classifier = backbone.pretrained_cfg.get("classifier") or ()
    names = [classifier] if isinstance(classifier, str) else classifier
    unused = tuple(f"{name}." for name in names)
    backbone.load_state_dict({k: v for k, v in weights.items() if not k.startswith(unused)})
