"""A slide and its maps as one picture, for notebooks and computers without a display."""

import io
import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..base.files import write_bytes
from ..results.result import Result
from ..slide.renderer import SlideRenderer
from ..slide.slide import WholeSlide
from .patch_maps import ColourScale, PatchMap, patch_maps
from .wording.guarantees import familiarity_promise
from .wording.maps import describe_sets
from .wording.verdicts import in_one_line, verdict_promise
from .wording.warnings import all_warnings

_THUMBNAIL_PX = 800
_COLUMNS = 3
# Inches
_MAP_WIDTH, _KEY_LINE, _TEXT_LINE = 4.6, 0.22, 0.2


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """The figure as PNG, so that a notebook shows it without pyplot."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def write_picture(path: Path, slide: WholeSlide, result: Result) -> None:
    write_bytes(path, draw_maps(slide, result)._repr_png_())


def draw_maps(slide: WholeSlide, result: Result) -> _Picture:
    """Return a figure with the verdict, and with each map over a thumbnail of the slide."""
    width, height = slide.size
    thumbnail = SlideRenderer(slide).whole(_THUMBNAIL_PX)
    lines = [*all_warnings(result), in_one_line(result), verdict_promise(result)]
    if result.calibration:
        lines += [*describe_sets(result), familiarity_promise(result.calibration)]
    text = "\n".join(textwrap.fill(line, 170) for line in lines)
    maps = patch_maps(result)
    key_lines = max(3 if isinstance(m.legend, ColourScale) else len(m.legend) + 1 for m in maps)
    row = [0.3 + _MAP_WIDTH * min(height / width, 1.5), _KEY_LINE * key_lines]
    heights = [_TEXT_LINE * (text.count("\n") + 2), *row * math.ceil(len(maps) / _COLUMNS)]
    figure = _Picture((_MAP_WIDTH * _COLUMNS + 0.2, sum(heights)))
    # Rows of fixed height: automatic layout lets keys run into the maps below them.
    grid = figure.add_gridspec(
        len(heights), _COLUMNS, height_ratios=heights, left=0.01, right=0.99, top=1, bottom=0
    )
    grid.update(hspace=0, wspace=0.03)
    figure.text(0.01, 0.995, text, va="top", fontsize=11, parse_math=False)
    for position, patch_map in enumerate(maps):
        line, column = divmod(position, _COLUMNS)
        axes = figure.add_subplot(grid[1 + 2 * line, column], anchor="S")
        axes.imshow(thumbnail, extent=(0, width, height, 0))
        _draw_map(axes, patch_map)
        axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
    return figure


def _draw_map(axes: Axes, patch_map: PatchMap) -> None:
    bottom, right = np.array(patch_map.grid.shape) * patch_map.level.size_base_px
    axes.imshow(patch_map.rgba(), extent=(0, right, bottom, 0), interpolation="nearest")
    axes.set_title(patch_map.name, fontsize=11, parse_math=False)
    legend = patch_map.legend
    if isinstance(legend, ColourScale):
        scale = ScalarMappable(Normalize(0, 1), ListedColormap(legend.colours))
        place = axes.inset_axes((0.15, -0.07, 0.7, 0.04))
        bar = axes.figure.colorbar(scale, place, orientation="horizontal")
        bar.set_ticks([0, 1], labels=[legend.low, legend.high])
    else:
        handles = [Patch(color=colour, label=name.replace("$", r"\$")) for name, colour in legend]
        axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
