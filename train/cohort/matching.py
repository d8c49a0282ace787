"""Pairing a label table's rows with the files of slides or of their features."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from napari_ufcmil.base.settings import Classes
from napari_ufcmil.base.text import plain
from napari_ufcmil.features.imported.importer import Importer
from napari_ufcmil.features.imported.layout import feature_id, is_feature_file
from napari_ufcmil.slide.dicom_series import series_of
from napari_ufcmil.slide.finding import find_slides, slide_id

from .cohort import LabelledSlide
from .faults import Finding, a_few, once, require_none
from .labels import LabelRow
from .spelling import as_number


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
    files, matching = _Files(folder, [row.slide for row in rows]), Matching()
    slides: dict[str, LabelledSlide] = {}
    named: set[Path] = set()
    places, ambiguous, repeated = [], [], []
    for row in rows:
        table = row.table or table
        where = f"{table}, row {row.number}"
        paths = files.called(row.slide)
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
    if loosely := [f"{name} as {path.name}" for name, path in files.loosely.items()]:
        Finding(
            f"{table}: {len(loosely)} ids are matched although they differ in case, ending or "
            f"leading zeros: {a_few(loosely)}.",
            list(files.loosely),
        ).warn()
    matching.slides = [slides[name] for name in sorted(slides)]
    matching.unlisted = sorted(set(files.paths) - named)
    return matching


class _Files:
    """Files by their exact names; failing that, by what a spreadsheet or a typist makes of one."""

    def __init__(self, folder: Path | Importer, ids: list[str]) -> None:
        self.paths = find_slides(folder) if isinstance(folder, Path) else [*folder.files.values()]
        self.loosely: dict[str, Path] = {}
        self._imported = isinstance(folder, Importer)
        self._exact: dict[str, set[Path]] = defaultdict(set)
        self._loose: dict[str, set[Path]] = defaultdict(set)
        self._zeros_kept = any(re.fullmatch("0[0-9]+", each) for each in ids)
        for path in self.paths:
            for name in _names_of(path, folder):
                self._exact[name].add(path)
                self._loose[_loosened(name)].add(path)

    def called(self, name: str) -> list[Path]:
        # A table of slides also serves for their features, and STAMP's of features for slides.
        if not self._imported and name not in self._exact and is_feature_file(Path(name)):
            name = feature_id(Path(name))
        exact = self._exact.get(name) or self._exact.get(slide_id(name) * self._imported)
        loose = self._loose.get(_loosened(name), set())
        if as_number(name) and self._zeros_kept:  # then 7 is not 007
            return sorted(exact or ())
        if exact and not as_number(name):
            return sorted(exact)
        if len(loose) == 1 and not exact:
            self.loosely[name] = min(loose)
        return sorted(loose)


def _id_of(path: Path) -> str:
    return slide_id(feature_id(path) if is_feature_file(path) else path.name)


def _names_of(path: Path, folder: Path | Importer) -> set[str]:
    names = {path.name, _id_of(path)}
    if isinstance(folder, Path):
        series = series_of(path)
        for each in (path, *(series.files if series else ())):
            relative = Path(os.path.relpath(each, folder)).as_posix()
            names |= {each.name, slide_id(each.name), relative, slide_id(relative)}
    return names


def _loosened(name: str) -> str:
    name = plain(slide_id(name.replace("\\", "/")))
    return as_number(name) or name
