"""Pairing a label table's rows with the files of slides or of their features."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.features.imported.importer import Importer
from napari_ufcmil.features.imported.layout import feature_id, is_feature_file
from napari_ufcmil.slide.finding import find_slides, slide_id
from napari_ufcmil.tables.faults import Finding, a_few, once, require_none
from napari_ufcmil.tables.file_names import FileNames, names_of_slide

from .cohort import LabelledSlide
from .labels import LabelRow


@dataclass
class Matching:
    """The outcome of pairing rows with files.

    `missing` are ids without a file, and `unlisted` files without an id. `problems` has a message
    for each kind of fault that stops a run.
    """

    slides: list[LabelledSlide] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unlisted: list[Path] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)


def match_slides(
    table: Path, rows: list[LabelRow], classes: Classes, folder: Path | Importer, mpp: float | None
) -> list[LabelledSlide]:
    """Pair each row with exactly one file. `mpp` overrides the table's and the files' own."""
    matching = match_rows(table, rows, classes, folder, mpp)
    require_none(matching.problems)
    return matching.slides


def match_rows(
    table: Path, rows: list[LabelRow], classes: Classes, folder: Path | Importer, mpp: float | None
) -> Matching:
    if isinstance(folder, Path):
        names = {path: names_of_slide(path, folder) for path in find_slides(folder)}
    else:
        names = {path: {path.name, _id_of(path)} for path in folder.files.values()}
    files, matching = FileNames(names, [row.slide for row in rows]), Matching()
    slides: dict[str, LabelledSlide] = {}
    named: set[Path] = set()
    places, ambiguous, repeated = [], [], []
    for row in rows:
        table = row.table or table
        where = f"{table}, row {row.number}"
        paths = files.called(_as_filed(row.slide, files, isinstance(folder, Importer)))
        named.update(paths)
        if not paths:
            matching.missing.append(row.slide)
            places.append(f"{row.slide} (row {row.number})")
            continue
        path, name = paths[0], _id_of(paths[0])
        if len(paths) > 1:
            matching.duplicates.append(row.slide)
            both = f"{where}: {row.slide} matches both {path} and {paths[1]}."
            ambiguous.append((row.slide, f"{both} Give the file's whole name, or rename one."))
        elif name in slides:
            matching.duplicates.append(name)
            repeated.append((name, f"{where}: the slide id {name} is listed twice. Keep one row."))
        else:
            facts = (row.patient or name, classes.names.index(row.label), path, mpp or row.mpp)
            slides[name] = LabelledSlide(
                name, *facts, exhaustive=row.exhaustive, groups=row.groups, split=row.split
            )
    if places:
        text = (
            f"{table}: {len(places)} of {len(rows)} ids match no slide in "
            f"{folder if isinstance(folder, Path) else folder.name}: {a_few(places)}. "
            "Correct them, or delete their rows."
        )
        matching.problems.append(Finding(text, matching.missing))
    matching.problems += [once(messages) for messages in (ambiguous, repeated) if messages]
    for finding in files.loose_matches(table):
        finding.warn()
    matching.slides = [slides[name] for name in sorted(slides)]
    matching.unlisted = sorted(set(names) - named)
    return matching


def _as_filed(name: str, files: FileNames, imported: bool) -> str:
    """A table of slides also serves for their features, and STAMP's of features for slides."""
    if name in files:
        return name
    if imported:
        return slide_id(name) if slide_id(name) in files else name
    return feature_id(Path(name)) if is_feature_file(Path(name)) else name


def _id_of(path: Path) -> str:
    return slide_id(feature_id(path) if is_feature_file(path) else path.name)
