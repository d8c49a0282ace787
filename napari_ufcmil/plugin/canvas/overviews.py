"""Building a slide's missing coarse levels in the background, while it is already on screen."""

from collections.abc import Callable
from functools import cache

from napari.components import ViewerModel
from napari.utils.notifications import show_warning
from qtpy.QtCore import QCoreApplication

from ..common.tasks import TaskManager
from .layers import LayerData, ViewedSlide, open_slides, slide_in


def build_overviews(
    viewer: ViewerModel, layers: list[LayerData], say: Callable[[str], object] | None = None
) -> None:
    """Start on the overviews that are missing. `say` gets their progress, and at the end nothing.

    Without it, napari's status bar does.
    """

    def in_status_bar(text: str) -> None:
        viewer.status = text or "Ready"

    for _, options, _ in layers:
        if (viewed := slide_in(options["metadata"])) and not viewed.overview.ready:
            _build(viewer, viewed, say or in_status_bar)


@cache
def _layer_tasks() -> TaskManager:
    """These tasks are not the panel's, because a layer can be open without it."""
    application = QCoreApplication.instance()
    application.aboutToQuit.connect((tasks := TaskManager(application)).shut_down)
    return tasks


def _build(viewer: ViewerModel, viewed: ViewedSlide, say: Callable[[str], object]) -> None:
    def show_progress(stage: str, done: float, total: float) -> None:
        if viewed in open_slides(viewer):
            say(f"{stage}: {done / total:.0%}")
        else:
            runner.cancel()

    def redraw() -> None:
        if layer := open_slides(viewer).get(viewed):
            say("")
            # napari keeps a copy of the coarsest level until the data is set again.
            layer.data = list(layer.data)

    runner = _layer_tasks().runner(on_finished=redraw)
    runner.start(viewed.overview.build, None, lambda error: show_warning(str(error)), show_progress)
