"""The assignment of slides to patients. It is stored with a folder's reviews, for all readers."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from ..base import limits
from ..base.errors import UfcmilError
from ..base.file_format import require_readable_version
from ..base.files import locked, write_text
from ..base.locations import REVIEWS, folders_for, make_shared_folder, write_shared, write_to_first
from ..base.text import normalise_name, read_bytes
from ..legacy.review_format import patients_with_sizes
from ..slide.discovery import slide_id
from ..slide.stains.names import names_other_stain
from ..tables.cases import CaseGrouping, SlideLabels
from ..tables.file_names import FileIndex

PATIENTS_NAME, PATIENTS_VERSION = "patients.json", 2
# Each patient's slides: by their path from the folder, or by the table's id if none was found.
_Slides = dict[str, list[str]]
_SLIDES, _SIZES = TypeAdapter(_Slides), TypeAdapter(dict[str, int | None])
_LABELS = TypeAdapter(dict[str, SlideLabels])


class AssignedPatient(NamedTuple):
    """A slide's patient from a table, and that patient's slides that are not in the worklist.

    `missing_stains` are those among the `missing` that the table says are not H&E.
    """

    patient: str
    missing: tuple[str, ...]
    labels: SlideLabels = SlideLabels()
    missing_stains: frozenset[str] = frozenset()


class _PatientList(NamedTuple):
    """A folder's stored patients. `sizes` has each file's bytes, to recognise it if it moves."""

    patients: _Slides
    sizes: dict[str, int | None]
    labels: dict[str, SlideLabels]


class _ListedSlide(NamedTuple):
    folder: Path
    patient: str
    name: str
    found: bool  # when the table was loaded
    size: int | None
    labels: SlideLabels


def stored_patients(
    slides: Sequence[Path], other_folders: Iterable[Path]
) -> tuple[dict[Path, AssignedPatient], list[str]]:
    """The slides' patients, from the lists in their own folders and in `other_folders`.

    A slide that arrived after its table, or has moved since, is matched if no other file could be
    meant. Otherwise it counts as missing from its case. Also returns why any list is unreadable.
    """
    rows: list[_ListedSlide] = []
    problems = []
    for folder in sorted({*(slide.parent for slide in slides), *other_folders}):
        try:
            patients, sizes, labels = _read(folder)
        except UfcmilError as error:
            problems.append(str(error))
            continue
        rows += (
            _ListedSlide(
                folder,
                patient,
                name,
                name in sizes,
                sizes.get(name),
                labels.get(name, SlideLabels()),
            )
            for patient, names in patients.items()
            for name in names
        )
    found = _matched(rows, slides) if rows else {}
    missing: dict[str, dict[str, _ListedSlide]] = defaultdict(dict)
    for row in (row for row in rows if row not in found):
        missing[normalise_name(row.patient)].setdefault(
            _path_of(row) if row.found else row.name, row
        )
    listed = {}
    for row in sorted(found, key=lambda row: row.folder == found[row].parent):  # own folder last
        absent = sorted((e.name, e.labels) for e in missing[normalise_name(row.patient)].values())
        listed[found[row]] = _assigned(row.patient, row.labels, absent)
    return listed, problems


def given_patients(table: CaseGrouping) -> dict[Path, AssignedPatient]:
    """The patients of a table that is not stored, by the paths of their slides."""
    listed: dict[Path, AssignedPatient] = {}
    for patient, slides in table.patients.items():
        labels = {each: table.labels.get(each, SlideLabels()) for each in slides}
        absent = [(each, labels[each]) for each in slides if isinstance(each, str)]
        listed |= {e: _assigned(patient, labels[e], absent) for e in slides if isinstance(e, Path)}
    return listed


def _assigned(
    patient: str, labels: SlideLabels, missing: Sequence[tuple[str, SlideLabels]]
) -> AssignedPatient:
    stains = frozenset(name for name, each in missing if names_other_stain(each.stain))
    return AssignedPatient(patient, tuple(name for name, _ in missing), labels, stains)


def store_patients(table: CaseGrouping, other_folders: Iterable[Path]) -> None:
    """Store a table's patients, replacing stored ones of the same names. Other patients stay."""
    tables: dict[Path, _PatientList] = defaultdict(lambda: _PatientList({}, {}, {}))
    for patient, slides in table.patients.items():
        sizes = {each: _size(each) for each in slides if isinstance(each, Path)}
        for folder in {each.parent for each in sizes}:
            names = {each: Path(os.path.relpath(each, folder)).as_posix() for each in sizes}
            tables[folder].patients[patient] = [
                each if isinstance(each, str) else names[each] for each in slides
            ]
            named = zip(tables[folder].patients[patient], slides, strict=True)
            tables[folder].labels.update(
                (n, table.labels[e]) for n, e in named if e in table.labels
            )
            tables[folder].sizes.update((names[each], size) for each, size in sizes.items())
    replaced = {normalise_name(patient) for each in tables.values() for patient in each.patients}
    for folder in {*tables, *other_folders}:
        # Reading comes first, so that a damaged list raises instead of being replaced.
        if not replaced.isdisjoint(map(normalise_name, _read(folder).patients)) or folder in tables:
            merge = partial(_merge_into, folder, tables[folder], replaced)
            write_to_first(folder / "any", _paths(folder), merge)


