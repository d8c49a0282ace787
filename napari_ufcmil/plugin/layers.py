"""Slides and maps as napari layers. Plain functions on a viewer model, with no Qt in them.

World coordinates are µm (pixels while the scale is unknown), with the centre of the slide's first
pixel at the origin.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.colormaps import Colormap

from ..maps import PatchMap, Ramp, patch_maps
from ..result import Result
from ..slide.formats import slide_id
from ..slide.overview import Overview
from ..slide.slide import Slide
from .lazy_level import LazyLevel

LayerData = tuple[Any, dict[str, Any], str]

_KEY = "ufcmil"


@dataclass(eq=False)
class ViewedSlide:
    """What a slide's layer knows. Its maps' layers point back to it."""

    slide: Slide
    overview: Overview
    result: Result | None = None

    def __deepcopy__(self, memo: object) -> "ViewedSlide":
        # napari copies metadata when a layer is duplicated, and an open file cannot be copied.
        return self


@dataclass(frozen=True, eq=False)
class ShownMap:
    owner: ViewedSlide
    patch_map: PatchMap


def slide_layers(slide: Slide, result: Result | None = None) -> list[LayerData]:
    """A lazy multiscale layer for the slide, and a layer for each map of its result."""
    viewed = ViewedSlide(slide, Overview(slide), result)
    levels = [
        LazyLevel(partial(reader.read_level, level), size)
        for reader, sizes in (
            (slide, slide.source.info.level_sizes),
            (viewed.overview, viewed.overview.level_sizes),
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
        **_slide_placement(slide),
    }
    maps = [_map_layer(viewed, result, each) for each in patch_maps(result)] if result else []
    return [(levels, options, "image"), *maps]


def add_layers(viewer: ViewerModel, layers: list[LayerData]) -> list[Layer]:
    show_scale_bar(viewer)
    added = [viewer.add_image(data, **options) for data, options, _ in layers]
    if visible := [layer for layer in added if layer.visible]:
        viewer.layers.selection.active = visible[-1]
    return added


def show_scale_bar(viewer: ViewerModel) -> None:
    viewer.canvas.overlays.scale_bar.visible = True


def slide_in(metadata: dict[str, Any]) -> ViewedSlide | None:
    held = metadata.get(_KEY)
    return held if isinstance(held, ViewedSlide) else None


def map_of(layer: Layer) -> ShownMap | None:
    held = layer.metadata.get(_KEY)
    return held if isinstance(held, ShownMap) else None


def owner_of(layer: Layer) -> ViewedSlide | None:
    """The slide that a layer shows, or shows a map of."""
    shown = map_of(layer)
    return shown.owner if shown else slide_in(layer.metadata)


def open_slides(viewer: ViewerModel) -> dict[ViewedSlide, Layer]:
    return {viewed: layer for layer in viewer.layers if (viewed := slide_in(layer.metadata))}


def open_maps(viewer: ViewerModel, viewed: ViewedSlide | None) -> list[tuple[PatchMap, Layer]]:
    found = ((map_of(layer), layer) for layer in viewer.layers)
    return [(shown.patch_map, layer) for shown, layer in found if shown and shown.owner is viewed]


def extend_maps(viewer: ViewerModel, viewed: ViewedSlide, result: Result) -> None:
    """Show the next, finer result of a run. Its coarser maps are final, so their layers stay."""
    viewed.result = result
    present = {patch_map.name for patch_map, _ in open_maps(viewer, viewed)}
    maps = patch_maps(result)
    add_layers(viewer, [_map_layer(viewed, result, m) for m in maps if m.name not in present])
    show_only_map(viewer, viewed, next(m.name for m in maps if m.shown_first))


def remove_maps(viewer: ViewerModel, viewed: ViewedSlide) -> None:
    viewed.result = None
    for _, layer in open_maps(viewer, viewed):
        viewer.layers.remove(layer)


def show_only_map(viewer: ViewerModel, viewed: ViewedSlide, name: str | None) -> None:
    for patch_map, layer in open_maps(viewer, viewed):
        layer.visible = patch_map.name == name
        if layer.visible:
            # napari's opacity slider and read-out follow the selection.
            viewer.layers.selection.active = layer


def show_only_slide(viewer: ViewerModel, viewed: ViewedSlide) -> None:
    """Slides all start at the origin, so another's maps would lie on this one's tissue."""
    for other, layer in open_slides(viewer).items():
        layer.visible = other is viewed
        if other is not viewed:
            show_only_map(viewer, other, None)


def set_scale(viewer: ViewerModel, viewed: ViewedSlide, mpp: float | None) -> None:
    """Maps made at another scale were made from other patches, so they go."""
    slide = viewed.slide.with_mpp(mpp)
    if slide.scale.mpp == viewed.slide.scale.mpp:
        return
    remove_maps(viewer, viewed)
    viewed.slide = slide
    layer = open_slides(viewer)[viewed]
    for name, value in _slide_placement(slide).items():
        setattr(layer, name, value)
    viewer.reset_view()


def _slide_placement(slide: Slide) -> dict[str, Any]:
    mpp = slide.scale.mpp
    return {"scale": (mpp or 1,) * 2, "units": ("um" if mpp else "pixel",) * 2}


def _map_layer(viewed: ViewedSlide, result: Result, patch_map: PatchMap) -> LayerData:
    mpp = result.slide.mpp
    patch_um = patch_map.level.size_base_px * mpp
    options = {
        "name": result.card.mark_if_demo(patch_map.name),
        "scale": (patch_um,) * 2,
        # napari puts pixel centres, not corners, at whole coordinates.
        "translate": ((patch_um - mpp) / 2,) * 2,
        "units": ("um",) * 2,
        "interpolation2d": "nearest",
        "blending": "translucent_no_depth",
        "visible": patch_map.shown_first,
        "metadata": {_KEY: ShownMap(viewed, patch_map)},
    }
    legend = patch_map.legend
    if isinstance(legend, Ramp):
        colours = Colormap(patch_map.palette, name=legend.name, nan_color="transparent")
        return patch_map.grid, options | {"colormap": colours, "contrast_limits": (0, 1)}, "image"
    # An image with one step of colour per set: a Labels layer could be painted over.
    colours = Colormap(patch_map.palette, name="ufcmil sets", interpolation="zero")
    options |= {"colormap": colours, "contrast_limits": (-0.5, len(legend) + 0.5)}
    return patch_map.grid.astype("float32"), options, "image"
