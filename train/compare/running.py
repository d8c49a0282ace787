"""Running every study on every split."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from napari_ufcmil.base.progress import Progress, silent
from napari_ufcmil.model.model import load_bundle
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from ..calibration.thresholds import calibrated, common_alpha
from ..cohort.cohort import Cohort, Member
from ..cohort.splits import plan_splits
from ..fitting.recipe import Recipe
from . import studies
from .generated_bags import KINDS, generated_cohort
from .plan import MODELS, PAPER, Plan, Study, recipe_of
from .studies import StudyRow
from .trials import Figures, Trials

_log = logging.getLogger("ufcmil")
GENERATED_RUNS = 5
_GENERATED = Recipe(split=(40, 10, 25, 25), learning_rate=1e-3, train_on_masks=False)
_GENERATED_ALPHA = 0.05


@dataclass(frozen=True)
class Division:
    repeat: int
    fold: int
    recipe: Recipe
    splits: dict[str, list[Member]]


@dataclass
class Gaps:
    """The bag-to-instance gaps of one cohort. `runs` has each pooling's, run by run."""

    alpha: float
    generated: bool
    runs: dict[str, list[Figures]] = field(default_factory=lambda: defaultdict(list))

    def add(self, by_pooling: dict[str, Figures]) -> None:
        for pooling, figures in by_pooling.items():
            self.runs[pooling].append(figures)


@dataclass
class Findings:
    """What a comparison found. `tables[table][row]` has an item for each of the `divisions`."""

    cohort: Cohort
    divisions: list[Division]
    alpha: float
    tables: dict[str, dict[str, list[StudyRow]]] = field(default_factory=dict)
    gaps: dict[str, Gaps] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Comparison:
    def __init__(
        self, folder: Path, plan: Plan, recipe: Recipe, device: torch.device, progress: Progress
    ) -> None:
        self._folder, self._plan, self._device, self._progress = folder, plan, device, progress
        # No model may learn from annotations that the others cannot use.
        self._recipe = replace(recipe, train_on_masks=False, guided=False)

    def run(self, cohort: Cohort) -> Findings:
        plan, divisions = self._plan, list(self._divisions(cohort))
        held_back = [division.splits["calibration"] for division in divisions]
        alpha = self._recipe.alpha or common_alpha(
            held_back, cohort.classes, SlideRule.CLASS_CONDITIONAL
        )
        findings = Findings(cohort, divisions, alpha)
        gaps = self._gaps_of_cohort(findings) if Study.GAP in plan.studies else None
        if Study.ABLATIONS in plan.studies and not cohort.pipeline.placed:
            findings.notes.append("The features have no coordinates, so position is not compared.")
        for number, division in enumerate(divisions, 1):
            _log.info(f"Split {number} of {len(divisions)}.")
            trials = self._trials(cohort, division.splits, division.recipe, findings.alpha)
            for row in self._rows(trials, keep_models=number == 1):
                findings.tables.setdefault(row.table, {}).setdefault(row.name, []).append(row)
            if gaps:
                gaps.add(studies.gaps(trials, gaps.alpha))
            trials.finish()
        if Study.GENERATED_GAP in plan.studies:
            findings.gaps |= {f"generated {kind} bags": self._generated(kind) for kind in KINDS}
        return findings

    def _divisions(self, cohort: Cohort) -> Iterator[Division]:
        for repeat in range(self._plan.repeats):
            recipe = replace(self._recipe, seed=self._recipe.seed + repeat)
            for fold, splits in enumerate(plan_splits(cohort.members, cohort.classes, recipe)):
                yield Division(repeat + 1, fold + 1, recipe, splits)

    def _rows(self, trials: Trials, keep_models: bool) -> Iterator[StudyRow]:
        chosen, models = self._plan.studies, self._plan.models
        if Study.MODELS in chosen:
            yield from studies.models(trials, models or MODELS, keep_models)
            for name in (models or MODELS) if keep_models else ():
                self._publish(trials, name)
        if Study.CALIBRATION in chosen:
            for model in models or (PAPER,):
                yield from studies.calibration(trials, model)
        if Study.ABLATIONS in chosen:
            yield from studies.ablations(trials)

    def _publish(self, trials: Trials, name: str) -> None:
        bundle = load_bundle(trials.model_file(recipe_of(name, trials.recipe)), self._device)
        held_back, rule = trials.splits["calibration"], SlideRule.CLASS_CONDITIONAL
        ready = calibrated(bundle, trials.cohort, held_back, trials.alpha, rule, silent, False)
        ready.save(self._folder / "models" / f"{name}.ufcmil")

    def _gaps_of_cohort(self, findings: Findings) -> Gaps | None:
        cohort, negative = findings.cohort, findings.cohort.classes.negative
        if negative is None or not any(
            m.annotation and m.exhaustive and m.label != negative for m in cohort.members
        ):
            findings.notes.append(
                "The bag-to-instance gap is not measured on this cohort: that takes a negative "
                "class, and --masks."
            )
            return None
        held_back = [division.splits["calibration"] for division in findings.divisions]
        alpha = self._recipe.alpha or common_alpha(
            held_back, cohort.classes, SlideRule.FALSE_NEGATIVE
        )
        findings.gaps["this cohort"] = Gaps(alpha, generated=False)
        return findings.gaps["this cohort"]

    def _generated(self, kind: str) -> Gaps:
        _log.info(f"Generated {kind} bags.")
        gaps = Gaps(_GENERATED_ALPHA, generated=True)
        for seed in range(self._recipe.seed, self._recipe.seed + GENERATED_RUNS):
            recipe = replace(_GENERATED, seed=seed, epochs=self._recipe.epochs)
            cohort = generated_cohort(kind, seed)
            (splits,) = plan_splits(cohort.members, cohort.classes, recipe)
            trials = self._trials(cohort, splits, recipe, gaps.alpha)
            gaps.add(studies.gaps(trials, gaps.alpha))
            trials.finish()
        return gaps

    def _trials(
        self, cohort: Cohort, splits: dict[str, list[Member]], recipe: Recipe, alpha: float
    ) -> Trials:
        where = (self._folder / "trials", self._device, self._progress)
        return Trials(cohort, splits, recipe, alpha, *where)
