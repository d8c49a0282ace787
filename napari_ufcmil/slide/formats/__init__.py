"""The slide formats: one module for each, or a folder if it needs several.

Every `Decoder` that is defined below this package is registered automatically. All processes import
these modules for their suffixes, so each imports a large library only when it uses it.
"""

from importlib import import_module
from pkgutil import walk_packages

from ..decoder import Decoder

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

DECODERS = sorted(Decoder.__subclasses__(), key=lambda decoder: decoder.claim_order)
