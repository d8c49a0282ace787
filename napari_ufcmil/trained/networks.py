"""The network that a model file's settings describe."""

from ..legacy.focal import FocalMil
from ..legacy.local_head import LocalHeadMil
from ..model.blank import Blank
from ..model.catalogue import baseline_named
from ..model.network import Network
from ..model.paper import PaperMil
from ..model.settings import BaselineSettings
from ..model.ufcmil import UfcMil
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
