"""Teaching for the viewer, which asks again after every stroke, and so needs caching."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from napari_ufcmil.base.device import choose_device
from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.files import change_stamp, unreadable_slide_error
from napari_ufcmil.base.progress import Progress, batch_progress
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.model.model import TrainedModel
from napari_ufcmil.slide.discovery import slide_stamp

from ..cohort.lesion_grid import SlideGeometry
from ..cohort.splitting.diagnoses import OutlinedSlide
from ..pipeline.encoder import StartingPoint
from ..teaching.examples import SlideExamples, stroke_grid
from ..teaching.teacher import ScoredBag, Teacher
from .messages import CorrectedResult, HeldOutFigures, TeachingInputs, TeachRequest


class LiveTeacher:
    """A `Teacher` with a cache of each slide's examples, and of the last two slides' scores."""

    def __init__(self, model: Path | None, device: str, weights: Path | None) -> None:
        self.device = choose_device(device)
        if model:
            self.start = StartingPoint.of_model(model, self.device, weights)
        else:
            self.start = StartingPoint.included()
        self._scored: dict[object, ScoredBag] = {}
        self._examples: dict[tuple[OutlinedSlide, str], SlideExamples] = {}

    @cached_property
    def teacher(self) -> Teacher:
        return Teacher(self.start, self.device, FeatureStore())

    def correct(
        self, request: TeachRequest, progress: Progress
    ) -> Iterator[CorrectedResult | HeldOutFigures]:
        """Yield the slide's corrected result, and then the slower cross-validation."""
        teacher, scored = self.teacher, self._score(request.slide, progress)
        examples, problems = self._gather_examples(request.inputs.outlined, progress)
        if lacking := teacher.lacking(examples):
            yield CorrectedResult(None, lacking, problems)
        else:
            yield CorrectedResult(teacher.result(scored, examples), "", problems)
            yield HeldOutFigures(teacher.cross_validate(examples, progress))
        if ahead := request.ahead:
            with suppress(SlideError):  # it is reported if that slide is opened
                teacher.encode(ahead.path, ahead.mpp, lambda *_: progress("", 0, 0))

    def model(self, outlined: Sequence[OutlinedSlide], progress: Progress) -> TrainedModel:
        """The taught model. Every outlined slide must be usable."""
        examples, problems = self._gather_examples(outlined, progress)
        if problems:
            raise UfcmilError(f"Not all outlines can be taught. {problems[0]}")
        if lacking := self.teacher.lacking(examples):
            raise UfcmilError(f"There is nothing to learn yet. Outline {lacking}.")
        return self.teacher.model(examples, progress)

    def _gather_examples(
        self, outlined: Sequence[OutlinedSlide], progress: Progress
    ) -> tuple[list[SlideExamples], list[str]]:
        examples, problems = {}, []
        for index, slide in enumerate(outlined):
            try:
                key = (slide, _stamp(slide.path))
                if key not in self._examples:
                    report = batch_progress(
                        progress, "Reading outlined slides", index, len(outlined)
                    )
                    self._examples[key] = self._examples_of(slide, self._score(slide, report))
                examples[key] = self._examples[key]
            except SlideError as error:
                problems.append(str(error))
        self._examples = examples
        return [each for each in examples.values() if len(each.targets)], problems

    def _examples_of(self, slide: OutlinedSlide, scored: ScoredBag) -> SlideExamples:
        geometry = SlideGeometry(scored.slide.size, scored.bag.tree[-1].size_base_px)
        grid = stroke_grid(slide.strokes, slide.exhaustive, geometry)
        return self.teacher.examples_of(scored, slide.patient, grid, slide.stain)

    def _score(self, slide: OutlinedSlide, progress: Progress) -> ScoredBag:
        key = (slide.path, slide.mpp, _stamp(slide.path))
        scored = self._scored.pop(key, None) or self.teacher.score_slide(
            slide.path, slide.mpp, progress
        )
        self._scored = dict([*self._scored.items()][-1:]) | {key: scored}
        return scored


def teacher_for(inputs: TeachingInputs) -> LiveTeacher:
    """The teacher of the last request, unless the model file or the device has changed."""
    stamp = change_stamp(inputs.model) if inputs.model and inputs.model.is_file() else None
    return _cached_teacher(inputs.model, inputs.device, inputs.weights, stamp)


@lru_cache(maxsize=1)
def _cached_teacher(
    model: Path | None, device: str, weights: Path | None, stamp: str | None
) -> LiveTeacher:
    return LiveTeacher(model, device, weights)


def _stamp(slide: Path) -> str:
    try:
        return slide_stamp(slide)
    except OSError as error:
        raise unreadable_slide_error(slide, error) from error
