"""What the viewer asks of its analysis process."""

from pathlib import Path
from typing import NamedTuple

from ..result import Result
from ..settings import Zoom
from ..slide.source import Box


class Request(NamedTuple):
    """An analysis; or with `explore`, a box of a guided result at full resolution."""

    slide: Path
    mpp: float | None
    model: Path
    device: str
    weights: Path | None
    zoom: Zoom
    explore: tuple[Result, Box] | None = None
