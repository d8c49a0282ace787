"""Runs an encoder in 8-bit integers on the CPU, through ONNX Runtime."""

import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from ...base.cache import mark_used
from ...base.errors import EncoderError, UfcmilError
from ...base.file_format import Format
from ...base.files import cache_dir, text_digest
from ...base.progress import Progress, no_progress
from ...base.settings import EncoderSpec, Pipeline
from ...legacy import eight_bit_weights

_MIN_COSINE = 0.95
_CHECKED_PATTERNS = 4
_USE_FP32 = "Use --precision fp32."

_conversion_lock = threading.Lock()  # torch's exporter keeps global state

onnxruntime.disable_telemetry_events()  # on Windows, ORT_DISABLE_TELEMETRY is not enough


# The header is empty, since the file's name identifies the graph.
GRAPH_FORMAT = Format("int8 encoder", 1, dict, "Delete it.")


class Int8Encoder:
    """An int8 encoder. It runs on the calling thread, so use one thread for each core.

    A patch's features never depend on the other patches in its batch.
    """

    def __init__(self, pipeline: Pipeline, graph: bytes) -> None:
        self._spec = pipeline.encoder
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        if pipeline.weight_bits == 8:
            eight_bit_weights.prevent_overflow(options)
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        (self._input,) = self._session.get_inputs()

    def encode(self, patches: np.ndarray) -> np.ndarray:
        """Encode `[B, H, W, 3]` uint8 patches as `[B, D]` float16 features."""
        takes_pixels = self._input.type == "tensor(uint8)"
        inputs = [patches] if takes_pixels else (normalised(self._spec, p)[None] for p in patches)
        features = [self._session.run(None, {self._input.name: each})[0] for each in inputs]
        return np.concatenate(features).astype(np.float16)


def normalised(spec: EncoderSpec, patch: np.ndarray) -> np.ndarray:
    """Turn a `[H, W, 3]` uint8 patch into `[3, H, W]` float32, at the encoder's own size."""
    if spec.input_px and spec.input_px != len(patch):
        size = (spec.input_px, spec.input_px)
        patch = np.asarray(Image.fromarray(patch).resize(size, Image.Resampling.BILINEAR))
    mean, std = 255 * np.array([spec.mean, spec.std], np.float32)[..., None, None]
    image = patch.transpose(2, 0, 1).astype(np.float32, order="C")
    image -= mean
    image /= std
    return image


def load_int8(
    pipeline: Pipeline, weights_file: Path | None = None, progress: Progress = no_progress
) -> Int8Encoder:
    """Load an encoder at int8. It is converted once, and the graph is cached."""
    spec = pipeline.encoder
    side_px = spec.input_px or pipeline.tiling.patch_px
    name = text_digest(*spec.identity, side_px, pipeline.weight_bits)
    path = cache_dir() / "encoders" / f"{name}.int8.safetensors"
    if weights_file and not spec.tuned:
        from .weights import locate_weights

        locate_weights(spec, weights_file)  # refuse a wrong file even if the graph is cached
    mark_used(path)
    with _conversion_lock:
        with suppress(Exception):  # absent, damaged, or made for another ONNX Runtime
            _, arrays = GRAPH_FORMAT.read(path)
            return Int8Encoder(pipeline, arrays["encoder"].tobytes())
        progress("Converting the encoder, once", 0, 0)
        graph = _convert(pipeline, side_px, weights_file)
        with suppress(UfcmilError):  # caching the graph is optional
            GRAPH_FORMAT.write(path, {}, {"encoder": np.frombuffer(graph, np.uint8)})
        return Int8Encoder(pipeline, graph)


def _convert(pipeline: Pipeline, side_px: int, weights_file: Path | None) -> bytes:
    import torch  # it takes seconds to load, as do timm and the exporter

    from .encoder import load_encoder
    from .quantise import quantised_graph, stain_patterns

    spec = pipeline.encoder
    encoder = load_encoder(spec, torch.device("cpu"), weights_file)
    patterns = stain_patterns(side_px)
    samples = patterns[:_CHECKED_PATTERNS]
    exact = encoder.encode(samples, "fp32").astype(np.float64)
    try:
        images = np.stack([normalised(spec, each) for each in patterns])
        graph = quantised_graph(encoder, images, pipeline.weight_bits)
        approximate = Int8Encoder(pipeline, graph).encode(samples).astype(np.float64)
    except Exception as error:  # three libraries, each with exceptions of its own
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise EncoderError(
            f"The encoder {spec.name} cannot be converted to int8 ({cause}). {_USE_FP32}"
        ) from error
    cosine = np.vdot(exact, approximate) / (np.linalg.norm(exact) * np.linalg.norm(approximate))
    if not cosine >= _MIN_COSINE:
        raise EncoderError(
            f"The encoder {spec.name} loses too much at int8: the cosine between its features and "
            f"the exact ones is {cosine:.2f}. {_USE_FP32}"
        )
    return graph
