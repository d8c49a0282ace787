"""The bag source that encodes slides, in the order that the zoom and a watcher ask for."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ..base.device import require_precision, usable_precision
from ..base.errors import SlideError, UfcmilError
from ..base.progress import Progress
from ..base.settings import Tiling
from ..features.bag import Bag
from ..features.encoding import Encoding
from ..features.extractor import Extractor, readable_part
from ..features.store import FeatureStore
from ..model.model import Bundle
from ..results.reasons import Reason
from ..results.result import ModelRecord, Result, SlideRecord
from ..results.ruling import NOTICEABLE_ENLARGEMENT
from ..slide.pictures import Pictures
from ..slide.slide import Slide
from ..slide.source import Box
from ..slide.tissue.eosin import slide_lacks_eosin
from ..slide.tissue.unassessed import MAY_BE_TISSUE, PICTURE_PX, mask_warnings
from ..slide.tree import Chosen, PatchLevel, every_patch
from .encoding_options import EncodingOptions
from .source import Supplied
from .watcher import Watcher

Bags = Generator[Bag, None, None]

# What a glimpse encodes is lost if the analysis is stopped, so it does not go on for long.
_GLIMPSE_SECONDS = 10
_NO_OVERVIEW = "Whether any tissue was not assessed is unknown: the overview cannot be decoded."
_OTHER_TOOL = (
    "The model was calibrated on another tool's features, whose tissue masks and pixels differ "
    "from those used here, so its guarantees may not hold."
)


class FromSlides:
    """A `BagSource` for slides, through the model's own pipeline."""

    def __init__(
        self, bundle: Bundle, model_file: Path, store: FeatureStore, options: EncodingOptions
    ) -> None:
        self._model_file = model_file.absolute()
        self._bundle, own, device = bundle, bundle.card.pipeline, bundle.device
        used = (
            usable_precision(own.precision, device)
            if options.precision == "auto"
            else options.precision
        )
        require_precision(used, device)
        pipeline = replace(own, precision=used, imported=None)
        weights = self._model_file if own.encoder.tuned else options.encoder_weights
        self._extractor = Extractor(pipeline, device, store, weights)
        self._other_pipeline = pipeline != own
        self.warnings = [_OTHER_TOOL] * bool(own.imported)
        if used != own.precision:
            way_out = (
                "Recalibrate it on this computer with `ufcmil-train calibrate --model`."
                if used == usable_precision(own.precision, device)
                else "Leave out --precision."
            )
            self.warnings.append(
                f"The model was calibrated at {own.precision} precision and runs here at {used}, "
                f"so its guarantees may not hold. {way_out}"
            )

    def bags(
        self, slide: Slide | None, slide_id: str, progress: Progress, watcher: Watcher | None
    ) -> Generator[Supplied, None, None]:
        assert slide
        glimpse = self._extractor.glimpse(slide, progress) if watcher else None
        if watcher and glimpse:
            yield from self._provisional(slide, "", _glimpsed(glimpse, watcher))
        key = self._extractor.key(slide, progress)
        with self._extractor.encoding(slide, key, progress) as work:
            if glimpse:
                work.adopt(glimpse.bag)
            for wanted in self._rounds(work):
                if watcher and work.lacks(wanted):
                    watched = _watched(work, wanted, watcher)
                    yield from self._provisional(slide, key.fingerprint, watched)
                self._encode(work, wanted)
        last = self._final(slide, key.fingerprint, readable_part(slide, work.bag.only(wanted)))
        of_mask = _mask_warnings(slide, last.bag.tree[-1], key.pipeline.tiling, progress)
        left_out = any(each.endswith((MAY_BE_TISSUE, _NO_OVERVIEW)) for each in of_mask)
        reasons = (*last.reasons, *[Reason.UNASSESSED] * left_out)
        yield replace(last, warnings=(*last.warnings, *of_mask), reasons=reasons)

    def widened(
        self, slide: Slide, result: Result, model: ModelRecord, box: Box, progress: Progress
    ) -> Supplied:
        """Return the bag of a guided result, with every patch that touches a box."""
        key = self._extractor.key(slide, progress)
        made_from = (result.slide.fingerprint, result.slide.mpp, result.model.sha256)
        if made_from != (key.fingerprint, key.slide_mpp, model.sha256):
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
            self._encode(work, wanted)
        bag = readable_part(slide, work.bag.only(wanted))
        if bag.lost != result.lost:
            raise UfcmilError(
                f"{slide.path}: part of the image cannot be decoded, and the verdict does not "
                "allow for that. Analyse the slide at full zoom."
            )
        return self._final(slide, key.fingerprint, bag)

    def _encode(self, work: Encoding, wanted: Chosen) -> None:
        work.encode(wanted)
        self._require_width(work.bag)

    def _provisional(self, slide: Slide, fingerprint: str, bags: Bags) -> Iterator[Supplied]:
        with closing(bags):
            for bag in bags:
                self._require_width(bag)
                yield replace(self._supplied(slide, fingerprint, bag), provisional=True)

    def _require_width(self, bag: Bag) -> None:
        """Refuse an encoder whose features the model cannot take."""
        card = self._bundle.card
        if (width := bag.features[0].shape[1]) != card.network.feature_dim:
            raise UfcmilError(
                f"{self._model_file}: was trained on {card.network.feature_dim} features for each "
                f"patch, and {card.pipeline.encoder.name} gives {width}. Name the encoder that "
                "made them with --encoder, or give --features."
            )

    def _rounds(self, work: Encoding) -> Iterator[Chosen]:
        """The patches to encode, growing from the coarsest level to all that the result needs."""
        rule, card = self._bundle.zoom_rule, self._bundle.card
        if rule and card.guided:
            work.expected = round(work.expected * card.guided.share_encoded)
            return rule.rounds(lambda: work.bag)
        return iter([every_patch(work.bag.tree, levels=1), every_patch(work.bag.tree)])

    def _final(self, slide: Slide, fingerprint: str, bag: Bag) -> Supplied:
        known = self._bundle.known
        other_stain = bool(known and known.needs_eosin) and slide_lacks_eosin(slide, bag.tree[-1])
        return replace(self._supplied(slide, fingerprint, bag), other_stain=other_stain)

    def _supplied(self, slide: Slide, fingerprint: str, bag: Bag) -> Supplied:
        pipeline = self._extractor.pipeline
        warnings, finest = slide.warnings, pipeline.tiling.mpps[-1]
        if slide.mpp > finest * NOTICEABLE_ENLARGEMENT:
            warnings.append(
                f"The slide ({slide.mpp:.3g} µm/px) is coarser than the model's finest level "
                f"({finest:.3g} µm/px) and was enlarged."
            )
        record = SlideRecord.of(slide, fingerprint)
        reasons = (
            *[Reason.OTHER_PIPELINE] * self._other_pipeline,
            *[Reason.UNREAD_IMAGES] * bool(slide.source.info.unread_images),
        )
        return Supplied(
            bag, record, fingerprint, tuple(warnings), pipeline.precision, reasons=reasons
        )


