"""`ufcmil predict`: many slides, each failing alone."""

import logging
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from .analysis import Analyser
from .container import if_sound
from .errors import SlideError, UfcmilError
from .export.folder import PATCHES_NAME, write_result_folder, write_table_only
from .export.report import REPORT_NAME, write_report
from .export.tables import PREDICTIONS_NAME, Row, failure_row, prediction_row, write_predictions
from .feature_analysis import FeatureAnalyser
from .features.imported.layout import is_feature_file
from .files import require_writable
from .places import remember_result
from .progress import Progress
from .result import is_result_folder, load_result
from .settings import Zoom
from .slide.formats import find_slides, slide_id, slide_path
from .slide.slide import open_slide
from .summary import GUIDED, all_warnings, summarise
from .uncertainty.promises import all_promises
from .uncertainty.sizes import Misfit
from .workers import Workers, require_shared

_log = logging.getLogger("ufcmil")


def slides_by_id(paths: Sequence[Path]) -> dict[str, Path]:
    """Folders stand for the slides in them."""
    groups = (find_slides(given) if given.is_dir() else [slide_path(given)] for given in paths)
    found = (path for group in groups for path in group)
    return naming_folders((slide_id(path.name), path) for path in found)


def naming_folders(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """An id names a result folder, so it must be unique whatever its case."""
    files: dict[str, tuple[str, Path]] = {}
    for name, path in named:
        if not name.strip(". ") or name.casefold() == PREDICTIONS_NAME:
            raise UfcmilError(f"{path}: “{name}” cannot name a result folder. Rename the file.")
        _, other = files.setdefault(name.casefold(), (name, path))
        if other.resolve() != path.resolve():
            raise UfcmilError(
                f"{other} and {path} share the id {name}, so one's results would replace the "
                "other's. Rename one, or predict them into different folders."
            )
    return dict(files.values())


def predict_slides(
    workers: Workers,
    make: Callable[[str], Analyser | FeatureAnalyser],
    slides: dict[str, Path],
    out: Path,
    mpp: float | None,
    progress: Progress,
) -> int:
    """Write a folder for each slide and one table for all; return how many failed.

    For a `FeatureAnalyser`, a slide's path may be that of its features.
    """
    card, general_warnings = workers.ask(make, attrgetter("card", "warnings"))
    general_warnings += [GUIDED] * (card.zoom == Zoom.GUIDED)
    require_writable(out)
    for warning in general_warnings:
        _log.warning(warning)
    jobs = [_Job(path.absolute(), mpp, out.absolute() / name) for name, path in slides.items()]
    rows: dict[int, Row] = {}
    misfits: list[Misfit] = []
    try:
        for index, done in workers.each(make, _predict, jobs, progress, "Analysing slides"):
            job = jobs[index]
            if isinstance(done, SlideError):
                rows[index] = _failed(job, done)
                continue
            require_shared(job.folder / PATCHES_NAME, "--out")
            if not is_feature_file(job.path):
                remember_result(job.path, job.folder)
            rows[index] = done.row
            misfits += [done.misfit] if done.misfit else []
            _log.info(f"{job.folder.name}: {done.summary}")
            for warning in done.warnings:
                if warning not in general_warnings:
                    _log.warning(f"{job.folder.name}: {warning}")
    finally:
        # An interrupted batch keeps the rows that it has.
        if rows:
            write_predictions(out / PREDICTIONS_NAME, card.classes, [rows[n] for n in sorted(rows)])
    failed = sum(row["status"] != "ok" for row in rows.values())
    if failed < len(rows):
        none_fits = len(misfits) == len(rows) - failed
        promises = all_promises(card.calibration, card.classes, misfits[0] if none_fits else None)
        if misfits and not none_fits:
            promises.append(f"These leave out the slides of another size: {len(misfits)}, above.")
        _log.info("\n".join([*promises, f"Results are in {out}."]))
    return failed


def make_analyser(model_file: Path, options: dict[str, Any], device: str) -> Analyser:
    """With its first two arguments bound, a `make` that can be sent to a worker."""
    return Analyser(model_file, device=device, **options)


def make_feature_analyser(
    model_file: Path, folders: Sequence[Path], options: dict[str, Any], device: str
) -> FeatureAnalyser:
    return FeatureAnalyser(model_file, folders, device=device, **options)


class _Job(NamedTuple):
    path: Path
    mpp: float | None
    folder: Path


class _Done(NamedTuple):
    row: Row
    summary: str
    warnings: list[str]
    misfit: Misfit | None


def _predict(analyser: Analyser | FeatureAnalyser, job: _Job, progress: Progress) -> _Done:
    if_sound(load_result, job.folder)  # refuses to replace a newer format
    if isinstance(analyser, FeatureAnalyser) and is_feature_file(job.path):
        result = analyser.analyse(job.folder.name, None)
        write_table_only(job.folder, result)
    else:
        with open_slide(job.path, job.mpp) as slide:
            result = (
                analyser.analyse(job.folder.name, slide, progress)
                if isinstance(analyser, FeatureAnalyser)
                else analyser.analyse(slide, progress)
            )
            write_report(job.folder / REPORT_NAME, slide, result)
        write_result_folder(job.folder, result)
    summary = summarise(result)
    row = prediction_row(job.folder.name, result)
    return _Done(
        row, f"{summary.verdict}. {summary.confidence}", all_warnings(result), result.misfit
    )


def _failed(job: _Job, error: SlideError) -> Row:
    if is_result_folder(job.folder):
        error = type(error)(f"{error} {job.folder} still holds an earlier result.")
    _log.error(error)
    return failure_row(job.folder.name, error)
