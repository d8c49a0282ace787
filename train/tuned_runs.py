"""What --tune adds to a run: which patches and slides the encoder learns from."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.settings import SMALL_NET, Classes, EncoderSpec
from napari_ufcmil.features.encoders.catalogue import DEFAULT_TO_TUNE, UNTRAINED
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import model_path
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from .cohort.annotations.grid import LesionGrid
from .cohort.cohort import Cohort, LabelledSlide
from .cohort.intake import Intake
from .cohort.options import Inputs, Sources
from .cohort.splits import plan_splits
from .fitting.checkpoints import Journal
from .fitting.learner import Fit
from .fitting.recipe import Recipe
from .run_folder import CHECKPOINTS_NAME, ENCODER_NAME
from .steps import Run
from .tuning.batches import BATCH
from .tuning.examples import Examples
from .tuning.from_slides import guessed_grids, needs_guesses, views_of_slides
from .tuning.options import Tuning
from .tuning.patch_folder import PatchFolder
from .tuning.tuner import Tuner
from .tuning.views import views_of_patches

_log = logging.getLogger("ufcmil")
# Mining needs a view to be drawn several times.
_DRAWS_PER_VIEW, _FEWEST_VIEWS = 5, 10_000


class TunedRun:
    """The tuning of a run's encoder, and the encoding of its slides with the result."""

    def __init__(self, run: Run, inputs: Inputs, recipe: Recipe, tuning: Tuning) -> None:
        if inputs.features:
            raise UfcmilError("--tune needs pixels, and --features has none. Give --slides.")
        self.run, self.inputs, self.recipe, self.tuning = run, inputs, recipe, tuning
        self.encoder_file = run.folder / ENCODER_NAME
        self.patches = PatchFolder(tuning.patches) if tuning.patches else None
        if self.patches:
            self.inputs = _at_scale_of(self.patches, inputs, tuning.patch_mpp)

    def extract(self, rule: SlideRule, external: Sources | None) -> Cohort:
        """Tune the encoder on the patches and the training split, and encode the slides."""
        run, recipe = self.run, self.recipe
        if self.tuning.test_patches:
            raise UfcmilError(
                "With slides, their test split tests the model. Leave out --test-patches."
            )
        intake, slides, validation = run.take_in(self.inputs, recipe, rule, external)
        classes, patches = intake.classes, None
        fixed = self._with_fixed_splits(slides, classes)
        if self.patches:
            patches = self.patches.read(classes, recipe.seed, run.progress, to_learn=True)
            _log.info("The promises need the slides' patients to be others than the patches'.")
        train = [slide for slide in fixed if slide.split == "train"]
        encoder = self.tune(classes, patches, intake, train)
        del patches
        cohort = self.encoded(intake, fixed or slides, encoder, validation)
        return run.keep(replace(cohort, tuned_on_train=bool(train)), self.inputs)

    def tune(
        self,
        classes: Classes,
        patches: Examples | None,
        intake: Intake | None = None,
        slides: Sequence[LabelledSlide] = (),
    ) -> EncoderSpec:
        """Tune the encoder on loose patches, on the slides of an intake, or on both."""
        tuner, tiling, views = self._tuner(), self.inputs.tiling, []
        random = np.random.default_rng(self.recipe.seed)
        if patches:
            self.run.progress("Preparing patches", 0, 0)
            views += views_of_patches(patches, classes, tiling, random)
        if intake and slides:
            guessed = self._guessed(intake, list(slides), tuner)
            most = max(tuner.steps_for(tiling) * BATCH // _DRAWS_PER_VIEW, _FEWEST_VIEWS)
            where = (tiling, intake.store.folder, guessed)
            views += views_of_slides(slides, classes, *where, most, random, self.run.progress)
        return tuner.tune(views, classes, tiling)

    def encoded(
        self,
        intake: Intake,
        slides: list[LabelledSlide],
        encoder: EncoderSpec,
        validation: list[LabelledSlide] | None,
    ) -> Cohort:
        intake = replace(intake, sources=replace(self.inputs, encoder_weights=self.encoder_file))
        return self.run.encoded(self.inputs, intake, slides, encoder, validation)

    def as_annotated(self, slides: list[LabelledSlide]) -> list[LabelledSlide]:
        """The slides, without the annotations that the recipe keeps from training."""
        kept = ("calibration", "test")
        if self.recipe.train_on_masks:
            return slides
        return [each if each.split in kept else replace(each, annotation="") for each in slides]

    def _with_fixed_splits(
        self, slides: list[LabelledSlide], classes: Classes
    ) -> list[LabelledSlide]:
        """Fix each slide's split, so that no later step can test on what the encoder has learned.

        The list is empty if only the loose patches can teach it: in folds, or without annotations.
        """
        splits, *more = plan_splits(slides, classes, self.recipe)
        split_of = {slide.slide_id: name for name, part in splits.items() for slide in part}
        slides = self.as_annotated([replace(s, split=split_of[s.slide_id]) for s in slides])
        train = [slide for slide in slides if slide.split == "train"]
        if self.patches and (more or needs_guesses(train, classes)):
            _log.info("The encoder learns from the patches alone, and the rest from the slides.")
            return []
        if more:
            raise UfcmilError(
                "An encoder is tuned on one training split, and cannot be cross-validated. Leave "
                "out --folds, and the folds' column with --split-column none."
            )
        return slides

    def _tuner(self) -> Tuner:
        run, inputs = self.run, self.inputs
        name, weights = inputs.encoder or DEFAULT_TO_TUNE, inputs.encoder_weights
        if name.lower() != SMALL_NET:
            start = run.encoder(replace(inputs, encoder=name))
        elif weights:
            start = _small_net_of(weights := model_path(weights))
        else:
            start = UNTRAINED
        how = (self.tuning.tune_steps, self.recipe.seed, run.device)
        journal = Journal(run.folder / CHECKPOINTS_NAME)
        return Tuner(start, weights, *how, self.encoder_file, journal, run.progress)

    def _guessed(
        self, intake: Intake, train: list[LabelledSlide], tuner: Tuner
    ) -> dict[str, LesionGrid]:
        """Where a first model is surest, if too few slides are annotated."""
        if not needs_guesses(train, intake.classes):
            return {}
        run, frozen = self.run, tuner.start
        if frozen == UNTRAINED:
            frozen = run.encoder(Inputs(encoder=DEFAULT_TO_TUNE))
        _log.info(f"A first model, on {frozen.name} as it is, chooses the patches to tune on.")
        intake = replace(intake, sources=replace(self.inputs, encoder_weights=tuner.start_weights))
        cohort = run.encoded(self.inputs, intake, train, frozen, train)
        recipe = Recipe(self.recipe.seed, epochs=self.recipe.epochs)
        return guessed_grids(Fit(cohort, cohort.members, (), recipe, run.device, run.progress))


def _small_net_of(model: Path) -> EncoderSpec:
    encoder = MODEL_FORMAT.read(model)[0].pipeline.encoder
    if encoder.architecture != SMALL_NET:
        raise UfcmilError(
            f"{model}: its encoder is {encoder.name}. Give --encoder-weights a model of "
            f"{SMALL_NET}, or leave it out to start from scratch."
        )
    return encoder


def _at_scale_of(patches: PatchFolder, inputs: Inputs, mpp: float | None) -> Inputs:
    """The inputs, with a finest level like the patches, and by default two levels above it."""
    if not (mpp := mpp or (inputs.mpps or (None,))[-1]):
        raise UfcmilError(
            f"{patches.path}: the patches' scale is unknown. Give it with --patch-mpp."
        )
    mpps, side_px = inputs.mpps or (4 * mpp, 2 * mpp, mpp), patches.side_px
    if abs(mpps[-1] / mpp - 1) > 0.01 or inputs.patch_size not in (None, side_px):
        raise UfcmilError(
            f"{patches.path}: has patches of {side_px} px at {mpp:g} µm/px, and the model's finest "
            "must be the same. Leave out --mpps and --patch-size."
        )
    return replace(inputs, mpps=mpps, patch_size=side_px)
