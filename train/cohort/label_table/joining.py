"""Joins a table of patients' labels to a table of their slides, the layout that STAMP uses."""

from collections.abc import Collection
from dataclasses import replace

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.tables.columns import Table, TableRow
from napari_ufcmil.tables.problems import Problem, a_few
from napari_ufcmil.tables.spelling import normalised_integer, warn_merged_spellings


def join_tables(clinical: Table, slides: Table, classes: Collection[str]) -> list[TableRow]:
    """Return a row for each slide whose patient has a label, and warn about the others.

    In other columns that both tables have, the slide's value is used unless it is missing.
    """
    # A stain is a slide's, and never a patient's.
    columns = {role: at for role, at in clinical.columns.items() if role != "stain"}
    patients = _by_patient(replace(clinical, columns=columns), classes)
    numbers = {number: row for key, row in patients.items() if (number := normalised_integer(key))}
    records, unlabelled, taken_as = [], [], {}
    placeholders: set[str] = set()
    for slide in slides.records():
        name = _patient(slide)
        patient = patients.get(normalise_name(name))
        if patient is None and (alike := numbers.get(normalised_integer(name) or "")):
            raise UfcmilError(
                f"{slide.places['patient']}: the patient {name} may be {_patient(alike)} of "
                f"{alike.places['patient']}, as a spreadsheet changes numbers. Write them alike."
            )
        if patient:
            taken_as[name] = _patient(patient)
        if patient is None or "label" in patient.missing:
            unlabelled.append(slide.values["slide"])
            placeholders |= {patient.values["label"]} if patient else set()
            continue
        from_patient = (patient.values.keys() - patient.missing) & (slide.missing - {"slide"})
        from_slide = slide.values.keys() - {"patient", "label"} - from_patient
        values = patient.values | {role: slide.values[role] for role in from_slide}
        places = patient.places | {role: slide.places[role] for role in from_slide}
        missing = (patient.missing - from_slide) | (slide.missing & from_slide)
        records.append(TableRow(slide.number, values, places, missing))
    if not records:
        raise UfcmilError(
            f"{slides.path}: none of its patients has a label in {clinical.path}. "
            "Use the same patient ids in both."
        )
    warn_merged_spellings(slides.path, "patient", taken_as)
    if unlabelled:
        quoted = [f"“{each}”" for each in sorted(placeholders) if each]
        Problem(
            f"{slides.path}: {len(unlabelled)} slides are not used, as their patients have no "
            f"label in {clinical.path}: {a_few(unlabelled)}."
            + (f" Taken as no label: {', '.join(quoted)}." if quoted else ""),
            unlabelled,
        ).warn()
    with_slides = set(taken_as.values())
    if without := [name for name in map(_patient, patients.values()) if name not in with_slides]:
        Problem(
            f"{clinical.path}: {len(without)} of its {len(patients)} patients have no slide in "
            f"{slides.path}, and are not used: {a_few(without)}.",
            without,
        ).warn()
    return records


def _patient(record: TableRow) -> str:
    return record.values["patient"]


def _by_patient(clinical: Table, classes: Collection[str]) -> dict[str, TableRow]:
    patients: dict[str, TableRow] = {}
    for record in clinical.records(classes):
        if "patient" in record.missing:
            continue
        first = patients.setdefault(normalise_name(_patient(record)), record)
        for role, value in record.values.items():
            alike = value == first.values[role] or role in record.missing & first.missing
            if role not in ("patient", "slide") and not alike:
                raise UfcmilError(
                    f"{record.places[role]}: patient {_patient(record)} has the {role} “{value}” "
                    f"here, but “{first.values[role]}” in row {first.number}. Keep one row, or "
                    "give one table with a row for each slide."
                )
    return patients
