"""Matches the slide ids of a table to files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..base.text import normalise_name
from ..slide.discovery import slide_id
from ..slide.multifile.dicom_series import series_of
from .problems import Problem, a_few
from .spelling import normalised_integer


class FileIndex:
    """An index of files by name.

    An id that matches no name exactly may differ in case, spacing, extension or leading zeros.
    `names` has each file's names, and `ids` all the ids of the table.
    """

    def __init__(self, names: Mapping[Path, Iterable[str]], ids: Iterable[str]) -> None:
        self._inexact_matches: dict[str, Path] = {}
        self._exact: dict[str, set[Path]] = defaultdict(set)
        self._loose: dict[str, set[Path]] = defaultdict(set)
        self._zeros_kept = any(re.fullmatch("0[0-9]+", each) for each in ids)
        for path, own in names.items():
            for name in own:
                self._exact[name].add(path)
                self._loose[_loose_form(name)].add(path)

    def __contains__(self, name: str) -> bool:
        return name in self._exact

    def matching(self, name: str) -> list[Path]:
        """Return the files that an id matches. More than one means that it is ambiguous."""
        exact, loose = self._exact.get(name), self._loose.get(_loose_form(name), set())
        if normalised_integer(name) and self._zeros_kept:  # then 7 is not 007
            return sorted(exact or ())
        if exact and not normalised_integer(name):
            return sorted(exact)
        if len(loose) == 1 and not exact:
            self._inexact_matches[name] = min(loose)
        return sorted(loose)

    def loose_matches(self, table: Path) -> list[Problem]:
        """Return a warning about the ids that `matching` matched inexactly, if there are any."""
        pairs = [f"{name} as {path.name}" for name, path in self._inexact_matches.items()]
        text = (
            f"{table}: {len(pairs)} ids are matched although they differ in case, ending or "
            f"leading zeros: {a_few(pairs)}."
        )
        return [Problem(text, list(self._inexact_matches))] if pairs else []


def names_for_slide(path: Path, folder: Path) -> set[str]:
    """Return the names by which a table may refer to a slide in or below `folder`."""
    series, names = series_of(path), set()
    for each in (path, *(series.files if series else ())):
        relative = Path(os.path.relpath(each, folder)).as_posix()
        names |= {each.name, slide_id(each.name), relative, slide_id(relative)}
    return names


def distinct_names(slides: Sequence[Path]) -> list[str]:
    """Name each slide by its id, or by the end of its path if another has the same id."""
    names, depth = [slide_id(slide.name) for slide in slides], 0
    parts = [slide.absolute().parts for slide in slides]
    while depth < max(map(len, parts), default=0) and len(times := Counter(names)) < len(names):
        depth += 1
        names = [
            name if times[name] == 1 else Path(*own[-depth:]).as_posix()
            for name, own in zip(names, parts, strict=True)
        ]
    return names


def _loose_form(name: str) -> str:
    name = normalise_name(slide_id(name.replace("\\", "/")))
    return normalised_integer(name) or name
