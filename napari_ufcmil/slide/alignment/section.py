"""A slide reduced to what two stains have in common: where tissue is, and how dense it is.

Positions are in the pixels of the section's picture, whose first pixel spans 0 to 1.
"""

from typing import Self

import numpy as np
from PIL import Image
from scipy import ndimage

from ...base.progress import Progress
from ..overview import Overview
from ..slide import WholeSlide
from ..tissue.glass import WHITE, on_white_glass, optical_density

_FIRST_LOOK_PX, _TISSUE_PIXELS, _MOST_PIXELS = 640, 180_000, 2_000_000
# Finer than this, two sections have nothing in common.
_FINEST_MPP = 5.0
_UNSCANNED = 12
_LEAST_DENSITY, _LEAST_COLOUR, _LEAST_ROUGHNESS = 0.025, 0.01, 0.01
# Shares of the tissue's usual density: that of a halo at most, and that of solid tissue at least.
_HALO, _SOLID = 0.15, 0.4
# If a quarter of the tissue is paler than the first density, the second is enough for tissue.
_PALE, _FAINTEST = 0.06, 0.009
_LEVELS_AN_OCTAVE = 2
# A piece has at least this share of all tissue, and this many cells.
_LEAST_PIECE, _LEAST_CELLS = 0.004, 40
_FRINGE_CELLS = 5
# Contrast below these is not raised to that of the rest: for the outline, and for the density.
_FLAT = np.array([0.03, 0.02], np.float32)[:, None, None]


