"""One model on one split. Its outcome is stored, so that a comparison carries on when run again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from napari_ufcmil.base.container import Arrays, Format, adding, if_sound
from napari_ufcmil.base.files import text_digest
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.model.model import Bundle, network_input
from napari_ufcmil.uncertainty.probability import softmax
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from ..calibration.patients import Scored, calibrate_on, score_slides
from ..cohort.cohort import Cohort, Member
from ..evaluation.froc import evaluate_froc
from ..evaluation.observed import observe_transfer
from ..evaluation.patch_metrics import evaluate_maps
from ..evaluation.predictions import Predictions
from ..fitting.checkpoints import Journal
from ..fitting.curve import Epoch
from ..fitting.fit import fit_model
from ..fitting.learner import Fit
from ..fitting.recipe import Recipe

DROPOUT_PASSES, _DROPOUT = 10, 0.5
GAP_RULES = {"coverage": SlideRule.MARGINAL, "false_negative_rate": SlideRule.FALSE_NEGATIVE}

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Record:
    temperature: float
    curve: tuple[Epoch, ...]
    figures: Figures


TRIAL_FORMAT = Format("trial", 2, Record, "Delete it.", {2: adding()})


class Outcome(NamedTuple):
    """A trial's record, and its `[calibration + test slides, C]` logits before the temperature."""

    record: Record
    logits: np.ndarray


@dataclass
class Trials:
    """The trials of one split. Recipes that begin alike share that part of their training."""

    cohort: Cohort
    splits: dict[str, list[Member]]
    recipe: Recipe
    alpha: float
    _folder: Path
    _device: torch.device
    _progress: Progress
    doing: str = ""

    def __post_init__(self) -> None:
        cohort, splits = self.cohort, self.splits
        self._held_out = [*splits["calibration"], *splits["test"]]
        self._identity = (cohort.classes, cohort.pipeline, list(splits.values()), self._device.type)
        self._checkpoints = self._folder / text_digest(self._identity)

    def scores(self, recipe: Recipe, keep_model: bool = False) -> Outcome:
        lacking = keep_model and not self.model_file(recipe).exists()

        def measure(bundle: Bundle) -> tuple[Figures, Arrays]:
            if keep_model:
                bundle.save(self.model_file(recipe))
            return self._scores(bundle)

        record, arrays = self._stored("scores", recipe, measure, lacking)
        return Outcome(record, arrays["logits"])

    def with_dropout(self, recipe: Recipe) -> np.ndarray:
        """The mean probabilities of several passes that each drop half of the hidden units."""
        return self._stored("dropout", recipe, self._with_dropout)[1]["probabilities"]

    def gaps(self, recipe: Recipe, alpha: float) -> Figures:
        record, _ = self._stored(f"gaps {alpha}", recipe, lambda b: (self._gaps(b, alpha), {}))
        return record.figures

    def model_file(self, recipe: Recipe) -> Path:
        return self._path("model", recipe).with_suffix(".ufcmil")

    def predictions(self, probabilities: np.ndarray) -> Predictions:
        """The test slides' predictions, with class-conditional sets from the others."""
        rows = zip(self._held_out, probabilities, strict=True)
        scored = [Scored(member.patient_id, member.label, p, None) for member, p in rows]
        first_test, classes = len(self.splits["calibration"]), self.cohort.classes
        calibration = calibrate_on(scored[:first_test], classes, self.alpha, self.recipe.seed)
        return Predictions.of(scored[first_test:], calibration)

    def finish(self) -> None:
        Journal(self._checkpoints).clear()

    def _path(self, kind: str, recipe: Recipe) -> Path:
        return self._folder / f"{text_digest(kind, self._identity, recipe)}.safetensors"

    def _stored(
        self,
        kind: str,
        recipe: Recipe,
        measure: Callable[[Bundle], tuple[Figures, Arrays]],
        again: bool = False,
    ) -> tuple[Record, Arrays]:
        path = self._path(kind, recipe)
        if not again and (stored := if_sound(TRIAL_FORMAT.read, path)):
            return stored
        journal, doing = Journal(self._checkpoints, announce=False), self.doing

        def progress(stage: str, done: float, total: float) -> None:
            self._progress(f"{doing}. {stage}", done, total)

        seen = (self.splits["train"], self.splits["validation"])
        bundle = fit_model(Fit(self.cohort, *seen, recipe, self._device, progress, journal))
        figures, arrays = measure(bundle)
        record = Record(bundle.card.temperature, tuple(journal.curve), figures)
        TRIAL_FORMAT.write(path, record, arrays)
        return record, arrays

    def _scores(self, bundle: Bundle) -> tuple[Figures, Arrays]:
        untempered = replace(bundle, card=replace(bundle.card, temperature=1.0))
        scored = score_slides(untempered, self.cohort, self._held_out)
        test = scored[len(self.splits["calibration"]) :]
        maps = evaluate_maps(test, self.cohort.classes)
        froc = evaluate_froc(self.cohort, self.splits["test"], test)
        logits = np.log(np.maximum([slide.probabilities for slide in scored], 1e-300))
        return {"patch_auc": maps["auc"], "froc": froc and froc["score"]}, {"logits": logits}

    def _with_dropout(self, bundle: Bundle) -> tuple[Figures, Arrays]:
        torch.manual_seed(self.recipe.seed)
        for module in bundle.network.eval().modules():
            if isinstance(module, nn.Dropout):
                module.train().p = _DROPOUT
        probabilities = []
        with torch.inference_mode():
            for member in self._held_out:
                levels = network_input(self.cohort.bag(member), self._device)
                passes = (bundle.network(levels) for _ in range(DROPOUT_PASSES))
                logits = np.array([[each.slide_logits.tolist() for each in one] for one in passes])
                probabilities.append(softmax(bundle.card.slide_logits(logits)).mean(0))
        return {}, {"probabilities": np.array(probabilities)}

    def _gaps(self, bundle: Bundle, alpha: float) -> Figures:
        """Each figure under the slide rule that promises it."""
        classes, temperature, figures = self.cohort.classes, bundle.card.temperature, {}
        held_back, test = (
            score_slides(bundle, self.cohort, self.splits[name]) for name in ("calibration", "test")
        )
        for name, rule in GAP_RULES.items():
            calibration = calibrate_on(held_back, classes, alpha, self.recipe.seed, rule)
            observed = observe_transfer(test, classes, calibration, temperature) or {}
            for key in (f"slide_{name}", f"patch_{name}", f"{name}_gap"):
                figures[key] = None if calibration.abstains else observed.get(key)
        return figures