def _matched(rows: list[_ListedSlide], slides: Sequence[Path]) -> dict[_ListedSlide, Path]:
    """The slide that each row means: by its path, or else by a unique name and size."""
    by_path = {_absolute(slide): slide for slide in slides}
    found = {row: by_path[_path_of(row)] for row in rows if _path_of(row) in by_path}
    if not (lacking := [row for row in rows if row not in found]):
        return found
    patients = {slide: normalise_name(row.patient) for row, slide in found.items()}
    names = FileIndex({slide: _names_of(slide) for slide in slides}, [e.name for e in lacking])
    claims: dict[Path, list[_ListedSlide]] = defaultdict(list)
    for row in lacking:
        called = names.matching(Path(row.name).name if row.found else row.name)
        own = [
            each
            for each in called
            if patients.get(each, normalise_name(row.patient)) == normalise_name(row.patient)
        ]
        if row.found:
            own = [e for e in own if e not in patients and row.size and _size(e) == row.size]
        if len(own) == 1:
            claims[own[0]].append(row)
    for slide, claiming in claims.items():
        if len({normalise_name(row.patient) for row in claiming}) == 1:
            found |= dict.fromkeys(claiming, slide)
    return found


def _names_of(slide: Path) -> set[str]:
    """The names that a table may use for a slide, relative to any folder above it."""
    tails = ("/".join(slide.parts[-depth:]) for depth in range(1, len(slide.parts) + 1))
    return {name for tail in tails for name in (tail, slide_id(tail))}


def _path_of(row: _ListedSlide) -> str:
    return _absolute(row.folder / row.name)


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (`resolve` asks the disk)


def _size(slide: Path) -> int | None:
    with suppress(OSError):
        return slide.stat().st_size if slide.is_file() else None
    return None


def _paths(folder: Path) -> list[Path]:
    return [each / PATIENTS_NAME for each in folders_for(folder / "any", REVIEWS)]


def _merge_into(folder: Path, new: _PatientList, replaced: set[str], path: Path) -> None:
    slides = {name for own in new.patients.values() for name in own}
    slides |= set(map(slide_id, slides))
    beside = path.parent.parent == folder
    if beside:
        make_shared_folder(path.parent)
    with locked(path):
        old = _read(folder)
        patients = {
            patient: left
            for patient, own in old.patients.items()
            if normalise_name(patient) not in replaced
            and (left := [n for n in own if n not in slides])
        } | new.patients
        names = {name for own in patients.values() for name in own}
        sizes = {name: size for name, size in (old.sizes | new.sizes).items() if name in names}
        labels = {
            n: e for n, e in old.labels.items() if n in names and n not in slides
        } | new.labels
        content = {"kind": "patients", "version": PATIENTS_VERSION, "patients": patients}
        text = json.dumps(
            content | {"sizes": sizes, "labels": labels}, indent=2, ensure_ascii=False
        )
        (write_shared if beside else write_text)(path, text + "\n")


def _read(folder: Path) -> _PatientList:
    if not (paths := list(filter(os.path.isfile, _paths(folder)))):
        return _PatientList({}, {}, {})
    path = max(paths, key=os.path.getmtime)
    try:
        content = json.loads(read_bytes(path, limits.TABLE_BYTES))
        require_readable_version(path, "patients", content["version"], PATIENTS_VERSION)
        if content["version"] == 1:
            content = patients_with_sizes(content)
        return _PatientList(
            _SLIDES.validate_python(content["patients"]),
            _SIZES.validate_python(content["sizes"]),
            _LABELS.validate_python(content.get("labels", {})),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UfcmilError(
            f"{path}: the list of patients is damaged. Move it away, and load their table again."
        ) from error
