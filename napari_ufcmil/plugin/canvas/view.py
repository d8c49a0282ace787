"""How a slide is shown, and the memory of that from one opening to the next."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...base.files import text_digest
from ..common import recent

_REMEMBERED_SLIDES = 500
_DARKEST_BLACK, _GAMMA_RANGE = 150, 2.5


class Tone(NamedTuple):
    """Brightness from -1 to 1, and contrast from 0 to 1. Both leave white glass white."""

    brightness: float = 0
    contrast: float = 0

    @property
    def limits(self) -> tuple[float, float]:
        return _DARKEST_BLACK * self.contrast, 255

    @property
    def gamma(self) -> float:
        return _GAMMA_RANGE**-self.brightness

    def applied_to(self, pixels: np.ndarray) -> np.ndarray:
        """Adjust uint8 pixels as napari does with `limits` and `gamma`."""
        table = np.interp(np.arange(256), self.limits, (0, 1)) ** self.gamma
        return np.rint(255 * table).astype(np.uint8)[pixels]


class View(NamedTuple):
    """A centre in base pixels, a zoom that is 0 for a fitted slide, degrees clockwise, a tone."""

    x: float = 0
    y: float = 0
    zoom: float = 0
    angle: float = 0
    brightness: float = 0
    contrast: float = 0


def view_key(slide: Path, stamp: str | None, reader: str) -> str:
    """Views are kept for each reader, since where another stopped can give a finding away."""
    return text_digest(f"{slide.absolute()}\n{stamp}\n{reader}")[:16]


def remember_view(key: str, view: View) -> None:
    if view != recall_view(key):
        others = [each for each in _views().items() if each[0] != key]
        recent.remember("views", json.dumps(dict([*others[-_REMEMBERED_SLIDES:], (key, view)])))


def recall_view(key: str) -> View:
    with suppress(KeyError, TypeError, ValueError):
        view = View(*map(float, _views()[key]))
        in_range = view.zoom >= 0 and abs(view.brightness) <= 1 and 0 <= view.contrast <= 1
        if in_range and all(map(math.isfinite, view)):
            return view
    return View()


def _views() -> dict[str, list[float]]:
    with suppress(TypeError, ValueError):
        return dict(json.loads(recent.recall("views") or ""))
    return {}
