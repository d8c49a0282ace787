"""Teaching for the viewer, which asks again after every stroke. Only what changed is redone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from napari_ufcmil.base.device import choose_device
from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.files import change_stamp, unreadable
from napari_ufcmil.base.progress import Progress, one_of_many
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.slide.finding import slide_stamp

from ..cohort.annotations.grid import Frame
from ..cohort.splitting.diagnoses import OutlinedSlide
from ..process.messages import CorrectedResult, HeldOutFigures, TeachingInputs, TeachRequest
from .lessons import Lesson
from .strokes import stroke_grid
from .teacher import Seen, Start, Teacher


class LiveTeacher:
    """A teacher that keeps its lessons, and the two slides that it saw last."""

    def __init__(self, model: Path | None, device: str, weights: Path | None) -> None:
        self.device = choose_device(device)
        self.start = Start.of_model(model, self.device, weights) if model else Start.included()
        self._seen: dict[object, Seen] = {}
        self._lessons: dict[tuple[OutlinedSlide, str], Lesson] = {}

    @classmethod
    def of(cls, inputs: TeachingInputs) -> "LiveTeacher":
        stamp = change_stamp(inputs.model) if inputs.model and inputs.model.is_file() else None
        return _kept(inputs.model, inputs.device, inputs.weights, stamp)

    @cached_property
    def teacher(self) -> Teacher:
        return Teacher(self.start, self.device, FeatureStore())

    def mend(
        self, request: TeachRequest, progress: Progress
    ) -> Iterator[CorrectedResult | HeldOutFigures]:
        teacher, seen = self.teacher, self._see(request.slide, progress)
        lessons, problems = self._learn(request.inputs.outlined, progress)
        if lacking := teacher.lacking(lessons):
            yield CorrectedResult(None, lacking, problems)
        else:
            yield CorrectedResult(
                teacher.result(seen, lessons, teacher.head(lessons)), "", problems
            )
            yield HeldOutFigures(teacher.held_out(lessons, progress))
        if request.ahead:
            with suppress(SlideError):  # it is reported if that slide is opened
                ahead = request.ahead
                teacher.prepare(ahead.path, ahead.mpp, lambda *_: progress("", 0, 0))

    def model(self, marked: Sequence[OutlinedSlide], progress: Progress) -> Bundle:
        lessons, problems = self._learn(marked, progress)
        if problems:
            raise UfcmilError(f"Not all outlines can be taught. {problems[0]}")
        if lacking := self.teacher.lacking(lessons):
            raise UfcmilError(f"There is nothing to learn yet. Outline {lacking}.")
        return self.teacher.model(lessons, progress)

    def _learn(
        self, marked: Sequence[OutlinedSlide], progress: Progress
    ) -> tuple[list[Lesson], list[str]]:
        lessons, problems = {}, []
        for index, slide in enumerate(marked):
            try:
                key = (slide, _stamp(slide.path))
                if key not in self._lessons:
                    report = one_of_many(progress, "Reading outlined slides", index, len(marked))
                    self._lessons[key] = self._lesson(slide, self._see(slide, report))
                lessons[key] = self._lessons[key]
            except SlideError as error:
                problems.append(str(error))
        self._lessons = lessons
        return [each for each in lessons.values() if len(each.targets)], problems

    def _lesson(self, slide: OutlinedSlide, seen: Seen) -> Lesson:
        frame = Frame(seen.slide.size, seen.bag.tree[-1].size_base_px)
        grid = stroke_grid(slide.strokes, slide.exhaustive, frame)
        return self.teacher.lesson(seen, slide.patient, grid)

    def _see(self, slide: OutlinedSlide, progress: Progress) -> Seen:
        key = (slide.path, slide.mpp, _stamp(slide.path))
        seen = self._seen.pop(key, None) or self.teacher.see(slide.path, slide.mpp, progress)
        self._seen = dict([*self._seen.items()][-1:]) | {key: seen}
        return seen


@lru_cache(maxsize=1)
def _kept(model: Path | None, device: str, weights: Path | None, stamp: str | None) -> LiveTeacher:
    return LiveTeacher(model, device, weights)


def _stamp(slide: Path) -> str:
    try:
        return slide_stamp(slide)
    except OSError as error:
        raise unreadable(slide, error) from error
