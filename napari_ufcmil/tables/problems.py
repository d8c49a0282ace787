"""Groups errors and warnings about many slides into one message for each kind."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..base.errors import UfcmilError, short_list

_NAMED = 5


class Problem(NamedTuple):
    """An error or a warning, with all the ids that it concerns."""

    text: str
    ids: Sequence[str] = ()

    def __str__(self) -> str:
        return self.text

    def warn(self) -> None:
        logging.getLogger("ufcmil").warning(self)


class ProblemsError(UfcmilError):
    """An error with several causes, or with one that concerns several slides."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def a_few(names: Sequence[str]) -> str:
    """List the first five names, and count the rest."""
    return short_list(names, _NAMED)


def summarise(messages: Sequence[tuple[str, str]]) -> list[Problem]:
    """Merge (id, message) pairs of one kind into one problem, or none if there are no pairs."""
    ids = [name for name, _ in messages]
    others = f" This concerns {len(ids)} slides: {a_few(ids)}." * (len(ids) > 1)
    return [Problem(messages[0][1] + others, ids)] if messages else []


class ProblemGroups:
    """Collects messages about slides, and groups those that differ only in names and numbers."""

    def __init__(self) -> None:
        self._kinds: dict[str, list[tuple[str, str]]] = defaultdict(list)

    def add(self, slide_id: str, path: Path, message: str) -> None:
        general = message.replace(str(path), "").replace(path.name, "")
        general = general.replace(f"slide {slide_id} ", "slide ")
        self._kinds[re.sub(r"\(.*\)|\d[\d.,]*", "", general)].append((slide_id, message))

    @contextmanager
    def catching(self, slide_id: str, path: Path) -> Iterator[None]:
        """Add any `UfcmilError` that the block raises, and carry on."""
        try:
            yield
        except UfcmilError as error:
            self.add(slide_id, path, str(error))

    @property
    def problems(self) -> list[Problem]:
        return [each for messages in self._kinds.values() for each in summarise(messages)]

    def warn(self) -> None:
        for problem in self.problems:
            problem.warn()

    def require_none(self) -> None:
        require_none(self.problems)


def require_none(problems: Iterable[Problem]) -> None:
    """Raise a `ProblemsError` if there are any problems."""
    if problems := list(problems):
        raise ProblemsError(problems)
