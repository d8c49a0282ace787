"""Training the committees: the finest in rounds, and the coarser ones to foretell it."""

from collections.abc import Sequence

import numpy as np
import torch

from napari_ufcmil.networks.settings import UfcMilSettings
from napari_ufcmil.networks.ufcmil.network import Readout, UfcMil

from ...cohort.annotations.grid import PatchShares
from ..descent import Descent
from ..learner import Fit, TrainingSet
from .first_guess import first_guess
from .lessons import Lessons, guessed_shares, lesion_against_clean, slide_labels
from .practice import practise
from .readout import fit_slides
from .slides import Reader, Slide, labels_of

_STEPS_PER_ROUND, _RATE_FACTOR = 40, 10
# The coarser committees learn from fixed lessons, and need fewer steps.
_COARSE_STEPS_PER_ROUND, _COARSE_MOST_STEPS = 20, 300
# Weight decay falls with the root of the number of training patches, within these limits.
_DECAY_AT_ONE_PATCH, _DECAY_LIMITS, _SLIDE_LABEL_DECAY = 6.0, (0.02, 0.1), 0.01
_FAMILIAR_LOG_ODDS = -1.0


def steps_of(rounds: int, finest: bool) -> int:
    coarse = min(_COARSE_STEPS_PER_ROUND * rounds, _COARSE_MOST_STEPS)
    return rounds * _STEPS_PER_ROUND if finest else coarse


class Committees:
    """The training of a network's committees, on slides that each have a fold."""

    def __init__(
        self, fit: Fit, data: TrainingSet, network: UfcMil, slides: Sequence[Slide]
    ) -> None:
        self._fit, self._data, self._network, self._slides = fit, data, network, slides
        self._reader, self._negative = Reader(data.bags, network), network.negative
        self._windows = [slide.windows(-1) for slide in slides]
        patches = sum(len(slide.neighbours[-1]) for slide in slides)
        decay = float(np.clip(_DECAY_AT_ONE_PATCH / np.sqrt(patches), *_DECAY_LIMITS))
        self._decay = _SLIDE_LABEL_DECAY if self._negative is None else decay

    def train_finest(self) -> list[torch.Tensor]:
        """Train the finest committee, and return each slide's held-out `[N, C]` logits."""
        if self._fit.head is None:
            self._train_in_rounds()
        else:  # unlike stored features, the tuned head has met every stain and scale
            self._network.committee_of(-1).set_linear(*self._standardised(self._fit.head, -1))
        return self._finished(-1)

    def train_coarse(self, n: int, shares: Sequence[PatchShares]) -> list[torch.Tensor]:
        """The same for a coarser level, from which of its patches hold lesion."""
        fit, committee = self._fit, self._network.committee_of(n)
        fit.progress("Training the coarser maps", 0, 0)
        if self._negative is None:
            lessons = slide_labels(self._slides, n, self._data.class_weights)
        else:
            lessons = lesion_against_clean(self._slides, shares, self._negative)
            if fit.probes is not None:  # a unit that never fires is kept free for the probe
                committee.set_ramp(torch.tensor(0), torch.tensor(-1), self._negative)
        descent = self._descent(n, steps_of(fit.recipe.epochs, finest=False))
        self._practise(n, descent, range(descent.steps), lessons)
        return self._finished(n)

    def _train_in_rounds(self) -> None:
        """Each round learns from what the one before it found."""
        fit, rounds = self._fit, self._fit.recipe.epochs
        descent = self._descent(-1, steps_of(rounds, finest=True))
        stage = fit.stage("main", fit.recipe.until_context, descent, self._data.random)
        logits = self._reader.held_out(self._slides, -1) if stage.standing.epochs else None
        for number in stage.remaining(rounds):
            fit.progress("Training", number, rounds)
            steps = range(number * _STEPS_PER_ROUND, (number + 1) * _STEPS_PER_ROUND)
            loss = self._practise(-1, descent, steps, self._finest_lessons(logits))
            logits = self._reader.held_out(self._slides, -1)
            stage.record(loss, self._slide_loss(logits))
            stage.save_now_and_then()
        stage.finish()

    def _finest_lessons(self, logits: Sequence[torch.Tensor] | None) -> Lessons:
        slides, negative, evidence = self._slides, self._negative, None
        if negative is None:
            return slide_labels(slides, -1, self._data.class_weights)
        if logits:
            evidence = [self._network.readout_of(-1).log_odds(each).numpy() for each in logits]
        else:
            classes = len(self._fit.cohort.classes.names)
            logits = first_guess(self._reader, slides, negative, classes)
        shares = guessed_shares(slides, logits, negative)
        return lesion_against_clean(slides, shares, negative, evidence)

    def _slide_loss(self, logits: Sequence[torch.Tensor]) -> float:
        """The slides' log loss without any context. It is for the learning curve alone."""
        settings = UfcMilSettings(1, 1, logits[0].shape[1], self._negative, parts=())
        with torch.random.fork_rng([]):
            plain = Readout(settings, level=0)
        maps = list(map(plain.levelled, logits, self._windows))
        return fit_slides(plain, maps, labels_of(self._slides)) / len(maps)

    def _finished(self, n: int) -> list[torch.Tensor]:
        """Count likeness to unfamiliar tissue as evidence, since no lesson gives that a class.

        A metastasis can look like the benign glands that were outlined so, and pass for clean.
        """
        if self._fit.probes is not None and self._negative is not None:
            weights, bias = self._standardised(self._fit.probes[n], n)
            committee = self._network.committee_of(n)
            committee.set_ramp(weights, bias - _FAMILIAR_LOG_ODDS, self._negative)
        return self._reader.held_out(self._slides, n)

    def _descent(self, n: int, steps: int) -> Descent:
        rate = _RATE_FACTOR * self._fit.recipe.learning_rate
        return Descent(self._network.committee_of(n), rate, steps, "fp32", self._decay)

    def _practise(self, n: int, descent: Descent, steps: range, lessons: Lessons) -> float:
        shown = (self._reader, self._slides, n, lessons, self._data.random)
        return practise(self._network.committee_of(n), descent, steps, *shown)

    def _standardised(self, linear: np.ndarray, n: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A `[..., D + 1]` map of a level's features, as weights and bias for its committee."""
        network, both = self._network, torch.from_numpy(linear).to(self._fit.device)
        weights, bias = both[..., :-1], both[..., -1]
        return weights * network.feature_std[n], bias + weights @ network.feature_mean[n]
