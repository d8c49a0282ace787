"""Temperature scaling (Guo et al., 2017)."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax


def soft_targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """`[slides, C]` targets by the rule of succession: (n + 1) / (n + C) for the true class.

    With hard targets, a few slides without a mistake would drive every confidence to 100%.
    """
    return (len(labels) * np.eye(classes)[labels] + 1) / (len(labels) + classes)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The T that minimises the log loss of softmax(logits / T); `logits` is `[slides, C]`."""
    targets = soft_targets(labels, logits.shape[1])

    def loss(log_temperature: float) -> float:
        return float(-(targets * log_softmax(logits / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 4), method="bounded").x))


def tempered_log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """The log loss that remains once a temperature has removed mere overconfidence."""
    log_p = log_softmax(logits / fit_temperature(logits, labels), axis=1)
    return float(-log_p[np.arange(len(labels)), labels].mean())
