"""napari's reader hook: slides, and result folders as the slide with its maps."""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import napari

from ..errors import SlideError, UfcmilError
from ..features.store import FeatureStore
from ..result import Result, is_result_folder, load_result
from ..slide.formats import is_slide_name, open_slide
from ..slide.slide import Slide
from .layers import LayerData, show_scale_bar, slide_layers

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    paths = _as_list(path)
    return (
        read_for_napari
        if all(is_slide_name(p.name) or is_result_folder(p) for p in paths)
        else None
    )


def read_layers(path: Path, mpp: float | None = None) -> list[LayerData]:
    if is_result_folder(path):
        result = load_result(path)
        return slide_layers(_analysed_slide(path, result), result)
    return slide_layers(open_slide(path, mpp))


def read_for_napari(path: Paths) -> list[LayerData]:
    layers = [layer for each in _as_list(path) for layer in read_layers(each)]
    if viewer := napari.current_viewer():
        from .overviews import build_overviews

        show_scale_bar(viewer)
        build_overviews(viewer, layers)
    return layers


def _as_list(path: Paths) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]


def _analysed_slide(folder: Path, result: Result) -> Slide:
    """The very slide that a result was made from: where it was then, or beside the folder."""
    recorded = Path(result.slide.path)
    name = PureWindowsPath(result.slide.path).name  # splits at either kind of slash
    for path in (recorded, folder.absolute().parent / name):
        if path.is_file() and FeatureStore().fingerprint(path) == result.slide.fingerprint:
            return open_slide(path, result.slide.mpp)
    if recorded.is_file():
        raise SlideError(
            f"{recorded}: has changed since the result in {folder} was made. Analyse it again."
        )
    raise UfcmilError(
        f"{folder}: its slide is no longer at {recorded}. Put {name} there, or beside this folder."
    )
