"""The controller of the partner: the slide that is shown beside the open one, and aligned to it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from psygnal import Signal
from scipy.linalg import polar

from ...base.errors import UfcmilError
from ...base.progress import Progress
from ...slide.alignment.mapping import Alignment
from ...slide.alignment.register import AlignmentError, align
from ...slide.alignment.storage import AlignedSlide, KeptAlignment
from ...slide.alignment.warp import scale_of
from ...slide.slide import WholeSlide, open_slide
from ...worklist.pairs import Pairing, SlideFile, keep_alignment, kept_alignment, possible_partners
from ...worklist.views import SlideView
from ..canvas.controller import CanvasController
from ..canvas.viewport import Point
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..worklist.controller import WorklistController


class _Found(NamedTuple):
    """Two open slides. Until the search `is_done`, their pairing has no alignment."""

    sources: tuple[WholeSlide, WholeSlide]
    pairing: Pairing
    is_done: bool


class PartnerController:
    """Pairs the open slide with another. The pair lasts while either of the two is open.

    Only the open slide is edited. An H&E has the left pane, whichever slide is open.

    Attributes:
        sources: The two slides' pixels, left and right, once they are open.
        two_panes: Whether both are shown. Otherwise `flipped` says if the partner is.
        clicked: The side and the point of the first of two matching points.
    """

    changed = Signal()
    settled = Signal()  # the alignment has been found or loaded, or has failed

    def __init__(
        self,
        worklist: WorklistController,
        canvas: CanvasController,
        messages: Messages,
        tasks: TaskManager,
    ) -> None:
        self._worklist, self._canvas, self._messages = worklist, canvas, messages
        self._runner = tasks.runner(self.changed.emit)
        self._saver = tasks.runner(writes_files=True)
        self._slides: tuple[SlideView, ...] = ()
        self._side = 0
        self.clicked: tuple[int, Point] | None = None
        self._forget()
        worklist.slide_closing.connect(self._remember_view)
        for signal in (worklist.slide_changed, worklist.list_changed, tasks.reopened):
            signal.connect(self._follow_worklist)
        tasks.reopened.connect(self._resume)

    @property
    def slide(self) -> SlideView | None:
        """The partner."""
        return self._slides[1 - self._side] if self._slides else None

    @property
    def side(self) -> int:
        """The open slide's side: 0 for the left."""
        return self._side

    @property
    def busy(self) -> bool:
        return self._runner.busy or self._saver.busy

    @property
    def is_aligning(self) -> bool:
        return bool(self._slides) and not self._is_found

    @property
    def alignment(self) -> Alignment | None:
        """The way from the open slide to the partner, if they are aligned."""
        return self._way_from(self._side)

    @property
    def way_back(self) -> Alignment | None:
        return self._way_from(1 - self._side)

    @property
    def matches(self) -> np.ndarray:
        """The `[K, 2, 2]` matching points: for each pair, x and y on either side."""
        return np.reshape(self._pairing.kept.matches if self._pairing else (), (-1, 2, 2))

    def to_screen(self) -> np.ndarray | None:
        """The `[3, 3]` matrix from the partner's base pixels to its pane's screen pixels.

        The middles of the two panes match. The tissue is turned and scaled, but never distorted.
        """
        viewport = self._canvas.viewport
        if not (viewport and self._pairing):
            return None
        centre, radius_px = viewport.centre, min(viewport.pane_size) / viewport.zoom / 2
        near = self._pairing.leading_from(self._side).affine_near(centre, radius_px)
        back = np.eye(3)
        back[:2, :2] = polar(near[:2, :2])[0].T / scale_of(near)
        back[:2, 2] = centre - back[:2, :2] @ (near @ (*centre, 1))[:2]
        return viewport.to_screen() @ back

    def show(self, partner: SlideView, two_panes: bool = True) -> None:
        """Put a slide beside the open one, or in its place, and align them."""
        self.close()
        if (current := self._worklist.current) and self._canvas.viewport:
            self._side = int(current.is_other_stain and not partner.is_other_stain)
            self._slides = (partner, current) if self._side else (current, partner)
            self._arrange(two_panes, flipped=not two_panes)
            self._follow_worklist()

    def close(self) -> None:
        if self._slides:
            self._slides = ()
            self._forget()
            self._canvas.share_canvas(None)
            if viewport := self._canvas.viewport:
                viewport.lay(None)
            self.changed.emit()

    def show_both(self) -> None:
        self._arrange(True, flipped=False)

    def flip(self) -> None:
        """Show the other slide of the two, in one pane. The open slide stays the same."""
        self._arrange(False, flipped=not self.flipped)

    def open_partner(self) -> None:
        """Open the partner, where it is on screen. The open slide becomes its partner."""
        if self.slide:
            self._worklist.select(self.slide.id)

    def match(self, side: int, point: Point) -> None:
        """Take a click on one side. With the last one on the other side, it makes a pair."""
        first, self.clicked = self.clicked, (side, point)
        if self._pairing and first and first[0] != side:
            pair = (*point, *first[1]) if first[0] else (*first[1], *point)
            self._set_matches(np.vstack([self._pairing.kept.matches, pair]))
        self.changed.emit()

    def remove_last_match(self) -> None:
        if self.clicked:
            self.clicked = None
        elif self._pairing:
            self._set_matches(self._pairing.kept.matches[:-1])
        self.changed.emit()

    def align_anew(self) -> None:
        """Drop the matching points and the kept alignment."""
        if self._files:
            self._start(anew=True)

    def _way_from(self, side: int) -> Alignment | None:
        pairing = self._pairing
        return pairing.leading_from(side) if pairing and pairing.is_aligned else None

    def _forget(self) -> None:
        self._runner.cancel()
        self._files: tuple[SlideFile, ...] = ()
        self._pairing: Pairing | None = None
        self._on_screen: np.ndarray | None = None
        self._is_found = False
        self.sources: tuple[WholeSlide, ...] = ()
        self.two_panes = self.flipped = False
        self.clicked = None

    def _arrange(self, two_panes: bool, flipped: bool) -> None:
        if self._slides:
            self.two_panes, self.flipped = two_panes, flipped
            self._canvas.choose_map(side_by_side=False)
            self._share_canvas()
            self.changed.emit()

    def _share_canvas(self) -> None:
        self._canvas.share_canvas(self._side if self.two_panes else None, self.flipped)

    def _remember_view(self) -> None:
        self._on_screen = self.to_screen()

    def _follow_worklist(self) -> None:
        current, disclosure = self._worklist.current, self._worklist.disclosure
        if not self._slides:
            return
        is_listed = all(disclosure.slide(each.id) is each for each in self._slides)
        is_one_patient = possible_partners(self._slides[0], self._slides)
        if not (is_listed and is_one_patient and current in self._slides and self._canvas.viewport):
            self.close()
            return
        if current is self.slide:
            self._change_sides()
        self._share_canvas()
        files = tuple(map(SlideFile.of, self._slides))
        if files == self._files:
            return
        if self._files:  # a scan may have been replaced
            self._runner.cancel()
            self._files, self._pairing, self._is_found = (), None, False
            self.changed.emit()
        if any(each.is_loading for each in self._slides):
            return
        if unread := next((each for each in self._slides if not each.digest), None):
            self._give_up(unread.error or UfcmilError(unread.review_problem))
        else:
            self._files = files
            self._start()

    def _change_sides(self) -> None:
        """Show the slide that has just been opened as it was shown when it was the partner."""
        self._side, self.flipped = 1 - self._side, False
        self._share_canvas()
        if (viewport := self._canvas.viewport) and (matrix := self._on_screen) is not None:
            zoom = scale_of(matrix)
            x, y, _ = np.linalg.solve(matrix, (*np.divide(viewport.pane_size, 2), 1)).tolist()
            viewport.lay(matrix[:2, :2] / zoom)
            viewport.move_to((x, y), zoom)
        self.changed.emit()

    def _resume(self) -> None:
        if self._files and not self._is_found:
            self._start()

    def _start(self, anew: bool = False) -> None:
        self._saver.cancel()  # which waits for it
        self._pairing, self._is_found, self.clicked = None, False, None
        self._runner.start(partial(_find, self._files, anew), self._take, self._give_up)
        self.changed.emit()

    def _take(self, found: _Found) -> None:
        self.sources, self._pairing, self._is_found = found
        self.changed.emit()
        if found.is_done:
            self.settled.emit()

    def _give_up(self, error: UfcmilError) -> None:
        if not self._is_found:
            self.close()
        self._messages.show_error(error)

    def _set_matches(self, matches: np.ndarray) -> None:
        if self._pairing and self._is_found:
            self._pairing, self.clicked = self._pairing.with_matches(matches), None
            fixed, moving = self._files
            keep = partial(keep_alignment, self._pairing.kept, fixed, moving)
            self._saver.start(lambda _: keep(), None, self._messages.show_error)


def _find(files: tuple[SlideFile, ...], anew: bool, progress: Progress) -> Iterator[_Found]:
    fixed, moving = files
    sources = open_slide(fixed.path, fixed.mpp), open_slide(moving.path, moving.mpp)
    slides = AlignedSlide.of(sources[0], fixed.digest), AlignedSlide.of(sources[1], moving.digest)
    with suppress(UfcmilError):  # keeping the new one then reports the file
        if not anew and (stored := kept_alignment(fixed, moving)):
            yield _Found(sources, Pairing(replace(stored, fixed=slides[0], moving=slides[1])), True)
            return
    yield _Found(sources, Pairing(kept := KeptAlignment(*slides, None)), False)
    with suppress(AlignmentError):
        kept = KeptAlignment(*slides, align(*sources, progress))
    yield _Found(sources, Pairing(kept), True)
    if kept.automatic or anew:
        keep_alignment(kept, fixed, moving, anew)
