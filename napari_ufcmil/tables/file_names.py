"""The files that the ids of a table stand for."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..base.text import plain
from ..slide.finding import slide_id
from ..slide.multifile.dicom_series import series_of
from .faults import Finding, a_few
from .spelling import as_number


class FileNames:
    """Files by their exact names; failing that, by what a spreadsheet or a typist makes of one."""

    def __init__(self, names: Mapping[Path, Iterable[str]], ids: Iterable[str]) -> None:
        self._loosely: dict[str, Path] = {}
        self._exact: dict[str, set[Path]] = defaultdict(set)
        self._loose: dict[str, set[Path]] = defaultdict(set)
        self._zeros_kept = any(re.fullmatch("0[0-9]+", each) for each in ids)
        for path, own in names.items():
            for name in own:
                self._exact[name].add(path)
                self._loose[_loosened(name)].add(path)

    def __contains__(self, name: str) -> bool:
        return name in self._exact

    def called(self, name: str) -> list[Path]:
        exact, loose = self._exact.get(name), self._loose.get(_loosened(name), set())
        if as_number(name) and self._zeros_kept:  # then 7 is not 007
            return sorted(exact or ())
        if exact and not as_number(name):
            return sorted(exact)
        if len(loose) == 1 and not exact:
            self._loosely[name] = min(loose)
        return sorted(loose)

    def loose_matches(self, table: Path) -> list[Finding]:
        """A finding, if any id was matched loosely."""
        pairs = [f"{name} as {path.name}" for name, path in self._loosely.items()]
        text = (
            f"{table}: {len(pairs)} ids are matched although they differ in case, ending or "
            f"leading zeros: {a_few(pairs)}."
        )
        return [Finding(text, list(self._loosely))] if pairs else []


def names_of_slide(path: Path, folder: Path) -> set[str]:
    """What a table may call a slide that lies in or below a folder."""
    series, names = series_of(path), set()
    for each in (path, *(series.files if series else ())):
        relative = Path(os.path.relpath(each, folder)).as_posix()
        names |= {each.name, slide_id(each.name), relative, slide_id(relative)}
    return names


def distinct_names(slides: Sequence[Path]) -> list[str]:
    """Each slide's id; or, where that is another's too, as much of its path as tells it apart."""
    names, depth = [slide_id(slide.name) for slide in slides], 0
    parts = [slide.absolute().parts for slide in slides]
    while depth < max(map(len, parts), default=0) and len(times := Counter(names)) < len(names):
        depth += 1
        names = [
            name if times[name] == 1 else Path(*own[-depth:]).as_posix()
            for name, own in zip(names, parts, strict=True)
        ]
    return names


def _loosened(name: str) -> str:
    name = plain(slide_id(name.replace("\\", "/")))
    return as_number(name) or name
