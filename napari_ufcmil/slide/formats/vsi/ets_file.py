"""One .ets file of a VSI slide: a table of tiles, each with its place, plane and level."""

import struct
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from ....base import limits
from ...tiles import CACHE_BYTES, assemble, tile_grid

_CONTAINER, _IMAGE = struct.Struct("<4s8xIQ8xQI"), struct.Struct("<4s4x2I4xI4x2I")
_UINT8, _RAW, _JPEG, _JPEG_2000 = 2, 0, 2, 3
_MOST_LEVELS = 32


class EtsFile:
    """Reads the first plane of an .ets file, or stack. It raises ValueError if that is damaged.

    `tile_size` is (width, height), and `planes` counts its focal planes, channels and times.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            table = self._read_table()
        except struct.error:
            raise ValueError("it is cut short") from None
        columns, rows, *_, levels = table["place"].T.astype(np.int64)
        if not len(table) or levels.max() >= _MOST_LEVELS or levels.min() > 0:
            raise ValueError("it has no finest level")
        grid = int(columns[levels == 0].max()) + 1, int(rows[levels == 0].max()) + 1
        self.size = grid[0] * self.tile_size[0], grid[1] * self.tile_size[1]
        if max(self.size) > limits.SLIDE_SIDE_PX or grid[0] * grid[1] > limits.GRID_CELLS * 4:
            raise ValueError("its tiles lie too far apart")
        planes = table["place"][:, 2:-1]
        distinct = np.unique(planes, axis=0) if planes.any() else planes[:1]
        self.planes, self.level_count = len(distinct), int(levels.max()) + 1
        self._table = table[(planes == distinct[0]).all(1)]
        capacity = CACHE_BYTES // (3 * self.tile_size[0] * self.tile_size[1])
        self._tile = lru_cache(max(4, capacity))(self._decoded)

    def stored(self, level: int, size: tuple[int, int]) -> np.ndarray | None:
        """`[rows, columns]` of a level of this size, True for a stored tile; None if all are."""
        grid = np.zeros(tile_grid(size, self.tile_size), bool)
        places = self._table["place"][self._table["place"][:, -1] == level][:, 1::-1]
        grid[tuple(places[(places < grid.shape).all(1)].T)] = True
        return None if grid.all() else grid

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """RGB pixels of a box, with white for absent tiles."""

        def tile_at(row: int, column: int) -> np.ndarray | None:
            extent = self._extents.get((column, row, level))
            return self._tile(*extent) if extent else None

        return assemble(tile_at, self.tile_size, (x, y, width, height))

    @cached_property
    def _extents(self) -> dict[tuple[int, ...], tuple[int, int]]:
        places = map(tuple, self._table["place"][:, [0, 1, -1]].tolist())
        return dict(zip(places, self._table[["offset", "length"]].tolist(), strict=True))

    def _read_table(self) -> np.ndarray:
        with self.path.open("rb") as file:
            size = self.path.stat().st_size
            magic, axes, image_at, table_at, tiles = _CONTAINER.unpack(file.read(_CONTAINER.size))
            file.seek(min(image_at, size))
            own_magic, kind, samples, self._codec, *step = _IMAGE.unpack(file.read(_IMAGE.size))
            if (magic, own_magic) != (b"SIS\0", b"ETS\0") or not 4 <= axes <= 6:
                raise ValueError("its header is unknown")
            if not 0 < 3 * step[0] * step[1] <= limits.TIFF_BLOCK_BYTES:
                raise ValueError("its tiles have no usable size")
            self.tile_size = (step[0], step[1])
            is_rgb = (kind, samples) == (_UINT8, 3)
            self.is_decodable = is_rgb and self._codec in (_RAW, _JPEG, _JPEG_2000)
            fields = [("axes", "<u4"), ("place", "<u4", axes), ("offset", "<u8"), ("length", "<u4")]
            record = np.dtype([*fields, ("unused", "<u4")])
            if table_at + tiles * record.itemsize > size:
                raise ValueError("it is cut short")
            file.seek(table_at)
            return np.frombuffer(file.read(tiles * record.itemsize), record)

    def _decoded(self, offset: int, length: int) -> np.ndarray:
        import imagecodecs
        import simplejpeg

        shape = (self.tile_size[1], self.tile_size[0], 3)
        if offset + length > self.path.stat().st_size:
            raise EOFError("the file is cut short")
        with self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        # The buffer bounds the memory, whatever size the tile claims.
        buffer = np.empty(shape, np.uint8)
        if self._codec == _JPEG:
            return simplejpeg.decode_jpeg(data, buffer=buffer).reshape(shape)
        if self._codec == _JPEG_2000:
            return imagecodecs.jpeg2k_decode(data, out=buffer)
        return np.frombuffer(data, np.uint8, buffer.size).reshape(shape)
