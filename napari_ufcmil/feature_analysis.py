"""Another tool's features and a model in, a result out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .bundle import load_bundle
from .card import FITTED_ON_IT
from .device import choose_device
from .errors import SlideError, UfcmilError
from .features.imported.importer import ImportedBag, Importer, Survey
from .features.store import FeatureStore
from .files import file_sha256
from .progress import Progress, silent
from .result import ModelRecord, Result, SlideRecord
from .slide.slide import Slide
from .uncertainty.promises import UNFAMILIAR
from .uncertainty.rules import SlideRule

_NO_COORDINATES = (
    "The model was trained with its patches' coordinates, and these features have none, so its "
    "guarantees may not hold. Give --features the .h5 files."
)


class FeatureAnalyser:
    def __init__(
        self,
        model_file: Path,
        folders: Sequence[Path],
        *,
        device: str = "auto",
        alpha: float | None = None,
        rule: SlideRule | None = None,
        store: Path | None = None,
    ) -> None:
        self._bundle = load_bundle(model_file, choose_device(device))
        self.card = self._bundle.card.at_alpha(alpha, rule)
        self.card.require_imported(model_file)
        self._model = ModelRecord(str(model_file.absolute()), file_sha256(model_file))
        self._importer, self._store = Importer(folders), FeatureStore(store)
        self._importer.require_levels(self.card.pipeline)
        self.warnings: list[str] = []

    def analyse(self, slide_id: str, slide: Slide | None, progress: Progress = silent) -> Result:
        """Without the slide, the result's own record is empty, and it is good for tables only."""
        card = self.card
        imported = self._importer.bag(slide_id, Survey(card.pipeline, card.network.feature_dim))
        bag, scores = imported.bag, self._bundle.score(imported.bag)
        if not np.isfinite(scores.level_logits).all():
            raise SlideError(
                f"{imported.finest.path}: the model's scores are not finite numbers. "
                "Check that these features are of the encoder that it was trained on."
            )
        nowhere, distance = SlideRecord("", "", (0, 0), 0), self._bundle.distance(bag)
        result = Result(nowhere, self._model, card, bag.tree, *scores, distance=distance)
        warnings = (
            card.pipeline.placed and not bag.tree[-1].placed and _NO_COORDINATES,
            imported.fingerprint in card.fitted_on and FITTED_ON_IT,
            result.unfamiliar and UNFAMILIAR,
        )
        result = replace(result, warnings=tuple(each for each in warnings if each))
        return self._on_slide(result, imported, slide, progress) if slide else result

    def _on_slide(
        self, result: Result, imported: ImportedBag, slide: Slide, progress: Progress
    ) -> Result:
        finest, pipeline = imported.finest, self.card.pipeline
        if finest.corners is None:
            raise UfcmilError(
                f"{finest.path}: has no coordinates, so no map can be laid on {slide.path.name}. "
                "Give --features the .h5 files, or leave out the slides."
            )
        if (finest.corners >= slide.size).any() or finest.slide_size not in (None, slide.size):
            raise SlideError(
                f"{finest.path}: its patches do not fit {slide.path}, which is {slide.size[0]} x "
                f"{slide.size[1]} px. Give the very file that the features were extracted from."
            )
        patch_px = finest.patch_px or pipeline.tiling.patch_px
        tree = tuple(
            replace(level, mpp=level.side_base_px * slide.mpp / patch_px) for level in result.tree
        )
        warnings = [*result.warnings, *slide.warnings]
        if not (finest.patch_px or pipeline.scaled):
            warnings.append(
                f"The features do not state their magnification: it is named as if their patches "
                f"were {patch_px} px. The maps' places and sizes do not depend on that."
            )
        fingerprint = self._store.fingerprint(slide.path, progress)
        origin = slide.source.info.bounds_origin
        record = SlideRecord(str(slide.path.absolute()), fingerprint, slide.size, slide.mpp, origin)
        return replace(result, slide=record, tree=tree, warnings=tuple(warnings))
