"""Mean pooling: f(mean hᵢ). f is linear, so the slide's logits are the mean of its map's."""

from torch import Tensor, nn

from ..per_level import PerLevel, embedding
from ..rows import Rows, row_by_row
from ..settings import BaselineSettings


class MeanPooling(PerLevel):
    def new_head(self, settings: BaselineSettings) -> nn.Module:
        return _Head(embedding(settings), nn.Linear(settings.width, settings.classes))


class _Head(nn.Sequential):
    def forward(self, features: Rows) -> tuple[Tensor, Tensor]:
        logits = row_by_row(super().forward, features).float()
        return logits, logits.mean(0)
