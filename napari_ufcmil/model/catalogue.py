"""Every model by the name that a model file gives it."""

from ..settings import Architecture, NetworkSettings
from .baselines.abmil import Abmil
from .baselines.additive import AdditiveMil
from .baselines.conjunctive import ConjunctiveMil
from .baselines.dsmil import DsMil
from .baselines.graph import GraphMil
from .baselines.hagmil import HagMil
from .baselines.max_pooling import MaxPooling
from .baselines.mean_pooling import MeanPooling
from .baselines.transmil import TransMil
from .focal import FocalMil
from .network import Network
from .ufcmil import UfcMil

_NETWORKS: dict[Architecture, type[Network]] = {
    Architecture.UFC_MIL: UfcMil,
    Architecture.MEAN: MeanPooling,
    Architecture.MAX: MaxPooling,
    Architecture.ABMIL: Abmil,
    Architecture.ADDITIVE: AdditiveMil,
    Architecture.CONJUNCTIVE: ConjunctiveMil,
    Architecture.TRANSMIL: TransMil,
    Architecture.DS_MIL: DsMil,
    Architecture.HAG_MIL: HagMil,
    Architecture.GRAPH: GraphMil,
}


def new_network(settings: NetworkSettings) -> Network:
    return (FocalMil if settings.focal else _NETWORKS[settings.architecture])(settings)
