"""What the viewer has open, and all that the user can do to it. Widgets only call and listen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtCore import QObject, Signal

from ..base.errors import UfcmilError, unworded
from ..base.locations import remember_result
from ..base.settings import Classes, Zoom
from ..results.locating import slide_of
from ..results.result import Result, SlideScores
from ..results.storage import is_result_folder, load_result
from ..reviews.entry import Entry, Found, State
from ..reviews.held import Held
from ..reviews.reads import login_name
from ..reviews.review import CLASSES_WITHOUT_MODEL, Change, Review
from ..slide.finding import can_open, is_slide, slide_path
from ..slide.scale import require_plausible
from ..slide.source import Box
from ..worklist.stored import result_folders
from ..worklist.worklist import Model, Worklist, entries_in, offer_results
from . import layers, recent
from .background import Background
from .canvas.view import View
from .layers import ViewedSlide
from .saving import Saving
from .stage import Stage


class Session(QObject):
    typing_ended = Signal()  # text that is not yet in the review must be put there now
    leaving = Signal()  # the open slide is about to go
    changed = Signal()  # the open slide, its result, its review or the messages
    listed = Signal()  # any entry, or the state of the background work

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = viewer
        self.worklist = Worklist()
        self.worklist.reader = recent.recall_text("reader") or login_name()
        self.worklist.blind = recent.recall_choice("blind", ("no", "yes")) == "yes"
        self.background = Background(self.worklist)
        self.stage = Stage(viewer)
        # Widgets know only the session.
        self.choice, self.choose_map = self.stage.choice, self.stage.choose_map
        self.moved, self.map_changed = self.stage.moved, self.stage.map_changed
        self.problem: UfcmilError | None = None
        self.message = ""
        self.saving = Saving(self.worklist.store.saver)
        # A second reader's answers are hidden until she has said whether she reads blind.
        self.undecided = False
        self._shown: SlideScores | None = None
        self._shown_stamp: str | None = None
        self.background.changed.connect(self._entry_changed)
        self.background.halted.connect(self.changed)
        self.leaving.connect(self.typing_ended)
        self.moved.connect(self._follow_view)
        self.stage.disturbed.connect(self.adopt_layers)
        self.stage.caught_up.connect(self.changed)
        self.saving.troubled.connect(self.changed)
        self.saving.troubled.connect(self.listed)

    @property
    def entry(self) -> Entry | None:
        return self.worklist.current

    @property
    def view(self) -> View | None:
        return self.stage.view

    @property
    def viewed(self) -> ViewedSlide | None:
        return self.view.viewed if self.view else None

    @property
    def result(self) -> Result | None:
        """The result on screen, which may be provisional."""
        return self.viewed.result if self.viewed else None

    @property
    def answer(self) -> Result | None:
        """The result on screen, unless it is only what the reader has taught."""
        return None if self.viewed and self.result is self.viewed.taught else self.result

    @property
    def review(self) -> Review:
        return self.entry.review if self.entry else Review()

    @property
    def classes(self) -> Classes:
        source = self.result or self.worklist.model
        return source.card.classes if source else self.review.classes or CLASSES_WITHOUT_MODEL

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Wrap something that the user asked for, so that its error replaces the last one."""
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
        """Open a folder as the worklist; or add a slide, or one slide's result, to it."""
        self.open_many([path], mpp)

    def open_many(self, paths: list[Path], mpp: float | None = None) -> None:
        with self.reporting():
            require_plausible(mpp)
            folders = [path for path in paths if path.is_dir() and not is_result_folder(path)]
            if paths[1:] and not all(map(is_slide, folders)):
                raise UfcmilError("Open one folder at a time. Its subfolders are listed with it.")
            if paths[1:]:  # one by one, thousands would take minutes
                self.worklist.add_all(map(slide_path, filter(can_open, paths)))
            entries = [self._take(path, mpp, len(paths) == 1) for path in paths]
            self._show(entries[0])

    def load_results(self, folder: Path) -> None:
        """Load what `ufcmil predict` wrote for the listed slides; with none listed, for all."""
        if not self.worklist.entries:
            self.open(folder)
            return
        with self.reporting():
            entries = offer_results(self.worklist.entries, result_folders(folder))
            if not entries:
                raise UfcmilError(
                    f"{folder}: holds no result named after a listed slide. "
                    "Choose the --out folder of `ufcmil predict`."
                )
            self._look_again(entries)
            for entry in entries:
                entry.choose(entry.candidates[0])
                remember_result(entry.path, entry.candidates[0])
            self._show_result()
            self.background.advance()

    def select(self, entry: Entry | None) -> None:
        if entry and (entry is not self.entry or not self.view):
            with self.reporting():
                self._show(entry)

    def step(self, rows: int) -> None:
        self.select(self.worklist.neighbour(rows))

    def set_model(self, path: Path | None) -> None:
        """Choose a model, whose analyses start at once. Raises if the file is no model."""
        old, self.worklist.model = self.worklist.model, None
        try:
            self.worklist.model = model = Model.read(path) if path else None
        finally:
            if self.worklist.model != old:
                self.background.leave(self.worklist.entries)
                for entry in self.worklist.entries:
                    entry.meet_new_model()
                self._show_result()
                self.background.resume()
        if model:
            recent.remember("model", model.path)
        elif old:
            recent.remember_choice("model", "")

    def set_reader(self, name: str) -> None:
        """Go on as another reader, with that reader's reviews."""
        name, before = " ".join(name.split()), self.worklist.reader
        if name and name != before:
            with self.reporting():
                if self.entry:
                    self.leaving.emit()
                self.background.leave(self.worklist.entries)
                self.worklist.set_reader(name)
                recent.remember_choice("reader", name)
                if self.entry:
                    self.message = f"The reviews of “{before}” are kept under that name."
                    self._show(self.entry)

    def set_blind(self, blind: bool) -> None:
        with self.reporting():
            self.worklist.blind, self.undecided = blind, False
            recent.remember_choice("blind", "yes" if blind else "no")
            self.show_taught(None)
            self._show_result()
            self.listed.emit()

    def show_taught(self, taught: Result | None) -> None:
        if taught and self.entry:
            self.entry.note_sighting()
        self.stage.show_taught(taught)
        self.changed.emit()

    def take_over_nameless(self) -> None:
        """Make all reviews that an earlier release saved the reader's own."""
        self.typing_ended.emit()
        with self.reporting():
            for entry in self.worklist.entries:
                if entry.review_log and (earlier := entry.review_log.nameless):
                    entry.edit_review(partial(Review.taking_over, earlier=earlier))
            self.listed.emit()

    def analyse(self) -> None:
        """Carry on, try failed slides again, and replace the results of other models."""
        for entry in self.worklist.entries:
            entry.retry()
            if self.worklist.would_redo(entry):
                entry.choose(None)
        self.background.resume()

    def set_zoom(self, zoom: Zoom) -> None:
        """Set the zoom of the analyses to come. Full zoom also completes guided results."""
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
        entry, result, box = self.entry, self.result, self._field()
        if entry and entry.held and result and box:
            with self.reporting():
                if result.encoded_at(-1)[result.tree[-1].touching(box)].all():
                    self.message = "All tissue in view is already analysed at full resolution."
                else:
                    self.background.explore(entry, box)

    def notice_new_files(self, entries: Sequence[Entry] | None = None) -> None:
        """Look for slides that were replaced, so that no export speaks for them."""
        for entry in self.worklist.entries if entries is None else entries:
            if entry.notice_new_file():
                self.background.restart(entry)
                self._entry_changed(entry)
        self.background.advance()

    def set_alpha(self, alpha: float) -> None:
        if self.result:
            with self.reporting():
                self.worklist.set_alpha(alpha, self.result.model.sha256)
                self._show_result()
                self.background.advance()

    def set_scale(self, mpp: float | None, entries: list[Entry]) -> None:
        """Give entries a scale, which their reviews keep. None returns to the file's."""
        require_plausible(mpp)
        changed = [
            entry for entry in entries if not (entry is self.entry and self.stage.has_scale(mpp))
        ]
        self._look_again(changed)
        for entry in entries:
            entry.rescale(mpp)
            entry.read_review()
            entry.edit_review(lambda review: replace(review, mpp=mpp, own_scale=mpp is None))
        self.stage.show_scale(mpp)
        self._show_result()
        self.background.advance()

    def edit_review(self, change: Change) -> None:
        if self.entry:
            self.edit_reviews([self.entry], change)

    def edit_reviews(self, entries: Sequence[Entry], change: Change) -> None:
        for entry in entries:
            if entry.review_log is None:
                entry.read_review()
            entry.edit_review(change)
            entry.note_own_answer()
            if entry.review_log is None and entry is not self.entry:
                self.problem = UfcmilError(entry.review_error)
        self.changed.emit()
        self.listed.emit()

    def adopt_layers(self) -> None:
        """Take on the slides that napari itself has opened, and let go of one that it closed."""
        present = layers.open_slides(self.viewer)
        new = [viewed for viewed in present if viewed is not self.viewed]
        if not new and (self.viewed is None or self.viewed in present):
            return
        with self.reporting():
            entry = None
            for viewed in new:
                if viewed.folder and viewed.result:
                    entry = self._add_result(viewed.folder, viewed.slide.path)
                    held = Held.of(viewed.result, viewed.folder)
                    entry.settle(Found(held, viewed.slide.scale.mpp, viewed.folder))
                else:
                    entry = self.worklist.add(viewed.slide.path)
            self._show(entry, new[-1] if new else None)

    def finish(self) -> None:
        """Save all, and stop every thread and process, until `resume`."""
        self.leaving.emit()
        self.saving.finish()
        self.background.finish()

    def resume(self) -> None:
        self.background.reopen()
        self.map_changed.emit()

    def _field(self) -> Box | None:
        view = self.view
        return view.field(view.pane_size) if view and view.flat else None

    def _follow_view(self) -> None:
        self.background.in_view = self._field()

    def _take(self, path: Path, mpp: float | None, alone: bool) -> Entry:
        if is_result_folder(path):
            return self._add_result(path, slide_of(path, load_result(path)))
        if path.is_dir() and alone:
            return self._open_folder(path, mpp)
        if not path.exists():
            raise UfcmilError(f"{path}: there is no such file or folder. Check the path.")
        entry = self.worklist.add(slide_path(path))
        if mpp:
            self._look_again([entry])
            entry.rescale(mpp)
        return entry

    def _open_folder(self, folder: Path, mpp: float | None) -> Entry:
        """Make a folder the worklist. Returns the slide that was open last, or the first."""
        entries, problems = entries_in(folder, mpp)
        self.leaving.emit()
        self.background.leave(self.worklist.entries)
        self.worklist.replace(entries, folder)
        if self.undecided or not self.worklist.blind:
            self.worklist.blind = self.undecided = self.worklist.is_second_read
        self.message = " ".join(problems[:3])
        recent.remember("folder", folder)
        last = recent.recall("slide")
        return next((entry for entry in entries if entry.path.absolute() == last), entries[0])

    def _add_result(self, folder: Path, slide: Path) -> Entry:
        entry = self.worklist.add(slide)
        self._look_again([entry])
        entry.choose(folder)
        return entry

    def _look_again(self, entries: list[Entry]) -> None:
        self.background.leave(entries)
        for entry in entries:
            entry.forget_result()

    def _show(self, entry: Entry | None, viewed: ViewedSlide | None = None) -> None:
        """Open an entry on the canvas. `viewed` is its slide, if its layer is already there."""
        self.leaving.emit()
        self.worklist.current = entry
        try:
            if entry is None:
                self.stage.show(None)
                return
            if entry.notice_new_file():
                self.background.restart(entry)
            self._shown_stamp = entry.stamp
            entry.read_review()
            entry.note_own_answer()
            recent.remember("slide", entry.path)
            self.stage.show(viewed or entry.path, entry.given_mpp)
            self._show_result()
        finally:
            self.background.advance()
            self.map_changed.emit()

    def _entry_changed(self, entry: Entry | None) -> None:
        if entry and entry is self.entry:
            try:
                if entry.stamp != self._shown_stamp:  # the file has changed
                    self._show(entry)
                self._show_result()
            except UfcmilError as error:
                self.problem = error
            self.changed.emit()
        self.listed.emit()

    def _show_result(self) -> None:
        """Put the open entry's scale and its newest result on its layers."""
        entry = self.entry
        if entry is None or self.view is None:
            return
        if entry.state != State.NEW:
            self.stage.show_scale(entry.mpp)
        held, provisional = entry.held, self.background.provisional(entry)
        if self.worklist.blind:
            held = provisional = None
        if newest := held.scores if held else provisional:
            entry.note_sighting()
        if newest is not self._shown or (newest and self.answer is None) or self.result is None:
            self.stage.show_result(held.whole() if held else provisional)
            self._shown = newest
