"""Setting a level's readout, from scores of committee members that never saw the slide."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax

from napari_ufcmil.model.focal import Readout

from ...cohort.annotations.grid import PatchShares
from ..temperature import soft_targets
from .first_guess import smoothed
from .slides import Judged, labels_of
from .two_groups import binned, clarity, excess, focality, without_halo

# The support is weakened only if that lowers the slides' log loss by more than chance would.
_SUPPORT_WEIGHTS, _CLEAR_GAIN = (1.0, 0.5, 0.0), 3.0
_PEAK_QUANTILE = 0.99
_PATCHES_PER_SLIDE = 200
# On scores of unit variance. The least weight keeps the order of a model that has learned little.
_RIDGE, _FIRMNESS, _LEAST_WEIGHT = 0.02, 20.0, 0.05


def fit_linear(
    scores: np.ndarray, targets: np.ndarray, ratio: float | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights w ≥ 0, shifts b and the log loss of softmax(Σ_f w_f scores_f + b).

    `scores` is `[rows, F, C]`, and `targets` is `[rows, C]` soft counts. Of two scores, the second
    weighs about `ratio` times the first, unless the targets clearly say otherwise.
    """
    count, mass = scores.shape[1], targets.sum(1, keepdims=True)
    centre = np.average(scores, 0, mass[:, 0])
    centred = scores - centre
    centred -= centred.mean(2, keepdims=True)
    spread = 2 * np.sqrt(np.average(np.square(centred).mean(2), 0, mass[:, 0])) + 1e-9
    centred /= spread[:, None]

    prior = _RIDGE * np.eye(count + len(centre.T))
    if ratio is not None:
        prior[:2, :2] += _FIRMNESS * np.outer([ratio, -1], [ratio, -1])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(values[:count] @ centred + values[count:], 1)
        errors = mass * np.exp(log_p) - targets
        gradient = np.concatenate([np.einsum("nfc,nc->f", centred, errors), errors.sum(0)])
        return values @ prior @ values / 2 - (targets * log_p).sum(), gradient + prior @ values

    bounds = [(_LEAST_WEIGHT, None), *[(0, None)] * (count - 1), *[(None, None)] * len(centre.T)]
    fit = minimize(loss, np.full(len(bounds), _LEAST_WEIGHT), jac=True, bounds=bounds)
    weights = np.where(spread > 1e-6, fit.x[:count] / spread, 0)
    return weights, fit.x[count:] - weights @ centre, float(fit.fun)


def fit_context(readout: Readout, judged: Sequence[Judged]) -> None:
    """Fit the context: focal lesions lose their slide's offset, and extensive ones are smoothed.

    Patches that are clear by themselves need nothing from their neighbours.
    """
    if readout.negative is None:
        return
    scored = [(j.slide.label, readout.evidence(j.logits), j.neighbours) for j in judged]
    clean = [(own, around) for label, own, around in scored if label == readout.negative]
    positive = [(own, around) for label, own, around in scored if label != readout.negative]
    sides = (clean, positive)
    clear = clarity(*(np.concatenate([own for own, _ in side]) for side in sides))
    focal = focality(*(np.concatenate([smoothed(*each) for each in side]) for side in sides))
    focal = max(focal, clear)
    medians, peaks = np.array([np.quantile(own, (0.5, _PEAK_QUANTILE)) for own, _ in clean]).T
    # How far a negative slide's highest scores follow its median.
    follows = np.clip(
        (medians - medians.mean()) @ peaks / (len(clean) * medians.var() + 1e-9), 0, 1
    )
    _set(readout.clean, [medians.mean(), medians.min(), medians.max()])
    readout.focality[:], readout.support_weight[:] = focal, focal * (1 - clear)
    readout.offset_weight[:] = focal * follows


def choose_support(readout: Readout, judged: Sequence[Judged]) -> None:
    """Decide whether neighbours lend support. Among clumps of look-alikes they mislead."""
    losses, full = [], float(readout.support_weight)
    for weight in _SUPPORT_WEIGHTS:
        readout.support_weight[:] = weight * full
        losses.append(fit_slides(readout, judged) + _CLEAR_GAIN * (weight < 1))
    readout.support_weight[:] = _SUPPORT_WEIGHTS[np.argmin(losses)] * full


