"""The migrations of a result's header, as parsed JSON, which `results/storage.py` registers."""

import re
from typing import Any

from .model_format import card_5_to_10, card_10_to_12, card_12_to_13

# A phrase of each legacy warning that rules out a negative verdict, and its `WarningKind`.
_KINDS = {
    "images is assessed": "unread images",
    "that is not blank was not assessed": "unassessed area",
    "Whether any tissue was not assessed is unknown": "no overview",
    "on another tool's features": "calibrated on imports",
    "and these features have none": "no coordinates",
    "If these are two encoders": "other encoder",
    "thresholds were set on this very slide": "calibration slide",
    "on this very slide": "training slide",
}
# This sentence ends in a command, so it becomes data and is worded anew for each audience.
_PRECISION = re.compile(r"calibrated at (\w+) precision and runs here at (\w+)")


def result_6_to_13(result: dict[str, Any]) -> None:
    card_5_to_10(result["card"])
    card_10_to_12(result["card"])
    result["slide"]["correction"] = ""


def result_13_to_14(result: dict[str, Any]) -> None:
    """Give each warning a kind. Format 13 stored only its sentence."""
    card_12_to_13(result["card"])
    result["warnings"] = [_as_warning(sentence) for sentence in result["warnings"]]


def _as_warning(sentence: str) -> dict[str, Any]:
    if precisions := _PRECISION.search(sentence):
        cause = "overridden" if "Leave out --precision" in sentence else "unavailable"
        return {"kind": f"precision {cause}", "values": precisions.groups()}
    kind = next((kind for phrase, kind in _KINDS.items() if phrase in sentence), "other")
    return {"kind": kind, "text": sentence}
