"""Finds, verifies and reads the weights of a pretrained encoder."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

from ...base.errors import EncoderError, short_list
from ...base.files import cache_dir, file_sha256, write_text
from ...base.settings import EncoderSpec
from ..torch_file import load_torch_file
from . import hub
from .catalogue import WEIGHTS_FILES

WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".ckpt", ".torch")
_USUAL_NAMES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
_HOW_TO_PASS = "with --encoder-weights, or in the viewer's Weights field"

StateDict = dict[str, torch.Tensor]


def download_weights(repository: str, revision: str | None = None) -> Path:
    names = [WEIGHTS_FILES[repository]] if repository in WEIGHTS_FILES else _USUAL_NAMES
    return hub.fetch(repository, names, revision, partial(_weights_among, repository))


def weights_at(path: Path) -> Path:
    """Return the path itself, or the weights file in it if it is a folder."""
    if not path.is_dir():
        return path
    return path / _weights_among(str(path), (each.name for each in path.iterdir()))


def _weights_among(source: str, files: Iterable[str]) -> str:
    """Choose the file with a standard name, or else the only file of weights."""
    found = [
        name
        for name in sorted(files)
        if name.endswith(WEIGHTS_SUFFIXES) and "/" not in name and not name.startswith(".")
    ]
    if usual := [name for name in (*_USUAL_NAMES, *WEIGHTS_FILES.values()) if name in found]:
        return usual[0]
    if len({Path(name).stem for name in found}) == 1:
        return min(found, key=lambda name: WEIGHTS_SUFFIXES.index(Path(name).suffix))
    held = f"several files of weights: {short_list(found)}" if found else "no file of weights"
    raise EncoderError(f"{source}: holds {held}. Pass the right one {_HOW_TO_PASS}.")


def remember_weights(path: Path) -> str:
    """Record a local weights file's path, so that models find it again. Return its SHA-256."""
    try:
        sha256 = file_sha256(path)
    except OSError as error:
        raise EncoderError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    write_text(_location_file(sha256), str(path.resolve()))
    return sha256


def locate_weights(spec: EncoderSpec, given: Path | None = None) -> Path:
    """Find a file with the checksum in `spec`: the given one, a recorded one or a download."""
    if given:
        path = weights_at(given)
        sha256 = remember_weights(path)
    elif remembered := _recorded_location(spec):
        return remembered
    elif spec.repository:
        path = download_weights(spec.repository, spec.revision)
        sha256 = file_sha256(path)
    else:
        raise EncoderError(
            f"The encoder {spec.name} came from a local weights file that is not known here. "
            f"Get that file from whoever trained the model, and pass it {_HOW_TO_PASS}."
        )
    if sha256 != spec.weights_sha256:
        raise EncoderError(
            f"{path}: these are not the {spec.name} weights that the model was trained with. "
            f"Pass the file with SHA-256 {spec.weights_sha256} {_HOW_TO_PASS}."
        )
    return path


def read_weights(path: Path) -> StateDict:
    """Read a file of weights as plain tensors. No code in it is run."""
    try:
        try:  # the hub's cached files have no suffix to go by
            weights = safetensors.torch.load_file(path)
        except safetensors.SafetensorError:
            weights = load_torch_file(path)
            weights = weights.get("state_dict", weights)
        is_transformers = any(name.endswith("embeddings.cls_token") for name in weights)
        return _from_transformers(weights) if is_transformers else weights
    except Exception as error:  # torch.load has no exception type of its own
        raise EncoderError(
            f"{path}: damaged, or not a file of plain tensors. "
            "Download it again, or save the weights as safetensors."
        ) from error


def _location_file(sha256: str) -> Path:
    return cache_dir() / "encoders" / f"{sha256}.txt"


def _recorded_location(spec: EncoderSpec) -> Path | None:
    if not spec.weights_sha256 or not spec.weights_sha256.isalnum():
        return None
    try:
        path = Path(_location_file(spec.weights_sha256).read_text("utf-8"))
        return path if file_sha256(path) == spec.weights_sha256 else None
    except OSError:
        return None


_TIMM_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.mask_token": "mask_token",  # by which timm knows DINOv2's layout
    "embeddings.register_tokens": "register_tokens",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "weights_in": "fc1",
    "weights_out": "fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def _from_transformers(weights: StateDict) -> StateDict:
    """Rename ViT and DINOv2 weights from the Transformers library's layout to timm's."""
    converted = {}
    for name, tensor in weights.items():
        if any(part in name for part in (".key.", ".value.", "pooler.", "classifier.")):
            continue
        if ".query." in name:
            parts = ("query", "key", "value")
            tensor = torch.cat([weights[name.replace("query", part)] for part in parts])
        for theirs, ours in _TIMM_NAMES.items():
            name = name.replace(theirs, ours)
        converted[name.removeprefix("vit.").removeprefix("dinov2.")] = tensor
    return converted
