"""Building the network that a model's settings describe."""

from ..legacy.focal import FocalMil
from ..legacy.local_head import LocalHeadMil
from ..networks.baselines.settings import BaselineSettings
from ..networks.catalogue import baseline_named
from ..networks.network import BlankNetwork, Network
from ..networks.paper.network import PaperMil
from ..networks.ufcmil.network import UfcMil
from .card import NetworkSettings

_BY_KIND: dict[str, type[Network]] = {
    "ufc-mil": UfcMil,
    "paper": PaperMil,
    "blank": BlankNetwork,
    "focal": FocalMil,
    "local-head": LocalHeadMil,
}


def new_network(settings: NetworkSettings) -> Network:
    """Return the untrained network of these settings."""
    if isinstance(settings, BaselineSettings):
        return baseline_named(settings.architecture)(settings)
    return _BY_KIND[settings.kind](settings)
