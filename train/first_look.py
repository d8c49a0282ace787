"""A tuned model that keeps no patient for calibration: it shows maps, and promises nothing."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from napari_ufcmil.base.device import require_precision
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import require_writable
from napari_ufcmil.base.settings import Classes, EncoderSpec, Pipeline
from napari_ufcmil.features.encoders.backends import load_back_end, precision_for
from napari_ufcmil.features.encoders.tuned import read_tuned
from napari_ufcmil.model.card import MODEL_FORMAT, NO_WHOLE_SLIDE
from napari_ufcmil.model.model import Bundle
from napari_ufcmil.reports.wording.promises import NOT_CALIBRATED

from .cohort.bags import Bags
from .cohort.cohort import Cohort, digest_of
from .cohort.intake import Intake
from .cohort.population import population_of
from .cohort.precision import PATCHES, checked
from .cohort.splits import without_held_out
from .evaluation.patch_sets import patch_auc
from .fitting.checkpoints import Journal
from .fitting.fit import fit_model
from .fitting.known import admitting_each
from .fitting.learner import Fit
from .run_folder import CHECKPOINTS_NAME, COHORT_NAME
from .tuned_runs import TunedRun
from .tuning.examples import Examples
from .tuning.mosaics import Mosaics, Stock
from .tuning.patch_folder import PatchFolder
from .tuning.patch_layout import TEST, VALIDATION
from .tuning.tuner import read_heads

_log = logging.getLogger("ufcmil")
_HELD_OUT = 0.1
_MOST_CLASSES_OF_A_HEAD = 15  # each takes two of a committee's 32 units, and the probe one
_MOSAICS_PER_CLASS, _MOSAICS_BESIDE_SLIDES = 40, 12
# The lesion's share of a mosaic: large to learn from, and as small as on slides to set the scales.
_TRAINING_LESION, _VALIDATION_LESION = (0.1, 0.4), (0.003, 0.2)


class _Patches(NamedTuple):
    train: Examples
    validation: Examples
    test: Examples | None


class FirstLook(TunedRun):
    """A run on patches, on slides or on both, whose every patient teaches the model."""

    def make(self) -> tuple[str, ...]:
        """Tune, fit and save the model. Return the slides that had to be left out."""
        run, inputs = self.run, self.inputs
        self._require_fit_options()
        if inputs.labels or inputs.slides or not self.patches:
            cohort, patches = self._of_slides()
        else:
            cohort, patches = self._of_patches(self.patches.classes(inputs.negative))
        bundle = self._fitted(cohort, patches)
        weights = read_tuned(self.encoder_file, cohort.pipeline.encoder)
        replace(bundle, encoder_weights=weights).save(run.model_file)
        Journal(run.folder / CHECKPOINTS_NAME).clear()
        alone = f"{NO_WHOLE_SLIDE} " * bundle.card.from_patches
        _log.info(f"{alone}{NOT_CALIBRATED}\nThe model: {run.model_file}")
        return cohort.left_out

    def _require_fit_options(self) -> None:
        run, inputs, recipe = self.run, self.inputs, self.recipe
        earlier = run.model_file.exists() and MODEL_FORMAT.read(run.model_file)[0]
        if (earlier and earlier.calibration) or (run.folder / COHORT_NAME).exists():
            raise UfcmilError(f"{run.folder}: holds work on slides. Give --out a new folder.")
        if earlier and not (
            earlier.from_patches or (inputs.slides and earlier.pipeline.encoder.tuned)
        ):
            raise UfcmilError(f"{run.folder}: holds work on slides. Give --out a new folder.")
        if recipe.pooling != "focal" or recipe.fold_count > 1:
            raise UfcmilError(
                "Patches alone, and --first-look, give the default model in one fold. Leave out "
                "--architecture, --preset, --pooling and --folds."
            )
        if inputs.annotations and not inputs.slides:
            raise UfcmilError("--masks annotates slides. Add --labels and --slides.")
        if inputs.precision != "auto":
            require_precision(inputs.precision, run.device)
        require_writable(run.folder)

    def _of_slides(self) -> tuple[Cohort, _Patches | None]:
        intake = Intake.for_training(self.inputs, self.run.progress)
        slides = without_held_out(intake.matched(self.inputs.tiling), intake.classes, self.recipe)
        slides = self.as_annotated(slides)
        patches = self._read_patches(intake.classes) if self.patches else None
        encoder = self.tune(intake.classes, patches and patches.train, intake, slides)
        return self.encoded(intake, slides, encoder, slides), patches

    def _of_patches(self, classes: Classes) -> tuple[Cohort, _Patches]:
        patches = self._read_patches(classes)
        pipeline = self._pipeline(self.tune(classes, patches.train), patches.validation.pixels)
        return Cohort(classes, pipeline, "", ()), patches

    def _read_patches(self, classes: Classes) -> _Patches:
        assert self.patches
        seed, progress, tests = self.recipe.seed, self.run.progress, self.tuning.test_patches
        folder, test, validation = self.patches, None, None
        if tests:
            test = PatchFolder(tests).read(classes, seed, progress, to_learn=False)
        elif folder.has_labelled(TEST):
            test = folder.read_split(TEST, classes, seed, progress)
        if folder.has_labelled(VALIDATION):
            validation = folder.read_split(VALIDATION, classes, seed, progress)
        for where, held in ((tests or folder.path, test), (folder.path, validation)):
            if held and held.pixels.shape[1] != self.inputs.tiling.patch_px:
                raise UfcmilError(
                    f"{where}: its patches are of another size than those for training. Give "
                    "patches of one size and scale."
                )
        patches = folder.read(classes, seed, progress, to_learn=True)
        if validation:
            return _Patches(patches, validation, test)
        held_out = patches.held_out(_HELD_OUT, seed)
        return _Patches(patches.only(~held_out), patches.only(held_out), test)

    def _pipeline(self, encoder: EncoderSpec, validation: np.ndarray) -> Pipeline:
        """The pipeline of a model of patches, which by default runs on any computer."""
        run, wanted = self.run, self.inputs.precision
        device = torch.device("cpu") if wanted == "auto" else run.device
        pipeline = Pipeline(self.inputs.tiling, encoder, precision_for(encoder, wanted, device))
        if pipeline.precision != "int8":
            return pipeline
        patches = validation[:: -(-len(validation) // PATCHES)]
        return checked(pipeline, patches, wanted == "int8", self.encoder_file, run.progress)

    def _fitted(self, cohort: Cohort, patches: _Patches | None) -> Bundle:
        """Fit the model on the slides, and on mosaics of the patches."""
        run, slides = self.run, cohort.members
        both = replace(
            Mosaics(**vars(cohort)), tuned_on_train=not slides, credit=self.inputs.credit
        )
        train, validation = ([m for m in slides if m.split == name] for name in _SPLITS)
        if patches:
            encode = load_back_end(
                cohort.pipeline, run.device, self.encoder_file, run.progress
            ).encode
            random = np.random.default_rng(self.recipe.seed)
            each = _MOSAICS_BESIDE_SLIDES if slides else _MOSAICS_PER_CLASS
            count = each * len(cohort.classes.names)
            run.progress("Encoding patches", 0, 0)
            seen, unseen = (Stock(part, encode, random) for part in patches[:2])
            train += both.add(seen, "train", count, _TRAINING_LESION, run.progress)
            validation += both.add(unseen, "validation", count, _VALIDATION_LESION, run.progress)
        heads = read_heads(self.encoder_file)
        fit = Fit(both, train, validation, self.recipe, run.device, run.progress)
        if len(cohort.classes.names) <= _MOST_CLASSES_OF_A_HEAD:
            fit = replace(fit, head=heads.head, probes=heads.probes)
        bundle = heads.guarding(fit_model(fit))
        if slides:  # they differ from each other far more than mosaics do
            bags = Bags(cohort)
            bundle = replace(bundle, known=admitting_each(bundle, bags, bags.with_tissue(slides)))
        if patches:
            _say_auc(bundle, "validation", unseen.features, patches.validation.labels)
            if patches.test:
                _say_auc(bundle, "test", encode(patches.test.pixels), patches.test.labels)
        return _without_mosaics(bundle, cohort)


_SPLITS = ("train", "validation")


def _without_mosaics(bundle: Bundle, cohort: Cohort) -> Bundle:
    """Let the card record the real slides alone."""
    slides = cohort.members
    sizes = (len(cohort.bag(member).features[-1]) for member in slides)
    card = replace(
        bundle.card,
        fitted_on=tuple(sorted(member.fingerprint for member in slides)),
        fitted_digest=digest_of(slides) if slides else "",
        training_slides=population_of(cohort, slides, sizes) if slides else None,
        from_patches=not slides,
    )
    return replace(bundle, card=card)


def _say_auc(bundle: Bundle, kind: str, features: np.ndarray, labels: np.ndarray) -> None:
    auc = patch_auc(bundle, features, labels)
    _log.info(f"Patch AUC on {len(labels):,} {kind} patches: {auc:.3f}.")
