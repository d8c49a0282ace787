"""Where a slide lies on the screen. A point on the slide is (x, y) in base pixels."""

from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from ...slide.decoder import Box
from .layers import ViewedSlide

Point = tuple[float, float]

_FITTED_SHARE = 0.94


@dataclass(eq=False)
class Viewport:
    """Maps between a slide's layer and the screen, and moves napari's camera."""

    viewer: ViewerModel
    layer: Layer
    viewed: ViewedSlide

    @property
    def is_2d(self) -> bool:
        """Whether napari is in neither its 3D nor its grid mode, where nothing can be overlaid."""
        dims = self.viewer.dims
        in_plane = sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1]
        return in_plane and not self.viewer.canvas.grid.enabled

    @property
    def zoom(self) -> float:
        """Screen pixels per base pixel."""
        return float(self.viewer.scene.camera.zoom * self.layer.scale[0])

    @property
    def screen_mpp(self) -> float:
        """µm per screen pixel."""
        return 1 / self.viewer.scene.camera.zoom

    @property
    def centre(self) -> Point:
        y, x = self.layer.world_to_data(self._in_axis_order(self.viewer.scene.camera.center[-2:]))
        return x + 0.5, y + 0.5

    def to_screen(self) -> np.ndarray:
        """The `[3, 3]` matrix from (x, y, 1) on the slide to a pane's screen pixels."""
        camera = self.viewer.scene.camera
        vertical, horizontal = map(str, camera.orientation2d)
        signs = (1 if vertical == "down" else -1, 1 if horizontal == "right" else -1)
        world = np.array([self._in_world(point) for point in ((0, 0), (1, 0), (0, 1))])
        origin, *units = ((world - camera.center[-2:]) * camera.zoom * signs)[:, ::-1]
        columns = [units[0] - origin, units[1] - origin, origin + np.divide(self.pane_size, 2)]
        return np.vstack([np.transpose(columns), (0, 0, 1)])

    def visible_box(self) -> Box:
        """The box that a pane shows, in base pixels. It may reach beyond the slide."""
        width, height = self.pane_size
        corners = np.array([(x, y, 1) for x in (0, width) for y in (0, height)])
        points = (corners @ np.linalg.inv(self.to_screen()).T)[:, :2]
        return (*points.min(0), *points.max(0))

    def visible_box_on_slide(self) -> Box:
        """The part of `visible_box` on the slide, in whole base pixels. It may be empty."""
        return tuple(np.rint(self.visible_box()).clip(0, self.viewed.slide.size * 2).tolist())

    def zoom_to_fit(self, box: Box) -> float:
        sides = (box[2] - box[0], box[3] - box[1])
        return _FITTED_SHARE * min(np.divide(self.pane_size, sides))

    @property
    def pane_grid(self) -> tuple[int, int]:
        """Columns and rows. Side by side, there is a pane for each level and one more."""
        result = self.viewed.result
        panes = len(result.tree) + 1 if result and self.viewed.choice.side_by_side else 1
        columns = int(np.ceil(np.sqrt(panes)))
        return columns, -(-panes // columns)

    @property
    def side_by_side(self) -> bool:
        return self.pane_grid != (1, 1)

    @property
    def pane_size(self) -> tuple[float, float]:
        (height, width), (columns, rows) = self.viewer.canvas.size, self.pane_grid
        return max(width / columns, 1), max(height / rows, 1)

    def move_to(self, centre: Point | None = None, zoom: float | None = None) -> None:
        camera = self.viewer.scene.camera
        if centre:
            camera.center = self._in_world(centre)
        if zoom:
            camera.zoom = zoom / self.layer.scale[0]

    def fit(self) -> None:
        width, height = self.viewed.slide.size
        self.move_to((width / 2, height / 2), self.zoom_to_fit((0, 0, width, height)))

    def _in_world(self, point: Point) -> tuple[float, ...]:
        """A point in napari's world, down and across, with pixel centres at whole numbers."""
        return self._in_axis_order(self.layer.data_to_world((point[1] - 0.5, point[0] - 0.5)))

    def _in_axis_order(self, pair: tuple[float, ...]) -> tuple[float, ...]:
        first, second = self.viewer.dims.displayed[-2:]
        return tuple(pair if first < second else pair[::-1])
