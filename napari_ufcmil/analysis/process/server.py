"""The viewer's analysis process. It sends results and progress, and receives the box in view."""

from functools import lru_cache
from pathlib import Path

from ...base.child_process import SendNote, give_back_memory, give_way, serve
from ...base.files import change_stamp
from ...base.settings import Zoom
from ...slide.decoder import Box
from ...slide.process.remote import shared_process
from ...slide.slide import open_slide
from ..analyser import Analyser
from ..encoding_options import EncodingOptions
from .client import AnalysisRequest


def _analyse(send: SendNote, request: AnalysisRequest) -> None:
    in_view: Box | None = None

    def progress(*step: object) -> None:
        nonlocal in_view
        in_view = send(step)

    stamp = change_stamp(request.model) if request.model.is_file() else None
    analyser = _analyser(request.model, stamp, request.device, request.weights, request.zoom)
    send(analyser.speed_note)
    with open_slide(request.slide, request.mpp) as slide:
        if request.explore:
            send(analyser.explore(slide, *request.explore, progress))
            return
        for result in analyser.stream(slide, progress, lambda: in_view):
            send(result)
    give_back_memory()


@lru_cache(maxsize=1)
def _analyser(
    model_file: Path, stamp: str | None, device: str, weights: Path | None, zoom: Zoom
) -> Analyser:
    """Return the analyser, which is kept until the model file or a setting changes."""
    return Analyser(model_file, device, zoom=zoom, encoding=EncodingOptions(weights))


if __name__ == "__main__":
    give_way(5)  # the window comes first
    shared_process()  # before the first slide waits for it
    serve(_analyse, threads=1)
