"""The migrations of a model card, as parsed JSON, from each released format to the next."""

from dataclasses import asdict
from typing import Any

from ..base.file_format import add_defaults
from ..uncertainty.risk import LossCurve
from .pipeline_format import FIRST_RELEASE_PIPELINE
from .size_estimate import estimated_range


def card_5_to_10(card: dict[str, Any]) -> None:
    """State which level decides, and estimate the calibration slides' sizes."""
    finest_decides = card["network"]["architecture"] in ("ds-mil", "hag-mil", "graph")
    add_defaults(
        pipeline=FIRST_RELEASE_PIPELINE,
        network={"finest_decides": finest_decides},
        calibration={"sizes": None},
        guided={"shares": []},
        from_patches=False,
        credit="",
        distance_limit=None,
    )(card)
    # Patches that guided zoom skipped share their parent's score, which would spoil the estimate.
    if (calibration := card["calibration"]) and card["zoom"] == "full":
        sizes = estimated_range(LossCurve(**calibration["flagged_area"]))
        calibration["sizes"] = sizes and asdict(sizes)


card_10_to_12 = add_defaults(
    taught=[],
    fitted_patients=[],
    calibrated_on=[],
    training_slides=None,
    calibration_slides=None,
    calibration={"cases": None},
)


def card_12_to_13(card: dict[str, Any]) -> None:
    """Tag the network's settings with its kind. In format 12, four fields together implied it."""
    network = card["network"]
    network["negative"] = card["classes"]["negative"]
    if network["architecture"] != "ufc-mil":
        network["kind"] = "blank" if network["architecture"] == "blank" else "baseline"
    elif not network["local_head"]:
        network["kind"] = "paper"
    elif network["pooling"] != "focal":
        network["kind"] = "local-head"
    else:
        members = network["heads"]
        network |= {"kind": "focal", "members": members, "hidden": network["width"] // members}
