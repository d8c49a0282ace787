"""A network that outputs zeros, so that a model's kernel corrections alone give its scores."""

from collections.abc import Sequence

from ..network import LevelInput, LevelOutput, Network
from .settings import BlankSettings


class BlankNetwork(Network):
    def __init__(self, settings: BlankSettings) -> None:
        super().__init__(settings)
        self._classes = settings.classes

    def forward(self, levels: Sequence[LevelInput]) -> list[LevelOutput]:
        rows = (self.feature_mean.new_zeros(len(each.features), self._classes) for each in levels)
        return [LevelOutput.of(each.sum(0), each) for each in rows]
