"""Every model by the name that a model file gives it. Listing the names imports no torch."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from ..base.settings import BLANK, UFC_MIL, NetworkSettings
from . import baselines

if TYPE_CHECKING:
    from .network import Network

BASELINES = tuple(each.name.replace("_", "-") for each in iter_modules(baselines.__path__))
ARCHITECTURES = (UFC_MIL, *BASELINES)


def new_network(settings: NetworkSettings) -> "Network":
    from .network import Network

    name = "focal" if settings.focal else "ufcmil"
    if settings.architecture == BLANK:
        name = BLANK
    elif settings.architecture != UFC_MIL:
        name = f"baselines.{settings.architecture.replace('-', '_')}"
    module = import_module(f".{name}", __package__)
    own = (each for each in vars(module).values() if isinstance(each, type))
    kind = next(c for c in own if issubclass(c, Network) and c.__module__ == module.__name__)
    return kind(settings)
