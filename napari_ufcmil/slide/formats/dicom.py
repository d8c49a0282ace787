"""DICOM series, through wsidicom. Their label and overview files are never opened as images."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import SlideError
from ..decoder import Decoder, SlideMetadata, closed_on_error, not_brightfield
from ..multifile.dicom_series import DICOM_SUFFIXES, is_dicom, read_header, series_of
from .common import scenes, ycbcr
from .common.absent_tiles import SparseMixin, SparsePyramid
from .common.level import StoredLevel

_OPTICAL_PATHS = 0x00480105
_SCALE_TOLERANCE = 0.1
_TRIED_CELLS = 4096  # most of a sparse level may be empty


class DicomDecoder(SparseMixin, Decoder):
    suffixes, claim_order = DICOM_SUFFIXES, 1

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        return path.is_dir() or is_dicom(path)

    def __init__(self, path: Path) -> None:
        from wsidicom import WsiDicom  # it takes a second to import
        from wsidicom.config import Settings

        series = series_of(path)
        if series is None or series.damaged or not series.scans:
            raise SlideError(_why_no_scan(series.damaged if series else ()))
        header = read_header(series.scans[0], _OPTICAL_PATHS)
        if header.SamplesPerPixel != 3:
            raise not_brightfield("it is greyscale or fluorescence")
        settings = Settings(level_scale_tolerance=0.5, strict_tile_size_check=False)
        self._slide = WsiDicom.open(list(series.scans), settings=settings)
        with closed_on_error(self.close):
            self.info = self._read_info(header, series.scans)

    def close(self) -> None:
        self._slide.close()

    def _read_info(self, header: Any, scans: tuple[Path, ...]) -> SlideMetadata:
        # wsidicom skips files that it cannot use, and would show a coarser or emptier slide.
        used = {file.name for file in self._slide.files or ()}
        if skipped := [scan.name for scan in scans if scan.name not in used]:
            raise SlideError(
                f"its file {skipped[0]} is damaged, or in an encoding that cannot be read. "
                "Copy the whole series again, or export it as a tiled TIFF."
            )
        pyramids = [list(pyramid.levels) for pyramid in self._slide.pyramids]
        main = int(np.argmax([levels[0].size.area for levels in pyramids]))
        # wsidicom takes two scans that state one origin, or none, for levels of one pyramid.
        base, *reduced = pyramids[main]
        own = [base, *(level for level in reduced if _fits(level, base))]
        optics = (header.get("OpticalPathSequence") or [{}])[0]
        if base.size.to_tuple() != (header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows):
            raise SlideError(
                "its levels state scales that disagree, or it holds two scans of one place. "
                "Export each scan again, as a series of its own."
            )
        if len(base.focal_planes) > 1 or len(base.optical_paths) > 1:
            raise not_brightfield("it has several focal planes or channels")
        images = [each.image_data for level in own for each in level.instances.values()]
        corrected = [_correct_colours(image) for image in images]
        self.pyramid = SparsePyramid([self._level(main, level, base) for level in own])
        unread = len(base.instances) - 1 + len(pyramids[main]) - len(own)
        for n, (first, *_) in enumerate(pyramids):
            if n != main:  # it may be a reduced level, whose stated origin is a little off
                image = self._level(n, first, first)
                unread += not scenes.is_reduced_copy(image, self.pyramid.levels)
        correction = self.pyramid.corrections(
            ycbcr.CORRECTION * any(corrected),
            scenes.CORRECTION * (len(own) < len(pyramids[main])),
        )
        return SlideMetadata(
            format="dicom",
            level_sizes=self.pyramid.info.level_sizes,
            mpp_xy=(base.mpp.width, base.mpp.height),
            objective_power=float(optics.get("ObjectiveLensPower") or 0) or None,
            unread_images=unread,
            icc_profile=optics.get("ICCProfile"),
            correction=correction,
        )

    def _level(self, pyramid: int, level: Any, base: Any) -> StoredLevel:
        read = partial(self._read, pyramid, level.level)
        return StoredLevel(read, _unpadded(level, base), level.tile_size.to_tuple(), _stored(level))

    def _read(self, pyramid: int, level: int, x: int, y: int, *size: int) -> np.ndarray:
        return self._slide.read_region((x, y), level, size, pyramid=pyramid, as_array=True)


def _fits(level: Any, base: Any) -> bool:
    """Whether a level covers what the base does, but for rounding and padding."""
    expected = np.multiply(base.size.to_tuple(), base.mpp.width / level.mpp.width)
    beyond, slack = level.size.to_tuple() - expected, 2 + expected * _SCALE_TOLERANCE
    return bool(((-slack <= beyond) & (beyond <= slack + level.tile_size.to_tuple())).all())


def _stored(level: Any) -> np.ndarray | None:
    """`[rows, columns]`, True where a sparse level has a tile; None if it has all."""
    instance = level.default_instance
    image = instance.image_data
    if not hasattr(image.tiles, "planes"):
        return None
    width, height = image.tile_size.to_tuple()
    places = [dataset.frame_positions for dataset in instance.datasets]
    if any(((at.columns - 1) % width).any() or ((at.rows - 1) % height).any() for at in places):
        raise SlideError(  # wsidicom would move each to the grid, and some onto others
            "its tiles overlap, or do not lie on one grid. Export it as a tiled TIFF, or as DICOM "
            "with full tiling."
        )
    stored = image.tiles.planes[image.default_z, image.default_path].plane.T >= 0
    return None if stored.all() else stored


def _correct_colours(image: Any) -> bool:
    """Replace a level's decoder if it gives the wrong colours, and say whether it did."""
    from pydicom.uid import JPEGTransferSyntaxes, RLELossless

    tiles = _sample_tiles(image)
    is_ycbcr = image.photometric_interpretation.startswith("YBR")
    if tiles and image.transfer_syntax not in (*JPEGTransferSyntaxes, RLELossless):
        is_ycbcr &= not ycbcr.decodes_to_rgb(tiles[0].data)
    colour_space = ycbcr.TileColourSpace(image.decoder.decode, is_ycbcr).checked_against(tiles)
    if colour_space.misread:
        image.decoder.decode = colour_space.decode
    return colour_space.misread


