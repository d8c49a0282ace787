"""Bags and a model in, ever finer results out: the one path for the viewer and the commands."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..base.device import choose_device
from ..base.errors import SlideError
from ..base.files import file_sha256
from ..base.progress import Progress, silent
from ..base.settings import Zoom
from ..features.store import FeatureStore
from ..model.card import CALIBRATED_ON_IT, FITTED_ON_IT, GENERATED_TISSUE
from ..model.model import load_bundle
from ..model.outliers import Strangeness
from ..reports.wording.promises import UNFAMILIAR
from ..results import exploring, ruling
from ..results.reasons import Reason
from ..results.result import ModelRecord, Result
from ..slide.fingerprint import is_among
from ..slide.slide import Slide
from ..slide.source import Box
from ..slide.tree import every_patch
from ..uncertainty.slide_rules import SlideRule
from .encoding_options import EncodingOptions
from .from_slides import FromSlides
from .source import BagSource, Supplied
from .watcher import Watcher


class Analyser:
    """A model made ready to analyse any number of slides, or their `features` from another tool."""

    def __init__(
        self,
        model_file: Path,
        device: str = "auto",
        *,
        alpha: float | None = None,
        rule: SlideRule | None = None,
        zoom: Zoom = Zoom.FULL,
        store: Path | None = None,
        features: Sequence[Path] = (),
        encoding: EncodingOptions = EncodingOptions(),  # noqa: B008 (it is immutable)
    ) -> None:
        bundle = load_bundle(model_file, choose_device(device))
        bundle.card.require_zoom(zoom, model_file)
        bundle = bundle.at_zoom(zoom)
        card = bundle.card if features else encoding.applied_to(bundle.card, model_file)
        self.card = card.at_alpha(alpha, rule)
        self._bundle = replace(bundle, card=self.card)
        self.model = ModelRecord(str(model_file.absolute()), file_sha256(model_file))
        self._source: BagSource
        if features:
            from .from_features import FromFeatures  # its libraries take half a second to import

            self._source = FromFeatures(self.card, model_file, FeatureStore(store), features)
        else:
            self._source = FromSlides(self._bundle, model_file, FeatureStore(store), encoding)
        # What holds for every slide that this model analyses here.
        self.warnings = (*[GENERATED_TISSUE] * card.generated_tissue, *self._source.warnings)

    def analyse(
        self, slide: Slide | None, progress: Progress = silent, slide_id: str = ""
    ) -> Result:
        """Return the complete result. Imported features are found by id, and need no slide."""
        (supplied,) = self._source.bags(slide, slide_id, progress, None)
        return self._scored(supplied)

    def stream(
        self,
        slide: Slide,
        progress: Progress = silent,
        focus: Callable[[], Box | None] = lambda: None,
    ) -> Iterator[Result]:
        """Yield provisional results, the coarsest level first, and then the complete one."""
        watcher = Watcher(focus)
        with closing(self._source.bags(slide, "", progress, watcher)) as bags:
            for supplied in bags:
                score = partial(self._scored, supplied)
                yield watcher.previewed(score) if supplied.provisional else score()

    def explore(
        self, slide: Slide, result: Result, box: Box, progress: Progress = silent
    ) -> Result:
        """Return a guided result with a box analysed at every level. Its verdict and flags stay."""
        assert isinstance(self._source, FromSlides)
        wider = self._source.widened(slide, result, self.model, box, progress)
        return exploring.explored(result, self._scored(wider))

    def _scored(self, supplied: Supplied) -> Result:
        bag, card = supplied.bag, self.card
        scores = self._bundle.score(bag)
        if not np.isfinite(scores.level_logits).all():
            raise SlideError(
                f"{supplied.slide.path}: the model's scores are not finite numbers. Try --device "
                "cpu; check that imported features are of its encoder; or train it again."
            )
        strangeness = Strangeness() if supplied.provisional else self._bundle.strangeness(bag)
        if supplied.other_stain:
            strangeness = strangeness._replace(patches=np.ones(len(scores.patch_logits[-1]), bool))
        own = [FITTED_ON_IT] * is_among(supplied.fingerprint, card.fitted_on)
        own += [CALIBRATED_ON_IT] * is_among(supplied.fingerprint, card.calibrated_on)
        usable = bag.usable
        unzoomed = every_patch(bag.tree, levels=0)[len(usable) : len(scores.patch_logits)]
        result = Result(
            supplied.slide,
            self.model,
            card,
            scores.level_logits,
            distance=strangeness.distance,
            precision=supplied.precision,
            lost=() if supplied.provisional else bag.lost,
            reasons=(*supplied.reasons, *[Reason.KNOWN_SLIDE] * bool(own)),
            provisional=supplied.provisional,
            tree=bag.tree,
            patch_logits=scores.patch_logits,
            encoded=() if bag.complete else (*usable, *unzoomed),
            unfamiliar=strangeness.patches,
        )
        if ruling.unfamiliar(result) or supplied.other_stain:
            own.append(
                UNFAMILIAR.format(
                    "guarantees may not hold" if card.calibration else "scores may mislead"
                )
            )
        return replace(result, warnings=(*self.warnings, *supplied.warnings, *own))
