"""The runs that tune their encoder: with labelled slides, or with patches alone."""

import logging
from dataclasses import replace

import numpy as np
import torch

from napari_ufcmil.base.device import require_precision
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.settings import SMALL_NET, Classes, EncoderSpec, Pipeline
from napari_ufcmil.features.backends import load_back_end, precision_for
from napari_ufcmil.features.catalogue import DEFAULT_TO_TUNE, UNTRAINED
from napari_ufcmil.features.tuned import read_tuned
from napari_ufcmil.trained.bundle import Bundle
from napari_ufcmil.trained.card import MODEL_FORMAT, NO_WHOLE_SLIDE
from napari_ufcmil.uncertainty.promises import NOT_CALIBRATED
from napari_ufcmil.uncertainty.slide_rules import SlideRule

from .cohort.cohort import Cohort, LabelledSlide
from .cohort.intake import Intake
from .cohort.options import Inputs, Sources
from .cohort.precision import PATCHES, checked
from .cohort.splits import plan_splits
from .evaluation.patch_sets import patch_auc
from .fitting.checkpoints import Journal
from .fitting.fit import fit_model
from .fitting.learner import Fit
from .fitting.recipe import Recipe
from .run_folder import CHECKPOINTS_NAME, COHORT_NAME, ENCODER_NAME
from .steps import Run
from .tuning.examples import Examples
from .tuning.from_slides import examples_from, guessed_grids, needs_guesses
from .tuning.mosaics import Mosaics, Stock
from .tuning.options import Tuning
from .tuning.patch_folder import PatchFolder
from .tuning.tuner import Tuner

_log = logging.getLogger("ufcmil")
_HELD_OUT = 0.15
_MOSAICS_PER_CLASS = 40
# The lesion's share of a mosaic: large to learn from, and as small as on slides to set the scales.
_TRAINING_LESION, _VALIDATION_LESION = (0.1, 0.4), (0.003, 0.2)


