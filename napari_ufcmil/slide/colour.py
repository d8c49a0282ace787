"""Converting pixels to sRGB for display. The model always sees the file's own values."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from .decoder import SlideMetadata


def for_display(pixels: np.ndarray, info: SlideMetadata) -> np.ndarray:
    """RGB pixels in sRGB, by the file's ICC profile; unchanged without a usable one."""
    transform = _to_srgb(info.icc_profile)
    if transform is None or not pixels.size:
        return pixels
    return np.asarray(transform.apply(Image.fromarray(pixels)))


def describe_colour(info: SlideMetadata) -> str:
    if not info.icc_profile:
        return "no colour profile"
    return "ICC colour" if _to_srgb(info.icc_profile) else "unusable colour profile, not applied"


@lru_cache(maxsize=4)
def _to_srgb(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent)
    except (ImageCms.PyCMSError, ValueError):
        return None
