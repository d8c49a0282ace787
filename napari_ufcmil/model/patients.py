"""The record of which patients a model was fitted on, kept in the user's data folder.

A model holds only digests of its slides' content. The record says whose slides those were, and so
serves every copy of the model and every model that is made from it.
"""

from collections.abc import Collection
from pathlib import Path

from ..base.errors import UfcmilError
from ..base.files import data_dir, text_digest, write_text
from ..base.text import normalise_name


def patient_digest(patient_id: str) -> str:
    """A digest of an id, whatever its case or spacing. A short id can be guessed from it."""
    return text_digest("patient", normalise_name(patient_id))


def record_patient(digest: str, fingerprints: Collection[str]) -> None:
    """Record that a model which was fitted on all of these slides has learned from a patient."""
    slides = sorted(fingerprints)
    path = _folder(digest) / f"{text_digest(slides)}.txt"
    if slides and not path.exists():
        write_text(path, "\n".join(slides))


def is_recorded(digest: str, fitted_on: Collection[str]) -> bool:
    """Whether a model that was fitted on these slides has learned from a patient."""
    folder = _folder(digest)
    try:
        paths = [each for each in folder.iterdir() if each.suffix == ".txt"]
        records = [set(each.read_text("latin-1").split()) for each in paths]
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise UfcmilError(
            f"{folder}: cannot be read ({error.strerror}), and says which patients a model has "
            "learned from. Check the folder and its disk."
        ) from error
    return any(slides and slides.issubset(fitted_on) for slides in records)


def _folder(digest: str) -> Path:
    # Digested again, since that of an old model may be any text.
    return data_dir() / "ufcmil-patients" / text_digest(digest)
