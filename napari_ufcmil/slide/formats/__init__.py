"""One module for each kind of slide file. Each `Decoder` that is defined here is found by itself.

Every process imports them for their suffixes, so each imports a large library only as it uses it.
"""

from importlib import import_module
from pkgutil import iter_modules

from ..source import Decoder

for _module in iter_modules(__path__):
    import_module(f".{_module.name}", __name__)

DECODERS = sorted(Decoder.__subclasses__(), key=lambda decoder: decoder.turn)