def _glimpsed(work: Encoding, watcher: Watcher) -> Bags:
    """Yield the coarsest level as it fills in."""
    coarsest, end = every_patch(work.bag.tree, levels=1), time.monotonic() + _GLIMPSE_SECONDS
    with closing(_watched(work, coarsest, watcher)) as bags:
        for bag in bags:
            yield bag
            if time.monotonic() > end:
                return


def _watched(work: Encoding, wanted: Chosen, watcher: Watcher) -> Bags:
    """Encode the wanted patches in the watcher's order, and yield those so far when they ask."""
    with closing(work.steps(wanted)) as steps:
        for _ in chain([None], steps):
            have = work.bag.encoded or wanted
            if watcher.wants_preview(have[0]):
                both = zip(wanted, have, strict=True)
                yield work.bag.only(tuple(want & had for want, had in both)).begun()
            if (urgency := watcher.new_urgency(work.bag.tree[0])) is not None:
                work.prefer(urgency)


def _mask_warnings(
    slide: Slide, finest: PatchLevel, tiling: Tiling, progress: Progress
) -> list[str]:
    try:
        picture = Pictures(slide).raw((0, 0, *slide.size), PICTURE_PX, progress)
    except SlideError:
        return [_NO_OVERVIEW]
    return list(mask_warnings(picture, slide.size, slide.mpp, finest, tiling))
