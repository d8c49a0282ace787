"""Derives a cohort's classes from its labels, and chooses the negative class."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError, short_list
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.tables.spelling import alphanumeric, warn_merged_spellings

from .rows import LabelRow

_log = logging.getLogger("ufcmil")

# Not "negative" or "0": an ER-negative slide is full of tumour.
NO_LESION = {"normal", "benign", "healthy", "notumor", "notumour", "nontumor", "nontumour"}


def classes_of(path: Path, rows: list[LabelRow], negative: str | None) -> Classes:
    """Return a table's classes: the negative one first, then the others alphabetically.

    `negative` is a class name, "none", or None to infer it from the names.
    """
    if len(labels := {row.label for row in rows}) < 2:
        raise UfcmilError(f"{path}: every slide is labelled “{labels.pop()}”. Add a second class.")
    return classes_named(path, labels, negative)


def classes_named(path: Path, labels: Iterable[str], negative: str | None) -> Classes:
    """Order these labels as `classes_of` does. `path` is named in messages."""
    names = sorted(labels, key=str.casefold)
    if negative is None:
        matches = [name for name in names if alphanumeric(name) in NO_LESION]
    else:
        matches = [name for name in names if name.casefold() == negative.casefold()]
        if not matches and negative.casefold() != "none":
            raise UfcmilError(
                f"{path}: has no class “{negative}”. Give --negative one of {short_list(names)}."
            )
    if len(matches) != 1:
        _log.info(
            "No class is taken as negative (free of lesion), so no patches will be flagged. "
            "If there is one, name it with --negative."
        )
        return Classes(tuple(names))
    _log.info(f"“{matches[0]}” is taken as the negative class: slides that hold no lesion.")
    names.remove(matches[0])
    return Classes((matches[0], *names), negative=0)


def with_model_classes(path: Path, rows: list[LabelRow], classes: Classes) -> list[LabelRow]:
    """Respell the rows' labels as an existing model's classes, and refuse unknown ones."""
    names = {normalise_name(name): name for name in classes.names}
    for row in rows:
        if normalise_name(row.label) not in names:
            raise UfcmilError(
                f"{row.table or path}, row {row.number}: the model has no class “{row.label}”. "
                f"Use its own names: {short_list(classes.names)}."
            )
    taken_as = {row.label: names[normalise_name(row.label)] for row in rows}
    warn_merged_spellings(path, "label", taken_as)
    return [replace(row, label=taken_as[row.label]) for row in rows]
