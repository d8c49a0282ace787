"""`ufcmil predict`: many slides, each failing alone."""

import logging
from collections.abc import Sequence
from pathlib import Path

from .analysis import Analyser
from .errors import SlideError, UfcmilError
from .export.folder import write_result_folder
from .export.report import REPORT_NAME, write_report
from .export.tables import PREDICTIONS_NAME, Row, failure_row, prediction_row, write_predictions
from .files import require_writable
from .places import remember_result
from .progress import Progress, one_of_many
from .result import is_result_folder
from .slide.formats import find_slides, open_slide, slide_id
from .summary import summarise
from .uncertainty.promises import all_promises

_log = logging.getLogger("ufcmil")


def slides_by_id(paths: Sequence[Path]) -> dict[str, Path]:
    """Folders stand for the slides in them. An id names a result folder, so it must be unique."""
    slides: dict[str, Path] = {}
    for given in paths:
        for path in find_slides(given) if given.is_dir() else [given]:
            name = slide_id(path.name)
            if not name.strip(". ") or name.casefold() == PREDICTIONS_NAME:
                raise UfcmilError(f"{path}: “{name}” cannot name a result folder. Rename the file.")
            other = slides.setdefault(name.casefold(), path)
            if other.resolve() != path.resolve():
                raise UfcmilError(
                    f"{other} and {path} share the id {name}, so one's results would replace the "
                    "other's. Rename one, or predict them into different folders."
                )
    return {slide_id(path.name): path for path in slides.values()}


def predict_slides(
    analyser: Analyser, slides: dict[str, Path], out: Path, mpp: float | None, progress: Progress
) -> int:
    """Write a folder for each slide and one table for all; return how many failed."""
    require_writable(out)
    for warning in analyser.warnings:
        _log.warning(warning)
    rows: list[Row] = []
    try:
        for index, (name, path) in enumerate(slides.items()):
            report = one_of_many(progress, "Analysing slides", index, len(slides))
            try:
                with open_slide(path, mpp) as slide:
                    result = analyser.analyse(slide, report)
                    write_report(out / name / REPORT_NAME, slide, result)
            except SlideError as error:
                if is_result_folder(out / name):
                    error = type(error)(f"{error} {out / name} still holds an earlier result.")
                _log.error(error)
                rows.append(failure_row(name, error))
                continue
            write_result_folder(out / name, result)
            remember_result(path, out / name)
            rows.append(prediction_row(name, result))
            summary = summarise(result)
            _log.info(f"{name}: {summary.verdict}. {summary.confidence}")
            for warning in result.warnings[len(analyser.warnings) :]:
                _log.warning(f"{name}: {warning}")
    finally:
        # An interrupted batch keeps the rows that it has.
        if rows:
            write_predictions(out / PREDICTIONS_NAME, analyser.card.classes, rows)
    failed, card = sum(row["status"] != "ok" for row in rows), analyser.card
    if failed < len(rows):
        promises = all_promises(card.calibration, card.classes)
        _log.info("\n".join([*promises, f"Results are in {out}."]))
    return failed
