"""Slides and maps as napari layers. These functions need only a viewer model, and no Qt.

World coordinates are µm (pixels while the scale is unknown), with the centre of the slide's first
pixel at the origin. napari's reader gets a layer for each map. The panel has one, repainted as the
zoom and the choice of map change, because a layer takes a tenth of a second to add.
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.colormaps import Colormap

from ...reports.patch_maps import ColourScale, PatchMap, maps_by_kind, patch_maps, taught_map
from ...reports.wording.maps import MapKind
from ...results.result import Result
from ...results.slide_lookup import verified_slide_of
from ...results.storage import is_result_folder, load_result
from ...slide.colour import for_display
from ...slide.discovery import slide_id
from ...slide.overview import GREY, Overview
from ...slide.slide import WholeSlide, open_slide
from .lazy_level import LazyLevel
from .map_choice import MapChoice
from .tile_cache import TileCache

LayerData = tuple[Any, dict[str, Any], str]

_KEY = "ufcmil"
_MAP_LAYER_PX = 512


@dataclass(eq=False)
class ViewedSlide:
    """A slide that has a layer, with its maps. It is kept in the layer's metadata.

    Attributes:
        folder: The result folder that it was opened from, if any.
        maps: The maps of each kind, from the coarsest level to the finest.
        shown_map: The map on the panel's map layer.
        taught: The result as the reader's outlines correct it. With no other, it is also `result`.
    """

    slide: WholeSlide
    overview: Overview
    result: Result | None = None
    folder: Path | None = None
    maps: dict[str, list[PatchMap]] = field(default_factory=dict)
    choice: MapChoice = field(default_factory=MapChoice)
    shown_map: PatchMap | None = None
    taught: Result | None = None

    def source_of(self, patch_map: PatchMap) -> Result | None:
        """The result that one of `maps` was made from."""
        return self.taught if patch_map.kind == MapKind.TAUGHT else self.result

    def __deepcopy__(self, memo: object) -> "ViewedSlide":
        # napari copies metadata when a layer is duplicated, and an open file cannot be copied.
        return self


@dataclass(frozen=True)
class _MapOf:
    """The metadata of a map's layer."""

    owner: ViewedSlide


def read_layers(path: Path, mpp: float | None = None) -> list[LayerData]:
    """The layers of a result folder, or of a slide. `mpp` overrides a slide's own scale."""
    if is_result_folder(path):
        result = load_result(path)
        slide = open_slide(verified_slide_of(path, result), result.slide.mpp)
        return slide_layers(slide, result, path)
    return slide_layers(open_slide(path, mpp))


def slide_layers(
    slide: WholeSlide, result: Result | None = None, folder: Path | None = None
) -> list[LayerData]:
    """A lazy multiscale layer for the slide, and a layer for each map of its result."""
    viewed, info = ViewedSlide(slide, Overview(slide), result, folder), slide.source.info

    def read(reader: WholeSlide | Overview, *place: int) -> np.ndarray:
        return for_display(reader.read_level(*place), info)

    salvaged, _ = slide.tolerating_damage(GREY)
    # The overview is not cached, because it is grey until it is built.
    levels = [
        LazyLevel(partial(read_level, level), size)
        for read_level, sizes in (
            (TileCache(partial(read, salvaged), info.level_sizes).read_level, info.level_sizes),
            (partial(read, viewed.overview), viewed.overview.level_sizes),
        )
        for level, size in enumerate(sizes)
    ]
    options = {
        "name": slide_id(slide.path.name),
        "rgb": True,
        "multiscale": True,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "metadata": {_KEY: viewed},
        **slide_placement(slide),
    }
    maps = [_map_layer(viewed, result, each) for each in patch_maps(result)] if result else []
    return [(levels, options, "image"), *maps]


def add_layers(viewer: ViewerModel, layers: list[LayerData]) -> list[Layer]:
    viewer.canvas.overlays.scale_bar.visible = True
    added = [viewer.add_image(data, **options) for data, options, _ in layers]
    if visible := [layer for layer in added if layer.visible]:
        viewer.layers.selection.active = visible[-1]
    return added


def select_none(viewer: ViewerModel) -> None:
    """Deselect all layers, so that no stray key hides one or drags it off the tissue."""
    viewer.layers.selection.clear()
    viewer.status = "Ready"


def slide_in(metadata: dict[str, Any]) -> ViewedSlide | None:
    """The slide in a layer's metadata, if it is a slide's layer."""
    value = metadata.get(_KEY)
    return value if isinstance(value, ViewedSlide) else None


def _owner_of(layer: Layer) -> ViewedSlide | None:
    """The slide that a layer shows, or shows a map of."""
    value = layer.metadata.get(_KEY)
    return value.owner if isinstance(value, _MapOf) else slide_in(layer.metadata)


def open_slides(viewer: ViewerModel) -> dict[ViewedSlide, Layer]:
    return {viewed: layer for layer in viewer.layers if (viewed := slide_in(layer.metadata))}


def _map_layers(viewer: ViewerModel, viewed: ViewedSlide) -> list[Layer]:
    return [layer for layer in viewer.layers if layer.metadata.get(_KEY) == _MapOf(viewed)]


def set_maps(
    viewer: ViewerModel, viewed: ViewedSlide, result: Result, taught: Result | None = None
) -> None:
    """Show a slide's first result, a finer one, the same at another α, or a taught one."""
    maps = viewed.maps if result is viewed.result else maps_by_kind(result)
    viewed.maps = {kind: each for kind, each in maps.items() if kind != MapKind.TAUGHT}
    viewed.maps |= {MapKind.TAUGHT: [taught_map(taught)]} if taught else {}
    viewed.result, viewed.taught = result, taught
    show_chosen_map(viewer, viewed)


