"""OME-Zarr folders of versions up to 0.5, through zarr."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import ElementTree

from ....base import limits
from ....base.errors import SlideError
from ...decoder import Decoder, SlideMetadata, not_brightfield
from ...multifile.zarr_folder import ZARR_SUFFIXES, attributes, header, is_zarr
from ...scale import MICRONS_PER_UNIT, is_plausible
from ...tiles import CACHE_BYTES, assemble
from ..common import padding, scenes
from ..common.absent_tiles import SparseMixin, SparsePyramid
from ..common.channels import require_light_background, rgb_order
from ..common.level import StoredLevel
from .absent_chunks import AbsentChunks, stored_chunks

# A header can name any codec that is installed, and one of those unpickles.
_CODECS = {"blosc", "zlib", "gzip", "zstd", "lz4", "bz2", "lzma", "delta", "shuffle", "crc32c"}
_CODECS |= {"bytes", "transpose", "sharding_indexed"}
_EXPORT_AGAIN = "Export it again as OME-Zarr 0.4 or 0.5, or as OME-TIFF."


class OmeZarrDecoder(SparseMixin, Decoder):
    suffixes = ZARR_SUFFIXES

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        return is_zarr(path)

    def __init__(self, path: Path) -> None:
        try:
            self._open(*_images_in(path))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise SlideError(
                f"its OME-Zarr header cannot be used ({error!r}). {_EXPORT_AGAIN}"
            ) from None
        require_light_background(self)

    def close(self) -> None:
        self._image.block.cache_clear()

    def _open(self, images: list["_Multiscale"], absent: list[str]) -> None:
        described = [image.metadata for image in images]
        main, *others = scenes.scan_indices(described)
        names, sizes, _ = zip(*described, strict=True)
        self._image = image = images[main]
        stated = image.levels()
        levels = padding.unpadded(stated)
        self.pyramid = SparsePyramid(levels, self._is_suspect)
        self._holes = AbsentChunks(self.pyramid.levels[-1], int(image.arrays[0].fill_value or 0))
        correction = self.pyramid.corrections(
            scenes.CORRECTION * (main != scenes.legacy_main_index(names, sizes)),
            padding.CORRECTION * any(a.size != b.size for a, b in zip(levels, stated, strict=True)),
        )
        missing = sum(not scenes.is_associated_image(name) for name in absent)
        self.info = SlideMetadata(
            format="ome-zarr",
            level_sizes=self.pyramid.info.level_sizes,
            mpp_xy=image.mpp_xy(),
            unread_images=missing + scenes.count_scans([images[n].scan for n in others], levels),
            correction=correction,
        )

    def _is_suspect(self, level: StoredLevel, row: int, column: int) -> bool:
        """Whether a chunk that no level has is lost. All are, if the copy is incomplete."""
        return self.pyramid.lacks_reduced_tiles or self._holes.seems_lost(level, row, column)


class _Multiscale:
    """One multiscale image of a Zarr folder."""

    def __init__(self, group: Path, index: int = 0, ome_name: str = "") -> None:
        self._attributes = attributes(group)
        self._scales = self._attributes["multiscales"][index]
        own = str(self._scales.get("name") or "")
        self._name = own if scenes.is_associated_image(own) else ome_name or own
        # Before 0.3 the axes were always these five, and in 0.3 they were bare names.
        stated = self._scales.get("axes", "tczyx")
        self._axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in stated]
        self._names = [
            "c" if axis.get("type") == "channel" else axis["name"].lower() for axis in self._axes
        ]
        self._folders = [_inside(group, each["path"]) for each in self._scales["datasets"]]
        self.arrays = list(map(_array, self._folders))
        capacity = CACHE_BYTES // (3 * math.prod(self.tile_size(0)))
        self.block = lru_cache(max(2, capacity))(self._block)

    @property
    def metadata(self) -> scenes.ImageMetadata:
        mpp = (self.mpp_xy() or (0,))[0]
        return scenes.ImageMetadata(self._name, self.size(0), mpp if is_plausible(mpp) else None)

    @property
    def scan(self) -> scenes.CandidateScan:
        sides = zip(self._names, self.arrays[0].shape, strict=True)
        planes = math.prod(n for name, n in sides if name not in ("x", "y", "c"))
        return scenes.CandidateScan(lambda: self.levels()[0], planes)

    def levels(self) -> list[StoredLevel]:
        read = partial(self._read, self._plane_order())
        return [
            StoredLevel(partial(read, n), self.size(n), self.tile_size(n), self._stored(n))
            for n in range(len(self.arrays))
        ]

    def _read(
        self, order: list[int], level: int, x: int, y: int, width: int, height: int
    ) -> np.ndarray:
        area = (x, y, width, height)
        return assemble(partial(self.block, level), self.tile_size(level), area)[..., order]

    def _stored(self, level: int) -> np.ndarray | None:
        """Where a level has the chunks of all three channels."""
        if (stored := stored_chunks(self._folders[level], self.arrays[level])) is None:
            return None
        last = np.moveaxis(stored, [self._names.index(name) for name in "yx"], (-2, -1))
        return last.reshape(-1, *last.shape[-2:]).min(0)

    def size(self, level: int) -> tuple[int, int]:
        return self._xy(self.arrays[level].shape)

    def tile_size(self, level: int) -> tuple[int, int]:
        return self._xy(self.arrays[level].chunks)

    def _block(self, level: int, row: int, column: int) -> np.ndarray:
        step_x, step_y = self.tile_size(level)
        wanted = {
            "y": slice(row * step_y, (row + 1) * step_y),
            "x": slice(column * step_x, (column + 1) * step_x),
            "c": slice(3),
        }
        block = self.arrays[level][tuple(wanted.get(name, 0) for name in self._names)]
        kept = [name for name in self._names if name in wanted]
        block = block.transpose([kept.index(name) for name in "yxc"])
        # Zarr fills what was not scanned with zeros, which would count as dark tissue.
        return block if block.any() else np.full_like(block, 255)

    def _plane_order(self) -> list[int]:
        for array in self.arrays:
            sides = zip(self._names, array.shape, strict=True)
            if {name: n for name, n in sides if n > 1 and name not in ("x", "y")} != {"c": 3}:
                axes = "".join(self._names).upper()
                raise not_brightfield(f"this OME-Zarr is not three channels ({axes} {array.shape})")
            if array.dtype != np.uint8:
                raise not_brightfield(f"this OME-Zarr's samples are {array.dtype}, not 8-bit")
        channels = (self._attributes.get("omero") or {}).get("channels") or []
        names = [each.get("label") or "" for each in channels]
        colours = [tuple(bytes.fromhex(each.get("color", "").lstrip("#"))) for each in channels]
        return rgb_order(names, [colour[:3] for colour in colours if colour])

    def mpp_xy(self) -> tuple[float, float] | None:
        steps = (
            step
            for holder in (self._scales["datasets"][0], self._scales)
            for step in holder.get("coordinateTransformations") or ()
        )
        scales = [self._xy(step["scale"]) for step in steps if "scale" in step]
        units = [MICRONS_PER_UNIT.get(axis.get("unit")) for axis in self._xy(self._axes)]
        if not (scales and all(units)):
            return None
        mpp_x, mpp_y = np.prod([*scales, units], axis=0).tolist()
        return mpp_x, mpp_y

    def _xy(self, by_axis: Any) -> tuple[Any, Any]:
        return by_axis[self._names.index("x")], by_axis[self._names.index("y")]


def _images_in(root: Path) -> tuple[list[_Multiscale], list[str]]:
    """The folder's images, and the names of those that its headers list but that are not there."""
    stated = attributes(root)
    if "multiscales" in stated:
        finest = [each["datasets"][0]["path"] for each in stated["multiscales"]]
        return [_Multiscale(root, n) for n, path in enumerate(finest) if path not in finest[:n]], []
    if "plate" in stated:
        raise SlideError("this OME-Zarr is a plate of wells. Open one well's image folder.")
    names = _ome_names(root)
    numbers = {*names, *(int(each.name) for each in root.iterdir() if each.name.isdecimal())}
    series = attributes(root / "OME").get("series")
    listed = dict(enumerate(series)) if series else {n: str(n) for n in sorted(numbers)}
    groups = {n: _inside(root, name) for n, name in listed.items()}
    present = [n for n, group in groups.items() if "multiscales" in attributes(group)]
    if "bioformats2raw.layout" not in stated or not present:
        raise SlideError(
            "this Zarr folder has no OME-Zarr image header. Copy it again with its hidden files, "
            "or export the slide as OME-Zarr or OME-TIFF."
        )
    if min(groups) not in present and not scenes.is_associated_image(names.get(min(groups), "")):
        raise SlideError("its first image is missing. Copy the whole folder again.")
    absent = [names.get(n, "") for n in groups if n not in present]
    return [_Multiscale(groups[n], 0, names.get(n, "")) for n in present], absent


