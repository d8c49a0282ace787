"""napari's reader hook: slides, and result folders as the slide with its maps."""

from collections.abc import Callable
from pathlib import Path

import napari

from ..results.storage import is_result_folder
from ..slide.discovery import is_slide, slide_path
from .canvas.layers import LayerData, read_layers

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    paths = _as_list(path)
    return read_for_napari if all(is_slide(p) or is_result_folder(p) for p in paths) else None


def read_for_napari(path: Paths) -> list[LayerData]:
    paths = dict.fromkeys(map(slide_path, _as_list(path)))
    layers = [layer for each in paths for layer in read_layers(each)]
    if viewer := napari.current_viewer():
        from .canvas.overviews import build_overviews  # needs Qt

        viewer.canvas.overlays.scale_bar.visible = True
        build_overviews(viewer, layers)
    return layers


def _as_list(path: Paths) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]
