"""From what a user calls an encoder to a full description of it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from pydantic import TypeAdapter

from ..base.errors import EncoderError
from ..base.files import file_sha256
from ..base.settings import EncoderSpec
from . import hub
from .catalogue import ENCODERS
from .weights import WEIGHTS_NAMES, remember_weights


def resolve_encoder(name: str, weights_file: Path | None = None) -> EncoderSpec:
    """Pin an encoder to its exact weights, downloading them if need be."""
    spec, own_weights = describe_encoder(name)
    if weights_file := weights_file or own_weights:
        return replace(spec, weights_sha256=remember_weights(weights_file))
    if spec.repository is None:
        raise EncoderError(f"timm has no weights for {name}. Pass some with --encoder-weights.")
    path = hub.fetch(spec.repository, WEIGHTS_NAMES)
    return replace(spec, revision=path.parent.name, weights_sha256=file_sha256(path))


def describe_encoder(name: str) -> tuple[EncoderSpec, Path | None]:
    """The encoder without its weights, and their file if `name` is a local one.

    `name` is a catalogue name, a timm model name, a hub id, or a local weights file or folder
    with timm's config.json.
    """
    local = Path(name)
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    # timm's names are its hub ids without the owner.
    by_id = {str(spec.repository).lower().removeprefix("timm/"): spec for spec in ENCODERS.values()}
    if known := ENCODERS.get(name.lower()) or by_id.get(repository.lower().removeprefix("timm/")):
        return known, None
    if local.exists():
        folder = local if local.is_dir() else local.parent
        spec = _from_config(folder / "config.json", local.resolve().name, None)
        return spec, _weights_in(local) if local.is_dir() else local
    if local.suffix in (".safetensors", ".bin", ".pth", ".pt") or local.is_absolute():
        raise EncoderError(f"{local}: there is no such weights file. Check the path.")
    if "/" in repository:
        return _from_config(hub.fetch(repository, ["config.json"]), repository, repository), None
    return _from_registry(name), None


def _weights_in(folder: Path) -> Path:
    paths = [folder / name for name in WEIGHTS_NAMES]
    return next((path for path in paths if path.exists()), paths[0])


def _from_registry(name: str) -> EncoderSpec:
    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise EncoderError(
            f"Unknown encoder {name!r}. Use one of {', '.join(ENCODERS)}, a timm model name, "
            "a timm hub id such as timm/convnext_tiny.fb_in22k, or a local weights file."
        )
    return _spec(name, name.partition(".")[0], config.hf_hub_id, config.to_dict(), {})


def _from_config(path: Path, name: str, repository: str | None) -> EncoderSpec:
    try:
        config = json.loads(path.read_text("utf-8"))
        arguments = dict(config.get("model_args", {}))
        if config.get("global_pool"):
            arguments.setdefault("global_pool", config["global_pool"])
        arguments.pop("num_classes", None)
        preprocessing = config.get("pretrained_cfg", config)
        return _spec(name, config["architecture"], repository, preprocessing, arguments)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise EncoderError(
            f"{repository or path}: no usable timm config.json describes these weights. Name the "
            "architecture with --encoder and pass the file with --encoder-weights."
        ) from error


def _spec(
    name: str,
    architecture: str,
    repository: str | None,
    preprocessing: dict[str, Any],
    arguments: dict[str, Any],
) -> EncoderSpec:
    fixed_size = preprocessing.get("fixed_input_size")
    fields = {
        "name": name,
        "architecture": architecture,
        "repository": repository or None,
        "input_px": preprocessing["input_size"][-1] if fixed_size else None,
        "mean": preprocessing["mean"],
        "std": preprocessing["std"],
        "arguments": arguments,
    }
    return TypeAdapter(EncoderSpec).validate_python(fields)
