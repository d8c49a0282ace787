"""Slide and model in, ever finer results out: the one path for the viewer and the commands."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .bundle import load_bundle
from .card import FITTED_ON_IT, GENERATED_TISSUE
from .device import choose_device, on_one_core, require_precision, usable_precision
from .errors import SlideError, UfcmilError
from .feature_origin import OTHER_TOOL, FeatureOrigin, for_slides
from .features.bag import Bag
from .features.encoding import Encoding
from .features.extractor import Extractor, readable_part
from .features.store import BagKey, FeatureStore
from .files import file_sha256
from .progress import Progress, silent
from .result import ModelRecord, Result, SlideRecord
from .settings import Precision, Zoom
from .slide.pictures import Pictures
from .slide.slide import Slide
from .slide.source import Box
from .slide.tree import Chosen, PatchLevel, every_patch
from .slide.unassessed import PICTURE_PX, unassessed_warning
from .uncertainty.promises import UNFAMILIAR
from .uncertainty.rules import SlideRule

# The part of the slide that someone is looking at, if any.
Focus = Callable[[], Box | None]

_NOTICEABLE_ENLARGEMENT = 1.1
_PREVIEW_EVERY_SECONDS = 2.0
_PREVIEW_SHARE_OF_TIME = 0.04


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
        zoom: Zoom = Zoom.FULL,
        precision: Precision | None = None,
        origin: FeatureOrigin = FeatureOrigin(),  # noqa: B008 (it is immutable)
    ) -> None:
        bundle = load_bundle(model_file, choose_device(device))
        bundle = replace(bundle, card=for_slides(bundle.card, model_file, origin, encoder_weights))
        bundle.card.require_zoom(zoom, model_file)
        self._bundle = bundle.at_zoom(zoom)
        self._model = ModelRecord(str(model_file.absolute()), file_sha256(model_file))
        self.card = self._bundle.card.at_alpha(alpha, rule)
        if precision:
            require_precision(precision, bundle.device)
        precision = precision or usable_precision(self.card.pipeline.precision, bundle.device)
        pipeline = replace(self.card.pipeline, precision=precision, imported=None)
        self._extractor = Extractor(pipeline, bundle.device, FeatureStore(store), encoder_weights)

    @property
    def warnings(self) -> list[str]:
        """What holds for every slide that this model analyses here."""
        warnings = [GENERATED_TISSUE] if self.card.generated_tissue else []
        if self.card.pipeline.imported:
            warnings.append(OTHER_TOOL)
        calibrated, used = self.card.pipeline.precision, self._extractor.pipeline.precision
        if used != calibrated:
            warnings.append(
                f"The model was calibrated at {calibrated} precision and runs here at {used}, so "
                f"its guarantees may not hold. A model trained with --precision {used} avoids this."
            )
        return warnings

    def stream(
        self, slide: Slide, progress: Progress = silent, focus: Focus | None = None
    ) -> Iterator[Result]:
        """Provisional results, the first once the coarsest level is encoded; then the complete one.

        What is in focus is refined first, then what is doubtful or suspicious.
        """
        key = self._extractor.key(slide, progress)
        with self._extractor.encoding(slide, key, progress) as work:
            previews = _Previews(work, lambda bag: self._scored(slide, key, bag, True), focus)
            for wanted in self._rounds(work):
                yield from previews.while_encoding(wanted)
        yield self._finished(slide, key, work.bag.only(wanted), progress)

    def analyse(self, slide: Slide, progress: Progress = silent) -> Result:
        """The last result of `stream`, without the work of the others."""
        key = self._extractor.key(slide, progress)
        with self._extractor.encoding(slide, key, progress) as work:
            for wanted in self._rounds(work):
                work.encode(wanted)
                self._require_width(work.bag)
        return self._finished(slide, key, work.bag.only(wanted), progress)

    def explore(
        self, slide: Slide, result: Result, box: Box, progress: Progress = silent
    ) -> Result:
        """A guided result with a box analysed at every level. Its verdict and flags stay."""
        key = self._extractor.key(slide, progress)
        made_from = (result.slide.fingerprint, result.slide.mpp, result.model.sha256)
        if made_from != (key.fingerprint, key.slide_mpp, self._model.sha256):
            raise UfcmilError(
                f"{slide.path}: its result was made from another file, scale or model. "
                "Choose the model that made it, or analyse the slide again."
            )
        if result.precision != key.pipeline.precision:
            raise UfcmilError(
                f"{slide.path}: its result was made at {result.precision} precision, and the model "
                f"runs here at {key.pipeline.precision}. Analyse the slide at full zoom instead."
            )
        with self._extractor.encoding(slide, key, progress) as work:
            work.expected = 0
            wanted = tuple(
                had.to_grid(result.encoded_at(n), False)[tuple(level.cells[level.tissue].T)]
                | level.touching(box)
                for n, (had, level) in enumerate(zip(result.tree, work.bag.tree, strict=True))
            )
            work.encode(wanted)
        bag = readable_part(slide, work.bag.only(wanted))
        if bag.lost != result.lost:
            raise UfcmilError(
                f"{slide.path}: part of the image cannot be decoded, and the verdict does not "
                "allow for that. Analyse the slide at full zoom."
            )
        return result.explored(self._scored(slide, key, bag))

    def _rounds(self, work: Encoding) -> Iterator[Chosen]:
        """The patches to encode, growing from the coarsest level to all that the result needs."""
        guide, guided = self._bundle.guide, self.card.guided
        if self.card.zoom == Zoom.GUIDED and guide and guided:
            work.expected = round(work.expected * guided.share_encoded)
            return guide.rounds(lambda: work.bag)
        return iter([every_patch(work.bag.tree, levels=1), every_patch(work.bag.tree)])

    def _require_width(self, bag: Bag) -> None:
        if (width := bag.features[0].shape[1]) != self.card.network.feature_dim:
            raise UfcmilError(
                f"{self._model.path}: was trained on {self.card.network.feature_dim} features for "
                f"each patch, and {self.card.pipeline.encoder.name} gives {width}. Name the "
                "encoder that made them with --encoder, or give --features."
            )

    def _scored(self, slide: Slide, key: BagKey, bag: Bag, provisional: bool = False) -> Result:
        self._require_width(bag)
        scores = self._bundle.score(bag)
        if not np.isfinite(scores.level_logits).all():
            raise SlideError(
                f"{slide.path}: the model's scores are not finite numbers. "
                "Try --device cpu, or train the model again."
            )
        origin = slide.source.info.bounds_origin
        record = SlideRecord(
            str(slide.path.absolute()), key.fingerprint, slide.size, slide.mpp, origin
        )
        warnings = (*self.warnings, *self._slide_warnings(slide, key.fingerprint))
        result = Result(record, self._model, self.card, bag.tree, *scores, warnings)
        encoded, precision = () if bag.complete else bag.usable, key.pipeline.precision
        return replace(result, encoded=encoded, precision=precision, provisional=provisional)

    def _finished(self, slide: Slide, key: BagKey, bag: Bag, progress: Progress) -> Result:
        bag = readable_part(slide, bag)
        distance = self._bundle.distance(bag)
        result = replace(self._scored(slide, key, bag), distance=distance, lost=bag.lost)
        more = (_unassessed(slide, bag.tree[-1], progress), result.unfamiliar and UNFAMILIAR)
        return replace(result, warnings=(*result.warnings, *(each for each in more if each)))

    def _slide_warnings(self, slide: Slide, fingerprint: str) -> Iterator[str]:
        yield from slide.warnings
        finest = self.card.pipeline.tiling.mpps[-1]
        if slide.mpp > finest * _NOTICEABLE_ENLARGEMENT:
            yield (
                f"The slide ({slide.mpp:.3g} µm/px) is coarser than the model's finest level "
                f"({finest:.3g} µm/px) and was enlarged."
            )
        if fingerprint in self.card.fitted_on:
            yield FITTED_ON_IT


class _Previews:
    """Provisional results for someone who is watching, and the order of work that suits them."""

    def __init__(self, work: Encoding, score: Callable[[Bag], Result], focus: Focus | None) -> None:
        self._work, self._score, self._focus = work, score, focus
        self._interest: np.ndarray | None = None
        self._box: Box | None = None
        self._due = 0.0

    def while_encoding(self, wanted: Chosen) -> Iterator[Result]:
        coarsest_only = not any(mask.any() for mask in wanted[1:])
        if coarsest_only or not self._work.lacks(wanted):
            self._work.encode(wanted)
            return
        if self._interest is None:
            first = self._preview(wanted)
            lesion, doubt = first.lesion_probability(0), first.patch_entropy(0)
            self._interest = doubt if lesion is None else np.maximum(doubt, lesion)
            self._work.prefer(self._interest)
            yield first
        self._follow_focus(self._interest)
        for _ in self._work.steps(wanted):
            self._follow_focus(self._interest)
            if time.monotonic() >= self._due:
                yield self._preview(wanted)

    def _preview(self, wanted: Chosen) -> Result:
        start, bag = time.monotonic(), self._work.bag
        both = zip(wanted, bag.encoded or wanted, strict=True)
        with on_one_core():  # torch's threads would wait for each other behind the encoder's
            result = self._score(bag.only(tuple(want & have for want, have in both)))
        pause = (time.monotonic() - start) / _PREVIEW_SHARE_OF_TIME
        self._due = start + max(pause, _PREVIEW_EVERY_SECONDS)
        return result

    def _follow_focus(self, interest: np.ndarray) -> None:
        box = self._focus() if self._focus else None
        if box and box != self._box:
            self._box = box
            self._work.prefer(interest + 2 * self._work.bag.tree[0].touching(box))


def _unassessed(slide: Slide, finest: PatchLevel, progress: Progress) -> str | None:
    try:
        picture = Pictures(slide).raw((0, 0, *slide.size), PICTURE_PX, progress)
    except SlideError:
        return "Whether any tissue was not assessed is unknown: the overview cannot be decoded."
    return unassessed_warning(picture, slide.size, slide.mpp, finest)
