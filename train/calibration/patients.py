"""Conformal calibration, with the patient as the unit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_ufcmil.base.progress import Progress, counted, silent
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.results.result import ModelRecord, Result, SlideRecord
from napari_ufcmil.results.ruling import reasons_against_negative
from napari_ufcmil.uncertainty.cases import case_probabilities
from napari_ufcmil.uncertainty.conformal import OF_VERDICT, Calibration, CaseScores
from napari_ufcmil.uncertainty.probability import lesion_probability, softmax
from napari_ufcmil.uncertainty.ranks import default_alpha
from napari_ufcmil.uncertainty.risk import Stakes, loss_above, loss_below
from napari_ufcmil.uncertainty.sizes import SizeRange
from napari_ufcmil.uncertainty.slide_rules import Scores, SlideRule

from ..cohort.annotations.foci import patches_of_foci
from ..cohort.annotations.grid import PatchShares
from ..cohort.cohort import Cohort, Member


class Truth(NamedTuple):
    """An exhaustive annotation. `lesion_area` is in finest patches, those of glass included.

    `foci` has each focus's patches, as indices among the finest tissue patches.
    """

    finest: PatchShares
    lesion_area: float
    foci: tuple[np.ndarray, ...]

    @property
    def lesion_weights(self) -> np.ndarray:
        """Each finest tissue patch's share of the slide's lesion."""
        return self.finest.lesion.astype(np.float64) / self.lesion_area


@dataclass(frozen=True, eq=False)
class Scored:
    """A labelled slide's scores. `lesion` has its finest patches', given a negative class.

    `never_negative` says that the calibrated model that scored it would withhold such a verdict.
    """

    patient_id: str
    label: int
    probabilities: np.ndarray
    highest_lesion: float | None
    lesion: np.ndarray | None = None
    truth: Truth | None = None
    distance: float | None = None
    patch_logits: tuple[np.ndarray, ...] = ()
    unfamiliar: np.ndarray | None = None
    never_negative: bool = False


def score_slides(
    bundle: Bundle, cohort: Cohort, members: Sequence[Member], progress: Progress = silent
) -> list[Scored]:
    negative = bundle.card.classes.negative
    scored = []
    for member in counted(members, progress, "Scoring slides"):
        bag = bundle.seen(cohort.bag(member))
        level_logits, patch_logits = bundle.score(bag)
        lesion = highest = truth = None
        if negative is not None:
            lesion = lesion_probability(softmax(patch_logits[-1]), negative)
            highest = float(lesion.max())
            if member.exhaustive and (grid := cohort.lesion_grid(member)):
                shares = grid.shares(bag.tree, -1)
                foci = patches_of_foci(grid, bag.tree[-1], member.slide_mpp)
                truth = Truth(shares, float(grid.lesion.sum(dtype=np.float64)), foci)
        slide = (member.patient_id, member.label, bundle.card.slide_probabilities(level_logits))
        distance, unfamiliar = bundle.strangeness(bag)
        withheld = False
        if bundle.card.calibration:  # without one, a `Result` would weigh all its places
            result = Result(
                SlideRecord("", member.fingerprint, (0, 0), member.slide_mpp),
                ModelRecord("", ""),
                bundle.card,
                level_logits,
                distance=distance,
                lost=bag.lost,
                tree=bag.tree,
                patch_logits=patch_logits,
                unfamiliar=unfamiliar,
            )
            withheld = bool(reasons_against_negative(result))
        scored.append(
            Scored(*slide, highest, lesion, truth, distance, patch_logits, unfamiliar, withheld)
        )
    return scored


def calibrate_on(
    slides: Sequence[Scored],
    classes: Classes,
    alpha: float | None,
    seed: int,
    rule: SlideRule = SlideRule.CLASS_CONDITIONAL,
) -> Calibration:
    """Calibrate by patient: scores are drawn, and losses averaged, within each."""
    random, negative = np.random.default_rng(seed), classes.negative
    labels = range(len(classes.names))

    def one_each(cases: Iterable[list[Scored]]) -> list[Scored]:
        return [case[random.integers(len(case))] for case in cases]

    by_class = one_each(_grouped(slides, lambda slide: (slide.patient_id, slide.label)))
    everyone = one_each(by_patient(slides))
    sizes = [len(slide.patch_logits[-1]) for slide in slides if slide.patch_logits]
    calibration = Calibration(
        alpha or 0.5,
        tuple(_sorted(1 - s.probabilities[c] for s in by_class if s.label == c) for c in labels),
        _sorted(s.highest_lesion for s in by_class if s.label == negative),
        rule,
        negative,
        marginal_scores=_sorted(1 - s.probabilities[s.label] for s in everyone),
        one_vs_rest_scores=tuple(
            _sorted(abs((s.label == c) - s.probabilities[c]) for s in everyone) for c in labels
        ),
        distances=_sorted(s.distance for s in everyone),
        sizes=SizeRange(min(sizes), max(sizes)) if sizes else None,
    )
    if negative is not None:
        clean = [s for s in slides if s.label == negative and s.lesion is not None]
        positive = [s for s in slides if s.label != negative]
        annotated = [s for s in positive if s.truth]
        calibration = replace(
            calibration,
            positive_maxima=_sorted(s.highest_lesion for s in one_each(by_patient(positive))),
            missed_slides=loss_below(_stakes(positive, lambda s: _whole_slide(s, negative))),
            flagged_area=loss_above(_stakes(clean, _tissue_area)),
            missed_lesion=loss_below(_stakes(annotated, _lesion_area)),
            missed_foci=loss_below(_stakes(annotated, _foci)),
        )
    alpha = alpha or default_alpha(*calibration.support)
    return replace(calibration, alpha=alpha, cases=_case_scores(slides, classes))


def _case_scores(slides: Sequence[Scored], classes: Classes) -> CaseScores | None:
    """Calibrate on each patient as on one slide. One with two kinds of lesion has no class."""
    cases, counts = [], []
    for own in by_patient(slides):
        label, *others = {each.label for each in own} - {classes.negative} or {own[0].label}
        if not others:
            score = case_probabilities(np.array([e.probabilities for e in own]), classes.negative)
            cases.append(Scored(own[0].patient_id, label, score, None))
            counts.append(len(own))
    if max(counts, default=1) == 1:
        return None
    whole = calibrate_on(cases, classes, None, 0)
    scores = {name: getattr(whole, name) for name in OF_VERDICT}
    return CaseScores(**scores, fewest=min(counts), most=max(counts))


def by_patient(slides: Iterable[Scored]) -> list[list[Scored]]:
    return _grouped(slides, lambda slide: (slide.patient_id,))


def _grouped(slides: Iterable[Scored], key: Callable[[Scored], tuple]) -> list[list[Scored]]:
    groups = defaultdict(list)
    for slide in slides:
        groups[key(slide)].append(slide)
    return [groups[name] for name in sorted(groups)]


def _sorted(values: Iterable[float | None]) -> Scores:
    return tuple(sorted(float(value) for value in values if value is not None))


def _stakes(slides: Iterable[Scored], of: Callable[[Scored], Stakes]) -> list[list[Stakes]]:
    return [[of(slide) for slide in patient] for patient in by_patient(slides)]


def _whole_slide(slide: Scored, negative: int) -> Stakes:
    return Stakes(lesion_probability(slide.probabilities[None], negative), np.ones(1))


def _tissue_area(slide: Scored) -> Stakes:
    assert slide.lesion is not None
    return Stakes(slide.lesion, np.full(len(slide.lesion), 1 / len(slide.lesion)))


def _foci(slide: Scored) -> Stakes:
    """A slide's foci as stakes. A focus is kept as long as its highest patch is."""
    assert slide.lesion is not None
    assert slide.truth
    highest = np.array([slide.lesion[focus].max() for focus in slide.truth.foci if focus.size])
    return Stakes(highest, np.ones(len(highest)) / len(slide.truth.foci))


def _lesion_area(slide: Scored) -> Stakes:
    assert slide.lesion is not None
    assert slide.truth
    weights = slide.truth.lesion_weights
    return Stakes(slide.lesion[weights > 0], weights[weights > 0])
