"""Finds the slide that a stored result was made from."""

from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ..base.errors import SlideError, UfcmilError
from ..features.store import FeatureStore
from ..slide.discovery import can_open
from ..slide.fingerprint import fingerprint_in
from ..slide.slide import open_slide
from .result import Result
from .warnings import WarningKind


def slide_of(folder: Path, result: Result) -> Path:
    """Return the path of a result's slide: the recorded one, or else one near its `folder`."""
    paths = _candidate_paths(folder, result)
    return next((path for path in paths if can_open(path)), paths[0])


def verified_slide_of(folder: Path, result: Result) -> Path:
    """Return the file with the result's fingerprint. This may read the whole file."""
    recorded, beside, *_ = paths = _candidate_paths(folder, result)
    for path in filter(can_open, paths):
        if fingerprint_in(FeatureStore().fingerprint(path), {result.slide.fingerprint}):
            return path
    if can_open(recorded):
        raise SlideError(
            f"{recorded}: has changed since the result in {folder} was made. Analyse it again."
        )
    raise UfcmilError(
        f"{folder}: its slide is no longer at {recorded}. "
        f"Put {beside.name} there, or beside this folder."
    )


def checked_against_slide(folder: Path, result: Result, store: FeatureStore) -> Result:
    """Return a stored result, with a warning if its slide has changed or is missing."""
    recorded, *_ = paths = _candidate_paths(folder, result)
    # A copy elsewhere does not vouch for a file that has changed.
    for path in [recorded] if can_open(recorded) else filter(can_open, paths):
        with suppress(SlideError), open_slide(path) as slide:
            now = store.fingerprint(path), slide.source.info.correction
            if now == (result.slide.fingerprint, result.slide.correction):
                return result
    if can_open(recorded):
        return result.with_warning(WarningKind.FILE_CHANGED)
    return result.with_warning(WarningKind.FILE_MISSING, result.slide.path)


def _candidate_paths(folder: Path, result: Result) -> list[Path]:
    name = PureWindowsPath(result.slide.path).name  # splits at either kind of slash
    return [Path(result.slide.path), *(above / name for above in folder.absolute().parents[:3])]
