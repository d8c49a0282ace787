"""An encoder in 8-bit integers on the CPU, through ONNX Runtime."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from PIL import Image

from ...base.cache import mark_used
from ...base.container import Format
from ...base.errors import EncoderError, UfcmilError
from ...base.files import cache_dir, text_digest
from ...base.progress import Progress, silent
from ...base.settings import EncoderSpec, Pipeline

_LEAST_COSINE = 0.95
_CHECKED_PATTERNS = 4
_ON_THE_CPU = ["CPUExecutionProvider"]
_WAY_OUT = "Use --precision fp32."

_building = threading.Lock()  # torch's exporter keeps global state

onnxruntime.disable_telemetry_events()  # Windows has a channel that the variable does not close


@dataclass(frozen=True)
class GraphHeader:
    """The header of a converted encoder. It is empty: the file's name says whose graph it is."""


GRAPH_FORMAT = Format("int8 encoder", 1, GraphHeader, "Delete it.")


class Graphs(NamedTuple):
    """An encoder's graph, and the probe for overflow, which would be slow to build each time."""

    encoder: bytes
    probe: bytes


class Int8Encoder:
    """An int8 encoder. It runs on the calling thread, so call it from one for each core.

    A feature never depends on the rest of its batch.
    """

    def __init__(self, pipeline: Pipeline, graphs: Graphs) -> None:
        self._spec = pipeline.encoder
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # The cure is slow, even where it is not needed.
        if pipeline.weight_bits == 8 and not sums_are_exact(graphs.probe):
            options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = onnxruntime.InferenceSession(graphs.encoder, options, _ON_THE_CPU)
        (self._input,) = self._session.get_inputs()

    def encode(self, patches: np.ndarray) -> np.ndarray:
        """Encode `[B, H, W, 3]` uint8 patches as `[B, D]` float16 features."""
        takes_pixels = self._input.type == "tensor(uint8)"
        inputs = [patches] if takes_pixels else (normalised(self._spec, p)[None] for p in patches)
        features = [self._session.run(None, {self._input.name: each})[0] for each in inputs]
        return np.concatenate(features).astype(np.float16)


def sums_are_exact(probe: bytes) -> bool:
    """Whether large products add up right, which they do not on x86 processors without VNNI."""
    session = onnxruntime.InferenceSession(probe, None, _ON_THE_CPU)
    largest = {"a": np.full((8, 8), 255, np.uint8), "b": np.full((8, 8), 127, np.int8)}
    return bool((session.run(None, largest)[0] == 8 * 255 * 127).all())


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
    pipeline: Pipeline, weights_file: Path | None = None, progress: Progress = silent
) -> Int8Encoder:
    """Load an encoder at int8. It is converted once, and kept in the cache."""
    spec, bits = pipeline.encoder, pipeline.weight_bits
    side_px = spec.input_px or pipeline.tiling.patch_px
    name = text_digest(*spec.identity, side_px, *[bits] * (bits != 8))
    path = cache_dir() / "encoders" / f"{name}.int8.safetensors"
    if weights_file and not spec.tuned:
        from .weights import locate_weights

        locate_weights(spec, weights_file)  # a wrong file is an error, needed or not
    mark_used(path)
    with _building:
        with suppress(Exception):  # absent, damaged, or made for another ONNX Runtime
            arrays = GRAPH_FORMAT.read(path)[1]
            return Int8Encoder(pipeline, Graphs(*(arrays[n].tobytes() for n in Graphs._fields)))
        progress("Converting the encoder, once", 0, 0)
        graphs = _convert(pipeline, side_px, weights_file)
        arrays = {name: np.frombuffer(graph, np.uint8) for name, graph in graphs._asdict().items()}
        with suppress(UfcmilError):  # without a cache it is only slower
            GRAPH_FORMAT.write(path, GraphHeader(), arrays)
        return Int8Encoder(pipeline, graphs)


def _convert(pipeline: Pipeline, side_px: int, weights_file: Path | None) -> Graphs:
    import torch  # it takes seconds to load, as do timm and the exporter

    from .encoder import load_encoder
    from .quantise import product_graph, quantised_graph, stain_patterns

    spec = pipeline.encoder
    encoder = load_encoder(spec, torch.device("cpu"), weights_file)
    patterns = stain_patterns(side_px)
    exact = encoder.encode(patterns[:_CHECKED_PATTERNS], "fp32").astype(np.float64)
    try:
        images = np.stack([normalised(spec, each) for each in patterns])
        graphs = Graphs(quantised_graph(encoder, images, pipeline.weight_bits), product_graph())
        rough = (
            Int8Encoder(pipeline, graphs).encode(patterns[:_CHECKED_PATTERNS]).astype(np.float64)
        )
    except Exception as error:  # three libraries, each with exceptions of its own
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise EncoderError(
            f"The encoder {spec.name} cannot be converted to int8 ({cause}). {_WAY_OUT}"
        ) from error
    cosine = np.vdot(exact, rough) / (np.linalg.norm(exact) * np.linalg.norm(rough))
    if not cosine >= _LEAST_COSINE:
        raise EncoderError(
            f"The encoder {spec.name} loses too much at int8: the cosine between its features and "
            f"the exact ones is {cosine:.2f}. {_WAY_OUT}"
        )
    return graphs
