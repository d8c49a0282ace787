"""Reads a tuned encoder's weights, which are stored among the arrays of another file."""

from pathlib import Path

import safetensors

from ...base.errors import EncoderError
from ...base.file_format import Arrays, checksum
from ...base.settings import EncoderSpec

TUNED_PREFIX = "encoder."
_ADVICE = "Copy the model again, or run `ufcmil-train run --tune` again."


def tuned_weights_sha256(weights: Arrays) -> str:
    """Return the checksum that a tuned encoder's `weights_sha256` holds."""
    return checksum(None, weights)


def pop_tuned_weights(path: Path, spec: EncoderSpec, arrays: Arrays) -> Arrays:
    """Remove the encoder's arrays from `arrays`, verify their checksum, and return them."""
    weights = {name: arrays.pop(name) for name in list(arrays) if name.startswith(TUNED_PREFIX)}
    if tuned_weights_sha256(weights) != spec.weights_sha256:
        raise EncoderError(f"{path}: does not hold the model's tuned encoder. {_ADVICE}")
    return weights


def read_tuned_weights(path: Path, spec: EncoderSpec) -> Arrays:
    """Read and verify the encoder's arrays from a model file or a run's encoder file."""
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise EncoderError(f"{path}: is missing or damaged. {_ADVICE}") from error
    return pop_tuned_weights(path, spec, arrays)
