"""A result as a file, and the migrations of that file."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..base import limits
from ..base.container import Format, Migration, adding
from ..base.settings import Precision
from ..legacy.model_format import CARD_STEPS
from ..model.card import ModelCard
from ..slide.scale import is_plausible
from ..slide.source import Box
from ..slide.tree import is_sound, tree_from_arrays, tree_to_arrays
from . import exploring
from .reasons import Reason
from .result import Exploration, ModelRecord, Result, SlideRecord, Unexplored

RESULT_NAME = "result.safetensors"
_UNEXPLORED = ("unexplored/logits", "unexplored/encoded")


@dataclass(frozen=True)
class ResultHeader:
    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    warnings: tuple[str, ...]
    distance: float | None = None
    first_alpha: float | None = None
    exploration: Exploration | None = None
    precision: Precision | None = None
    lost: tuple[Box, ...] = ()
    reasons: tuple[Reason, ...] = ()


def _with_card(version: int, **added: Any) -> Migration:
    """A result's step to the version that holds a model card of this version."""

    def migrate(content: dict[str, Any]) -> None:
        CARD_STEPS[version](content["card"])
        adding(**added)(content)

    return migrate


def _states_reasons(content: dict[str, Any]) -> None:
    """Released results held their reasons against a negative verdict only as warnings."""
    CARD_STEPS[13](content["card"])
    phrases = {
        "images is assessed": Reason.UNREAD_IMAGES,
        "that is not blank was not assessed": Reason.UNASSESSED,
        "Whether any tissue was not assessed is unknown": Reason.UNASSESSED,
        "precision and runs here at": Reason.OTHER_PIPELINE,
        "on another tool's features": Reason.OTHER_PIPELINE,
        "and these features have none": Reason.OTHER_PIPELINE,
        "If these are two encoders": Reason.OTHER_PIPELINE,
        "on this very slide": Reason.KNOWN_SLIDE,
    }
    said = " ".join(content["warnings"])
    content["reasons"] = sorted({each.value for text, each in phrases.items() if text in said})


_STEPS = {
    2: _with_card(2, distance=None),
    3: adding(first_alpha=None),
    4: _with_card(3, exploration=None, precision=None),
    5: _with_card(4),
    6: _with_card(5, lost=[]),
    7: _with_card(6),
    8: _with_card(7),
    9: _with_card(8, slide={"correction": ""}),
    10: _with_card(9),
    11: _with_card(10),
    12: _with_card(11),
    13: _with_card(12),
    14: _states_reasons,
}
RESULT_FORMAT = Format(
    "result",
    14,
    ResultHeader,
    "Run `ufcmil predict` on the slide again.",
    _STEPS,
    limits.RESULT_BYTES,
)


def write_result(folder: Path, result: Result) -> None:
    arrays = tree_to_arrays(result.tree) | {"level_logits": result.level_logits}
    arrays |= {f"{level}/logits": logits for level, logits in enumerate(result.patch_logits)}
    arrays |= {f"{level}/encoded": mask for level, mask in enumerate(result.encoded)}
    if result.unfamiliar is not None:
        arrays["unfamiliar"] = result.unfamiliar
    if result.unexplored:
        arrays |= dict(zip(_UNEXPLORED, result.unexplored, strict=True))
    header = ResultHeader(*(getattr(result, each.name) for each in fields(ResultHeader)))
    card = replace(result.card, fitted_on=(), fitted_patients=(), calibrated_on=(), guided=None)
    header = replace(header, card=card)
    RESULT_FORMAT.write(folder / RESULT_NAME, header, arrays)


def is_result_folder(path: Path) -> bool:
    return (path / RESULT_NAME).is_file()


def load_result(folder: Path) -> Result:
    path = folder / RESULT_NAME
    header, arrays = RESULT_FORMAT.read(path)
    levels = header.card.network.levels
    try:
        tree = tree_from_arrays(arrays, levels)
        if not is_sound(tree):  # before a result lays its places out on the tree's grid
            raise ValueError
        logits = tuple(arrays[f"{level}/logits"] for level in range(levels))
        level_logits = arrays["level_logits"]
        encoded = tuple(arrays[f"{n}/encoded"] for n in range(levels) if "0/encoded" in arrays)
        unexplored = Unexplored(*(arrays[n] for n in _UNEXPLORED)) if header.exploration else None
        result = Result(
            **vars(header),
            tree=tree,
            level_logits=level_logits,
            patch_logits=logits,
            encoded=encoded,
            unexplored=unexplored,
            unfamiliar=arrays.get("unfamiliar"),
        )
        if not _is_consistent(result):
            raise ValueError
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        raise RESULT_FORMAT.damaged(path, "its arrays are missing or do not fit") from error
    return result


def _is_consistent(result: Result) -> bool:
    """Whether a result's parts fit together. A checksum does not show who wrote a file."""
    classes, ruled = len(result.card.classes.names), exploring.as_ruled(result)
    unfamiliar = result.unfamiliar
    return (
        (
            unfamiliar is None
            or (unfamiliar.dtype, unfamiliar.shape) == (bool, (result.finest_patches,))
        )
        and is_plausible(result.slide.mpp)
        and all(0 < side <= limits.SLIDE_SIDE_PX for side in result.slide.size)
        and result.level_logits.shape == (len(result.tree), classes)
        and bool(np.isfinite(result.level_logits).all())
        and all(
            each.patch_logits[n].shape == (level.tissue.sum(), classes)
            and each.encoded_at(n).shape == (level.tissue.sum(),)
            for each in (result, ruled)
            for n, level in enumerate(result.tree)
        )
    )