def show_chosen_map(viewer: ViewerModel, viewed: ViewedSlide) -> None:
    """Show the map that the choice and the zoom ask for. Cheap while that stays the same."""
    # Only the finest map shows how far an analysis has come.
    filling_in = viewed.result and viewed.result.provisional
    screen_mpp = 1 / viewer.scene.camera.zoom
    chosen = viewed.choice.pick(viewed.maps, 0 if filling_in else screen_mpp)
    show_map(viewer, viewed, None if viewed.choice.hidden else chosen)
    for layer in _map_layers(viewer, viewed):
        if layer.opacity != (opacity := viewed.choice.opacity_at(screen_mpp)):
            layer.opacity = opacity


def show_map(viewer: ViewerModel, viewed: ViewedSlide, wanted: PatchMap | None) -> None:
    """Paint one of a slide's maps on its map layer, or hide that layer."""
    source = wanted and viewed.source_of(wanted)
    if wanted and source and (wanted is not viewed.shown_map or not _map_layers(viewer, viewed)):
        _paint(viewer, viewed, source, wanted)
    viewed.shown_map = wanted
    for layer in _map_layers(viewer, viewed):
        if layer.visible != bool(wanted):
            layer.visible = bool(wanted)


def remove_maps(viewer: ViewerModel, viewed: ViewedSlide) -> None:
    viewed.result, viewed.maps, viewed.shown_map, viewed.taught = None, {}, None, None
    _remove(viewer, _map_layers(viewer, viewed))


def show_only_slide(viewer: ViewerModel, viewed: ViewedSlide | None) -> None:
    """Remove the other slides' layers. All start at the origin, and would lie on this one."""
    _remove(viewer, [layer for layer in viewer.layers if _owner_of(layer) not in (None, viewed)])


def set_scale(viewer: ViewerModel, viewed: ViewedSlide, mpp: float | None) -> None:
    """Give a slide a scale, and remove its maps, which were made from other patches."""
    slide = viewed.slide.with_mpp(mpp)
    if slide.scale.mpp == viewed.slide.scale.mpp:
        return
    remove_maps(viewer, viewed)
    viewed.slide = slide
    layer = open_slides(viewer)[viewed]
    for name, value in slide_placement(slide).items():
        setattr(layer, name, value)
    viewer.reset_view()


def _remove(viewer: ViewerModel, layers: list[Layer]) -> None:
    if layers:
        with viewer.layers.batched_update():  # else napari collects garbage after each
            for layer in layers:
                viewer.layers.remove(layer)


def _paint(viewer: ViewerModel, viewed: ViewedSlide, result: Result, patch_map: PatchMap) -> None:
    # One grid for all of a slide's maps: napari moves a layer at once, but loads its data later.
    # It is finer than the patches where there is room, so that it can end at the slide's edge.
    finest = result.tree[-1]
    parts = max(1, _MAP_LAYER_PX // max(finest.grid_shape))
    span = parts * round(patch_map.level.size_base_px / finest.size_base_px)
    cell_base_px = finest.size_base_px / parts
    columns, rows = np.ceil(np.divide(result.slide.size, cell_base_px)).astype(int)
    pixels = patch_map.pixels().repeat(span, 0).repeat(span, 1)[:rows, :columns]
    options = _map_options(viewed, result, patch_map, cell_base_px)
    present = _map_layers(viewer, viewed)
    grids = [(layer.data.shape, tuple(layer.scale)) for layer in present]
    if grids == [(pixels.shape, options["scale"])]:
        layer = present[0]
        layer.data, layer.name, layer.metadata = pixels, options["name"], options["metadata"]
        return
    _remove(viewer, present)
    viewer.add_image(pixels, rgb=True, contrast_limits=(0, 255), **options)
    select_none(viewer)


def slide_placement(slide: WholeSlide) -> dict[str, Any]:
    """The options of a layer whose data is in the slide's base pixels."""
    mpp = slide.scale.mpp
    return {"scale": (mpp or 1,) * 2, "units": ("um" if mpp else "pixel",) * 2}


def _map_options(
    viewed: ViewedSlide, result: Result, patch_map: PatchMap, cell_base_px: float
) -> dict[str, Any]:
    mpp = result.slide.mpp
    cell_um = cell_base_px * mpp
    return {
        "name": result.card.mark_if_demo(patch_map.name),
        "scale": (cell_um,) * 2,
        # napari puts pixel centres, not corners, at whole coordinates.
        "translate": ((cell_um - mpp) / 2,) * 2,
        "units": ("um",) * 2,
        "interpolation2d": "nearest",
        "blending": "translucent_no_depth",
        "metadata": {_KEY: _MapOf(viewed)},
    }


def _map_layer(viewed: ViewedSlide, result: Result, patch_map: PatchMap) -> LayerData:
    options = _map_options(viewed, result, patch_map, patch_map.level.size_base_px)
    options["visible"] = patch_map.shown_first
    legend = patch_map.legend
    if isinstance(legend, ColourScale):
        colours = Colormap(patch_map.palette, name=legend.name, nan_color="transparent")
        return patch_map.grid, options | {"colormap": colours, "contrast_limits": (0, 1)}, "image"
    # An image with one step of colour per set: a Labels layer could be painted over.
    colours = Colormap(patch_map.palette, name="ufcmil sets", interpolation="zero")
    options |= {"colormap": colours, "contrast_limits": (-0.5, len(legend) + 0.5)}
    return patch_map.grid.astype("float32"), options, "image"
