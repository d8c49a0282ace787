"""From features to class scores."""

from torch import Tensor, nn

from .neighbours import GatedScore


def shared_head(width: int, classes: int) -> nn.Sequential:
    """The paper's one head for the class token and every patch."""
    return nn.Sequential(
        nn.Linear(width, width), nn.ELU(), nn.Dropout(0.5), nn.Linear(width, classes)
    )


class LocalHead(nn.Module):
    """Scores each patch from its own encoder feature, and pools conjunctively: slide = Σ aᵢ pᵢ.

    The shared head reads features that attention has mixed across the slide, so it can paint
    every patch with the slide's label. This one cannot.
    """

    def __init__(self, feature_dim: int, width: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(feature_dim, width), nn.ELU(), nn.Dropout(0.5))
        self.classify = nn.Linear(width, classes)
        self.attend = GatedScore(width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """`[N, D]` to patch logits `[N, C]` and the slide's log-probabilities `[C]`."""
        hidden = self.embed(features)
        logits = self.classify(hidden).float()
        log_attention = self.attend(hidden).float().log_softmax(0)
        return logits, (log_attention[:, None] + logits.log_softmax(1)).logsumexp(0)
