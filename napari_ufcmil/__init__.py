"""UFC-MIL on whole-slide images, with conformal guarantees. For research; not a medical device.

The names in `__all__` are the public interface. Every module of this package is private.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._api import Model, OtherStainError, Result, Slide, UfcmilError, load_result, open_slide

__all__ = [
    "Model",
    "OtherStainError",
    "Result",
    "Slide",
    "UfcmilError",
    "load_result",
    "open_slide",
]


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that napari and the commands do not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _api

    return getattr(_api, name)


def __dir__() -> list[str]:
    return list(__all__)
