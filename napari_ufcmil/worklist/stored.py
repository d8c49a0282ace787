"""Finding the results that a slide already has, and saving new or changed ones."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ..container import if_sound
from ..errors import SlideError, UfcmilError
from ..export.folder import PATCHES_NAME, write_result_folder
from ..export.report import REPORT_NAME, write_report
from ..export.tables import PREDICTIONS_NAME, update_prediction
from ..features.store import FeatureStore
from ..places import RESULTS, folders_for, remembered_result, write_to_first
from ..progress import Progress, silent
from ..result import RESULT_NAME, Result, is_result_folder, load_result
from ..settings import Zoom
from ..slide.formats import is_slide
from ..slide.slide import open_slide
from .case import Case, Held, open_review


def result_folders(folder: Path) -> list[Path]:
    """Those in a folder and below it."""
    return sorted(Path(parent) for parent, _, names in os.walk(folder) if RESULT_NAME in names)


def written_at(folder: Path) -> int:
    return (folder / RESULT_NAME).stat().st_mtime_ns


def slide_of(folder: Path, result: Result) -> Path:
    """Where the slide of a result is: where it was, or else near the result's folder."""
    places = _slide_places(folder, result)
    return next((path for path in places if _holds_slide(path)), places[0])


def verified_slide_of(folder: Path, result: Result) -> Path:
    """The very file that a result was made from. This can take a read of all of it."""
    recorded, beside, *_ = places = _slide_places(folder, result)
    for path in places:
        if _holds_slide(path) and FeatureStore().fingerprint(path) == result.slide.fingerprint:
            return path
    if _holds_slide(recorded):
        raise SlideError(
            f"{recorded}: has changed since the result in {folder} was made. Analyse it again."
        )
    raise UfcmilError(
        f"{folder}: its slide is no longer at {recorded}. "
        f"Put {beside.name} there, or beside this folder."
    )


def look_up(case: Case, model_sha256: str | None, progress: Progress = silent) -> Case:
    """A copy of the case with its stored review and result, and the scale that they give it."""
    case = replace(case, looked_up=True, held=None, error=None)
    case.review_file, case.review_error = open_review(case.path)
    typed = case.given_mpp
    try:
        with open_slide(case.path) as slide:
            chosen = [case.chosen] if case.chosen else []
            case.held, case.notice = _find_result(case.path, chosen, None, None, progress)
            if case.held is None:
                # No result has a scale of 0: one made at a scale that was taken back stays away.
                mpp = typed or ((slide.scale.mpp or 0) if case.review.own_scale else None)
                found = _find_result(case.path, _places(case), mpp, model_sha256, progress)
                case.held, case.notice, case.chosen = found[0], case.notice or found[1], None
            case.mpp = typed
            if case.result is None:
                slide.with_mpp(typed).require_scale()
            elif typed or case.result.slide.mpp != slide.scale.mpp:
                case.mpp = case.result.slide.mpp
    except SlideError as error:
        case.error = error.with_traceback(None)
    return case


def save_result(slide: Path, held: Held) -> Path:
    """Into the folder that it came from; if it is new or that fails, into the viewer's own."""
    result = held.whole()

    def write(folder: Path) -> None:
        if_sound(load_result, folder)  # refuses to replace a newer format
        # `ufcmil predict` leaves more than the result, and none of it may keep the old α.
        if (folder / REPORT_NAME).exists():
            with open_slide(slide, result.slide.mpp) as opened:
                write_report(folder / REPORT_NAME, opened, result)
        if (folder / PATCHES_NAME).exists():
            write_result_folder(folder, result)
            update_prediction(folder.parent / PREDICTIONS_NAME, folder.name, result)
        else:
            result.save(folder)

    own = [folder / result.model.sha256[:8] for folder in _own_folders(slide)]
    return write_to_first(slide, [*([held.folder] if held.folder else []), *own], write)


def _places(case: Case) -> list[Path]:
    own = (each for folder in _own_folders(case.path) for each in result_folders(folder))
    remembered = remembered_result(case.path)
    return [*case.candidates, *own, *([remembered] if remembered else [])]


def _find_result(
    slide: Path,
    folders: Sequence[Path],
    mpp: float | None,
    model_sha256: str | None,
    progress: Progress,
) -> tuple[Held | None, str]:
    """A result made from this very file at this scale: best by this model, then full, then new."""
    notice, fingerprint, fitting = "", "", []
    for folder in filter(is_result_folder, dict.fromkeys(folders)):
        try:
            result = load_result(folder)
        except UfcmilError as error:
            notice = str(error)
            continue
        fingerprint = fingerprint or FeatureStore().fingerprint(slide, progress)
        if result.slide.fingerprint != fingerprint:
            notice = f"{folder}: made from another file than {slide.name}, so it is not shown."
        elif mpp not in (None, result.slide.mpp):
            notice = f"{folder}: made at {result.slide.mpp:.4g} µm/px, so it is not shown."
        else:
            ours, full = result.model.sha256 == model_sha256, result.card.zoom == Zoom.FULL
            fitting.append(((ours, full, written_at(folder)), Held.of(result, folder)))
    return (max(fitting, key=lambda each: each[0])[1], "") if fitting else (None, notice)


def _own_folders(slide: Path) -> list[Path]:
    """Each holds a folder for each model, so that no model's result replaces another's."""
    return [folder / slide.name for folder in folders_for(slide, RESULTS)]


def _holds_slide(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and is_slide(path))


def _slide_places(folder: Path, result: Result) -> list[Path]:
    name = PureWindowsPath(result.slide.path).name  # splits at either kind of slash
    return [Path(result.slide.path), *(above / name for above in folder.absolute().parents[:3])]
