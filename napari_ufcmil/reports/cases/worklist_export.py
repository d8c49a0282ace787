"""Exporting a worklist as a table, and its reviews as training data."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from ...base.errors import OtherStainError, UfcmilError, short_list
from ...base.files import unused_path
from ...base.settings import Classes
from ...reviews.entry import Entry, common_classes
from ...reviews.review import Review
from ...slide.discovery import slide_id
from ...slide.slide import open_slide
from ...slide.stains.names import HAEMATOXYLIN_EOSIN
from ..geojson import write_regions
from ..tables import Row, failure_row, prediction_columns, prediction_row, write_rows

_REVIEW_COLUMNS = ("model", "review_state", "review_verdict", "review_note")
_REGION_COLUMNS = ("regions_confirmed", "regions_rejected")


def write_worklist(path: Path, entries: Sequence[Entry]) -> None:
    """Write the worklist as a table: the columns of `predictions.csv`, then the review's."""
    results = (entry.scores for entry in entries if entry.scores)
    names = dict.fromkeys(name for result in results for name in result.card.classes.names)
    *first, places, _ = prediction_columns(list(names))  # scripts count on their positions
    header = [*first, *_REVIEW_COLUMNS, *_REGION_COLUMNS, "patient_id", places, "stain"]
    rows = [
        _model_row(e) | _review_row(e.review) | {"patient_id": e.patient, "stain": _stain(e)}
        for e in entries
    ]
    write_rows(path, header, rows)


def write_training_set(parent: Path, entries: Sequence[Entry]) -> tuple[Path, list[str]]:
    """Write `labels.csv` and `annotations/` to a new folder. Returns it, and notes for the user."""
    reviewed = [entry for entry in entries if entry.review.verdict]
    ids = Counter(slide_id(entry.path.name) for entry in entries)
    reasons = {
        "unsure": [entry for entry in entries if entry.review.unsure],
        "negative, yet with lesion outlined": [c for c in reviewed if c.review.contradicts_itself],
        "given two ways": [entry for entry in reviewed if entry.review.conflicts],
        "no longer the file that was reviewed": [entry for entry in reviewed if _is_gone(entry)],
        "sharing an id": [entry for entry in reviewed if ids[slide_id(entry.path.name)] > 1],
    }
    notes = [
        f"Left out, as {reason}: {short_list([entry.name for entry in left_out])}."
        for reason, left_out in reasons.items()
        if left_out
    ]
    unusable = {entry for each in reasons.values() for entry in each}
    usable = [entry for entry in reviewed if entry not in unusable]
    if not usable:
        raise UfcmilError(" ".join(["No slide has a verdict of yours to export.", *notes]))
    folder = unused_path(parent, f"reviews-{datetime.now():%Y-%m-%d}")  # exports are never mixed
    for entry in usable:
        if entry.review.marks_lesion:
            with open_slide(entry.path) as slide:
                path = folder / "annotations" / f"{slide_id(entry.path.name)}.geojson"
                write_regions(path, slide.source.info.bounds_origin, None, entry.review)
    # An empty patient stops the training with the row's number; a made-up one would pass unseen.
    patients = ["patient_id"] if any(entry.patient for entry in usable) else []
    header = ["slide_id", *patients, "label", "mpp", "exhaustive", "stain"]
    classes = common_classes(usable)
    rows = [_label_row(entry, classes) for entry in usable]
    write_rows(folder / "labels.csv", header, rows)
    if any(row["label"] not in classes.names for row in rows):
        labels = short_list(sorted({str(row["label"]) for row in rows}))
        notes.append(f"The verdicts were given under different class names. Check them: {labels}.")
    if lacking := sum(not entry.patient for entry in usable):
        notes.append(f"Before training, fill in patient_id in labels.csv ({lacking} missing).")
    return folder, [f"Exported {len(usable)} of {len(entries)} slides to {folder}.", *notes]


def _model_row(entry: Entry) -> Row:
    if entry.scores:
        return prediction_row(entry.name, entry.scores)
    if entry.is_set_aside or (entry.stored and entry.stain):
        return {"slide_id": entry.name, "status": OtherStainError.status}
    if entry.error:
        return failure_row(entry.name, entry.error)
    return {"slide_id": entry.name, "status": "not_analysed"}


def _review_row(review: Review) -> Row:
    return {
        "review_state": review.state,
        "review_verdict": review.answer,
        "review_note": review.note,
        "regions_confirmed": review.regions_confirmed,
        "regions_rejected": review.regions_rejected,
    }


def _label_row(entry: Entry, classes: Classes) -> Row:
    return {
        "slide_id": entry.path.name,
        "patient_id": entry.patient,
        "label": entry.review.verdict_among(classes),
        # In full: features are stored by scale.
        "mpp": str(entry.mpp or ""),
        "exhaustive": "yes" if entry.review.exhaustive else "no",
        "stain": _stain(entry),
    }


def _stain(entry: Entry) -> str:
    return entry.stain or HAEMATOXYLIN_EOSIN


def _is_gone(entry: Entry) -> bool:
    return not entry.path.exists() or bool(
        entry.review_log and entry.review_log.slide_was_replaced()
    )
