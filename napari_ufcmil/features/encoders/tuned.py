"""A tuned encoder's weights, which a model file or a run's folder holds among its arrays."""

from pathlib import Path

import safetensors

from ...base.container import Arrays, checksum
from ...base.errors import EncoderError
from ...base.settings import EncoderSpec

PREFIX = "encoder."
_WAY_OUT = "Copy the model again, or run `ufcmil-train run --tune` again."


def digest_of(weights: Arrays) -> str:
    return checksum(None, weights)


def take_weights(path: Path, spec: EncoderSpec, arrays: Arrays) -> Arrays:
    """Take the encoder's arrays out of those of a file, and prove that they are the right ones."""
    weights = {name: arrays.pop(name) for name in list(arrays) if name.startswith(PREFIX)}
    if digest_of(weights) != spec.weights_sha256:
        raise EncoderError(f"{path}: does not hold the model's tuned encoder. {_WAY_OUT}")
    return weights


def read_tuned(path: Path, spec: EncoderSpec) -> Arrays:
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise EncoderError(f"{path}: is missing or damaged. {_WAY_OUT}") from error
    return take_weights(path, spec, arrays)
