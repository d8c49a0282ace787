"""Where a slide lies on the screen. A point on the slide is (x, y) in base pixels."""

import math

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from numpy.typing import ArrayLike

from ...reviews.trail import Field
from ...slide.decoder import Box
from . import layers
from .layers import ViewedSlide
from .view import Tone, View

Point = tuple[float, float]

_FITTED_SHARE = 0.98


def centre_of(box: Box) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


class Viewport:
    """Maps between a slide's layer and the screen, and moves napari's camera.

    Attributes:
        half: 0 or 1 if the slide has only the left or the right half of the canvas.
        covered: Whether another slide is shown in its place.
    """

    def __init__(self, viewer: ViewerModel, layer: Layer, viewed: ViewedSlide) -> None:
        self.viewer, self.layer, self.viewed = viewer, layer, viewed
        self.half: int | None = None
        self.covered = False
        self._fitted: tuple[float, ...] | None = None
        # napari takes a millisecond to map a point, and each frame of a pan maps dozens.
        self._matrix: np.ndarray | None = None
        for name in ("scale", "translate", "rotate", "shear", "affine"):
            getattr(layer.events, name).connect(self._forget_matrix, position="first")

    @property
    def is_2d(self) -> bool:
        """Whether napari is in neither its 3D nor its grid mode, where nothing can be overlaid."""
        dims = self.viewer.dims
        in_plane = sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1]
        return in_plane and not self.viewer.canvas.grid.enabled

    @property
    def zoom(self) -> float:
        """Screen pixels per base pixel."""
        return self.viewer.scene.camera.zoom * self._scale

    @property
    def screen_mpp(self) -> float:
        """µm per screen pixel."""
        return 1 / self.viewer.scene.camera.zoom

    @property
    def centre(self) -> Point:
        return self.point_at(np.divide(self.pane_size, 2))

    def to_screen(self) -> np.ndarray:
        """The `[3, 3]` matrix from (x, y, 1) on the slide to a pane's screen pixels."""
        camera = self.viewer.scene.camera
        world = self._to_world[:2] - np.outer(camera.center[-2:], (0, 0, 1))
        screen = (world * camera.zoom * self._signs[:, None])[::-1]
        screen[:, 2] += np.divide(self.pane_size, 2)
        screen[0, 2] += self._camera_offset_px
        return np.vstack([screen, (0, 0, 1)])

    def point_at(self, place: ArrayLike) -> Point:
        """The point of the slide at (x, y) in a pane's screen pixels."""
        x, y, _ = np.linalg.solve(self.to_screen(), np.append(place, 1)).tolist()
        return x, y

    def field(self) -> Field:
        """What a pane shows, for the reader's trail."""
        to_slide = np.linalg.inv(self.to_screen())
        angle = np.degrees(np.arctan2(to_slide[1, 0], to_slide[0, 0]))
        whole = np.rint([*self.centre, *np.divide(self.pane_size, self.zoom), angle]).tolist()
        x, y, width, height, angle = whole
        return Field(x, y, max(width, 1), max(height, 1), angle, float(f"{1 / self.zoom:.3g}"))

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
        turn = abs(self.to_screen()[:2, :2]) / self.zoom
        sides = (turn @ (box[2] - box[0], box[3] - box[1])).clip(1)
        return _FITTED_SHARE * float(min(np.divide(self.pane_size, sides)))

    @property
    def pane_grid(self) -> tuple[int, int]:
        """Columns and rows. Side by side, there is a pane for each level and one more."""
        maps = self.viewed.maps
        panes = len(maps.result.tree) + 1 if maps and self.side_by_side else 1 + self.is_halved
        columns = int(np.ceil(np.sqrt(panes)))
        return columns, -(-panes // columns)

    @property
    def side_by_side(self) -> bool:
        """Whether all magnifications are shown, in panes that cover napari's layers."""
        return bool(self.viewed.maps and self.viewed.choice.side_by_side)

    @property
    def is_halved(self) -> bool:
        return self.half is not None and not self.side_by_side

    @property
    def pane_size(self) -> tuple[float, float]:
        (height, width), (columns, rows) = self.viewer.canvas.size, self.pane_grid
        return max(width / columns, 1), max(height / rows, 1)

    def move_to(self, centre: Point | None = None, zoom: float | None = None) -> None:
        camera, centre = self.viewer.scene.camera, centre or self.centre
        world_zoom = zoom / self._scale if zoom else camera.zoom
        offset = (0, self._camera_offset_px / world_zoom) * self._signs
        camera.center = tuple(((self._to_world @ (*centre, 1))[:2] + offset).tolist())
        camera.zoom = world_zoom

    def fit(self) -> None:
        whole = (0, 0, *self.viewed.slide.size)
        self.move_to(centre_of(whole), self.zoom_to_fit(whole))
        self._fitted = self._camera_state

    @property
    def is_fitted(self) -> bool:
        """Whether the camera is still where `fit` put it."""
        return bool(self._fitted and np.allclose(self._fitted, self._camera_state, 1e-3, 0))

    def turn_to(self, angle: float) -> None:
        centre, was_fitted = self.centre, self.is_fitted
        layers.turn_to(self.viewer, self.viewed, angle)
        self.fit() if was_fitted else self.move_to(centre)

    def lay(self, turn: np.ndarray | None) -> None:
        """Show the slide under a `[2, 2]` turn or flip of (x, y); or again at its own angle."""
        self.viewed.laid = np.eye(2) if turn is None else layers.turned(-self.viewed.angle) @ turn
        self.turn_to(self.viewed.angle)

    def set_tone(self, tone: Tone) -> None:
        layers.set_tone(self.viewer, self.viewed, tone)

    @property
    def view(self) -> View:
        place = (0, 0, 0) if self.is_fitted else (*map(float, self.centre), self.zoom)
        return View(place[0], place[1], place[2], self.viewed.angle, *self.viewed.tone)

    def restore(self, view: View) -> None:
        layers.turn_to(self.viewer, self.viewed, view.angle)
        self.set_tone(Tone(view.brightness, view.contrast))
        self.move_to((view.x, view.y), view.zoom) if view.zoom else self.fit()

    @property
    def _camera_state(self) -> tuple[float, ...]:
        """The camera's point of the slide, and its zoom. No resizing changes them."""
        centre = np.linalg.solve(self._to_world, (*self.viewer.scene.camera.center[-2:], 1))
        return (*centre[:2].tolist(), self.zoom)

    @property
    def _camera_offset_px(self) -> float:
        """How far napari's camera, in the canvas's middle, lies to the right of the pane's."""
        return (0.5 - (self.half or 0)) * self.pane_size[0] * self.is_halved

    @property
    def _signs(self) -> np.ndarray:
        vertical, horizontal = map(str, self.viewer.scene.camera.orientation2d)
        return np.array([1 if vertical == "down" else -1, 1 if horizontal == "right" else -1])

    @property
    def _to_world(self) -> np.ndarray:
        """The `[3, 3]` matrix from (x, y, 1) on the slide to napari's world, down and across."""
        if self._matrix is None:
            # napari has (y, x), and pixel centres at whole numbers.
            corners = ((-0.5, 0.5), (0.5, -0.5), (-0.5, -0.5))
            *ends, origin = (np.array(self.layer.data_to_world(each)) for each in corners)
            self._matrix = np.vstack([np.transpose([*(ends - origin), origin]), (0, 0, 1)])
        first, second = self.viewer.dims.displayed[-2:]
        return self._matrix if first < second else self._matrix[[1, 0, 2]]

    @property
    def _scale(self) -> float:
        """World units per base pixel."""
        return math.hypot(*self._to_world[:2, 0].tolist())

    def _forget_matrix(self) -> None:
        self._matrix = None
