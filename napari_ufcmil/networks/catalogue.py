"""The networks that can be trained, by name. Listing their names imports no torch."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from . import baselines
from .settings import UFC_MIL

if TYPE_CHECKING:
    from .network import Network

_SHARED = ("per_level", "settings")
_MODULES = [each.name for each in iter_modules(baselines.__path__) if each.name not in _SHARED]
BASELINES = tuple(name.replace("_", "-") for name in _MODULES)
ARCHITECTURES = (UFC_MIL, *BASELINES)


def baseline_named(architecture: str) -> type["Network"]:
    """Return the `Network` subclass that the baseline's module defines."""
    from .network import Network

    module = import_module(f".baselines.{architecture.replace('-', '_')}", __package__)
    own = (each for each in vars(module).values() if isinstance(each, type))
    return next(c for c in own if issubclass(c, Network) and c.__module__ == module.__name__)
