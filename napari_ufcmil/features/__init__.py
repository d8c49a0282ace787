"""Turns slides, or other tools' feature files, into bags, and stores the bags."""

import os

# ONNX Runtime reads this as it is imported, which any module of this package may do.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
