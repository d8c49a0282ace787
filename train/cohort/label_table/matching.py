"""Matches a label table's rows to slide files or feature files."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.features.imported.importer import FeatureImporter
from napari_ufcmil.features.imported.layout import feature_id, is_feature_file
from napari_ufcmil.slide.discovery import find_slides, slide_id
from napari_ufcmil.tables.file_names import FileIndex, names_for_slide
from napari_ufcmil.tables.problems import Problem, a_few, require_none, summarise

from ..cohort import LabelledSlide
from .rows import LabelRow


@dataclass
class RowMatches:
    """The result of matching rows to files.

    `missing` are ids without a file, and `unlisted` files without an id. `problems` has a message
    for each kind of error that stops a run.
    """

    slides: list[LabelledSlide] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unlisted: list[Path] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def match_slides(
    table: Path,
    rows: list[LabelRow],
    classes: Classes,
    folder: Path | FeatureImporter,
    mpp: float | None,
) -> list[LabelledSlide]:
    """Match each row to exactly one file, or raise.

    `table` is named in messages. `folder` holds slides, or imports features. `mpp` overrides the
    µm/px of both the table and the files.
    """
    matching = match_rows(table, rows, classes, folder, mpp)
    require_none(matching.problems)
    return matching.slides


def match_rows(
    table: Path,
    rows: list[LabelRow],
    classes: Classes,
    folder: Path | FeatureImporter,
    mpp: float | None,
) -> RowMatches:
    """Match rows as `match_slides` does, but return the problems instead of raising them."""
    if isinstance(folder, Path):
        names = {path: names_for_slide(path, folder) for path in find_slides(folder)}
    else:
        names = {path: {path.name, _id_of(path)} for path in folder.files.values()}
    files, matching = FileIndex(names, [row.slide for row in rows]), RowMatches()
    slides: dict[str, LabelledSlide] = {}
    named: set[Path] = set()
    unmatched, ambiguous, repeated = [], [], []
    for row in rows:
        table = row.table or table
        where = f"{table}, row {row.number}"
        paths = files.matching(_lookup_name(row.slide, files, isinstance(folder, FeatureImporter)))
        named.update(paths)
        if not paths:
            matching.missing.append(row.slide)
            unmatched.append(f"{row.slide} (row {row.number})")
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
            slides[name] = LabelledSlide(
                name,
                row.patient or name,
                classes.names.index(row.label),
                path,
                mpp or row.mpp,
                row.stain,
                exhaustive=row.exhaustive,
                groups=row.groups,
                split=row.split,
            )
    if unmatched:
        text = (
            f"{table}: {len(unmatched)} of {len(rows)} ids match no slide in "
            f"{folder if isinstance(folder, Path) else folder.name}: {a_few(unmatched)}. "
            "Correct them, or delete their rows."
        )
        matching.problems.append(Problem(text, matching.missing))
    matching.problems += summarise(ambiguous) + summarise(repeated)
    for problem in files.loose_matches(table):
        problem.warn()
    matching.slides = [slides[name] for name in sorted(slides)]
    matching.unlisted = sorted(set(names) - named)
    return matching


def _lookup_name(name: str, files: FileIndex, imported: bool) -> str:
    """Convert an id that names a slide file to one that names its features, or the reverse."""
    if name in files:
        return name
    if imported:
        return slide_id(name) if slide_id(name) in files else name
    return feature_id(Path(name)) if is_feature_file(Path(name)) else name


def _id_of(path: Path) -> str:
    return slide_id(feature_id(path) if is_feature_file(path) else path.name)