class TunedRun:
    """What tuning adds to a run."""

    def __init__(self, run: Run, inputs: Inputs, recipe: Recipe, tuning: Tuning) -> None:
        if inputs.features:
            raise UfcmilError("--tune needs pixels, and --features has none. Give --slides.")
        self._run, self._inputs, self._recipe, self._tuning = run, inputs, recipe, tuning
        self._file = run.folder / ENCODER_NAME
        self._patches = tuning.patches and PatchFolder(tuning.patches)
        if self._patches:
            self._inputs = _at_scale_of(self._patches, inputs, tuning.patch_mpp)

    def extract(self, rule: SlideRule, external: Sources | None) -> Cohort:
        """Tune the encoder on the patches, or else on the training split, and encode the slides."""
        run, inputs, recipe = self._run, self._inputs, self._recipe
        if self._tuning.test_patches:
            raise UfcmilError(
                "With slides, their test split tests the model. Leave out --test-patches."
            )
        intake, slides, validation = run.take_in(inputs, recipe, rule, external)
        tuner = self._tuner()
        if self._patches:
            examples = self._patches.read(intake.classes, recipe.seed, run.progress, to_learn=True)
            _log.info("The promises need the slides' patients to be others than the patches'.")
        else:
            slides = _with_splits(slides, intake.classes, recipe)
            examples = self._examples(
                intake, [s for s in slides if s.split == "train"], tuner.start
            )
        encoder = tuner.tune(examples, len(intake.classes.names), inputs.tiling)
        del examples
        intake = replace(intake, sources=replace(inputs, encoder_weights=self._file))
        cohort = run.encoded(inputs, intake, slides, encoder, validation)
        return run.keep(replace(cohort, tuned_on_train=not self._patches), inputs)

    def fit_on_patches(self) -> None:
        """Make a model without any slide. It has no thresholds."""
        run, inputs, recipe, patches = self._run, self._inputs, self._recipe, self._patches
        assert patches
        earlier = run.model_file.exists() and MODEL_FORMAT.read(run.model_file)[0]
        of_slides = earlier and (earlier.calibration or not earlier.from_patches)
        if of_slides or (run.folder / COHORT_NAME).exists():
            raise UfcmilError(f"{run.folder}: holds work on slides. Give --out a new folder.")
        if recipe.pooling != "focal" or recipe.fold_count > 1 or inputs.annotations:
            raise UfcmilError(
                "Patches alone give the default model, in one fold. Leave out --architecture, "
                "--preset, --pooling, --folds and --masks, or add --labels and --slides."
            )
        if inputs.precision != "auto":
            require_precision(inputs.precision, run.device)
        require_writable(run.folder)
        classes, tests = patches.classes(inputs.negative), self._tuning.test_patches
        test = tests and PatchFolder(tests).read(classes, recipe.seed, run.progress, to_learn=False)
        if test and test.pixels.shape[1] != inputs.tiling.patch_px:
            raise UfcmilError(
                f"{tests}: its patches are of another size than --patches. Use others."
            )
        train, validation = _parted(
            patches.read(classes, recipe.seed, run.progress, True), recipe.seed
        )
        encoder = self._tuner().tune(train, len(classes.names), inputs.tiling)
        pipeline = self._pipeline(encoder, validation.pixels)
        encode = load_back_end(pipeline, run.device, self._file, run.progress).encode
        random, count = np.random.default_rng(recipe.seed), _MOSAICS_PER_CLASS * len(classes.names)
        mosaics = Mosaics(classes, pipeline, "", (), tuned_on_train=True, credit=inputs.credit)
        run.progress("Encoding patches", 0, 0)
        seen, unseen = (Stock(each, encode, random) for each in (train, validation))
        learned = mosaics.add(seen, "train", count, _TRAINING_LESION, run.progress)
        held_out = mosaics.add(unseen, "validation", count, _VALIDATION_LESION, run.progress)
        # A mosaic's mean patch shows only its stain, and how much lesion it was given.
        recipe = replace(recipe, survey=False)
        bundle = fit_model(Fit(mosaics, learned, held_out, recipe, run.device, run.progress))
        card = replace(
            bundle.card, fitted_on=(), fitted_digest="", training_slides=None, from_patches=True
        )
        bundle = replace(bundle, card=card, encoder_weights=read_tuned(self._file, encoder))
        bundle.save(run.model_file)
        Journal(run.folder / CHECKPOINTS_NAME).clear()
        _say_auc(bundle, "validation", unseen.features, validation.labels)
        if test:
            _say_auc(bundle, "test", encode(test.pixels), test.labels)
        _log.info(f"{NO_WHOLE_SLIDE} {NOT_CALIBRATED}\nThe model: {run.model_file}")

    def _pipeline(self, encoder: EncoderSpec, validation: np.ndarray) -> Pipeline:
        """The pipeline of a model of patches, which by default runs on any computer."""
        run, wanted = self._run, self._inputs.precision
        device = torch.device("cpu") if wanted == "auto" else run.device
        pipeline = Pipeline(self._inputs.tiling, encoder, precision_for(encoder, wanted, device))
        if pipeline.precision != "int8":
            return pipeline
        patches = validation[:: -(-len(validation) // PATCHES)]
        return checked(pipeline, patches, wanted == "int8", self._file, run.progress)

    def _tuner(self) -> Tuner:
        run, inputs = self._run, self._inputs
        name = inputs.encoder or DEFAULT_TO_TUNE
        if name.lower() == SMALL_NET and inputs.encoder_weights:
            raise UfcmilError(f"{SMALL_NET} starts from scratch. Leave out --encoder-weights.")
        start = (
            UNTRAINED if name.lower() == SMALL_NET else run.encoder(replace(inputs, encoder=name))
        )
        how = (self._tuning.tune_steps, self._recipe.seed, run.device)
        journal = Journal(run.folder / CHECKPOINTS_NAME)
        return Tuner(start, inputs.encoder_weights, *how, self._file, journal, run.progress)

    def _examples(self, intake: Intake, train: list[LabelledSlide], start: EncoderSpec) -> Examples:
        run, inputs, guessed = self._run, self._inputs, {}
        if needs_guesses(train, intake.classes):
            frozen = run.encoder(Inputs(encoder=DEFAULT_TO_TUNE)) if start == UNTRAINED else start
            _log.info(f"A first model, on {frozen.name} as it is, chooses the patches to tune on.")
            cohort = run.encoded(inputs, intake, train, frozen, train)
            recipe = Recipe(self._recipe.seed, epochs=self._recipe.epochs)
            guessed = guessed_grids(
                Fit(cohort, cohort.members, (), recipe, run.device, run.progress)
            )
        where = (inputs.tiling, intake.store.folder, guessed)
        return examples_from(train, intake.classes, *where, self._recipe.seed, run.progress)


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


def _with_splits(
    slides: list[LabelledSlide], classes: Classes, recipe: Recipe
) -> list[LabelledSlide]:
    """Fix each slide's split, so that no later step can test on what the encoder has learned."""
    splits, *more = plan_splits(slides, classes, recipe)
    if more:
        raise UfcmilError(
            "An encoder is tuned on one training split, and cannot be cross-validated. Leave out "
            "--folds, and the folds' column with --split-column none."
        )
    split_of = {slide.slide_id: name for name, part in splits.items() for slide in part}
    slides = [replace(slide, split=split_of[slide.slide_id]) for slide in slides]
    if recipe.train_on_masks:
        return slides
    return [replace(s, annotation="") if s.split == "train" else s for s in slides]


def _parted(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    held_out = examples.held_out(_HELD_OUT, seed)
    return examples.only(~held_out), examples.only(held_out)


def _say_auc(bundle: Bundle, kind: str, features: np.ndarray, labels: np.ndarray) -> None:
    auc = patch_auc(bundle, features, labels)
    _log.info(f"Patch AUC on {len(labels):,} {kind} patches: {auc:.3f}.")
