"""Checks that weights match an architecture, when an encoder is chosen for a new model.

Loading does not repeat the check, since a stored model was calibrated on its encoder as it is.
"""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer

from ...base.errors import EncoderError
from ...base.settings import EncoderSpec
from .catalogue import ENCODERS
from .encoder import build_backbone
from .weights import StateDict, read_weights

# DINOv2 stores positions for this size whatever it is trained at, and resamples them itself.
DINOV2_PX = 518

_log = logging.getLogger("ufcmil")
_KERNELS = ("patch_embed.proj.weight", "visual.conv1.weight", "patchifier.proj.weight")
_POSITIONS = ("pos_embed", "visual.positional_embedding")
_Shapes = dict[str, torch.Size]


def check_weights(spec: EncoderSpec, path: Path, from_config: bool) -> EncoderSpec:
    """Refuse weights that timm would resample, and return the completed description.

    If it came `from_config`, layers that only the weights show are added to it.
    """
    shapes = _shapes(read_weights(path))
    if _shape(shapes, _KERNELS):
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            backbone = build_backbone(spec)
        if isinstance(backbone, VisionTransformer):
            _require_no_resampling(spec, path, shapes, backbone)
            if from_config:
                spec = _with_layers_of(shapes, spec, _shapes(backbone.state_dict()))
    return _with_pooling(spec)


def _shapes(weights: StateDict) -> _Shapes:
    """Return each tensor's shape, including those in the nested dictionaries that timm unwraps."""
    found: _Shapes = {}
    for name, value in weights.items():
        if isinstance(value, torch.Tensor):
            found[str(name)] = value.shape
        elif name in ("model", "state_dict", "encoder") and isinstance(value, dict):
            found |= _shapes(value)
    return found


def _shape(shapes: _Shapes, endings: str | tuple[str, ...]) -> tuple[int, ...]:
    return next((shape for name, shape in shapes.items() if name.endswith(endings)), ())


def _require_no_resampling(spec: EncoderSpec, path: Path, shapes: _Shapes, backbone: Any) -> None:
    kernel, own = _shape(shapes, _KERNELS), backbone.patch_embed.proj.weight.shape
    positions, (rows, columns) = _shape(shapes, _POSITIONS), backbone.patch_embed.grid_size
    # The root leaves out the few positions of class and register tokens.
    across = math.isqrt(positions[-2]) if len(positions) > 1 else columns
    token_px = backbone.patch_embed.patch_size[-1]
    as_dinov2 = spec.architecture.endswith("dinov2") and across * token_px == DINOV2_PX
    if len(kernel) == len(own) and kernel[-2:] != own[-2:]:
        cause = f"cut an image into tokens of {kernel[-1]} px, and {spec.name} of {own[-1]} px"
    elif across != math.isqrt(rows * columns) and not as_dinov2:
        cause = (
            f"were trained on images of {across * token_px} px, and {spec.name} takes "
            f"{columns * token_px} px"
        )
    else:
        return
    raise EncoderError(
        f"{path}: these weights {cause}. Resampled to fit, they would give other features. "
        "Name the encoder that they belong to with --encoder, or correct its config.json."
    )


def _with_layers_of(shapes: _Shapes, spec: EncoderSpec, own: _Shapes) -> EncoderSpec:
    """Add layer scaling and SwiGLU, if the weights have them and the configuration does not."""
    if _shape(shapes, "blocks.0.ls1.gamma") and not _shape(own, "blocks.0.ls1.gamma"):
        spec = replace(spec, arguments=spec.arguments | {"init_values": 1e-5})
    if _is_gated(shapes) and not _is_gated(own):
        similar = (e for e in ENCODERS.values() if e.swiglu and e.architecture == spec.architecture)
        spec = replace(spec, swiglu=True)
        message = f"{spec.name}: its weights have gated layers, so it is built with SwiGLU."
        if (like := next(similar, None)) and like.pooling == "token+mean":
            spec = replace(spec, pooling=like.pooling)
            message += f" As for {like.name}, its class token is joined with its mean patch token."
        _log.warning(message)
    return spec


def _is_gated(shapes: _Shapes) -> bool:
    first, second = (_shape(shapes, f"blocks.0.mlp.fc{n}.weight") for n in (1, 2))
    return bool(first and second) and first[0] == 2 * second[-1]


def _with_pooling(spec: EncoderSpec) -> EncoderSpec:
    """Use the architecture's default pooling if a config.json turns pooling off."""
    if spec.arguments.get("global_pool") != "":
        return spec
    if spec.pooling == "default":
        _log.warning(
            f"{spec.name}: its config.json names no pooling, so its architecture's own is used: "
            'for most transformers, the class token. A local copy can set "global_pool".'
        )
    return replace(spec, arguments={k: v for k, v in spec.arguments.items() if k != "global_pool"})
