"""The default model's fit: the finest committee in rounds, the others from it, then readouts."""

import copy
from collections.abc import Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch

from napari_ufcmil.model.focal import Committee, FocalMil, Readout
from napari_ufcmil.model.network import Network
from napari_ufcmil.slide.tree import Chosen
from napari_ufcmil.uncertainty.probability import entropy, softmax

from ...cohort.annotations.grid import PatchShares
from ...cohort.cohort import Member
from ..descent import Descent
from ..guide import highest_below
from ..learner import Learner
from ..srls import smoothing_factors
from ..temperature import fit_temperature
from ..udls import udls_factors
from . import readout as readouts
from .first_guess import first_guess
from .lessons import Lessons, guessed_shares, known_shares, lesion_against_clean, slide_labels
from .practice import practise
from .slides import Judged, Reader, Slide, folds_of, labels_of, slides_of

_STEPS_PER_ROUND, _RATE_FACTOR = 40, 10
# The other committees learn from fixed lessons, and need fewer steps.
_OTHERS_STEPS_PER_ROUND, _OTHERS_MOST_STEPS = 20, 300
# Weight decay falls with the root of the number of training patches.
_DECAY_AT_ONE_PATCH, _DECAY = 10.0, (0.01, 0.1)
_SLIDE_LABEL_DECAY = 0.01
_SUPPORT_OF_TUNED_HEAD, _FAMILIAR_LOG_ODDS = 0.3, -1.0


