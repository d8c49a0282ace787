"""Max pooling, channel by channel: f(max hᵢ). Its map is f(hᵢ)."""

from torch import Tensor, nn

from ..lazy_features import Features, map_in_chunks
from .per_level import PerLevel, embedding
from .settings import BaselineSettings


class MaxPooling(PerLevel):
    def new_head(self, settings: BaselineSettings) -> nn.Module:
        return _MaxHead(settings)


class _MaxHead(nn.Module):
    def __init__(self, settings: BaselineSettings) -> None:
        super().__init__()
        self.embed = embedding(settings)
        self.classify = nn.Linear(settings.width, settings.classes)

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        hidden = map_in_chunks(self.embed, features)
        return self.classify(hidden), self.classify(hidden.amax(0))
