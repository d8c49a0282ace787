"""From patches to features: encoders, bags and the feature store."""

import os

# ONNX Runtime reads this as it is imported, which any module of this package may do.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
