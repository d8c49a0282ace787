"""Slides in the layouts of other programs, and ways to spoil them."""

import struct

import imagecodecs
import numpy as np
import pydicom
import tifffile
import zarr
from PIL import Image
from support import PINK, write_dicom

PIXELS = np.random.default_rng(0).integers(120, 256, (200, 300, 3), np.uint8)


def section(size=(1024, 512), boxes=((40, 40, 470, 470), (790, 270, 880, 370)), glass=243, seed=0):
    """Glass with blotchy tissue in each box: left, top, right, bottom."""
    random, (width, height) = np.random.default_rng(seed), size
    blotches = random.normal(0, 35, (height // 24 + 1, width // 24 + 1)).astype(np.float32)
    shade = np.asarray(Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC))
    tissue = (shade[..., None] + PINK).clip(0, 255).astype(np.uint8)
    pixels = np.full((height, width, 3), glass, np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = tissue[top:bottom, left:right]
    return pixels


def reduced(pixels, factor):
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def padded(pixels, tile=128, value=255):
    room = [(0, -side % tile) for side in pixels.shape[:2]]
    return np.pad(pixels, [*room, (0, 0)], constant_values=value)


def write_zarr(
    path, pixels=PIXELS, version=2, axes="cyx", unit="micrometer", name="", fill=0, **stated
):
    """`pixels` may be a list of levels. Version 3 has shards of 2 x 2 chunks of 128 px."""
    group = zarr.open_group(path, mode="a", zarr_format=version)
    datasets = []
    for level, image in enumerate(
        pixels if isinstance(pixels, list) else [pixels, pixels[::2, ::2]]
    ):
        data = image[..., None, None]
        data = data.transpose(["yxctz".index(axis) for axis in dict.fromkeys(axes + "tz")])
        data = data.reshape(data.shape[: len(axes)])
        chunks = tuple(128 if axis in "yx" else 1 for axis in axes)
        shards = {"shards": tuple(2 * side for side in chunks)} if version == 3 else {}
        group.create_array(str(level), data=data, chunks=chunks, fill_value=fill, **shards)
        scale = [0.5 * 2**level if axis in "yx" else 1 for axis in axes]
        steps = [{"type": "scale", "scale": scale}]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    named = [{"name": axis} | ({"unit": unit} if axis in "yx" else {}) for axis in axes]
    stated["multiscales"] = [{"name": name, "axes": named, "datasets": datasets}]
    group.attrs.update({"ome": stated} if version == 3 else stated)
    return path


def write_pages(path, images, flagged=True, description=None, **options):
    """A TIFF with one page for each image, all of which state 0.5 µm/px."""
    options = {"tile": (128, 128), "photometric": "rgb", "metadata": None} | options
    options |= {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as writer:
        for n, image in enumerate(images):
            own = {"subfiletype": int(flagged)} if n else {"description": description}
            writer.write(image, **own, **options)
    return path


def drop_tiles(path, page, *tiles):
    """Leave the tiles at these (row, column) without bytes."""
    with tifffile.TiffFile(path, mode="r+") as file:
        own = file.pages[page].aspage()
        counts = np.reshape(own.databytecounts, own.chunked[:2])
        counts[tuple(np.transpose(tiles))] = 0
        own.tags["TileByteCounts"].overwrite(tuple(counts.ravel().tolist()))
    return path


def dataset(**values):
    made = pydicom.Dataset()
    made.update(values)
    return made


def write_sparse_dicom(path, pixels, mpp, without=(), shift=0):
    """A level that states each tile's place, and lacks those at some (row, column)."""
    pixels, frames, data = padded(pixels), [], b""
    for row, column in np.ndindex(len(pixels) // 128, pixels.shape[1] // 128):
        if (row, column) not in without:
            place = dataset(
                RowPositionInTotalImagePixelMatrix=128 * row + 1,
                ColumnPositionInTotalImagePixelMatrix=128 * column + 1 - shift * column,
                **{f"{axis}OffsetInSlideCoordinateSystem": 0 for axis in "XYZ"},
            )
            frames.append(dataset(PlanePositionSlideSequence=[place]))
            data += pixels[128 * row :, 128 * column :][:128, :128].tobytes()
    sparse = {"DimensionOrganizationType": "TILED_SPARSE", "NumberOfFrames": len(frames)}
    return write_dicom(
        path, pixels, mpp, PerFrameFunctionalGroupsSequence=frames, PixelData=data, **sparse
    )


def write_ets(path, *planes, keep=lambda level, row, column, tile: True, codec=3):
    """One VSI stack of two levels, in tiles of 128 px: raw (0), JPEG (2) or JPEG 2000 (3)."""
    encode = {
        0: np.ndarray.tobytes,
        2: lambda tile: imagecodecs.jpeg8_encode(tile, 95),
        3: lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k"),
    }[codec]
    data, table = b"", b""
    for level, plane in np.ndindex(2, len(planes)):
        image = padded(planes[plane][:: 2**level, :: 2**level])
        for row, column in np.ndindex(len(image) // 128, image.shape[1] // 128):
            tile = image[row * 128 :, column * 128 :][:128, :128].copy()
            if keep(level, row, column, tile):
                place, coded = (4, column, row, plane, level), encode(tile)
                table += struct.pack("<5IQ2I", *place, 292 + len(data), len(coded), 0)
                data += coded
    head = struct.pack("<4s3I4Q", b"SIS", 64, 2, 4, 64, 228, 292 + len(data), len(table) // 36)
    image = struct.pack("<4s9I68x3B", b"ETS", 0x30003, 2, 3, 4, codec, 90, 128, 128, 1, *[255] * 3)
    path.parent.mkdir(parents=True)
    path.write_bytes(head.ljust(64, b"\0") + image.ljust(228, b"\0") + data + table)
    return path


def write_vsi(path, *frames):
    """A .vsi file that states each frame's name, (width, height) and µm/px, in a nested volume."""

    def volume(fields):
        made = struct.pack("<2HIq2I", 24, 21321, 0, 24, len(fields), 0)
        for n, (kind, tag, value) in enumerate(fields, 1):
            following = (len(made) + 16 + len(value)) * (n < len(fields))
            made += struct.pack("<4I", kind, tag, following, len(value)) + value
        return made

    fields = []
    for name, size, mpp in frames:
        stated = [(259, 2053, struct.pack("<4i", 0, 0, *size))]
        stated.append((260, 2019, struct.pack("<2d", mpp, mpp)))
        stated += [(8192, 2030, name.encode("utf-16-le"))] * bool(name)
        fields += [(0, 2002, b""), (0x10000001, 2018, volume(stated))]
    path.write_bytes(b"II*\0\0\0\0\0" + volume(fields) + bytes(64))
    return path