def _ome_names(root: Path) -> dict[int, str]:
    with suppress(OSError, ElementTree.ParseError):
        images = ElementTree.parse(root / "OME" / "METADATA.ome.xml").iterfind("{*}Image")
        return dict(enumerate(image.get("Name", "") for image in images))
    return {}


def _inside(group: Path, name: str) -> Path:
    if Path(name).anchor or ".." in Path(name).parts or "://" in name:
        raise SlideError(f"its OME-Zarr header points outside its folder ({name}). {_EXPORT_AGAIN}")
    return group / name


def _array(folder: Path) -> Any:
    import zarr
    from zarr.storage import LocalStore, StorePath

    stated = header(folder / "zarr.json") or header(folder / ".zarray")
    if not stated:
        raise SlideError(
            f"its OME-Zarr level {folder.name} is missing. Copy the whole folder again, with its "
            "hidden files."
        )
    if unknown := {name.removeprefix("numcodecs.") for name in _codecs(stated)} - _CODECS:
        raise SlideError(
            f"this OME-Zarr uses the codec {min(unknown)}, which is not read. "
            "Export it again with Blosc, zlib or zstd, or as OME-TIFF."
        )
    # From the header that was checked, not from a second reading.
    array = zarr.Array.from_dict(StorePath(LocalStore(folder, read_only=True)), stated)
    if math.prod(array.chunks) * array.dtype.itemsize > limits.TIFF_BLOCK_BYTES:
        raise SlideError("stored in chunks of over 1 GB. Export it with smaller chunks.")
    return array


def _codecs(stated: dict[str, Any]) -> Iterator[str]:
    for key in ("filters", "compressor", "codecs", "index_codecs"):
        listed = stated.get(key) or []
        for codec in listed if isinstance(listed, list) else [listed]:
            yield from (codec[key] for key in ("id", "name") if key in codec)
            inner = codec.get("configuration") or {}
            yield from _codecs(inner) if codec.get("name") == "sharding_indexed" else ()
            if "id" in inner:
                yield inner["id"]