def fit_slides(
    readout: Readout, judged: Sequence[Judged], epsilon: np.ndarray | float = 0
) -> float:
    """Fit the slide score to labels smoothed by `epsilon`, and return the summed log loss."""
    pooled = pooled_scores(readout, judged)
    classes = pooled.shape[-1]
    targets = soft_targets(labels_of(judged), classes)
    targets += np.reshape(epsilon, (-1, 1)) * (1 / classes - targets)
    # Small cohorts cannot say which view is better. A small lesion does not show in a survey.
    ratio = None if judged[0].survey is None else 1 - float(readout.focality)
    weights, shift, loss = fit_linear(pooled, targets, ratio)
    _set(readout.slide_weights, weights)
    _set(readout.slide_shift, shift)
    return loss


def pooled_scores(readout: Readout, judged: Sequence[Judged]) -> np.ndarray:
    pooled = [readout.pooled(readout.in_context(j.logits, j.neighbours), j.survey) for j in judged]
    return torch.stack(pooled).double().numpy()


def slide_logits(readout: Readout, judged: Sequence[Judged]) -> np.ndarray:
    weighted = readout.slide_weights.numpy() @ pooled_scores(readout, judged)
    return weighted + readout.slide_shift.numpy()


def estimated_lesion(readout: Readout, judged: Sequence[Judged]) -> list[np.ndarray]:
    """Each patch's probability of lesion if its slide is positive, from slide labels alone."""
    own = [readout.levelled(readout.evidence(each.logits)) for each in judged]
    lent = [readout.lent(e, each.neighbours) for e, each in zip(own, judged, strict=True)]
    sizes = list(map(len, own))
    positive = np.repeat([each.slide.label != readout.negative for each in judged], sizes)
    evidence, context = torch.cat(own).numpy(), torch.cat(lent).numpy()
    scores = evidence + context
    line = excess(scores[~positive], scores[positive])
    # Beside extensive lesions, clean tissue scores higher than on negative slides and mistakes
    # come in clumps. The mixture lacks both, and the lower figure of any slide is nearer the truth.
    lesion = positive * line.probability(scores)
    if focal := float(readout.focality):
        at_most = line.on_positive_slide(scores[positive])
        groups = (evidence[~positive], evidence[positive], context[positive], at_most)
        lesion[positive] += focal * (without_halo(*groups) - lesion[positive])
    return np.split(lesion, np.cumsum(sizes)[:-1])


def fit_lesion_map(
    readout: Readout, judged: Sequence[Judged], shares: Sequence[PatchShares]
) -> None:
    scores = [readout.evidence(readout.in_context(j.logits, j.neighbours)) for j in judged]
    lesion, clean = map(np.concatenate, zip(*shares, strict=True))
    centres, counts = binned(torch.cat(scores).numpy(), clean, lesion)
    (scale,), (on_clean, on_lesion), _ = fit_linear(centres[:, None, None] * [0, 1], counts + 1e-9)
    readout.map_scale[:] = scale
    readout.map_shift[readout.negative] = on_clean - on_lesion


def fit_class_map(readout: Readout, judged: Sequence[Judged]) -> None:
    """Fit the map of a model without a negative class, to each patch's slide's class."""
    scores, targets = [], []
    for each in judged:
        own = readout.in_context(each.logits, each.neighbours)
        scores.append(own[:: -(-len(own) // _PATCHES_PER_SLIDE)])
        targets += [np.eye(own.shape[1])[each.slide.label] / len(scores[-1])] * len(scores[-1])
    (scale,), shift, _ = fit_linear(torch.cat(scores)[:, None].double().numpy(), np.array(targets))
    readout.map_scale[:] = scale
    _set(readout.map_shift, shift)


def _set(buffer: torch.Tensor, values: Sequence[float] | np.ndarray) -> None:
    buffer.copy_(torch.tensor(np.array(values)))
