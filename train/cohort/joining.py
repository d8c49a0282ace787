"""A table of patients' labels joined to a table of their slides, as STAMP keeps them."""

from napari_ufcmil.base.csv_file import from_text
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.text import plain
from napari_ufcmil.tables.columns import MISSING, Record, Table
from napari_ufcmil.tables.faults import Finding, a_few
from napari_ufcmil.tables.spelling import as_number, say_merged


def joined(clinical: Table, slides: Table) -> list[Record]:
    """A record for each slide with a label. Of other columns that both have, the slide's wins."""
    patients = _by_patient(clinical)
    numbers = {as_number(key): record for key, record in patients.items() if as_number(key)}
    records, unlabelled, taken_as = [], [], {}
    for slide in slides.records():
        name = _patient(slide)
        patient = patients.get(plain(name))
        if patient is None and (alike := numbers.get(as_number(name))):
            raise UfcmilError(
                f"{slide.places['patient']}: the patient {name} may be {_patient(alike)} of "
                f"{alike.places['patient']}, as a spreadsheet changes numbers. Write them alike."
            )
        if patient:
            taken_as[name] = _patient(patient)
        if patient is None or patient.values["label"].casefold() in MISSING:
            unlabelled.append(slide.values["slide"])
            continue
        own = [role for role in slide.values if role not in ("patient", "label")]
        values = patient.values | {role: slide.values[role] for role in own}
        places = patient.places | {role: slide.places[role] for role in own}
        records.append(Record(slide.number, values, places))
    if not records:
        raise UfcmilError(
            f"{slides.path}: none of its patients has a label in {clinical.path}. "
            "Use the same patient ids in both."
        )
    say_merged(slides.path, "patient", taken_as)
    if unlabelled:
        Finding(
            f"{slides.path}: {len(unlabelled)} slides are not used, as their patients have no "
            f"label in {clinical.path}: {a_few(unlabelled)}.",
            unlabelled,
        ).warn()
    with_slides = set(taken_as.values())
    if without := [name for name in map(_patient, patients.values()) if name not in with_slides]:
        Finding(
            f"{clinical.path}: {len(without)} of its {len(patients)} patients have no slide in "
            f"{slides.path}, and are not used: {a_few(without)}.",
            without,
        ).warn()
    return records


def _patient(record: Record) -> str:
    return from_text(record.values["patient"])


def _by_patient(clinical: Table) -> dict[str, Record]:
    patients: dict[str, Record] = {}
    for record in clinical.records():
        if _patient(record).casefold() in MISSING:
            continue
        first = patients.setdefault(plain(_patient(record)), record)
        for role, value in record.values.items():
            if role not in ("patient", "slide") and value != first.values[role]:
                raise UfcmilError(
                    f"{record.places[role]}: patient {_patient(record)} has the {role} “{value}” "
                    f"here, but “{first.values[role]}” in row {first.number}. Keep one row, or "
                    "give one table with a row for each slide."
                )
    return patients