class SectionImage:
    """One slide's tissue.

    Attributes:
        cell_px: The base pixels in each pixel.
        corner: Where the picture starts, in base pixels.
        mpp: The µm in each pixel, if the slide states its scale.
        to_base: The matrix that takes pixels to base pixels.
        mask: True for tissue, with its small holes filled.
        cells: The same on a coarser grid, of `CELL` pixels to a cell.
    """

    CELL = 2**1.5

    def __init__(
        self, picture: np.ndarray, cell_px: float, corner: np.ndarray, mpp: float | None
    ) -> None:
        """`picture` is RGB, on white glass."""
        self.cell_px, self.corner, self.mpp = cell_px, corner, mpp and mpp * cell_px
        self.to_base = np.array([[cell_px, 0, corner[0]], [0, cell_px, corner[1]], [0, 0, 1]])
        density = optical_density(picture)
        self.mask = _tissue(density)
        self.area = int(self.mask.sum())
        # Haematoxylin absorbs red and eosin hardly does. Ranks make pale and dark stains alike.
        planes = np.zeros((2, *self.mask.shape), np.float32)
        red = picture[..., 0][self.mask]
        most = _blurred(density.max(0), 3)[self.mask]
        # Fat and loose stroma count for little, since they may be all but invisible in one stain.
        share = np.minimum(most / (_SOLID * np.percentile(most, 75)), 1) if self.area else most
        counts = np.bincount(red, share, minlength=256)
        ranks = 0.5 - (counts.cumsum() - counts / 2) / max(counts.sum(), 1)
        planes[:, self.mask] = share, share * ranks[red]
        # The rim is pale on every slide, which says nothing about the tissue.
        planes[1] *= ndimage.minimum_filter(self.mask, 3)
        self._planes = {0: planes}
        self._detail: dict[int, np.ndarray] = {}
        self._near: dict[int, tuple[np.ndarray, ...]] = {}
        self.cells = _shrunk(self.mask.astype(np.float32), self.CELL) > 0.4

    @classmethod
    def read(cls, slide: WholeSlide, progress: Progress) -> Self:
        """Read the part of a slide that has tissue, more finely the less tissue there is."""
        corner, size = np.zeros(2), np.array(slide.size, float)
        cell_px = max(size.max() / _FIRST_LOOK_PX, 1.0)
        mask = _tissue(optical_density(read_picture(slide, corner, size, cell_px, progress)))
        if mask.any():
            cells, margin = np.argwhere(mask)[:, ::-1], 0.15 * mask.sum() ** 0.5
            corner = ((cells.min(0) - margin) * cell_px).clip(0).round()
            size = np.minimum((cells.max(0) + 1 + margin) * cell_px, size) - corner
            cell_px = max(
                cell_px * (mask.sum() / _TISSUE_PIXELS) ** 0.5,
                (size.prod() / _MOST_PIXELS) ** 0.5,
                min(_FINEST_MPP / (slide.scale.mpp or np.inf), cell_px),
                1.0,
            )
        return cls(
            read_picture(slide, corner, size, cell_px, progress),
            float(cell_px),
            corner,
            slide.scale.mpp,
        )

    def planes(self, level: int) -> np.ndarray:
        """`[2, H, W]`: the share of tissue, and its density about the median."""
        if level not in self._planes:
            finer = max(level - _LEVELS_AN_OCTAVE, 0)
            planes, shrink = self.planes(finer), step_of(level) / step_of(finer)
            self._planes[level] = np.array([_shrunk(each, shrink) for each in planes])
        return self._planes[level]

    def detail(self, level: int) -> np.ndarray:
        """`[2, H, W]`: the outline and the texture a few pixels across, at even contrast.

        The texture ignores the glass, so that it says nothing that the outline has said.
        """
        if level not in self._detail:
            planes = self.planes(level)
            fine, broad = _blurred(planes, 3), _blurred(_blurred(planes, 5), 5)
            fine = (fine + planes) / 2
            detail = fine - broad
            detail[1] = fine[1] - fine[0] * broad[1] / np.maximum(broad[0], 1e-3)
            self._detail[level] = detail / np.sqrt(_blurred(detail**2, 9) + _FLAT**2)
        return self._detail[level]

    def near_tissue(self, level: int) -> tuple[np.ndarray, ...]:
        """The points, rows, columns and cells of a level's pixels on tissue or just beside it."""
        if level not in self._near:
            rows, columns = np.nonzero(_blurred(self.planes(level)[0], 5) > 0.02)
            points = (np.column_stack([columns, rows]) + 0.5) * step_of(level)
            cells = np.ravel_multi_index(self.cells_of(points), self.cells.shape)
            self._near[level] = points, rows, columns, cells
        return self._near[level]

    def pieces_of(self, cells: np.ndarray, least_cells: float = 0) -> np.ndarray:
        """Number the separate pieces among some cells, from the largest. Crumbs get 0."""
        labels = ndimage.label(cells, np.ones((3, 3)))[0]
        sizes = np.bincount(labels[cells], minlength=1)
        order = np.argsort(-sizes, kind="stable")
        least = max(least_cells, _LEAST_PIECE * self.cells.sum(), _LEAST_CELLS)
        return np.where(sizes >= least, np.argsort(order) + 1, 0)[labels]

    def apart_from(self, matched: np.ndarray) -> np.ndarray:
        """The tissue that is not matched, without the fringes of the tissue that is."""
        rest = self.cells & ~ndimage.binary_dilation(
            matched, iterations=_FRINGE_CELLS, mask=self.cells | matched
        )
        return ndimage.binary_dilation(
            self.pieces_of(rest) > 0, iterations=_FRINGE_CELLS, mask=self.cells & ~matched
        )

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """The point at the centre of each of some cells."""
        return (np.argwhere(cells)[:, ::-1] + 0.5) * self.CELL

    def cells_of(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of the cell at or nearest each point."""
        last = np.array(self.cells.shape[::-1]) - 1
        columns, rows = (points / self.CELL).clip(0, last).astype(int).T
        return rows, columns

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is inside the picture."""
        (x, y), (height, width) = points.T, self.mask.shape
        return (x >= 0) & (y >= 0) & (x < width) & (y < height)


def read_picture(
    slide: WholeSlide, corner: np.ndarray, size: np.ndarray, cell_px: float, progress: Progress
) -> np.ndarray:
    """A box of a slide on white glass, with `cell_px` base pixels in each pixel."""
    progress("Reading the slides", 0, 0)
    source = Overview(slide).coarsest_for(cell_px, progress).tolerating_damage(WHITE)[0]
    shrunk = max(slide.size) / max(source.size)
    width, height = np.maximum(size // cell_px, 1).astype(int).tolist()
    x, y = corner / shrunk
    picture = on_white_glass(source.read_downsampled(x, y, cell_px / shrunk, (width, height)))
    red, green, blue = np.moveaxis(picture, -1, 0)
    unscanned = (red | green | blue) <= _UNSCANNED
    return np.where(unscanned[..., None], WHITE, picture) if unscanned.any() else picture


def nearest_label(labels: np.ndarray) -> np.ndarray:
    """Replace each 0 by the nearest other label."""
    nearest = ndimage.distance_transform_edt(
        labels == 0, return_distances=False, return_indices=True
    )
    return labels[tuple(nearest)]


def step_of(level: int) -> float:
    """The section's pixels in each pixel of a level."""
    return 2 ** (level / _LEVELS_AN_OCTAVE)


def level_of(step: float) -> int:
    return max(round(_LEVELS_AN_OCTAVE * np.log2(step)), 0)


def sample(planes: np.ndarray, points: np.ndarray, step: float) -> np.ndarray:
    """The planes' values at points `[..., 2]`. Beyond the picture, they stay as at its edge."""
    # SciPy's map_coordinates works out the weights again for each plane, which is slow.
    count, height, width = planes.shape
    x = (points[..., 0] / step - 0.5).clip(0, width - 1).astype(np.float32)
    y = (points[..., 1] / step - 0.5).clip(0, height - 1).astype(np.float32)
    left, top = np.floor(x), np.floor(y)
    first = top.astype(np.intp) * width + left.astype(np.intp)
    flat = planes.reshape(count, -1)
    a, b, c, d = (flat.take(first + offset, 1, mode="clip") for offset in (0, 1, width, width + 1))
    upper, lower = a + (b - a) * (x - left), c + (d - c) * (x - left)
    return upper + (lower - upper) * (y - top)


def _shrunk(plane: np.ndarray, factor: float) -> np.ndarray:
    height, width = np.ceil(np.array(plane.shape) / factor).astype(int).tolist()
    padded = Image.fromarray(np.pad(plane, (0, 4), "edge"))
    box = (0, 0, width * factor, height * factor)
    return np.asarray(padded.resize((width, height), Image.Resampling.BILINEAR, box))


def _blurred(planes: np.ndarray, size: int) -> np.ndarray:
    return ndimage.uniform_filter(planes, size, mode="nearest", axes=(-2, -1))


def _tissue(density: np.ndarray) -> np.ndarray:
    """What absorbs light, and is coloured or rough. Shadows and smudges are neither."""
    most, least = density.max(0), density.min(0)
    smooth = _blurred(most, 3)
    roughness, colour = _blurred(np.abs(most - smooth), 3), _blurred(most - least, 3)
    mask = (most > _LEAST_DENSITY) & ((roughness > _LEAST_ROUGHNESS) | (colour > _LEAST_COLOUR))
    if mask.any():  # dark tissue throws a smooth halo of its own colour on the glass
        pale, usual = np.percentile(most[mask][::7], (25, 50))
        halo = _HALO * usual
        mask &= (most > halo) | (roughness > _HALO * halo)
        if pale < _PALE and not mask.all():  # a weak counterstain barely differs from the glass
            least_density = _FAINTEST + 2 * np.percentile(smooth[~mask][::7], 25)
            mask |= (smooth > least_density) & (colour > _FAINTEST / 2)
    mask = ndimage.minimum_filter(ndimage.maximum_filter(mask, 3), 3)
    return _blurred(mask.astype(np.float32), 5) > 0.5
