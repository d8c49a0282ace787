"""The model that comes with the package, which a user selects by name."""

import os
from pathlib import Path

LYMPH_NODE = "lymph-node"


def model_path(given: Path) -> Path:
    """The file of a model that was given by path or by name. A file of that name comes first."""
    if str(given) == LYMPH_NODE and not os.path.isfile(given):  # noqa: PTH113 (never raises)
        return Path(__file__).with_name(f"{LYMPH_NODE}.ufcmil")
    return given
