"""Makes bags by encoding slides, in the order that the zoom and any previews ask for."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from ..base.device import require_precision, usable_precision
from ..base.errors import UfcmilError
from ..base.progress import Background, Progress
from ..features.bag import Bag
from ..features.encoding import SlideEncoding
from ..features.extractor import FeatureExtractor, readable_part
from ..features.store import FeatureStore
from ..model.model import TrainedModel
from ..results.result import ModelRecord, Result, SlideRecord
from ..results.ruling import NOTICEABLE_ENLARGEMENT
from ..results.warnings import ResultWarning, WarningKind, slide_warnings
from ..slide import change_detection
from ..slide.decoder import Box
from ..slide.slide import WholeSlide
from ..slide.stains.recognition import Staining, recognise_stain
from ..slide.tree import PatchSelection, every_patch
from .encoding_options import EncodingOptions
from .fine_scoring import score_finely
from .mask_check import check_mask
from .previews import PreviewSchedule
from .scoring import SourcedBag

Bags = Generator[Bag, None, None]

_USE_FULL_ZOOM = "Analyse the slide with the thorough scan."  # only the viewer explores


class FromSlides:
    """The source of bags for slides. Its `warnings` hold for every slide."""

    def __init__(
        self,
        trained: TrainedModel,
        model_file: Path,
        device: torch.device,
        store: FeatureStore,
        options: EncodingOptions,
    ) -> None:
        self._model_file = model_file.absolute()
        self._trained, own = trained, trained.card.pipeline
        usable = usable_precision(own.precision, device)
        used = usable if options.precision == "auto" else options.precision
        require_precision(used, device)
        pipeline = replace(own, precision=used, imported=None)
        weights = self._model_file if own.encoder.tuned else options.encoder_weights
        self._extractor = FeatureExtractor(pipeline, device, store, weights)
        self.warnings = [ResultWarning(WarningKind.CALIBRATED_ON_IMPORTS)] if own.imported else []
        if used != own.precision:
            forced = used == usable
            kind = WarningKind.PRECISION_UNAVAILABLE if forced else WarningKind.PRECISION_OVERRIDDEN
            self.warnings.append(ResultWarning(kind, (own.precision, used)))

    def bags(
        self, slide: WholeSlide, progress: Progress, previews: PreviewSchedule | None = None
    ) -> Generator[SourcedBag, None, None]:
        """Yield a provisional bag whenever `previews` asks for one, and then the complete bag."""
        settled = time.time() - change_detection.SETTLED_SECONDS
        uncached = self._extractor.preview(slide, progress) if previews else None
        if previews and uncached:
            bags = self._until_surveyed(slide, uncached, previews, progress)
            yield from self._provisional(slide, "", bags)
        key = self._extractor.key(slide, progress)
        with self._extractor.encoding(slide, key, progress) as work:
            if uncached and slide.is_unchanged_since(settled):
                work.reuse_preview(uncached.bag)
            for wanted in self._rounds(work):
                if previews and work.lacks(wanted):
                    bags = _encode_with_previews(work, wanted, previews)
                    yield from self._provisional(slide, key.fingerprint, bags)
                self._encode(work, wanted)
        final = self._final(slide, key.fingerprint, readable_part(slide, work.bag.only(wanted)))
        of_mask = check_mask(slide, final.bag.tree[-1], key.pipeline.tiling, progress)
        yield replace(final, warnings=(*final.warnings, *of_mask))

    def with_fine_scores(
        self, slide: WholeSlide, bag: Bag, result: Result, progress: Progress
    ) -> Result:
        """Return the complete result of a bag, with the fine scores of its places."""
        fine = score_finely(slide, bag, result, self._trained, self._extractor, progress)
        return replace(result, fine=fine) if fine else result

    def explored(
        self, slide: WholeSlide, result: Result, model: ModelRecord, box: Box, progress: Progress
    ) -> SourcedBag:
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
                f"runs here at {key.pipeline.precision}. {_USE_FULL_ZOOM}"
            )
        with self._extractor.encoding(slide, key, progress) as work:
            work.expected = 0
            wanted = tuple(
                level.from_grid(had.to_grid(result.encoded_at(n), False)) | level.touching(box)
                for n, (had, level) in enumerate(zip(result.tree, work.bag.tree, strict=True))
            )
            self._encode(work, wanted)
        bag = readable_part(slide, work.bag.only(wanted))
        if bag.lost != result.lost:
            raise UfcmilError(
                f"{slide.path}: part of the image cannot be decoded, and the verdict does not "
                f"allow for that. {_USE_FULL_ZOOM}"
            )
        return self._final(slide, key.fingerprint, bag)

    def _until_surveyed(
        self, slide: WholeSlide, work: SlideEncoding, previews: PreviewSchedule, progress: Progress
    ) -> Bags:
        """Yield previews on a rough mask, while a thread digests the slide and finds its tissue."""
        with closing(self._previewed_rounds(work, previews)) as bags:
            if (first := next(bags, None)) is None:
                return
            yield first  # before the survey, which would delay it
            with Background(partial(self._extractor.survey, slide)) as surveyed:
                for bag in bags:
                    yield bag
                    if surveyed.done:
                        break
                surveyed.result(progress)

    def _previewed_rounds(self, work: SlideEncoding, previews: PreviewSchedule) -> Bags:
        for wanted in self._rounds(work):
            yield from _encode_with_previews(work, wanted, previews)

    def _encode(self, work: SlideEncoding, wanted: PatchSelection) -> None:
        work.encode(wanted)
        self._require_width(work.bag)

    def _provisional(self, slide: WholeSlide, fingerprint: str, bags: Bags) -> Iterator[SourcedBag]:
        with closing(bags):
            for bag in bags:
                self._require_width(bag)
                yield replace(self._sourced(slide, fingerprint, bag), provisional=True)

    def _require_width(self, bag: Bag) -> None:
        """Refuse an encoder whose features the model cannot take."""
        card = self._trained.card
        if (width := bag.features[0].shape[1]) != card.network.feature_dim:
            raise UfcmilError(
                f"{self._model_file}: was trained on {card.network.feature_dim} features for each "
                f"patch, and {card.pipeline.encoder.name} gives {width}. Name the encoder that "
                "made them with --encoder, or give --features."
            )

    def _rounds(self, work: SlideEncoding) -> Iterator[PatchSelection]:
        """Yield the patches to encode, from the coarsest level up to all that are needed."""
        rule, card = self._trained.zoom_rule, self._trained.card
        if rule and card.guided:
            work.expected = round(work.expected * card.guided.share_encoded)
            return rule.rounds(lambda: work.bag)
        return iter([every_patch(work.bag.tree, levels=1), every_patch(work.bag.tree)])

    def _final(self, slide: WholeSlide, fingerprint: str, bag: Bag) -> SourcedBag:
        sourced = self._sourced(slide, fingerprint, bag)
        if not self._trained.card.h_and_e:
            return sourced
        if recognise_stain(slide) == Staining.H_AND_E:
            return replace(sourced, slide=replace(sourced.slide, seen_as_h_and_e=True))
        unusual = ResultWarning(WarningKind.UNUSUAL_COLOURS)
        return replace(sourced, warnings=(*sourced.warnings, unusual))

    def _sourced(self, slide: WholeSlide, fingerprint: str, bag: Bag) -> SourcedBag:
        pipeline = self._extractor.pipeline
        warnings, finest = slide_warnings(slide), pipeline.tiling.mpps[-1]
        if slide.mpp > finest * NOTICEABLE_ENLARGEMENT:
            warnings += (ResultWarning(WarningKind.ENLARGED, (slide.mpp, finest)),)
        record = SlideRecord.of(slide, fingerprint)
        return SourcedBag(bag, record, fingerprint, warnings, pipeline.precision)


def _encode_with_previews(
    work: SlideEncoding, wanted: PatchSelection, previews: PreviewSchedule
) -> Bags:
    """Encode the wanted patches by their priority, and yield those so far when a preview is due."""
    with closing(work.steps(wanted)) as steps:
        for _ in chain([None], steps):
            have = work.bag.encoded or wanted
            shown = tuple(want & had for want, had in zip(wanted, have, strict=True))
            if previews.is_due(shown):
                yield work.bag.only(shown).without_pending_roots()
            if (priorities := previews.new_priorities(work.bag.tree[0])) is not None:
                work.set_priority(priorities)
