"""Laying out matplotlib panels, and saving them as SVG whose bytes are reproducible."""

import io
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's colours, then the same with dashes.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_LINES = tuple(product(("-", "--", ":"), _COLOURS))
GUIDE: dict[str, Any] = {"color": "#999999", "linewidth": 0.8}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ufcmil",
    "text.parse_math": False,  # class names are users' text
    "text.usetex": False,
}
_PANEL, _LEFT, _BOTTOM, _TOP, _RIGHT = 2.5, 0.65, 0.5, 0.3, 0.15  # inches
_LETTER, _LEGEND_LINE = 0.075, 0.19
_PER_ROW, _LONGEST_NAME = 4, 36


def line_style(index: int) -> dict[str, Any]:
    dashes, colour = _LINES[index % len(_LINES)]
    return {"color": colour, "linestyle": dashes, "linewidth": 1.3}


def short(name: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return printable if len(name) <= _LONGEST_NAME else f"{printable[: _LONGEST_NAME - 1]}…"


def svg_of(
    draw: Callable[[Axes, int], None],
    panels: int = 1,
    legend: Sequence[str] = (),
    row_names: Sequence[str] = (),
) -> str:
    """Draw a figure as SVG.

    `draw` is called with each panel and its number. `legend` names the lines, in style order, and
    is left out for a single line. The margins are worked out here: matplotlib's own layout takes
    longer than the drawing.
    """
    legend = legend if len(legend) > 1 else ()
    columns, rows = min(panels, _PER_ROW), -(-panels // _PER_ROW)
    side = _PANEL if columns < _PER_ROW else 0.82 * _PANEL
    left, key = max(_LEFT, _text_width(row_names) + 0.4), _text_width(legend) + 0.6 * bool(legend)
    cell_width, cell_height = _LEFT + side + _RIGHT, _BOTTOM + side + _TOP
    width = left - _LEFT + columns * cell_width + key
    height = max(rows * cell_height, _TOP + _LEGEND_LINE * (len(legend) + 1))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has fonts of its own
        figure = Figure((width, height))
        for panel in range(panels):
            row, column = divmod(panel, _PER_ROW)
            x, y = left + column * cell_width, height - (row + 1) * cell_height + _BOTTOM
            draw(figure.add_axes((x / width, y / height, side / width, side / height)), panel)
        if legend:
            lines = [Line2D([], [], **line_style(index)) for index in range(len(legend))]
            # The space keeps matplotlib from hiding a name that starts with an underscore.
            names = [f" {short(name)}" for name in legend]
            corner = (1 - key / width, 1 - _TOP / height)
            figure.legend(lines, names, loc="upper left", bbox_to_anchor=corner, frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _text_width(names: Sequence[str]) -> float:
    return _LETTER * max((len(short(name)) for name in names), default=0)
