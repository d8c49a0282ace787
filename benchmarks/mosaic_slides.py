"""Pyramidal slides of any size: mosaics of OCELOT regions on glass, in 256 px JPEG tiles."""

import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from rows import read_rows

REGION_PX, REGION_MPP, TILE_PX = 1024, 0.778, 256
_GLASS = (243, 242, 244)
_LESION_SHARE = 0.03


def write_mosaic(
    path: Path, data: Path, regions: int, size: tuple[int, int] | None = None, mpp: float = 0.778
) -> Path:
    """An oval of so many regions, 3% of them a focus of cancer. `.svs` is written as Aperio's.

    Without a `size`, about half of the slide is glass.
    """
    side = int(np.ceil(np.sqrt(2 * regions))) * REGION_PX
    width, height = size or (side, side)
    layout = _layout(data, (-(-height // REGION_PX), -(-width // REGION_PX)), regions)
    aperio = f"Aperio Image Library\n{width}x{height}|MPP = {mpp}" if path.suffix == ".svs" else ""
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for factor in (1, 4, 16, 64):
            shape = (height // factor, width // factor, 3)
            if factor > 4:
                pixels = np.vstack([np.hstack([_shrunk(n, factor) for n in row]) for row in layout])
                content, colour = pixels[: shape[0], : shape[1]], {"photometric": "rgb"}
            else:
                content = _tiles(layout, factor, shape)
                colour = {"photometric": "ycbcr", "subsampling": (2, 2)}
            writer.write(
                content,
                shape=shape,
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                subfiletype=int(factor > 1 and not aperio),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                description=aperio,
                metadata=None,
                **colour,
            )
    return path


def _layout(data: Path, shape: tuple[int, int], regions: int) -> np.ndarray:
    """A file for each cell of the grid; None for glass."""
    random, rows = np.random.default_rng(0), read_rows(data / "labels.csv")
    clean, cancer = (
        [data / "slides" / f"{row['slide_id']}.jpg" for row in rows if row["label"] == label]
        for label in ("normal", "tumour")
    )
    y, x = (np.indices(shape).reshape(2, -1) + 0.5) / np.array(shape)[:, None]
    layout = np.full(y.size, None)
    tissue = np.argsort(np.hypot(y - 0.5, x - 0.5), kind="stable")[:regions]
    layout[tissue] = random.choice(clean, len(tissue))
    focus = tissue[np.argsort(np.hypot(y - 0.6, x - 0.65)[tissue])][: int(_LESION_SHARE * regions)]
    layout[focus] = random.choice(cancer, len(focus))
    return layout.reshape(shape)


def _tiles(layout: np.ndarray, factor: int, shape: tuple[int, ...]) -> Iterator[bytes]:
    across = REGION_PX // factor // TILE_PX
    for row, column in np.ndindex(-(-shape[0] // TILE_PX), -(-shape[1] // TILE_PX)):
        tiles = _encoded(layout[row // across, column // across], factor)
        yield tiles[row % across * across + column % across]


@cache
def _encoded(file: Path | None, factor: int) -> list[bytes]:
    image, tiles = _picture(file).reduce(factor), []
    for top, left in TILE_PX * np.argwhere(np.ones((image.width // TILE_PX,) * 2)):
        buffer = io.BytesIO()
        image.crop((left, top, left + TILE_PX, top + TILE_PX)).save(buffer, "JPEG", quality=80)
        tiles.append(buffer.getvalue())
    return tiles


@cache
def _shrunk(file: Path | None, factor: int) -> np.ndarray:
    return np.asarray(_picture(file).reduce(factor))


def _picture(file: Path | None) -> Image.Image:
    return Image.open(file) if file else Image.new("RGB", (REGION_PX, REGION_PX), _GLASS)
