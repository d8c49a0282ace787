"""The bag source that reads another tool's features, and lays them on their slide, if any."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..base.errors import SlideError, UfcmilError
from ..base.progress import Progress
from ..features.imported.importer import Importer, Survey, other_encoder
from ..features.imported.reading import Patches
from ..features.store import FeatureStore
from ..model.card import ModelCard
from ..results.reasons import Reason
from ..results.result import SlideRecord
from ..slide.slide import Slide
from ..slide.tree import PatchLevel
from .source import Supplied
from .watcher import Watcher

_NO_COORDINATES = (
    "The model was trained with its patches' coordinates, and these features have none, so its "
    "guarantees may not hold. Give --features the .h5 files."
)


class FromFeatures:
    """A `BagSource` for folders of CLAM, TRIDENT or STAMP features."""

    def __init__(
        self, card: ModelCard, model_file: Path, store: FeatureStore, folders: Sequence[Path]
    ) -> None:
        if card.pipeline.imported is None:
            raise UfcmilError(
                f"{model_file}: this model encodes slides itself, and its guarantees do not hold "
                "for another tool's features. Give it slides, or train one with --features."
            )
        self._expected = Survey(card.pipeline, card.network.feature_dim)
        self._importer, self._store = Importer(folders), store
        self._importer.require_levels(card.pipeline)
        self.warnings: list[str] = []

    def bags(
        self, slide: Slide | None, slide_id: str, progress: Progress, watcher: Watcher | None
    ) -> Generator[Supplied, None, None]:
        bag, fingerprint, finest = self._importer.bag(slide_id, self._expected)
        unplaced = self._expected.pipeline.placed and not bag.tree[-1].placed
        warnings = [_NO_COORDINATES] * unplaced
        if other_encoder(finest, self._expected):
            warnings.append(
                f"The features name their encoder {finest.encoder}, and only their folder names "
                f"the model's, {self._expected.made_by}. If these are two encoders, the result "
                "means nothing."
            )
        if finest.base_mpp:  # without a slide, the tables give places in µm, as the file does
            scale = finest.base_mpp / (slide.mpp if slide else 1)
            bag = replace(bag, tree=tuple(_scaled(level, scale) for level in bag.tree))
        record = SlideRecord(str(finest.path), "", (0, 0), 0)  # good for tables only
        reasons = (Reason.OTHER_PIPELINE,) * bool(warnings)
        supplied = Supplied(bag, record, fingerprint, tuple(warnings), reasons=reasons)
        yield self._on_slide(supplied, finest, slide, progress) if slide else supplied

    def _on_slide(
        self, supplied: Supplied, finest: Patches, slide: Slide, progress: Progress
    ) -> Supplied:
        pipeline = self._expected.pipeline
        if finest.corners is None:
            raise UfcmilError(
                f"{finest.path}: has no coordinates, so no map can be laid on {slide.path.name}. "
                "Give --features the .h5 files, or leave out the slides."
            )
        corners = supplied.bag.tree[-1].boxes()[:, :2]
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
            for level in supplied.bag.tree
        )
        warnings = [*supplied.warnings, *finest.doubts, *slide.warnings]
        if not (finest.patch_px or pipeline.scaled):
            warnings.append(
                f"The features do not state their magnification: it is named as if their patches "
                f"were {patch_px} px. The maps' places and sizes do not depend on that."
            )
        record = SlideRecord.of(slide, self._store.fingerprint(slide.path, progress))
        return replace(
            supplied,
            bag=replace(supplied.bag, tree=tree),
            slide=record,
            warnings=tuple(warnings),
            reasons=(
                *supplied.reasons,
                *[Reason.UNREAD_IMAGES] * bool(slide.source.info.unread_images),
            ),
        )


def _scaled(level: PatchLevel, scale: float) -> PatchLevel:
    """The level in other base pixels. Its cells stay, and so do its patches' scores."""
    assert level.placement
    placement = level.placement._replace(
        corners=np.rint(level.placement.corners * scale).astype(np.int64),
        side_base_px=max(1, round(level.side_base_px * scale)),
    )
    return replace(level, size_base_px=level.size_base_px * scale, placement=placement)
