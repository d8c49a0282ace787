"""napari's reader hook: slides, and result folders as the slide with its maps."""

from collections.abc import Callable
from pathlib import Path

import napari

from ..results.locating import verified_slide_of
from ..results.storage import is_result_folder, load_result
from ..slide.finding import is_slide, slide_path
from ..slide.slide import open_slide
from .layers import LayerData, show_scale_bar, slide_layers

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    paths = _as_list(path)
    return read_for_napari if all(is_slide(p) or is_result_folder(p) for p in paths) else None


def read_layers(path: Path, mpp: float | None = None) -> list[LayerData]:
    if is_result_folder(path):
        result = load_result(path)
        slide = open_slide(verified_slide_of(path, result), result.slide.mpp)
        return slide_layers(slide, result, path)
    return slide_layers(open_slide(path, mpp))


def read_for_napari(path: Paths) -> list[LayerData]:
    paths = dict.fromkeys(map(slide_path, _as_list(path)))
    layers = [layer for each in paths for layer in read_layers(each)]
    if viewer := napari.current_viewer():
        from .overviews import build_overviews

        show_scale_bar(viewer)
        build_overviews(viewer, layers)
    return layers


def _as_list(path: Paths) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]
