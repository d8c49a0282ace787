"""Int8 encoders with 8-bit weights, on which the first release's models were calibrated.

On x86 processors without VNNI, ONNX Runtime adds products of 8-bit numbers in 16 bits, and they
overflow. New models avoid this with 7-bit weights.
"""

from typing import Any

import numpy as np

LARGEST_WEIGHT = 127

_MATRIX_PRODUCT = (
    '<ir_version: 8, opset_import: ["": 13]>'
    "product (uint8[8, 8] a, int8[8, 8] b) => (int32[8, 8] c) { c = MatMulInteger(a, b) }"
)


def prevent_overflow(options: Any) -> None:
    """Set ONNX Runtime's `SessionOptions` to slower, exact sums if this processor needs them."""
    if _sums_overflow():
        options.add_session_config_entry("session.x64quantprecision", "1")


def _sums_overflow() -> bool:
    import onnxruntime  # only now, since features/ must first turn its telemetry off
    from onnx.parser import parse_model

    graph = parse_model(_MATRIX_PRODUCT).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    pixels, weights = np.full((8, 8), 255, np.uint8), np.full((8, 8), LARGEST_WEIGHT, np.int8)
    (product,) = session.run(None, {"a": pixels, "b": weights})
    return bool((product != 8 * 255 * LARGEST_WEIGHT).any())
