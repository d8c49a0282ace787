"""Olympus VSI, through fastslide; a stack that it skips as too sparse is read directly."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import SlideError
from ...decoder import Decoder, SlideMetadata, closed_on_error
from ...multifile.companions import vsi_folder, vsi_stacks
from ...unsupported_formats import AS_OME_TIFF
from ..common.absent_tiles import SparseMixin, SparsePyramid
from ..common.fastslide import FastslideError, open_fastslide, read_image, require_colour
from ..common.level import StoredLevel
from ..common.scenes import MACRO_MPP, ImageMetadata
from .ets_file import EtsFile
from .frames import read_frames

# The scanner numbers the folders of its scans from here, and those of small pictures from 1.
_FIRST_SCAN = 10000


class _Stack(NamedTuple):
    """One .ets file. `stack` is None if it is damaged, and `image` if fastslide skips it."""

    stack: EtsFile | None
    image: Any
    metadata: ImageMetadata


class VsiDecoder(SparseMixin, Decoder):
    suffixes = (".vsi",)

    @staticmethod
    def claims(path: Path, signature: bytes) -> bool:
        # A .vsi is a TIFF of the thumbnail, which must not pass for the slide.
        return path.suffix.lower() == ".vsi" and not path.is_dir()

    def __init__(self, path: Path) -> None:
        if not (files := vsi_stacks(path)):
            raise SlideError(
                f"this Olympus VSI slide has no scan in a folder {vsi_folder(path).name} beside "
                f"it. Copy that folder too. If it has none: {AS_OME_TIFF}"
            )
        self._slide, cause = None, "its scan is missing or damaged, and only an overview is left"
        try:
            self._slide = open_fastslide(path)
        except FastslideError as error:
            cause = str(error)
        with closed_on_error(self.close):
            self._open(*self._describe_stacks(path, files), cause)

    def close(self) -> None:
        if self._slide:
            self._slide.close()

    def _describe_stacks(
        self, path: Path, files: list[Path]
    ) -> tuple[list[_Stack], list[ImageMetadata]]:
        """Each .ets file with its metadata, and the metadata of frames that have no file."""
        images = list(self._slide.images) if self._slide else []
        frames, found = read_frames(path), []
        is_whole, in_order = len(images) == len(files), len(frames) == len(files)
        for file in files:
            stack = None
            with suppress(ValueError):
                stack = EtsFile(file)
            image = images.pop(0) if images and (is_whole or _opens(file)) else None
            frame = _take_frame(frames, stack, in_order)
            metadata = ImageMetadata(_default_name(file), stack.size if stack else (0, 0), None)
            if image:
                metadata = ImageMetadata(image.name, image.dimensions, image.mpp[0] or None)
            # fastslide pairs them by their last tiles, which a sparse stack may lack.
            if frame and not (is_whole and metadata.mpp):
                size = metadata.size if image else frame.size
                metadata = ImageMetadata(frame.name or _default_name(file), size, frame.mpp)
            found.append(_Stack(stack, image, metadata))
        return found, frames

    def _open(self, found: list[_Stack], absent: list[ImageMetadata], cause: str) -> None:
        image_count = len(found) + len(absent)
        scans = [each for each in found if not _is_associated_image(each.metadata, image_count)]
        usable = [s for s in scans if s.stack and (s.image or s.stack.is_decodable)]
        if not usable:
            raise SlideError(
                f"this Olympus VSI slide cannot be read ({cause}). Copy it again with its whole "
                f"folder. If it is complete: {AS_OME_TIFF}"
            )
        stack, image, metadata = max(usable, key=lambda each: np.prod(each.metadata.size))
        assert stack
        if image:
            require_colour(image)
        (width, height), read = metadata.size, partial(read_image, image) if image else stack.read
        count = image.level_count if image else stack.level_count
        sizes = [(-(-width // 2**n), -(-height // 2**n)) for n in range(count)]
        levels = [
            StoredLevel(partial(read, n), size, stack.tile_size, stack.stored(n, size))
            for n, size in enumerate(sizes)
        ]
        self.pyramid = SparsePyramid(levels)
        # The copy lacks their stacks. Masks and focus maps have frames too, but coarse ones.
        missing = [f for f in absent if f.mpp and f.mpp < min(MACRO_MPP, 4 * (metadata.mpp or 1))]
        unread = sum(each.stack.planes if each.stack else 1 for each in scans) - 1
        mpp_xy = (metadata.mpp, metadata.mpp) if metadata.mpp else None
        if image and all(image.mpp) and image.mpp[0] == metadata.mpp:
            mpp_xy = tuple(image.mpp)
        correction = self.pyramid.corrections("vsi-scan", "" if image else "sparse-stack")
        self.info = SlideMetadata(
            format="vsi",
            level_sizes=self.pyramid.info.level_sizes,
            mpp_xy=mpp_xy,
            unread_images=unread + sum(not _is_associated_image(each, 1) for each in missing),
            icc_profile=self._slide.icc_profile if self._slide else None,
            correction=correction,
        )


def _opens(file: Path) -> bool:
    """Whether fastslide reads a stack. It does not say which it has skipped."""
    with suppress(Exception):
        open_fastslide(file).close()
        return True
    return False


def _take_frame(
    frames: list[ImageMetadata], stack: EtsFile | None, in_order: bool
) -> ImageMetadata | None:
    """Remove and return a stack's frame: the next, or else the smallest that holds its tiles."""
    last_tile = np.subtract(stack.size, stack.tile_size) if stack else 0
    fitting = [frame for frame in frames if (np.array(frame.size) > last_tile).all()]
    if not fitting or not (stack or in_order):
        return None
    tight = [each for each in fitting if stack and (np.array(each.size) <= stack.size).all()]
    is_next = in_order and fitting[0] is frames[0] and (not tight or tight[0] is frames[0])
    frame = frames[0] if is_next else (tight or sorted(fitting, key=lambda f: np.prod(f.size)))[0]
    frames.remove(frame)
    return frame


def _default_name(file: Path) -> str:
    """What fastslide calls a stack that has no name."""
    number = re.sub(r"\D", "", file.parent.name)
    return "navigator" if number and int(number) < _FIRST_SCAN else "region"


def _is_associated_image(metadata: ImageMetadata, image_count: int) -> bool:
    """Whether it is a label or an overview. An only stack is a scan, whatever its number."""
    name = metadata.name.lower()
    is_named = re.match("(label|overview|macro)(?![a-z])", name)
    return bool(is_named) or (image_count > 1 and "navigator" in name)
