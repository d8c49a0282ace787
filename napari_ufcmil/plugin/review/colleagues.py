"""The controller of colleagues' marks on the open slide, and of the way to where readers differ."""

from collections.abc import Sequence

import shapely
from psygnal import Signal
from shapely.geometry.base import BaseGeometry

from ...results.regions import place_regions
from ...reviews.marks.rulers import ruler_line
from ...reviews.marks.strokes import StrokeKind
from ...reviews.reads import Read
from ...reviews.review import Review
from ..canvas.camera import CameraController
from ..canvas.controller import CanvasController
from ..worklist.controller import WorklistController


class ColleagueMarks:
    """Holds the other reads of the open slide. A blind read has none.

    Attributes:
        shown: Whether their rulers and outlines are drawn on the slide.
    """

    changed = Signal()

    def __init__(
        self, worklist: WorklistController, canvas: CanvasController, camera: CameraController
    ) -> None:
        self._worklist, self._canvas, self._camera = worklist, canvas, camera
        self.reads: list[Read] = []
        self.shown, self._visits = True, 0
        worklist.slide_changed.connect(self._refresh)
        worklist.slide_closing.connect(self._start_again)

    def set_shown(self, shown: bool) -> None:
        self.shown = shown
        self.changed.emit()

    def go_to_difference(self) -> None:
        """Fly to the next mark, those that the readers do not share first.

        If no reader has marked anything, that is the model's first place.
        """
        if self._worklist.busy:
            self._worklist.update_open_slide()
        marks = by_difference([*(each.review for each in self.reads), self._worklist.review])
        if not marks and (result := self._canvas.model_result):
            marks = [each.outline for each in place_regions(result, 1)]
        if marks:
            self.set_shown(True)
            self._canvas.choose_map(hidden=False)
            self._camera.fly_to(marks[self._visits % len(marks)].bounds)
            self._visits += 1

    def _start_again(self) -> None:
        self._visits = 0

    def _refresh(self) -> None:
        slide = self._worklist.current
        self.reads = slide.reveal_other_reads() if slide else []
        self.changed.emit()


def by_difference(reviews: Sequence[Review]) -> list[BaseGeometry]:
    """All rulers and outlines: lesion that another review lacks, shared lesion, and the rest."""
    lesion = [
        [*map(ruler_line, (*review.rulers, *(each.ruler for each in review.deposits)))]
        + [each.shape for each in review.all_strokes if each.kind == StrokeKind.LESION]
        for review in reviews
    ]
    trees = [shapely.STRtree(own) for own in lesion]
    marks = [each for own in lesion for each in own]
    marks.sort(key=lambda mark: all(tree.query(mark, "intersects").size for tree in trees))
    strokes = (each for review in reviews for each in review.all_strokes)
    return marks + [each.shape for each in strokes if each.kind != StrokeKind.LESION]
