"""The viewer's teaching, calibrating and training, which run in a process of their own."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from napari_ufcmil.base.child import Child, Died
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.model.card import HeldOut
from napari_ufcmil.results.result import Result

from .diagnoses import Diagnosed, Marked


class Course(NamedTuple):
    """A model, or none, with the slides whose outlines teach it."""

    model: Path | None
    device: str
    weights: Path | None
    lessons: tuple[Marked, ...] = ()


class Teach(NamedTuple):
    """A request for a slide's `Mended` map, then for `Tested`. The slide `ahead` is made ready."""

    course: Course
    slide: Marked
    ahead: Marked | None = None


class Mended(NamedTuple):
    """The taught model's result, or what is `lacking` for one. `problems` are of other slides."""

    result: Result | None
    lacking: str
    problems: list[str]


class Tested(NamedTuple):
    figures: HeldOut | None


class SaveTaught(NamedTuple):
    course: Course
    path: Path


class Improve(NamedTuple):
    """A request to calibrate the course's model, or to train a new one. It gives a `Comparison`."""

    course: Course
    slides: tuple[Diagnosed, ...]
    classes: Classes
    trains: bool
    path: Path


class Verdicts(NamedTuple):
    """A model's verdicts on slides, counted. Without an `alpha` it gives none."""

    alpha: float | None
    right: int
    needs_review: int
    missed: int
    otherwise_wrong: int
    likeliest_right: int


class Comparison(NamedTuple):
    """Two models on the same slides. Without `before`, there was none that is new to them."""

    before: Verdicts | None
    after: Verdicts
    slides: int
    patients: int
    promise: str
    warnings: list[str]


class Step(NamedTuple):
    stage: str
    done: float
    total: float


class TrainingProcess(Child):
    """A child that serves one request at a time, and keeps its lessons between them."""

    def __init__(self) -> None:
        super().__init__("ufcmil_train.process.server")

    def stream(self, request: Teach | SaveTaught | Improve, progress: Progress) -> Iterator[Any]:
        """Yield what a request gives. If `progress` raises, it is dropped."""
        progress("Getting ready", 0, 0)
        try:
            with closing(self.follow(request)) as notes:
                for note in notes:
                    if isinstance(note, Step):
                        progress(*note)
                    elif note:
                        yield note
        except Died as error:
            raise UfcmilError(
                "Learning stopped unexpectedly; memory may have run out. Your outlines and "
                "diagnoses are kept. Close other programs, and try again."
            ) from error
