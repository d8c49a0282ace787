"""Describes an encoder that the catalogue lacks, from timm's registry or a config.json."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import timm
from pydantic import TypeAdapter

from ...base.errors import EncoderError
from ...base.settings import EncoderSpec
from .catalogue import ENCODERS
from .weights_check import DINOV2_PX

_log = logging.getLogger("ufcmil")
_SIZE_IN_NAME = re.compile(r"patch\d+_(?:[a-z]\w*?_)?(\d{3})(?![^\W_])")


def from_registry(name: str) -> EncoderSpec:
    config = _registered(name)
    if not config:
        raise EncoderError(
            f"Unknown encoder {name!r}. Use one of {', '.join(ENCODERS)}, a timm model name, "
            "a timm hub id such as timm/convnext_tiny.fb_in22k, or a local weights file. "
            "For any other, extract features with its own tool and give them with --features."
        )
    input_px = config["input_size"][-1] if config.get("fixed_input_size") else None
    return _spec(name, name.partition(".")[0], config.get("hf_hub_id"), input_px, config, {})


def from_config(path: Path, name: str, repository: str | None) -> EncoderSpec:
    try:
        config = json.loads(path.read_bytes())
        architecture, arguments = config["architecture"], dict(config.get("model_args", {}))
        if config.get("global_pool"):
            arguments.setdefault("global_pool", config["global_pool"])
        arguments.pop("num_classes", None)
        preprocessing = config.get("pretrained_cfg", config)
        input_px = None
        if any(each.get("fixed_input_size") for each in (preprocessing, _registered(architecture))):
            input_px = _trained_px(name, architecture, preprocessing["input_size"][-1], arguments)
        return _spec(name, architecture, repository, input_px, preprocessing, arguments)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise EncoderError(
            f"{repository or path}: no usable timm config.json describes these weights. Name the "
            "architecture with --encoder and pass the file with --encoder-weights; or, if timm "
            "lacks it, extract features with its own tool and give them with --features."
        ) from error


def _registered(name: str) -> dict[str, Any]:
    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    return config.to_dict() if config else {}


def _trained_px(name: str, architecture: str, stated: int, arguments: dict[str, Any]) -> int:
    """Choose the input size. A config's `input_size` may be only its architecture's default."""
    built, named = arguments.get("img_size"), _SIZE_IN_NAME.search(name)
    if built:
        size, source = built[-1] if isinstance(built, list) else built, "the img_size in it"
    elif named and f"_{named[1]}" not in architecture:
        size, source = int(named[1]), "the encoder's name"
    else:
        if stated == DINOV2_PX and not name.startswith("timm/"):
            _log.warning(
                f"{name}: runs at {stated} px, as its config.json says. That is DINOv2's default, "
                "and most pathology encoders built on it were trained at 224 px. If this one was, "
                'put "img_size": 224 among the "model_args" of a local copy.'
            )
        return stated
    if size != stated:
        _log.warning(
            f"{name}: its config.json gives an input size of {stated} px, but {source} says "
            f"{size} px, which is used."
        )
    return size


def _spec(
    name: str,
    architecture: str,
    repository: str | None,
    input_px: int | None,
    preprocessing: dict[str, Any],
    arguments: dict[str, Any],
) -> EncoderSpec:
    if input_px and input_px != _registered(architecture).get("input_size", [input_px])[-1]:
        arguments.setdefault("img_size", input_px)
    fields = {
        "name": name,
        "architecture": architecture,
        "repository": repository or None,
        "input_px": input_px,
        "mean": preprocessing["mean"],
        "std": preprocessing["std"],
        "arguments": arguments,
    }
    return TypeAdapter(EncoderSpec).validate_python(fields)