def _sample_tiles(image: Any) -> list[ycbcr.CompressedTile]:
    """A few stored tiles from all over a level, the most detailed first."""
    from wsidicom.geometry import Point

    (width, height), (step_x, step_y) = image.image_size.to_tuple(), image.tile_size.to_tuple()
    across, down = image.tiled_size.to_tuple()
    plane, tiles = (image.default_z, image.default_path), []
    cells = np.random.default_rng(0).choice(across * down, min(across * down, _TRIED_CELLS), False)
    for row, column in (divmod(cell, across) for cell in cells.tolist()):
        with suppress(Exception):  # a damaged tile is reported when it is read
            if image.tiles.get_frame_index(Point(column, row), *plane) >= 0:
                data = image.get_encoded_tile(Point(column, row), *plane)
                inside = (width - column * step_x, height - row * step_y)
                tiles.append(ycbcr.CompressedTile(data, *inside))
        if len(tiles) == ycbcr.SAMPLED_TILES:
            break
    return sorted(tiles, key=lambda tile: -len(tile.data))


def _unpadded(level: Any, base: Any) -> tuple[int, int]:
    """A level's true size. Some scanners pad it to whole tiles, which would shift it."""
    downsample = level.mpp.width / base.mpp.width
    if abs(downsample / round(downsample) - 1) > 1e-3:
        return level.size.to_tuple()
    width, height = (math.ceil(side / round(downsample)) for side in base.size.to_tuple())
    return min(level.size.width, width), min(level.size.height, height)


def _why_no_scan(damaged: tuple[Path, ...]) -> str:
    if damaged:
        return f"{damaged[0].name} is not readable DICOM. Copy it again, or move it away."
    return (
        "holds no whole-slide scan: only a label, an overview or another kind of DICOM. "
        "Copy all files of the slide's series into one folder."
    )
