"""What must be known of a slide before it is encoded. It needs no torch, and can run ahead."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from ..base.errors import SlideError
from ..base.progress import Progress
from ..base.settings import Pipeline
from ..slide.slide import WholeSlide, open_slide
from .store import BagKey, FeatureStore
from .tissue import grid_shape, require_fine_enough, survey_tissue


def key_of(
    slide: WholeSlide, pipeline: Pipeline, store: FeatureStore, progress: Progress
) -> BagKey:
    """Check that the slide suits the pipeline, and return its key. This may read the file."""
    require_fine_enough(slide, pipeline.tiling)
    grid_shape(slide, pipeline.tiling)
    fingerprint = slide.once(lambda: store.fingerprint(slide.path, progress), "fingerprint")
    slide.require_unchanged()  # the fingerprint must be that of the open file
    return BagKey.of(slide, fingerprint, pipeline)


def survey(slide: WholeSlide, pipeline: Pipeline, store: FeatureStore, progress: Progress) -> None:
    """Find a slide's key and tissue, so that one which is `remembering` has them ready."""
    key = key_of(slide, pipeline, store, progress)
    if not store.contains(key):
        survey_tissue(slide, key.fingerprint, pipeline.tiling, progress)


def open_prepared(
    path: Path, mpp: float | None, prepare: Callable[[WholeSlide], object]
) -> WholeSlide:
    """Open a slide that is `remembering`, and let `prepare` work out what it will be asked."""
    with ExitStack() as unless_done:
        slide = unless_done.enter_context(open_slide(path, mpp)).remembering()
        with suppress(SlideError):  # its analysis meets the same, and says what follows
            slide.require_scale()
            prepare(slide)
        unless_done.pop_all()
    return slide
