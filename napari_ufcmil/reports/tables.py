"""Writes `predictions.csv` for slides, and `patches.csv` for a slide's patches."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, count, repeat
from pathlib import Path

import numpy as np

from ..base.errors import SlideError
from ..base.files import locked
from ..base.settings import Classes
from ..results import ruling
from ..results.result import Result, SlideScores
from ..tables.csv_file import unescape_formula, write_csv
from ..uncertainty.conformal import PatchRule
from .wording.warnings import all_warnings, why_review

Row = dict[str, object]

PREDICTIONS_NAME = "predictions.csv"


def prediction_row(slide_id: str, result: SlideScores) -> Row:
    classes, probabilities = result.card.classes, result.probabilities.tolist()
    unfamiliar, likeliest = ruling.unfamiliar(result), result.prediction
    notes = all_warnings(result)
    if ruling.is_withheld(result):
        notes.insert(0, why_review(ruling.reasons_against_negative(result)))
    return {
        "slide_id": slide_id,
        "status": "ok",
        "prediction": "" if likeliest is None else classes.names[likeliest],
        "confidence": "" if likeliest is None else probabilities[likeliest],
        **dict(zip(_probability_columns(classes.names), probabilities, strict=True)),
        "prediction_set": _joined(classes, ruling.prediction_set(result)),
        "verdict": ruling.verdict_name(result),
        "unfamiliar": "not checked" if unfamiliar is None else unfamiliar,
        "patches_encoded": result.patches_encoded,
        "alpha": result.calibration.alpha if result.calibration else "",
        "note": " ".join(notes),
        "rule": result.calibration.rule if result.calibration else "",
        "places": result.evidence.places if result.evidence else "",
        "model": result.model.label,
    }


def failure_row(slide_id: str, error: SlideError) -> Row:
    return {"slide_id": slide_id, "status": error.status, "note": str(error)}


def write_predictions(
    path: Path, classes: Classes, rows: Sequence[Row], order: Sequence[str] = ()
) -> list[Row]:
    """Put rows into a table, and return those that it keeps of slides that are not in `order`.

    Those come first, as they were. A file that is no longer such a table is renamed, not replaced.
    """
    with locked(path):
        try:
            header, table = _read_predictions(path)
        except FileNotFoundError:
            header, table = [], {}
        except (ValueError, csv.Error):
            header, table = [], {}
            names = (path.with_suffix(f".earlier-{n}.csv") for n in count(1))
            path.rename(next(name for name in names if not name.exists()))
        table |= {str(row["slide_id"]): row for row in rows}
        place = {name: n for n, name in enumerate(order)}
        merged = [table[name] for name in sorted(table, key=lambda name: place.get(name, -1))]
        own = prediction_columns(classes.names)
        others = [name for name in header if name not in own and any(r.get(name) for r in merged)]
        write_rows(path, own + others, merged)
    return [row for name, row in table.items() if name not in place]


def update_prediction(path: Path, slide_id: str, result: Result) -> None:
    """Rewrite one slide's row. A table that was edited or is absent is left alone."""
    if not path.is_file():
        return
    with locked(path), suppress(OSError, ValueError, csv.Error):
        header, table = _read_predictions(path)
        own = prediction_columns(result.card.classes.names)
        others = [name for name in header if name.startswith("p_") and name not in own]
        # A table that an earlier release wrote ends with the column `rule`.
        legacy = own[: own.index("rule") + 1]
        ours = [name for name in header if name not in others] in (own, legacy)
        if ours and table.get(slide_id, {}).get("status") == "ok":
            table[slide_id] = prediction_row(slide_id, result)
            write_rows(path, own + others, list(table.values()))


def slides_not_scored(path: Path) -> dict[str, object]:
    """Return the status of each id whose last analysis gave no result. An edited table has none."""
    with suppress(OSError, ValueError, csv.Error):
        rows = _read_predictions(path)[1]
        return {name: row["status"] for name, row in rows.items() if row["status"] != "ok"}
    return {}


def _read_predictions(path: Path) -> tuple[list[str], dict[str, Row]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *lines = csv.reader(file)
    rows: list[Row] = [
        dict(zip(header, map(unescape_formula, line), strict=True)) for line in lines
    ]
    table = {str(row.get("slide_id")): row for row in rows}
    if header[:2] != ["slide_id", "status"] or len(table) < len(rows):
        raise ValueError("not a table of predictions")
    return header, table


def prediction_columns(class_names: Sequence[str]) -> list[str]:
    return [
        *("slide_id", "status", "prediction", "confidence", *_probability_columns(class_names)),
        *("prediction_set", "verdict", "unfamiliar", "patches_encoded", "alpha", "note"),
        *("rule", "places", "model"),
    ]


def write_rows(path: Path, header: Sequence[str], rows: Sequence[Row]) -> None:
    """Write a table in which a row's missing columns are empty."""
    write_csv(path, header, ([row.get(column, "") for column in header] for row in rows))


def write_patches(path: Path, result: Result) -> None:
    """Write a row for each tissue patch of each level."""
    header = [
        *("level", "mpp", "x", "y", "size", *_probability_columns(result.card.classes.names)),
        *("entropy", "prediction_set", "flagged", "cannot_rule_out", "encoded"),
        *("transfer_set_no_guarantee", "flagged_area", "look_here", "explored_by_hand"),
        "unfamiliar",
    ]
    levels = (_patch_columns(result, index) for index in range(len(result.tree)))
    rows = (
        zip(*(level.get(name, repeat("")) for name in header), strict=False) for level in levels
    )
    write_csv(path, header, chain.from_iterable(rows))


def _patch_columns(result: Result, index: int) -> dict[str, Iterable[object]]:
    """Return the columns of `patches.csv` that one level has values for."""
    level, classes = result.tree[index], result.card.classes
    probabilities = result.patch_probabilities(index).T
    arrays = dict(zip(_probability_columns(classes.names), probabilities, strict=True))
    arrays |= {"entropy": result.patch_entropy(index), "encoded": result.encoded_at(index)}
    columns: dict[str, Iterable[object]] = {"level": repeat(index), "mpp": repeat(level.mpp or "")}
    if level.placed:
        arrays["x"], arrays["y"] = level.boxes()[level.tissue, :2].T
        columns["size"] = repeat(level.side_base_px)
    if index == len(result.tree) - 1:
        arrays["explored_by_hand"] = result.explored_patches()
        arrays |= {r: marks for r in PatchRule if (marks := ruling.marks(result, r)) is not None}
        if result.unfamiliar is not None:
            arrays["unfamiliar"] = result.unfamiliar
        if PatchRule.FLAGGED in arrays:
            is_negative = np.arange(len(classes.names)) == classes.negative
            flagged, possible = arrays[PatchRule.FLAGGED], arrays[PatchRule.CANNOT_RULE_OUT]
            sets = np.where(is_negative, ~flagged[:, None], possible[:, None])
            columns["prediction_set"] = (_joined(classes, each) for each in sets)
        if (transferred := ruling.transferred_sets(result)) is not None:
            columns["transfer_set_no_guarantee"] = (_joined(classes, each) for each in transferred)
    return columns | {name: array.tolist() for name, array in arrays.items()}


def _probability_columns(class_names: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in class_names]


def _joined(classes: Classes, members: Sequence[bool] | np.ndarray) -> str:
    return ";".join(name for name, member in zip(classes.names, members, strict=True) if member)
