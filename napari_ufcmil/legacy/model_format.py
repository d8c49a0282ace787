"""The migrations of a model card, as parsed JSON, from each release's format to the next.

`model/card.py` registers them in `MODEL_FORMAT`. A result holds its model's card, and so
`result_format.py` applies them too.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..base.file_format import add_defaults
from ..uncertainty.risk import MAX_STEPS, LossCurve
from ..uncertainty.sizes import SizeRange
from .pipeline_format import FIRST_RELEASE_PIPELINE

# An estimate is widened by this factor wherever the curve leaves a bound open.
_SLACK = 4
_ROUNDING = 1e-9
# Steps this large come from patches whose scores tie, and say nothing of their number.
_TIED_STEP = 0.25
# The encoder of the included model of format 10.
_INCLUDED_SHA256 = "8d3ccb67b814f78b2ac112b1e7175386a64dab1e788e51704acc9b0100e82465"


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
    """Say whether the model is of lymph nodes in H&E, and tag the network's settings with its kind.

    In format 12, four fields together implied the kind.
    """
    # Calibrating and teaching kept `from_patches`. A model that took only the encoder lacks it.
    has_included_encoder = card["pipeline"]["encoder"]["weights_sha256"] == _INCLUDED_SHA256
    card["lymph_nodes"] = card["h_and_e"] = has_included_encoder and card["from_patches"]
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


def estimated_range(flagged_area: LossCurve) -> SizeRange | None:
    """Estimate the calibration slides' sizes from the negative ones' curve of flagged area.

    Each patch adds 1 / (its slide's patches × its patient's slides) to that curve. A short curve
    shows these steps. A long one was thinned to the last loss before each of 1,000 marks, and
    falls short of each mark by a random part of one step.
    """
    if len(flagged_area.losses) < 2:
        return None
    losses, spacing = np.array(flagged_area.losses), flagged_area.patients / MAX_STEPS
    steps = np.diff(losses, append=flagged_area.patients)
    steps, short = steps[steps > _ROUNDING], -losses % spacing
    short = short[(short > _ROUNDING) & (short < spacing - _ROUNDING)]
    if not steps.size or steps.min() > _TIED_STEP:
        return None
    smallest, largest = steps.min(), steps.max()
    if len(short) > MAX_STEPS / 4 and (typical := 4 * np.quantile(short, 0.25)) < 0.7 * spacing:
        smallest, largest = min(smallest, typical / _SLACK), short.max()
    most = max(1, round(1 / smallest))
    return SizeRange(min(most, max(1, round(1 / largest / _SLACK))), most, estimated=True)