class FocalLearner(Learner):
    """The default model's learner. It uses validation slides too, since each has a fold."""

    def learn(self) -> float:
        members = (*self.train, *self.validation)
        folds = folds_of(members, self.bundle.card.network.heads, self.recipe.seed)
        self._slides = slides_of(self.bags, members, folds)
        # They are fitted on the CPU, to scores that are kept there.
        self._readouts = cast(list[Readout], list(copy.deepcopy(self._network.readouts).cpu()))
        if self._network.survey and self.recipe.survey:
            self._teach_once(self._network.survey, -1, self._slide_labels(-1), _SLIDE_LABEL_DECAY)
        if self.head is None:
            self._teach_finest()
        else:  # unlike stored features, the tuned head has met every stain and scale
            self._network.committee_of(-1).set_linear(*self._standardised(self.head, -1))
        judged = self._fit_maps()
        self._fit_slides(judged, np.full((1, len(judged)), self.recipe.label_smoothing))
        if self.recipe.last_epochs != "none":
            self._fit_slides(judged, self._smoothing(judged))
        logits = np.stack(list(map(readouts.slide_logits, self._readouts, judged)), 1)
        return fit_temperature(self.bundle.card.slide_logits(logits), labels_of(judged[0]))

    def learn_guided(self, zoomed: dict[Member, Chosen]) -> tuple[Network, float]:
        network, readout = copy.deepcopy(self._network), copy.deepcopy(self._readouts[-1])
        readout.offset_weight[:] = 0  # the median of what was zoomed says nothing of the stain
        judged = []
        for slide, whole in self._reader.each([self._slides[n] for n in self._unseen]):
            bag = whole.only(zoomed[slide.member]).pruned()
            neighbours = torch.from_numpy(bag.tree[-1].neighbours())
            finest = (len(bag.tree) - 1, bag.features[-1], neighbours)
            judged.append(self._reader.judge(slide, *finest, self.recipe.survey))
        readouts.fit_slides(readout, judged)
        network.readouts[-1].load_state_dict(readout.state_dict())
        return network, fit_temperature(readouts.slide_logits(readout, judged), labels_of(judged))

    @cached_property
    def _network(self) -> FocalMil:
        assert isinstance(self.bundle.network, FocalMil)
        return self.bundle.network

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.bags, self._network)

    @cached_property
    def _unseen(self) -> list[int]:
        """The slides whose scores are like a new slide's, and so set the readouts.

        An encoder is too sure of the slides that it was tuned on.
        """
        classes = range(len(self.cohort.classes.names))
        apart = self.cohort.tuned_on_train and {m.label for m in self.validation} == set(classes)
        return list(range(len(self.train) if apart else 0, len(self._slides)))

    @property
    def _negative(self) -> int | None:
        return self.cohort.classes.negative

    @property
    def _decay(self) -> float:
        if self._negative is None:
            return _SLIDE_LABEL_DECAY
        patches = sum(len(slide.neighbours[-1]) for slide in self._slides)
        return float(np.clip(_DECAY_AT_ONE_PATCH / np.sqrt(patches), *_DECAY))

    def _descent(self, committee: Committee, steps: int, decay: float) -> Descent:
        return Descent(committee, _RATE_FACTOR * self.recipe.learning_rate, steps, "fp32", decay)

    def _slide_labels(self, n: int) -> Lessons:
        return slide_labels(self._slides, n, self.class_weights)

    def _teach_once(self, committee: Committee, n: int, lessons: Lessons, decay: float) -> None:
        self.progress("Training the other maps", 0, 0)
        steps = _others_steps(self.recipe.epochs)
        descent = self._descent(committee, steps, decay)
        shown = (self._reader, self._slides, n, lessons, self.random)
        practise(committee, descent, range(steps), *shown)

    def _standardised(self, linear: np.ndarray, n: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A `[..., D + 1]` map of a level's features, as weights and bias for its committee."""
        network, both = self._network, torch.from_numpy(linear).to(self.device)
        weights, bias = both[..., :-1], both[..., -1]
        return weights * network.feature_std[n], bias + weights @ network.feature_mean[n]

    def _teach_finest(self) -> None:
        """Teach the finest committee in rounds, each from what the one before it found."""
        rounds, n = self.recipe.epochs, len(self._readouts) - 1
        committee, readout = self._network.committee_of(n), self._readouts[n]
        descent = self._descent(committee, rounds * _STEPS_PER_ROUND, self._decay)
        judge = partial(self._reader.judged, self._slides, n, surveyed=False)
        stage = self.stage("main", self.recipe.until_last_epochs, descent)
        judged = judge() if stage.standing.epochs else None
        for number in stage.remaining(rounds):
            self.progress("Training", number, rounds)
            steps = range(number * _STEPS_PER_ROUND, (number + 1) * _STEPS_PER_ROUND)
            shown = (self._reader, self._slides, n, self._finest_lessons(judged), self.random)
            loss = practise(committee, descent, steps, *shown)
            readouts.fit_context(readout, judged := judge())
            # For the learning curve alone: nothing is chosen by it.
            stage.record(loss, readouts.fit_slides(readout, judged) / len(judged))
            stage.save_now_and_then()
        stage.finish()

    def _finest_lessons(self, judged: Sequence[Judged] | None) -> Lessons:
        slides, negative = self._slides, self._negative
        if negative is None:
            return self._slide_labels(-1)
        if judged:
            logits = [each.logits for each in judged]
            evidence = [self._readouts[-1].evidence(each).numpy() for each in logits]
        else:
            classes = len(self.cohort.classes.names)
            logits, evidence = first_guess(self._reader, slides, negative, classes), None
        shares = guessed_shares(slides, logits, negative)
        return lesion_against_clean(slides, shares, negative, evidence)

    def _fit_maps(self) -> list[list[Judged]]:
        """Fit every level's map. A coarser patch learns whether any lesion lies below it."""
        negative, finest = self._negative, len(self._readouts) - 1
        by_level: list[list[Judged]] = []
        shares: list[list[PatchShares]] = []
        foretold: list[list[PatchShares]] = []
        for n in reversed(range(finest + 1)):
            if n < finest:
                self._teach_coarse(n, [each[n] for each in foretold])
            self._suspect_unfamiliar(n)
            everyone = self._reader.judged(self._slides, n, self.recipe.survey)
            readout, judged = self._readouts[n], [everyone[place] for place in self._unseen]
            by_level.insert(0, judged)
            if negative is None:
                readouts.fit_class_map(readout, judged)
                continue
            self._fit_context(n, judged)
            if n == finest:
                estimates = readouts.estimated_lesion(readout, everyone)
                shares = list(map(partial(_by_level, negative), self._slides, estimates))
            readouts.fit_lesion_map(readout, judged, [shares[place][n] for place in self._unseen])
            if n == finest:
                foretold = list(map(partial(_completed, readout), everyone, shares))
        return by_level

    def _teach_coarse(self, n: int, shares: Sequence[PatchShares]) -> None:
        committee = self._network.committee_of(n)
        if self._negative is None:
            lessons = self._slide_labels(n)
        else:
            lessons = lesion_against_clean(self._slides, shares, self._negative)
            if self.probes is not None:  # a unit that never fires is kept free for the probe
                committee.set_ramp(torch.tensor(0), torch.tensor(-1), self._negative)
        self._teach_once(committee, n, lessons, self._decay)

    def _suspect_unfamiliar(self, n: int) -> None:
        """Count likeness to unfamiliar tissue as evidence, since no lesson gives that a class.

        A metastasis can look like the benign glands that were outlined so, and pass for clean.
        """
        if self.probes is not None and self._negative is not None:
            weights, bias = self._standardised(self.probes[n], n)
            committee = self._network.committee_of(n)
            committee.set_ramp(weights, bias - _FAMILIAR_LOG_ODDS, self._negative)

    def _fit_context(self, n: int, judged: Sequence[Judged]) -> None:
        readout = self._readouts[n]
        readouts.fit_context(readout, judged)
        if n < len(self._readouts) - 1:  # a deposit may lie under one patch, among clean ones
            readout.focality[:], readout.support_weight[:] = 1, 0
        elif self.head is None:
            readouts.choose_support(readout, judged)
        else:  # it must draw a small focus, though its slides may all have large lesions
            readout.focality[:], readout.support_weight[:] = 1, _SUPPORT_OF_TUNED_HEAD
            readout.offset_weight[:] = 0

    def _fit_slides(self, judged: Sequence[Sequence[Judged]], epsilon: np.ndarray) -> None:
        """Fit every level's slide score, with `[slides, levels]` smoothing, into the network."""
        for readout, own, smoothing in zip(self._readouts, judged, epsilon.T, strict=True):
            readouts.fit_slides(readout, own, smoothing)
        self._network.readouts.load_state_dict(torch.nn.ModuleList(self._readouts).state_dict())

    def _smoothing(self, judged: Sequence[Sequence[Judged]]) -> np.ndarray:
        recipe = self.recipe
        if recipe.last_epochs == "UDLS":
            bags = self.bags.each([each.slide.member for each in judged[0]])
            return udls_factors(self.bundle, bags, recipe.smoothing, recipe.seed)
        entropies = (
            [
                entropy(softmax(readout(each.logits, each.neighbours).patch_logits.numpy()))
                for readout, each in zip(self._readouts, slide, strict=True)
            ]
            for slide in zip(*judged, strict=True)
        )
        return smoothing_factors(entropies, recipe.smoothing, recipe.srls_std)


def total_steps(rounds: int, levels: int) -> int:
    """The steps of the finest committee, the coarser ones and the survey together."""
    return rounds * _STEPS_PER_ROUND + levels * _others_steps(rounds)


def _others_steps(rounds: int) -> int:
    return min(_OTHERS_STEPS_PER_ROUND * rounds, _OTHERS_MOST_STEPS)


def _by_level(negative: int, slide: Slide, estimate: np.ndarray) -> list[PatchShares]:
    """Whether each patch is lesion, or holds some, and whether it is clean."""
    lesion, clean = estimate, 1 - estimate
    if known := known_shares(slide, -1, negative):
        lesion, clean = 1.0 * known.is_lesion, 1.0 * known.is_clean
    return _above(slide, PatchShares(lesion, clean))


def _completed(readout: Readout, judged: Judged, shares: list[PatchShares]) -> list[PatchShares]:
    """Let the finest map say what a closer look finds where an annotation is silent."""
    lesion, clean = shares[-1]
    if judged.slide.annotated is None:
        return shares
    found = readout.evidence(readout(judged.logits, judged.neighbours).patch_logits).sigmoid()
    lesion = np.where(lesion + clean > 0, lesion, found.numpy())
    return _above(judged.slide, PatchShares(lesion, 1 - lesion))


def _above(slide: Slide, finest: PatchShares) -> list[PatchShares]:
    below = (highest_below(slide.tree, each) for each in (finest.lesion, 1 - finest.clean))
    return [PatchShares(lesion, 1 - unclean) for lesion, unclean in zip(*below, strict=True)]
