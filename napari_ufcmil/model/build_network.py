"""The network that a model file's settings describe."""

from ..legacy.focal import FocalMil
from ..legacy.local_head import LocalHeadMil
from ..networks.blank import Blank
from ..networks.catalogue import baseline_named
from ..networks.network import Network
from ..networks.paper.network import PaperMil
from ..networks.settings import BaselineSettings
from ..networks.ufcmil.network import UfcMil
from .card import NetworkSettings

_BY_KIND: dict[str, type[Network]] = {
    "ufc-mil": UfcMil,
    "paper": PaperMil,
    "blank": Blank,
    "focal": FocalMil,
    "local-head": LocalHeadMil,
}


def new_network(settings: NetworkSettings) -> Network:
    if isinstance(settings, BaselineSettings):
        return baseline_named(settings.architecture)(settings)
    return _BY_KIND[settings.kind](settings)
