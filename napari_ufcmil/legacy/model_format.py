"""Each version of the model format, as the step that brings the version before it up to date."""

from dataclasses import asdict
from typing import Any

from ..base.container import adding
from ..features.store import (
    WITH_DETECTION,
    WITH_FAINT_TISSUE,
    WITH_IMPORTS,
    WITH_READING,
    WITH_TUNING,
)
from ..uncertainty.risk import LossCurve
from ..uncertainty.sizes import estimated_range


def _states_votes_and_sizes(card: dict[str, Any]) -> None:
    network, calibration = card["network"], card["calibration"]
    network["finest_decides"] = network["architecture"] in ("ds-mil", "hag-mil", "graph")
    # Patches that guided zoom passed over share their scores, which would spoil the estimate.
    if calibration and not calibration["sizes"] and card["zoom"] == "full":
        sizes = estimated_range(LossCurve(**calibration["flagged_area"]))
        calibration["sizes"] = sizes and asdict(sizes)


def _names_its_network(card: dict[str, Any]) -> None:
    """Released networks shared one set of settings. Each kind keeps only its own."""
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


CARD_STEPS = {
    2: adding(
        network={
            "pooling": "conjunctive",
            "activation": "elu",
            "smoothing": 0.0,
            "local_vote": "all",
            "rescaled_maps": False,
        },
        calibration={"rule": "class-conditional", "flagged_area": {}},
    ),
    3: adding(guided=None, zoom="full"),
    4: adding(network={"architecture": "ufc-mil", "position": "tnam"}, **WITH_IMPORTS),
    5: adding(**WITH_FAINT_TISSUE),
    6: adding(network={"negative": None}, calibration={"sizes": None}),
    7: _states_votes_and_sizes,
    8: adding(**WITH_DETECTION),
    9: adding(from_patches=False, credit="", distance_limit=None, **WITH_TUNING),
    10: adding(guided={"shares": []}, **WITH_READING),
    11: adding(taught=[], fitted_patients=[], calibrated_on=[]),
    12: adding(training_slides=None, calibration_slides=None, calibration={"cases": None}),
    13: _names_its_network,
}
