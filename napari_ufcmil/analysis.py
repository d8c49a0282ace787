"""Slide and model in, ever finer results out: the one path for the viewer and the commands."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .bundle import load_bundle
from .card import GENERATED_TISSUE
from .device import choose_device, usable_precision
from .errors import SlideError
from .features.extractor import Extractor
from .features.store import FeatureStore
from .files import file_sha256
from .progress import Progress, silent
from .result import ModelRecord, Result, SlideRecord
from .slide.pictures import Pictures
from .slide.slide import Slide
from .slide.tree import PatchLevel
from .slide.unassessed import PICTURE_PX, unassessed_warning
from .uncertainty.promises import UNFAMILIAR
from .uncertainty.rules import SlideRule

_NOTICEABLE_ENLARGEMENT = 1.1


class Analyser:
    """A model made ready to analyse any number of slides."""

    def __init__(
        self,
        model_file: Path,
        *,
        device: str = "auto",
        alpha: float | None = None,
        rule: SlideRule | None = None,
        store: Path | None = None,
        encoder_weights: Path | None = None,
    ) -> None:
        self._bundle = load_bundle(model_file, choose_device(device))
        self._model = ModelRecord(str(model_file.absolute()), file_sha256(model_file))
        self.card = self._bundle.card.at_alpha(alpha, rule)
        precision = usable_precision(self.card.pipeline.precision, self._bundle.device)
        pipeline = replace(self.card.pipeline, precision=precision)
        self._extractor = Extractor(
            pipeline, self._bundle.device, FeatureStore(store), encoder_weights
        )

    @property
    def warnings(self) -> list[str]:
        """What holds for every slide that this model analyses here."""
        warnings = [GENERATED_TISSUE] if self.card.generated_tissue else []
        calibrated, used = self.card.pipeline.precision, self._extractor.pipeline.precision
        if used != calibrated:
            warnings.append(
                f"The model was calibrated at {calibrated} precision and runs here at {used}, so "
                "its guarantees may not hold. A model trained with --precision fp32 avoids this."
            )
        return warnings

    def stream(self, slide: Slide, progress: Progress = silent) -> Iterator[Result]:
        """A provisional result after each level is encoded; the last one is complete."""
        key = self._extractor.key(slide, progress)
        origin = slide.source.info.bounds_origin
        record = SlideRecord(
            str(slide.path.absolute()), key.fingerprint, slide.size, slide.mpp, origin
        )
        warnings = (*self.warnings, *self._slide_warnings(slide, key.fingerprint))
        for bag in self._extractor.bags(slide, key, progress):
            scores = self._bundle.score(bag)
            if not np.isfinite(scores.level_logits).all():
                raise SlideError(
                    f"{slide.path}: the model's scores are not finite numbers. "
                    "Try --device cpu, or train the model again."
                )
            if bag.complete and (missed := _unassessed(slide, bag.tree[-1], progress)):
                warnings = (*warnings, missed)
            distance = self._bundle.distance(bag)
            result = Result(record, self._model, self.card, bag.tree, *scores, warnings, distance)
            yield replace(result, warnings=(*warnings, UNFAMILIAR)) if result.unfamiliar else result

    def analyse(self, slide: Slide, progress: Progress = silent) -> Result:
        *_, result = self.stream(slide, progress)
        return result

    def _slide_warnings(self, slide: Slide, fingerprint: str) -> Iterator[str]:
        yield from slide.warnings
        finest = self.card.pipeline.tiling.mpps[-1]
        if slide.mpp > finest * _NOTICEABLE_ENLARGEMENT:
            yield (
                f"The slide ({slide.mpp:.3g} µm/px) is coarser than the model's finest level "
                f"({finest:.3g} µm/px) and was enlarged."
            )
        if fingerprint in self.card.fitted_on:
            yield "The model was fitted on this very slide, so its guarantees do not apply to it."


def _unassessed(slide: Slide, finest: PatchLevel, progress: Progress) -> str | None:
    try:
        picture = Pictures(slide).raw((0, 0, *slide.size), PICTURE_PX, progress)
    except SlideError:
        return "Whether any tissue was not assessed is unknown: the overview cannot be decoded."
    return unassessed_warning(picture, slide.size, slide.mpp, finest)
