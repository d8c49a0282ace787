"""The exact share of each patch that a shape covers, in time linear in the shape's outline."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_ufcmil.results.outlines import polygons

from ..lesion_grid import SlideGeometry

# Sums along a row leave rounding errors, and a patch without lesion must be exactly 0.
_DECIMALS = 9


def coverage(shape: BaseGeometry, geometry: SlideGeometry) -> np.ndarray:
    """Return the `[rows, columns]` share of each finest patch that a shape covers.

    The shape is valid, lies on the slide, and is in base pixels. By Green's theorem, each piece of
    its outline adds or subtracts the area to its right.
    """
    rings = shapely.get_rings(shapely.orient_polygons(np.array(polygons(shape), object)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points, joined = points / geometry.patch_base_px, ring[:-1] == ring[1:]
    starts, ends = _split_at_grid(points[:-1][joined], points[1:][joined])
    (x, y), rise = ((starts + ends) / 2).T, starts[:, 1] - ends[:, 1]
    rows, columns = geometry.shape
    row, column = y.astype(int).clip(0, rows - 1), x.astype(int).clip(0, columns - 1)
    steps = np.zeros((rows, columns + 1))
    np.add.at(steps, (row, column), rise * (column + 1 - x))
    np.add.at(steps, (row, column + 1), rise * (x - column))
    return np.abs(steps.cumsum(1)[:, :-1].round(_DECIMALS)).astype(np.float32)


def _split_at_grid(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut `[N, 2]` edges wherever x or y is a whole number. Return the pieces' starts and ends."""
    every = np.arange(len(starts))
    edges, along = [every, every], [np.zeros(len(every)), np.ones(len(every))]
    for start, end in zip(starts.T, ends.T, strict=True):
        first = np.floor(np.minimum(start, end)) + 1
        counts = (np.ceil(np.maximum(start, end)) - first).clip(0).astype(int)
        edge = every.repeat(counts)
        lines = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
        edges.append(edge)
        along.append((lines - start[edge]) / (end - start)[edge])
    edge, share = np.concatenate(edges), np.concatenate(along)
    order = np.lexsort((share, edge))
    edge, share = edge[order], share[order, None]
    cuts, same = starts[edge] + share * (ends - starts)[edge], edge[:-1] == edge[1:]
    return cuts[:-1][same], cuts[1:][same]
