"""Pairing a label table's rows with the files of slides or of their features."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from napari_ufcmil.errors import UfcmilError, some_of
from napari_ufcmil.features.imported.importer import Importer
from napari_ufcmil.features.imported.layout import is_feature_file
from napari_ufcmil.settings import Classes
from napari_ufcmil.slide.formats import find_slides, slide_id

from .cohort import LabelledSlide
from .labels import LabelRow


@dataclass
class Matching:
    """`missing` are ids without a file, and `unlisted` files without an id.

    `problems` has a message for each fault that stops a run.
    """

    slides: list[LabelledSlide] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unlisted: list[Path] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def match_slides(
    table: Path, rows: list[LabelRow], classes: Classes, folder: Path | Importer, mpp: float | None
) -> list[LabelledSlide]:
    """Pair each row with exactly one file. `mpp` overrides the table's and the files' own."""
    matching = match_rows(table, rows, classes, folder, mpp)
    if matching.problems:
        raise UfcmilError(matching.problems[0])
    return matching.slides


def match_rows(
    table: Path, rows: list[LabelRow], classes: Classes, folder: Path | Importer, mpp: float | None
) -> Matching:
    by_name, matching = _files_by_name(folder), Matching()
    imported = isinstance(folder, Importer)
    slides: dict[str, LabelledSlide] = {}
    named: set[Path] = set()
    places = []
    for row in rows:
        where = f"{table}, row {row.number}"
        # A table of slides also serves for their features.
        paths = by_name.get(row.slide) or by_name.get(slide_id(row.slide) if imported else "", [])
        named.update(paths)
        if not paths:
            matching.missing.append(row.slide)
            places.append(f"{row.slide} (row {row.number})")
            continue
        path, name = paths[0], _id_of(paths[0])
        if len(paths) > 1:
            matching.duplicates.append(row.slide)
            matching.problems.append(
                f"{where}: {row.slide} matches both {path} and {paths[1]}. "
                "Give the file's whole name, or rename one."
            )
        elif name in slides:
            matching.duplicates.append(name)
            matching.problems.append(f"{where}: the slide id {name} is listed twice. Keep one row.")
        else:
            facts = (row.patient or name, classes.names.index(row.label), path, mpp or row.mpp)
            slides[name] = LabelledSlide(name, *facts, "", row.exhaustive, row.groups, row.split)
    if places:
        matching.problems.insert(
            0,
            f"{table}: {len(places)} of {len(rows)} ids match no slide in "
            f"{folder.name if imported else folder}: {some_of(places)}. Correct them (a "
            "spreadsheet may have dropped leading zeros), or delete their rows.",
        )
    matching.slides = [slides[name] for name in sorted(slides)]
    matching.unlisted = sorted(set().union(*by_name.values()) - named)
    return matching


def _id_of(path: Path) -> str:
    return slide_id(path.stem if is_feature_file(path) else path.name)


def _files_by_name(folder: Path | Importer) -> dict[str, list[Path]]:
    by_name = defaultdict(list)
    for path in folder.files.values() if isinstance(folder, Importer) else find_slides(folder):
        names = {path.name, _id_of(path)}
        if isinstance(folder, Path):
            relative = path.relative_to(folder).as_posix()
            names |= {relative, slide_id(relative)}
        for name in names:
            by_name[name].append(path)
    return dict(by_name)
