"""The settings of the networks that can be trained, as a union that `kind` tags."""

from .baselines.settings import BaselineSettings
from .blank.settings import BlankSettings
from .paper.settings import PaperSettings, Position
from .ufcmil.settings import Part, UfcMilSettings

__all__ = [
    "UFC_MIL",
    "BaselineSettings",
    "BlankSettings",
    "PaperSettings",
    "Part",
    "Position",
    "TrainableSettings",
    "UfcMilSettings",
]

UFC_MIL = "ufc-mil"
TrainableSettings = UfcMilSettings | PaperSettings | BaselineSettings | BlankSettings
