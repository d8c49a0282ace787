"""Building missing coarse levels behind a slide that is already on screen."""

from napari.components import ViewerModel
from napari.utils.events import Event
from napari.utils.notifications import show_warning

from .job import Job
from .layers import LayerData, ViewedSlide, open_slides, slide_in

_running: set[Job] = set()


def build_overviews(viewer: ViewerModel, layers: list[LayerData]) -> None:
    for _, options, _ in layers:
        if (viewed := slide_in(options["metadata"])) and not viewed.overview.ready:
            _build(viewer, viewed)


def _build(viewer: ViewerModel, viewed: ViewedSlide) -> None:
    job = Job(viewed.overview.build)

    def show_progress(stage: str, done: float, total: float) -> None:
        viewer.status = f"{stage}: {done / total:.0%}"

    def stop() -> None:
        job.cancel()
        _running.discard(job)
        viewer.layers.events.removed.disconnect(stop_if_closed)

    def stop_if_closed(event: Event) -> None:
        if slide_in(event.value.metadata) is viewed:
            stop()

    def redraw() -> None:
        stop()
        viewer.status = "Ready"
        if layer := open_slides(viewer).get(viewed):
            # napari keeps a copy of the coarsest level until the data is set again.
            layer.data = list(layer.data)

    job.progressed.connect(show_progress)
    job.failed.connect(lambda error: show_warning(str(error)))
    job.finished.connect(redraw)
    viewer.layers.events.removed.connect(stop_if_closed)
    _running.add(job)
    job.start()
