"""Makes bags from another tool's features, and places them on their slide if it is given."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..base.errors import SlideError, UfcmilError
from ..base.progress import Progress
from ..features.imported.feature_file import FeatureFile
from ..features.imported.importer import ExpectedFeatures, FeatureImporter, names_other_encoder
from ..features.store import FeatureStore
from ..model.card import ModelCard
from ..results.result import SlideRecord
from ..results.warnings import ResultWarning, WarningKind, slide_warnings
from ..slide.slide import WholeSlide
from ..slide.tree import PatchLevel
from .scoring import SourcedBag


class FromFeatures:
    """The source of bags for folders of CLAM, TRIDENT or STAMP features."""

    def __init__(
        self, card: ModelCard, model_file: Path, store: FeatureStore, folders: Sequence[Path]
    ) -> None:
        if card.pipeline.imported is None:
            raise UfcmilError(
                f"{model_file}: this model encodes slides itself, and its guarantees do not hold "
                "for another tool's features. Give it slides, or train one with --features."
            )
        self._expected = ExpectedFeatures(card.pipeline, card.network.feature_dim)
        self._importer, self._store = FeatureImporter(folders), store
        self._importer.require_levels(card.pipeline)

    def bag(self, slide: WholeSlide | None, slide_id: str, progress: Progress) -> SourcedBag:
        """Return the bag with this id. Without its `slide`, it serves only for tables."""
        bag, fingerprint, finest = self._importer.bag(slide_id, self._expected)
        warnings = []
        if self._expected.pipeline.placed and not bag.tree[-1].placed:
            warnings.append(ResultWarning(WarningKind.NO_COORDINATES))
        if names_other_encoder(finest, self._expected):
            encoders = (str(finest.encoder), self._expected.encoder_name)
            warnings.append(ResultWarning(WarningKind.OTHER_ENCODER, encoders))
        if finest.base_mpp:  # without a slide, the tables give places in µm, as the file does
            scale = finest.base_mpp / (slide.mpp if slide else 1)
            bag = replace(bag, tree=tuple(_scaled(level, scale) for level in bag.tree))
        record = SlideRecord(str(finest.path), "", (0, 0), 0)  # good for tables only
        sourced = SourcedBag(bag, record, fingerprint, tuple(warnings))
        return self._on_slide(sourced, finest, slide, progress) if slide else sourced

    def _on_slide(
        self, sourced: SourcedBag, finest: FeatureFile, slide: WholeSlide, progress: Progress
    ) -> SourcedBag:
        pipeline = self._expected.pipeline
        if finest.corners is None:
            raise UfcmilError(
                f"{finest.path}: has no coordinates, so no map can be laid on {slide.path.name}. "
                "Give --features the .h5 files, or leave out the slides."
            )
        corners = sourced.bag.tree[-1].boxes()[:, :2]
        if (corners >= slide.size).any() or finest.slide_size not in (None, slide.size):
            scale = f", and check its scale of {slide.mpp:.3g} µm/px" if finest.base_mpp else ""
            raise SlideError(
                f"{finest.path}: its patches do not fit {slide.path}, which is {slide.size[0]} x "
                f"{slide.size[1]} px. Give the very file that the features were extracted "
                f"from{scale}."
            )
        patch_px = finest.patch_px or pipeline.tiling.patch_px
        tree = tuple(
            replace(level, mpp=level.side_base_px * slide.mpp / patch_px)
            for level in sourced.bag.tree
        )
        notes = (ResultWarning(WarningKind.OTHER, text=each) for each in finest.warnings)
        warnings = [*sourced.warnings, *notes, *slide_warnings(slide)]
        if not (finest.patch_px or pipeline.scaled):
            warnings.append(ResultWarning(WarningKind.PATCH_SIZE_ASSUMED, (patch_px,)))
        record = SlideRecord.of(slide, self._store.fingerprint(slide.path, progress))
        bag = replace(sourced.bag, tree=tree)
        return replace(sourced, bag=bag, slide=record, warnings=tuple(warnings))


def _scaled(level: PatchLevel, scale: float) -> PatchLevel:
    """Return the level with its positions multiplied by `scale`. Its grid and scores stay."""
    assert level.placement
    placement = level.placement._replace(
        corners=np.rint(level.placement.corners * scale).astype(np.int64),
        side_base_px=max(1, round(level.side_base_px * scale)),
    )
    return replace(level, size_base_px=level.size_base_px * scale, placement=placement)
