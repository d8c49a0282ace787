"""The work of `ufcmil align`."""

import logging
from pathlib import Path

import numpy as np

from ..base.errors import UfcmilError, count_with_noun
from ..base.files import replaced_together, require_writable
from ..base.progress import Progress
from ..slide.alignment.mapping import Alignment
from ..slide.alignment.overlay import overlay
from ..slide.alignment.register import AlignmentError, align
from ..slide.alignment.storage import ALIGNMENT_SUFFIX, AlignedSlide, KeptAlignment, save_alignment
from ..slide.alignment.warp import is_flip, scale_of
from ..slide.slide import WholeSlide
from ..tables.columns import Table
from ..tables.csv_file import escape_formula, unescape_formula, write_csv
from ..tables.points import read_points

_ALIGNMENT, _OVERLAY, _POINTS = _FILES = (
    f"alignment{ALIGNMENT_SUFFIX}",
    "overlay.png",
    "points.csv",
)
_MATCH_COLUMNS = ("fixed_x", "fixed_y", "moving_x", "moving_y")
_MATCHED = "matched"
_SAME_SCALE = 1.25

_log = logging.getLogger("ufcmil")


def clear_results(out: Path, inputs: list[Path | None], writes_points: bool) -> None:
    """Remove what an earlier run wrote, so that a failure leaves no stale results."""
    for given in filter(None, inputs):
        for path in (out / name for name in _FILES):
            if given.exists() and path.exists() and given.samefile(path):
                raise UfcmilError(f"{given}: the results would replace it. Give another --out.")
    require_writable(out)
    for name in _FILES if (out / _ALIGNMENT).exists() else [_POINTS] * writes_points:
        (out / name).unlink(missing_ok=True)


def align_slides(
    fixed: WholeSlide,
    moving: WholeSlide,
    out: Path,
    points_file: Path | None,
    matches_file: Path | None,
    progress: Progress,
) -> None:
    """Write the alignment, its picture and the carried points, and say what was found."""
    points = read_points(points_file, "x", "y") if points_file else None
    matches = _read_matches(matches_file, fixed, moving) if matches_file else np.zeros((0, 4))
    try:
        automatic = align(fixed, moving, progress)
    except AlignmentError as error:
        if not matches_file:
            raise AlignmentError(
                f"{error} Give them with --matches, as a table of {', '.join(_MATCH_COLUMNS)}."
            ) from error
        automatic = None
        _log.warning(
            f"No tissue is surely the same on both slides, so {matches_file} alone decides."
        )
    # Only the viewer looks an alignment up by its slides, and a digest would read every byte.
    kept = KeptAlignment(
        AlignedSlide.of(fixed, ""), AlignedSlide.of(moving, ""), automatic, matches
    )
    alignment = kept.alignment
    assert alignment
    with replaced_together(out, _FILES if points else _FILES[:2]) as folder:
        save_alignment(kept, folder / _ALIGNMENT)
        overlay(alignment, fixed, moving, progress).save(folder / _OVERLAY, compress_level=1)
        if points:
            _write_points(folder / _POINTS, *points, alignment, fixed, moving)
    _describe(alignment, fixed, moving)
    _log.info(f"Check {out / _OVERLAY} by eye.")


def _read_matches(path: Path, fixed: WholeSlide, moving: WholeSlide) -> np.ndarray:
    table, matches = read_points(path, *_MATCH_COLUMNS)
    if not len(matches):
        raise UfcmilError(f"{path}: has no rows below its header. Add one for each pair of points.")
    for slide, points in ((fixed, matches[:, :2]), (moving, matches[:, 2:])):
        if not (inside := _is_on(slide, points)).all():
            raise UfcmilError(
                f"{path}, row {table.body[inside.argmin()][0]}: the point is outside "
                f"{slide.path.name}, which is {slide.size[0]} x {slide.size[1]} px. Correct it."
            )
    return matches


def _write_points(
    path: Path,
    table: Table,
    points: np.ndarray,
    alignment: Alignment,
    fixed: WholeSlide,
    moving: WholeSlide,
) -> None:
    carried = alignment.to_moving(points)
    matched = alignment.covers(points) & _is_on(fixed, points) & _is_on(moving, carried)
    header = [unescape_formula(name) for name in table.header]
    x_at, y_at = table.columns["x"], table.columns["y"]
    header[x_at], header[y_at] = "x", "y"
    flag = _MATCHED
    while flag in header:
        flag += "_again"
    rows = []
    for (_, cells), (x, y), found in zip(
        table.body, carried.round(2).tolist(), matched, strict=True
    ):
        row: list[object] = [unescape_formula(cell) for cell in cells[: len(header)]]
        row += [""] * (len(header) - len(row))
        row[x_at], row[y_at] = x, y
        rows.append([*row, "yes" if found else "no"])
    write_csv(path, [*map(escape_formula, header), flag], rows)
    if lost := int((~matched).sum()):
        _log.warning(
            f"{table.path}: of {count_with_noun(len(points), 'point')}, {lost} fell off a slide "
            f"or on tissue that was not matched. Do not trust the rows whose “{flag}” is no."
        )


def _describe(alignment: Alignment, fixed: WholeSlide, moving: WholeSlide) -> None:
    grid = alignment.fixed
    pieces, matched = np.unique(grid.pieces), grid.pieces[grid.matched]
    cells = np.argwhere(grid.pieces == np.bincount(matched).argmax())[:, ::-1]
    centre = grid.corner + (cells[len(cells) // 2] + 0.5) * grid.cell_px
    matrix = alignment.affine_near(centre, max(fixed.size) / 4)
    found = f"{len(np.unique(matched))} of {count_with_noun(len(pieces), 'piece')}"
    _log.info(f"Matched {found} of {fixed.path.name}{', flipped' * is_flip(matrix)}.")
    if fixed.scale.mpp and moving.scale.mpp:
        implied = fixed.mpp / scale_of(matrix)
        if not 1 / _SAME_SCALE < implied / moving.mpp < _SAME_SCALE:
            _log.warning(
                f"One scale seems wrong: if {fixed.path.name} has {fixed.mpp:.3g} µm/px, "
                f"{moving.path.name} has {implied:.3g}, and not {moving.mpp:.3g}."
            )


def _is_on(slide: WholeSlide, points: np.ndarray) -> np.ndarray:
    return np.all((points >= 0) & (points <= slide.size), axis=1)
