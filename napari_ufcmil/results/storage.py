"""Reads and writes `result.safetensors`."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from ..base import limits
from ..base.file_format import Format
from ..base.settings import Precision
from ..legacy.result_format import result_6_to_13, result_13_to_14
from ..model.card import ModelCard
from ..slide.decoder import Box
from ..slide.scale import is_plausible
from ..slide.tree import is_valid_tree, tree_from_arrays, tree_to_arrays
from .fine_scores import FineScores
from .result import Exploration, ModelRecord, Result, SlideRecord, Unexplored
from .warnings import ResultWarning

RESULT_NAME = "result.safetensors"
_UNEXPLORED = ("unexplored/logits", "unexplored/encoded")
_FINE = tuple(f"fine/{name}" for name in FineScores._fields)


@dataclass(frozen=True)
class ResultHeader:
    """The fields of a `Result` that are stored as JSON."""

    slide: SlideRecord
    model: ModelRecord
    card: ModelCard
    warnings: tuple[ResultWarning, ...]
    distance: float | None = None
    first_alpha: float | None = None
    exploration: Exploration | None = None
    precision: Precision | None = None
    lost: tuple[Box, ...] = ()


RESULT_FORMAT = Format(
    "result",
    14,
    ResultHeader,
    "Run `ufcmil predict` on the slide again.",
    {(6, 13): result_6_to_13, (13, 14): result_13_to_14},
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
    if result.fine:
        arrays |= dict(zip(_FINE, result.fine, strict=True))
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
        if not is_valid_tree(tree):  # before a result lays its places out on the tree's grid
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
            fine=FineScores(*(arrays[n] for n in _FINE)) if arrays.keys() & _FINE else None,
        )
        if not _is_consistent(result):
            raise ValueError
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        raise RESULT_FORMAT.damaged(path, "its arrays are missing or do not fit") from error
    return result


def _is_consistent(result: Result) -> bool:
    """Whether a result's parts fit together. A checksum does not show who wrote a file."""
    classes, unfamiliar = len(result.card.classes.names), result.unfamiliar
    finest = (result.finest_patches,)
    return (
        (unfamiliar is None or (unfamiliar.dtype == bool and unfamiliar.shape == finest))
        and (result.fine is None or result.fine.fits(result.tree[-1].grid_shape))
        and is_plausible(result.slide.mpp)
        and all(0 < side <= limits.SLIDE_SIDE_PX for side in result.slide.size)
        and result.level_logits.shape == (len(result.tree), classes)
        and bool(np.isfinite(result.level_logits).all())
        and all(
            each.patch_logits[n].shape == (level.tissue.sum(), classes)
            and each.encoded_at(n).shape == (level.tissue.sum(),)
            for each in (result, result.before_exploration())
            for n, level in enumerate(result.tree)
        )
    )
