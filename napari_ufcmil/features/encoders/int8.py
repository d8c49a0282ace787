"""Runs an encoder in 8-bit integers on the CPU, through ONNX Runtime."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

from ...base.cache import mark_used
from ...base.errors import EncoderError, UfcmilError
from ...base.file_format import Format, read_if_valid
from ...base.files import cache_dir, text_digest
from ...base.progress import Progress, no_progress
from ...base.settings import EncoderSpec, Pipeline
from ...legacy import eight_bit_weights
from .feature_maps import pooled_in_parts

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
        self.spec, self.graph = pipeline.encoder, graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        if pipeline.weight_bits == 8:
            eight_bit_weights.prevent_overflow(options)
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        (self._input,) = self._session.get_inputs()
        self.takes_pixels = self._input.type == "tensor(uint8)"

    def encode(self, patches: np.ndarray) -> np.ndarray:
        """Encode `[B, H, W, 3]` uint8 patches as `[B, D]` float16 features."""
        return np.concatenate([outputs[0] for outputs in self._run(patches)]).astype(np.float16)

    def encode_in_parts(self, patches: np.ndarray) -> np.ndarray:
        """Encode patches as `[B, k, k, D]` features. The graph must be that of `load_int8_maps`."""
        batches = ([torch.from_numpy(each) for each in stages] for stages in self._run(patches))
        return torch.cat([pooled_in_parts(stages) for stages in batches]).numpy()

    def _run(self, patches: np.ndarray) -> Iterator[list[np.ndarray]]:
        images = (normalised(self.spec, each)[None] for each in patches)
        inputs = [patches] if self.takes_pixels else images
        return (self._session.run(None, {self._input.name: each}) for each in inputs)


def resized(spec: EncoderSpec, patch: np.ndarray) -> np.ndarray:
    """Bring a `[H, W, 3]` uint8 patch to the encoder's own size, if it has one."""
    if not spec.input_px or spec.input_px == len(patch):
        return patch
    size = (spec.input_px, spec.input_px)
    return np.asarray(Image.fromarray(patch).resize(size, Image.Resampling.BILINEAR))


def normalised(spec: EncoderSpec, patch: np.ndarray) -> np.ndarray:
    """Turn a `[H, W, 3]` uint8 patch into `[3, H, W]` float32, at the encoder's own size."""
    mean, std = 255 * np.array([spec.mean, spec.std], np.float32)[..., None, None]
    image = resized(spec, patch).transpose(2, 0, 1).astype(np.float32, order="C")
    image -= mean
    image /= std
    return image


def load_int8(
    pipeline: Pipeline, weights_file: Path | None = None, progress: Progress = no_progress
) -> Int8Encoder:
    """Load an encoder at int8. It is converted once, and the graph is cached."""
    if weights_file and not pipeline.encoder.tuned:
        from .weights import locate_weights

        locate_weights(pipeline.encoder, weights_file)  # refuse a wrong file even if it is cached

    def convert() -> bytes:
        progress("Converting the encoder, once", 0, 0)
        return _convert(pipeline, weights_file)

    return _cached(pipeline, _graph_path(pipeline), convert)


def load_int8_maps(pipeline: Pipeline, weights_file: Path | None = None) -> Int8Encoder:
    """Load an encoder that has feature maps, with those maps as its outputs."""

    def convert() -> bytes:
        from .graphs.maps import with_maps_as_outputs

        stored = read_if_valid(_read_graph, _graph_path(pipeline))
        return with_maps_as_outputs(stored or _convert(pipeline, weights_file))

    return _cached(pipeline, _graph_path(pipeline, "maps"), convert)


def _side_px(pipeline: Pipeline) -> int:
    return pipeline.encoder.input_px or pipeline.tiling.patch_px


def _graph_path(pipeline: Pipeline, *variant: str) -> Path:
    identity = (*pipeline.encoder.identity, _side_px(pipeline), pipeline.weight_bits, *variant)
    return cache_dir() / "encoders" / f"{text_digest(*identity)}.int8.safetensors"


def _read_graph(path: Path) -> bytes:
    return GRAPH_FORMAT.read(path)[1]["encoder"].tobytes()


def _cached(pipeline: Pipeline, path: Path, convert: Callable[[], bytes]) -> Int8Encoder:
    mark_used(path)
    with _conversion_lock:
        with suppress(Exception):  # absent, damaged, or made for another ONNX Runtime
            return Int8Encoder(pipeline, _read_graph(path))
        graph = convert()
        with suppress(UfcmilError):  # caching the graph is optional
            GRAPH_FORMAT.write(path, {}, {"encoder": np.frombuffer(graph, np.uint8)})
        return Int8Encoder(pipeline, graph)


def _convert(pipeline: Pipeline, weights_file: Path | None) -> bytes:
    from .encoder import load_encoder  # timm and the exporter take seconds to load
    from .graphs.patterns import stain_patterns
    from .graphs.quantise import quantised_graph

    spec = pipeline.encoder
    encoder = load_encoder(spec, torch.device("cpu"), weights_file)
    patterns = stain_patterns(_side_px(pipeline))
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
