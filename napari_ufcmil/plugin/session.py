"""What the viewer has open, and all that the user can do to it. Widgets only call and listen."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtCore import QObject, Signal

from ..errors import UfcmilError, unworded
from ..places import remember_result
from ..result import Result, is_result_folder, load_result
from ..review import Change, Review, ReviewFile
from ..settings import Classes, Zoom
from ..slide.formats import is_slide, slide_path
from ..slide.scale import require_plausible
from ..slide.source import Box
from ..worklist.case import Case, Held
from ..worklist.cases import Model, Worklist, cases_in, offer_results
from ..worklist.stored import result_folders, slide_of
from . import layers, recent
from .background import Background
from .canvas.view import View
from .layers import ViewedSlide
from .stage import Stage

_CLASSES_WITHOUT_MODEL = Classes(("normal", "lesion"), 0)


class Session(QObject):
    typing_ended = Signal()  # text that is not yet in the review must be put there now
    leaving = Signal()  # the open slide is about to go
    changed = Signal()  # the open slide, its result, its review or the messages
    listed = Signal()  # any case, or the state of the background work

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = viewer
        self.worklist = Worklist()
        self.background = Background(self.worklist)
        self.stage = Stage(viewer)
        # Widgets know only the session.
        self.choice, self.choose_map = self.stage.choice, self.stage.choose_map
        self.moved, self.map_changed = self.stage.moved, self.stage.map_changed
        self.problem: UfcmilError | None = None
        self.message = ""
        self.unsaved: set[ReviewFile] = set()
        self._shown: Result | None = None
        self._shown_stamp: str | None = None
        self.background.changed.connect(self._case_changed)
        self.background.halted.connect(self.changed)
        self.leaving.connect(self.typing_ended)
        self.moved.connect(self._follow_view)
        self.stage.disturbed.connect(self.adopt_layers)

    @property
    def case(self) -> Case | None:
        return self.worklist.current

    @property
    def view(self) -> View | None:
        return self.stage.view

    @property
    def viewed(self) -> ViewedSlide | None:
        return self.view.viewed if self.view else None

    @property
    def result(self) -> Result | None:
        """The one on screen, which may be provisional."""
        return self.viewed.result if self.viewed else None

    @property
    def review(self) -> Review:
        return self.case.review if self.case else Review()

    @property
    def classes(self) -> Classes:
        source = self.result or self.worklist.model
        return source.card.classes if source else self.review.classes or _CLASSES_WITHOUT_MODEL

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Around each thing that the user asks for: its error replaces the last one."""
        self.problem, self.message = None, ""
        try:
            yield
        except UfcmilError as error:
            self.problem = error.with_traceback(None)
        except OSError as error:
            self.problem = unworded(error)
        self.changed.emit()

    def report(self, error: UfcmilError) -> None:
        self.problem, self.message = error, ""
        self.changed.emit()

    def open(self, path: Path, mpp: float | None = None) -> None:
        """A folder becomes the worklist. A slide, or one slide's result folder, joins it."""
        self.open_many([path], mpp)

    def open_many(self, paths: list[Path], mpp: float | None = None) -> None:
        with self.reporting():
            require_plausible(mpp)
            folders = [path for path in paths if path.is_dir() and not is_result_folder(path)]
            if paths[1:] and not all(map(is_slide, folders)):
                raise UfcmilError("Open one folder at a time. Its subfolders are listed with it.")
            cases = [self._take(path, mpp, len(paths) == 1) for path in paths]
            self._show(cases[0])

    def load_results(self, folder: Path) -> None:
        """Those that `ufcmil predict` wrote for the listed slides; with none listed, all."""
        if not self.worklist.cases:
            self.open(folder)
            return
        with self.reporting():
            cases = offer_results(self.worklist.cases, result_folders(folder))
            if not cases:
                raise UfcmilError(
                    f"{folder}: holds no result named after a listed slide. "
                    "Choose the --out folder of `ufcmil predict`."
                )
            self._look_again(cases)
            for case in cases:
                case.chosen = case.candidates[0]
                remember_result(case.path, case.chosen)
            self._show_result()
            self.background.advance()

    def select(self, case: Case | None) -> None:
        if case and (case is not self.case or not self.view):
            with self.reporting():
                self._show(case)

    def step(self, rows: int) -> None:
        self.select(self.worklist.neighbour(rows))

    def set_model(self, path: Path | None) -> None:
        """Its analyses start at once. Raises if it is no model."""
        old, self.worklist.model = self.worklist.model, None
        try:
            self.worklist.model = model = Model.read(path) if path else None
        finally:
            if self.worklist.model != old:
                self.background.leave(self.worklist.cases)
                for case in self.worklist.cases:  # this model may have results of its own
                    case.looked_up = case.looked_up and bool(case.chosen)
                self._show_result()
                self.background.resume()
        if model:
            recent.remember("model", model.path)

    def analyse(self) -> None:
        """Carry on, try failed slides again, and replace the results of other models."""
        for case in self.worklist.cases:
            case.error = None
            if self.worklist.would_redo(case):
                case.chosen = None
        self.background.resume()

    def set_zoom(self, zoom: Zoom) -> None:
        """For the analyses to come. Full zoom also completes the guided results."""
        if zoom != self.worklist.zoom:
            with self.reporting():
                self.worklist.zoom = zoom
                recent.remember_choice("zoom", zoom)
                self.background.restart()
                self._show_result()
                if self.background.halted_by:
                    self.background.resume()
                self.background.advance()

    def explore_view(self) -> None:
        """Analyse what is in view at full resolution, where guided zoom passed over it."""
        case, result, box = self.case, self.result, self._field()
        if case and case.held and result and box:
            with self.reporting():
                if result.encoded_at(-1)[result.tree[-1].touching(box)].all():
                    self.message = "All tissue in view is already analysed at full resolution."
                else:
                    self.background.explore(case, box)

    def notice_new_files(self) -> None:
        """Before an export, which must not speak for files that have been replaced."""
        for case in self.worklist.cases:
            if case.notice_new_file():
                self.background.restart(case)
                self._case_changed(case)
        self.background.advance()

    def set_alpha(self, alpha: float) -> None:
        if self.result:
            with self.reporting():
                self.worklist.set_alpha(alpha, self.result.model.sha256)
                self._show_result()
                self.background.advance()

    def set_scale(self, mpp: float | None, cases: list[Case]) -> None:
        """For the open case and maybe others. None returns to the file's. Reviews keep it."""
        require_plausible(mpp)
        changed = [case for case in cases if not (case is self.case and self.stage.has_scale(mpp))]
        self._look_again(changed)
        for case in cases:
            case.mpp, case.chosen = mpp, None
            case.read_review()
            self._edit(case, lambda review: replace(review, mpp=mpp, own_scale=mpp is None))
        self.stage.show_scale(mpp)
        self._show_result()
        self.background.advance()

    def edit_review(self, change: Change) -> None:
        if self.case:
            self._edit(self.case, change)
            self._save_reviews()
            self.changed.emit()
            self.listed.emit()

    def adopt_layers(self) -> None:
        """Take on the slides that napari itself has opened, and let go of one that it closed."""
        present = layers.open_slides(self.viewer)
        new = [viewed for viewed in present if viewed is not self.viewed]
        if not new and (self.viewed is None or self.viewed in present):
            return
        with self.reporting():
            case = None
            for viewed in new:
                if viewed.folder and viewed.result:
                    case = self._add_result(viewed.folder, viewed.slide.path)
                    case.held, case.looked_up = Held.of(viewed.result, viewed.folder), True
                    case.mpp = viewed.slide.scale.mpp
                else:
                    case = self.worklist.add(viewed.slide.path)
            self._show(case, new[-1] if new else None)

    def finish(self) -> None:
        """Save all, and stop every thread and process, until `resume`."""
        self.leaving.emit()
        self._save_reviews()
        self.background.finish()

    def resume(self) -> None:
        self.background.advance()
        self.map_changed.emit()

    def _field(self) -> Box | None:
        view = self.view
        return view.field(view.pane_size) if view and view.flat else None

    def _follow_view(self) -> None:
        self.background.in_view = self._field()

    def _take(self, path: Path, mpp: float | None, alone: bool) -> Case:
        if is_result_folder(path):
            return self._add_result(path, slide_of(path, load_result(path)))
        if path.is_dir() and alone:
            return self._open_folder(path, mpp)
        if not path.exists():
            raise UfcmilError(f"{path}: there is no such file or folder. Check the path.")
        case = self.worklist.add(slide_path(path))
        if mpp:
            self._look_again([case])
            case.mpp, case.chosen = mpp, None
        return case

    def _open_folder(self, folder: Path, mpp: float | None) -> Case:
        """Returns the slide that was open last, or else the first."""
        cases, problems = cases_in(folder, mpp)
        self.leaving.emit()
        self.background.leave(self.worklist.cases)
        self.worklist.replace(cases)
        self.message = " ".join(problems[:3])
        recent.remember("folder", folder)
        last = recent.recall("slide")
        return next((case for case in cases if case.path.absolute() == last), cases[0])

    def _add_result(self, folder: Path, slide: Path) -> Case:
        case = self.worklist.add(slide)
        self._look_again([case])
        case.chosen = folder
        return case

    def _look_again(self, cases: list[Case]) -> None:
        self.background.leave(cases)
        for case in cases:
            case.forget_result()

    def _edit(self, case: Case, change: Change) -> None:
        if case.review_file:
            try:
                case.review_file.update(change)
                case.review_error = ""
            except UfcmilError as error:
                case.review_error = f"Not saved. {error}"
                self.unsaved.add(case.review_file)

    def _save_reviews(self) -> None:
        """Try again those that failed, whether or not their slides are still listed."""
        for file in self.unsaved:
            with suppress(UfcmilError):
                if file.unsaved:
                    file.update(lambda review: review)
        self.unsaved = {file for file in self.unsaved if file.unsaved}

    def _show(self, case: Case | None, viewed: ViewedSlide | None = None) -> None:
        """`viewed` is the case's slide, if its layer is already there."""
        self.leaving.emit()
        self._save_reviews()
        self.worklist.current = case
        try:
            if case is None:
                self.stage.show(None)
                return
            if case.notice_new_file():
                self.background.restart(case)
            self._shown_stamp = case.stamp
            case.read_review()
            recent.remember("slide", case.path)
            self.stage.show(viewed or case.path, case.given_mpp)
            self._show_result()
        finally:
            self.background.advance()
            self.map_changed.emit()

    def _case_changed(self, case: Case | None) -> None:
        if case and case is self.case:
            try:
                if case.stamp != self._shown_stamp:  # the file has changed
                    self._show(case)
                self._show_result()
            except UfcmilError as error:
                self.problem = error
            self.changed.emit()
        self.listed.emit()

    def _show_result(self) -> None:
        """Put the open case's scale and its newest result on its layers."""
        case = self.case
        if case is None or self.view is None:
            return
        if case.looked_up:
            self.stage.show_scale(case.mpp)
        newest = case.result or self.background.provisional(case)
        if newest is not self._shown or self.result is None:
            self.stage.show_result(case.held.whole() if case.held else newest)
            self._shown = newest
