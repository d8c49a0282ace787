"""Adding folders, slides and results to the worklist, from a path or from napari's own layers."""

from pathlib import Path

from ...base.errors import UfcmilError
from ...base.files import missing_path_error
from ...base.locations import remember_result
from ...results.slide_lookup import slide_of
from ...results.storage import is_result_folder, load_result
from ...reviews.entry import Entry, Lookup
from ...reviews.lazy_result import LazyResult
from ...slide.discovery import can_open, is_slide, slide_path
from ...slide.scale import require_plausible
from ...worklist.result_lookup import result_folders
from ...worklist.worklist import Worklist, entries_in, offer_results
from ..canvas import layers
from ..canvas.controller import CanvasController
from ..common import recent
from ..common.messages import Messages
from .analysis_queue import AnalysisQueue
from .controller import WorklistController


class SlideOpener:
    """Turns what the user opens into entries of the worklist, and shows one of them."""

    def __init__(
        self,
        worklist: Worklist,
        controller: WorklistController,
        analysis: AnalysisQueue,
        canvas: CanvasController,
        messages: Messages,
    ) -> None:
        self._worklist, self._controller, self._analysis = worklist, controller, analysis
        self._canvas, self._messages = canvas, messages
        canvas.layers_changed.connect(self.adopt_layers)

    def open(self, *paths: Path, mpp: float | None = None) -> None:
        """Make a folder the worklist, or add slides or results to it. `mpp` is their scale."""
        with self._messages.reporting():
            require_plausible(mpp)
            if len(paths) > 1:
                folders = (path for path in paths if path.is_dir() and not is_result_folder(path))
                if not all(map(is_slide, folders)):
                    raise UfcmilError(
                        "Open one folder at a time. Its subfolders are listed with it."
                    )
                # Added one by one, thousands would take minutes.
                self._worklist.add_all(map(slide_path, filter(can_open, paths)))
            try:
                entries = [self._add(path, mpp, alone=len(paths) == 1) for path in paths]
            finally:  # those before a bad path are listed
                self._controller.refresh_list()
            self._controller.show_entry(entries[0])

    def load_results(self, folder: Path) -> None:
        """Load what `ufcmil predict` wrote for the listed slides or, with none listed, for all."""
        if not self._worklist.entries:
            self.open(folder)
            return
        with self._messages.reporting():
            entries = offer_results(self._worklist.entries, result_folders(folder))
            if not entries:
                raise UfcmilError(
                    f"{folder}: holds no result named after a listed slide. "
                    "Choose the --out folder of `ufcmil predict`."
                )
            self._analysis.forget_results(entries)
            for entry in entries:
                entry.chosen = entry.candidates[0]
                remember_result(entry.path, entry.candidates[0])
            self._controller.update_open_slide()

    def adopt_layers(self) -> None:
        """List the slides that napari itself has opened, and close one that it has closed."""
        present, shown = layers.open_slides(self._canvas.viewer), self._canvas.viewed
        new = [viewed for viewed in present if viewed is not shown]
        if not new and (shown is None or shown in present):
            return
        with self._messages.reporting():
            entry = None
            for viewed in new:
                if viewed.folder and viewed.result:
                    entry = self._add_result(viewed.folder, viewed.slide.path)
                    lazy = LazyResult.of(viewed.result, viewed.folder)
                    entry.apply_lookup(Lookup(lazy, viewed.slide.scale.mpp, viewed.folder))
                    entry.read_review()  # its row shows the verdict, which the review records
                else:
                    entry = self._worklist.add(viewed.slide.path)
            self._controller.show_entry(entry, new[-1] if new else None)

    def _add(self, path: Path, mpp: float | None, alone: bool) -> Entry:
        if is_result_folder(path):
            return self._add_result(path, slide_of(path, load_result(path)))
        if path.is_dir() and alone:
            return self._open_folder(path, mpp)
        if not path.exists():
            raise missing_path_error(path)
        entry = self._worklist.add(slide_path(path))
        if mpp:
            self._analysis.forget_results([entry])
            entry.rescale(mpp)
        return entry

    def _open_folder(self, folder: Path, mpp: float | None) -> Entry:
        """Make a folder the worklist. Returns the slide that was open last, or the first."""
        entries, problems = entries_in(folder, mpp)
        self._controller.replace_slides(entries, folder)
        self._messages.show(" ".join(problems[:3]))
        recent.remember("folder", folder)
        last = Path(recent.recall("slide") or "")
        return next((entry for entry in entries if entry.path.absolute() == last), entries[0])

    def _add_result(self, folder: Path, slide: Path) -> Entry:
        entry = self._worklist.add(slide)
        self._analysis.forget_results([entry])
        entry.chosen = folder
        return entry
