"""The patients that a table gave a folder's slides. They are kept with its reviews, for all."""

import json
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pydantic import TypeAdapter

from ..base import limits
from ..base.container import require_readable_version
from ..base.errors import UfcmilError
from ..base.files import locked, write_json
from ..base.places import REVIEWS, folders_for, share_like_parent, write_to_first
from ..base.text import plain, read_bytes
from ..slide.finding import slide_id
from ..tables.cases import Patients

PATIENTS_NAME, PATIENTS_VERSION = "patients.json", 1
# Each patient's slides: by their path from the folder, or by the table's id if none was found.
_Stored = dict[str, list[str]]
_STORED = TypeAdapter(_Stored)


@dataclass(frozen=True)
class Listed:
    """A patient of a table, with all the slides that it names."""

    patient: str
    folder: Path
    slides: tuple[str, ...]

    @cached_property
    def paths(self) -> dict[str, str]:
        return {name: absolute(self.folder / name) for name in self.slides}


def absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (`resolve` asks the disk)


def stored_patients(slide: Path) -> dict[str, Listed]:
    """The patients that are stored for a slide's folder, by the names of their slides."""
    listed = [Listed(name, slide.parent, tuple(own)) for name, own in _read(slide).items()]
    return {name: each for each in listed for name in each.slides}


def given_patients(patients: Patients) -> dict[Path, Listed]:
    """The patients of a table that is not stored, by the paths of their slides."""
    listed: dict[Path, Listed] = {}
    for patient, slides in patients.items():
        whole = Listed(patient, Path(), tuple(map(str, slides)))
        listed |= {slide: whole for slide in slides if isinstance(slide, Path)}
    return listed


def store_patients(patients: Patients) -> None:
    """Put a table's patients in place of the stored ones of their names. Other patients stay."""
    folders: dict[Path, _Stored] = defaultdict(dict)
    for patient, slides in patients.items():
        for folder in {each.parent for each in slides if isinstance(each, Path)}:
            folders[folder][patient] = [
                each if isinstance(each, str) else Path(os.path.relpath(each, folder)).as_posix()
                for each in slides
            ]
    for folder, new in folders.items():
        _read(slide := folder / "any")  # one that cannot be read is not passed over
        write_to_first(slide, _paths(slide), partial(_merge_into, slide, new))


def _paths(slide: Path) -> list[Path]:
    return [folder / PATIENTS_NAME for folder in folders_for(slide, REVIEWS)]


def _merge_into(slide: Path, new: _Stored, path: Path) -> None:
    patients, slides = set(map(plain, new)), {name for own in new.values() for name in own}
    slides |= set(map(slide_id, slides))
    share_like_parent(path.parent)
    with locked(path):
        kept = {
            patient: left
            for patient, own in _read(slide).items()
            if plain(patient) not in patients and (left := [n for n in own if n not in slides])
        }
        write_json(path, {"kind": "patients", "version": PATIENTS_VERSION, "patients": kept | new})


def _read(slide: Path) -> _Stored:
    if not (paths := list(filter(os.path.isfile, _paths(slide)))):
        return {}
    path = max(paths, key=os.path.getmtime)
    try:
        content = json.loads(read_bytes(path, limits.TABLE_BYTES))
        require_readable_version(path, "patients", content["version"], PATIENTS_VERSION)
        return _STORED.validate_python(content["patients"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UfcmilError(
            f"{path}: the list of patients is damaged. Move it away, and load their table again."
        ) from error
