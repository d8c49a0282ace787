"""Finding the slide that a stored result was made from."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ..base.errors import SlideError, UfcmilError
from ..features.store import FeatureStore
from ..slide.finding import can_open
from ..slide.fingerprint import is_among
from ..slide.slide import open_slide
from .reasons import Reason
from .result import Result


def slide_of(folder: Path, result: Result) -> Path:
    """Where the slide of a result is: where it was, or else near the result's folder."""
    places = _slide_places(folder, result)
    return next((path for path in places if can_open(path)), places[0])


def verified_slide_of(folder: Path, result: Result) -> Path:
    """The very file that a result was made from. This can take a read of all of it."""
    recorded, beside, *_ = places = _slide_places(folder, result)
    for path in filter(can_open, places):
        if is_among(FeatureStore().fingerprint(path), {result.slide.fingerprint}):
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
    """A stored result, with a reason against a negative verdict unless its slide is as it was."""
    recorded, *_ = places = _slide_places(folder, result)
    # A copy elsewhere does not vouch for a file that has changed.
    for path in [recorded] if can_open(recorded) else filter(can_open, places):
        with suppress(SlideError), open_slide(path) as slide:
            now = store.fingerprint(path), slide.source.info.correction
            if now == (result.slide.fingerprint, result.slide.correction):
                return result
    reason = Reason.REPLACED if can_open(recorded) else Reason.GONE
    return replace(result, reasons=(*result.reasons, reason))


def _slide_places(folder: Path, result: Result) -> list[Path]:
    name = PureWindowsPath(result.slide.path).name  # splits at either kind of slash
    return [Path(result.slide.path), *(above / name for above in folder.absolute().parents[:3])]
