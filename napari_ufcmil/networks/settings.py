"""The settings of the networks that can be trained, as a union that `kind` tags."""

from .baselines.settings import BaselineSettings
from .blank.settings import BlankSettings
from .paper.settings import PaperSettings
from .ufcmil.settings import UfcMilSettings

UFC_MIL = "ufc-mil"
TrainableSettings = UfcMilSettings | PaperSettings | BaselineSettings | BlankSettings
