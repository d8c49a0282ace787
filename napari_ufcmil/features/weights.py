"""Finding an encoder's weights, proving that they are the right ones, and reading them."""

from pathlib import Path

import safetensors.torch
import torch

from ..base.errors import EncoderError
from ..base.files import cache_dir, file_sha256, write_text
from ..base.settings import EncoderSpec
from . import hub

WEIGHTS_NAMES = ("model.safetensors", "pytorch_model.bin")

StateDict = dict[str, torch.Tensor]


def remember_weights(path: Path) -> str:
    """Note where a local weights file lies, so that models trained on it find it again."""
    try:
        sha256 = file_sha256(path)
    except OSError as error:
        raise EncoderError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    write_text(_pointer(sha256), str(path.resolve()))
    return sha256


def locate_weights(spec: EncoderSpec, given: Path | None = None) -> Path:
    """A file whose checksum is the one in `spec`. Nothing else is ever used in its place."""
    if given:
        path, sha256 = given, remember_weights(given)
    elif remembered := _remembered(spec):
        return remembered
    elif spec.repository:
        path = hub.fetch(spec.repository, WEIGHTS_NAMES, spec.revision)
        sha256 = file_sha256(path)
    else:
        raise EncoderError(
            f"The encoder {spec.name} came from a local weights file that is not known here. "
            "Get that file from whoever trained the model, and pass it with --encoder-weights."
        )
    if sha256 != spec.weights_sha256:
        raise EncoderError(
            f"{path}: these are not the {spec.name} weights that the model was trained with. "
            f"Pass the file with SHA-256 {spec.weights_sha256} with --encoder-weights."
        )
    return path


def read_weights(path: Path) -> StateDict:
    """Read a file of weights as plain tensors. No code in it is run."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            weights = safetensors.torch.load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
            weights = weights.get("state_dict", weights)
        return _from_transformers(weights) if "embeddings.cls_token" in weights else weights
    except Exception as error:  # torch.load has no exception type of its own
        raise EncoderError(
            f"{path}: damaged, or not a file of plain tensors. "
            "Download it again, or save the weights as safetensors."
        ) from error


def _pointer(sha256: str) -> Path:
    return cache_dir() / "encoders" / f"{sha256}.txt"


def _remembered(spec: EncoderSpec) -> Path | None:
    if not spec.weights_sha256 or not spec.weights_sha256.isalnum():
        return None
    try:
        path = Path(_pointer(spec.weights_sha256).read_text("utf-8"))
        return path if file_sha256(path) == spec.weights_sha256 else None
    except OSError:
        return None


_TIMM_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def _from_transformers(weights: StateDict) -> StateDict:
    """DINOv2 as the Transformers library stores it, under timm's names."""
    converted = {}
    for name, tensor in weights.items():
        if any(part in name for part in (".key.", ".value.", "mask_token")):
            continue
        if ".query." in name:
            parts = ("query", "key", "value")
            tensor = torch.cat([weights[name.replace("query", part)] for part in parts])
        for theirs, ours in _TIMM_NAMES.items():
            name = name.replace(theirs, ours)
        converted[name] = tensor
    return converted
