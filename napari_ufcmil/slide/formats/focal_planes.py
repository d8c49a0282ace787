"""The scans and focal planes that OpenSlide passes over without a word."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import tifffile

from .leica_regions import read_collection

# Those whose TIFF pages tell what OpenSlide does not.
PAGED_VENDORS = ("aperio", "hamamatsu", "huron", "leica", "philips")
_LAYERS = ("hamamatsu.NoLayers", "ventana.Z-layers")


def count_unread(stated: Mapping[str, str], pages: Sequence[tifffile.TiffPage]) -> int:
    """Count them from OpenSlide's properties, and the file's pages if it is of `PAGED_VENDORS`."""
    if stated["openslide.vendor"] == "leica":
        return _of_leica(pages[0].description, stated) if pages else 0
    if pages:
        return sum(page.shape == pages[0].shape for page in pages) - 1
    with suppress(KeyError, ValueError):
        return int(stated["argos.MaxZ"]) - int(stated["argos.MinZ"])
    layers = (stated.get(name, "") for name in _LAYERS)
    return max((int(each) - 1 for each in layers if each.isdecimal() and int(each)), default=0)


def _of_leica(description: str, stated: Mapping[str, str]) -> int:
    read = sum(name.startswith("openslide.region[") and name.endswith(".x") for name in stated)
    with suppress(Exception):  # OpenSlide has found all that it needs in it
        return max(0, sum(each.planes for each in read_collection(description).regions) - read)
    return 0
