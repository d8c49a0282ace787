"""Telling a file's scans from its associated images (label, macro) and from reduced copies."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from .level import StoredLevel, colour_differences
from .padding import unpadded

CORRECTION = "scene"
_ASSOCIATED_WORDS = {"label", "macro", "thumbnail", "overview", "preview"}
_FILLER_WORDS = {"image", "slide", "the", "of"}
# Converters put the file's name first, whatever that is.
_UP_TO_FILE_NAME = re.compile(r".*\.[a-z]{3,7}\b", re.IGNORECASE)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# No objective that shows cells gives coarser pixels.
MACRO_MPP = 4.0
_MUCH_SMALLER, _MACRO_PX, _THUMBNAIL_FACTOR = 4, 4096, 64
_MOST_DIFFERENCE = 28


class ImageMetadata(NamedTuple):
    """The metadata of one image in a file. `size` is (width, height)."""

    name: str
    size: tuple[int, int]
    mpp: float | None


class CandidateScan(NamedTuple):
    """An image that may be a scan. `open` gives its finest level, and may fail."""

    open: Callable[[], StoredLevel]
    planes: int


def is_associated_image(name: str) -> bool:
    """Whether a name is only that of an associated image, such as a label or a macro image."""
    words = _words(name)
    return bool(words & _ASSOCIATED_WORDS) and words <= _ASSOCIATED_WORDS | _FILLER_WORDS


def scan_indices(images: Sequence[ImageMetadata]) -> list[int]:
    """The indices of all but the labels and macro images, the largest first."""
    words = [_words(image.name) for image in images]
    is_plain = [is_associated_image(image.name) for image in images]
    # A word that the first scan has in its name is the slide's own: "macro study, region 2".
    first = next((each for each, plain in zip(words, is_plain, strict=True) if not plain), set())
    named = [
        n for n, each in enumerate(words) if not (is_plain[n] or each & _ASSOCIATED_WORDS - first)
    ]
    scans = named or list(range(len(images)))
    finest = min((mpp for n in scans if (mpp := images[n].mpp)), default=None)
    scans = [n for n in scans if not _is_macro(images[n].mpp, finest)]
    main, *others = sorted(scans, key=lambda n: -images[n].size[0] * images[n].size[1])
    return [main, *(n for n in others if not _is_photograph(images[n], images[main]))]


def legacy_main_index(names: Sequence[str], sizes: Sequence[tuple[int, int]]) -> int:
    """The image that release 8f66b44 opened: the largest not named like a label or macro."""
    kept = [
        n
        for n, name in enumerate(names)
        if not (n and any(word in name.lower() for word in _ASSOCIATED_WORDS))
    ]
    return max(kept, key=lambda n: sizes[n][0] * sizes[n][1])


def count_scans(others: Sequence[CandidateScan], pyramid: Sequence[StoredLevel]) -> int:
    """Count the planes of the `others`, largest first, that are not copies of the `pyramid`."""
    count = 0
    for other in others:
        with suppress(Exception):  # what cannot be compared may hold tissue
            if other.planes == 1 and is_reduced_copy(image := other.open(), pyramid):
                pyramid = insert_copy(pyramid, image)
                continue
        count += other.planes
    return count


def is_reduced_copy(image: StoredLevel, pyramid: Sequence[StoredLevel]) -> bool:
    """Whether an image shows the same as the levels of a pyramid, finest first, only smaller."""
    finer = [level for level in pyramid if level.size[0] > image.size[0]]
    if not finer:
        return False
    (width, height), image = finer[0].size, unpadded([finer[-1], image])[-1]
    if abs(image.size[1] / height - image.size[0] / width) * min(width, height) > 2:
        return False
    if finer[-1].size[0] > _THUMBNAIL_FACTOR * image.size[0]:
        return True
    return bool(colour_differences(finer[-1], image).max() <= _MOST_DIFFERENCE)


def insert_copy(pyramid: Sequence[StoredLevel], image: StoredLevel) -> list[StoredLevel]:
    """Insert a reduced copy among a pyramid's levels, for comparison with smaller images."""
    finer = [level for level in pyramid if level.size[0] > image.size[0]]
    return [*finer, unpadded([finer[-1], image])[-1], *pyramid[len(finer) :]]


def _words(name: str) -> set[str]:
    found = _WORD.findall(_UP_TO_FILE_NAME.sub("", name))
    return {word.lower().removesuffix("image") for word in found} - {""}


def _is_macro(mpp: float | None, finest: float | None) -> bool:
    return bool(mpp and finest and mpp >= max(MACRO_MPP, _MUCH_SMALLER * finest))


def _is_photograph(image: ImageMetadata, scan: ImageMetadata) -> bool:
    """Whether an image is small and has no scale, beside a scan that has one."""
    most_px = min(_MACRO_PX, max(scan.size) / _MUCH_SMALLER)
    return bool(scan.mpp and not image.mpp and max(image.size) <= most_px)
