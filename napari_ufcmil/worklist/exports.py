"""A worklist as a table, and its reviews as training data."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path

from ..errors import UfcmilError, some_of
from ..export.geojson import write_decisions
from ..export.tables import Row, failure_row, prediction_columns, prediction_row, write_rows
from ..review import Review
from ..slide.formats import slide_id
from ..slide.slide import open_slide
from ..summary import describe_model
from .case import Case

_REVIEW_COLUMNS = ("model", "review_state", "review_verdict", "review_note")
_REGION_COLUMNS = ("regions_confirmed", "regions_rejected")


def write_worklist(path: Path, cases: Sequence[Case]) -> None:
    """The columns of `predictions.csv`, then the review's."""
    results = (case.result for case in cases if case.result)
    names = dict.fromkeys(name for result in results for name in result.card.classes.names)
    header = [*prediction_columns(list(names)), *_REVIEW_COLUMNS, *_REGION_COLUMNS]
    write_rows(path, header, [_model_row(case) | _review_row(case.review) for case in cases])


def write_training_set(parent: Path, cases: Sequence[Case]) -> tuple[Path, list[str]]:
    """A new folder with `labels.csv` and `annotations/`; and what the user should know of it."""
    reviewed = [case for case in cases if case.review.verdict]
    ids = Counter(slide_id(case.path.name) for case in reviewed)
    reasons = {
        "unsure": [case for case in cases if case.review.unsure],
        "negative, yet with a confirmed region": [c for c in reviewed if _contradicts(c.review)],
        "no longer the file that was reviewed": [case for case in reviewed if _is_gone(case)],
        "sharing an id": [case for case in reviewed if ids[slide_id(case.path.name)] > 1],
    }
    notes = [
        f"Left out, as {reason}: {some_of([case.name for case in left_out])}."
        for reason, left_out in reasons.items()
        if left_out
    ]
    usable = [case for case in reviewed if not any(case in each for each in reasons.values())]
    if not usable:
        raise UfcmilError(" ".join(["No slide has a verdict of yours to export.", *notes]))
    folder = _new_folder(parent)
    for case in usable:
        if any(case.review.regions.values()):
            with open_slide(case.path) as slide:
                path = folder / "annotations" / f"{slide_id(case.path.name)}.geojson"
                write_decisions(path, case.review, slide.source.info.bounds_origin)
    # An empty patient stops the training with the row's number; a made-up one would pass unseen.
    patients = ["patient_id"] if any(case.review.patient.strip() for case in usable) else []
    header = ["slide_id", *patients, "label", "mpp", "exhaustive"]
    write_rows(folder / "labels.csv", header, [_label_row(case) for case in usable])
    if len({case.review.classes for case in usable}) > 1:
        labels = some_of(sorted({case.review.answer for case in usable}))
        notes.append(f"The verdicts were given under different class names. Check them: {labels}.")
    if lacking := sum(not case.review.patient.strip() for case in usable):
        notes.append(f"Before training, fill in patient_id in labels.csv ({lacking} missing).")
    return folder, [f"Exported {len(usable)} of {len(cases)} slides to {folder}.", *notes]


def _model_row(case: Case) -> Row:
    if case.held:
        result = case.held.brief
        known = {"patches_encoded": case.held.patches_encoded, "model": describe_model(result)}
        return prediction_row(case.name, result) | known
    if case.error:
        return failure_row(case.name, case.error)
    return {"slide_id": case.name, "status": "not_analysed"}


def _review_row(review: Review) -> Row:
    confirmed = sum(review.regions.values())
    return {
        "review_state": review.state,
        "review_verdict": review.answer,
        "review_note": review.note,
        "regions_confirmed": confirmed,
        "regions_rejected": len(review.regions) - confirmed,
    }


def _label_row(case: Case) -> Row:
    return {
        "slide_id": case.path.name,
        "patient_id": case.review.patient.strip(),
        "label": case.review.verdict,
        # In full: features are stored by scale.
        "mpp": str(case.mpp or ""),
        # Confirming what the model proposed says nothing about the rest of the slide.
        "exhaustive": "no",
    }


def _is_gone(case: Case) -> bool:
    return not case.path.exists() or bool(
        case.review_file and case.review_file.slide_was_replaced()
    )


def _contradicts(review: Review) -> bool:
    classes = review.classes
    if classes is None or classes.negative is None:
        return False
    return review.verdict == classes.names[classes.negative] and any(review.regions.values())


def _new_folder(parent: Path) -> Path:
    """Never an existing one, whose labels would be replaced and whose annotations would linger."""
    name = f"reviews-{datetime.now():%Y-%m-%d}"
    folders = (parent / (f"{name}-{n}" if n > 1 else name) for n in count(1))
    return next(folder for folder in folders if not folder.exists())
