"""The migrations of a result's header, as parsed JSON, from each released format to the next."""

from typing import Any

from .model_format import card_5_to_10, card_10_to_12, card_12_to_13

# A phrase of each released warning that rules out a negative verdict, and its `WarningKind`.
_KINDS = {
    "images is assessed": "unread images",
    "that is not blank was not assessed": "unassessed area",
    "Whether any tissue was not assessed is unknown": "no overview",
    "precision and runs here at": "precision unavailable",
    "on another tool's features": "calibrated on imports",
    "and these features have none": "no coordinates",
    "If these are two encoders": "other encoder",
    "thresholds were set on this very slide": "calibration slide",
    "on this very slide": "training slide",
}


def result_6_to_13(result: dict[str, Any]) -> None:
    card_5_to_10(result["card"])
    card_10_to_12(result["card"])
    result["slide"]["correction"] = ""


def result_13_to_14(result: dict[str, Any]) -> None:
    """Give each warning a kind. Format 13 stored only its sentence, which is kept."""
    card_12_to_13(result["card"])
    result["warnings"] = [{"kind": _kind_of(text), "text": text} for text in result["warnings"]]


def _kind_of(sentence: str) -> str:
    return next((kind for phrase, kind in _KINDS.items() if phrase in sentence), "other")
