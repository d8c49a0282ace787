"""Reads folders of feature files as bags, and checks them against a model or a cohort."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ...base.errors import MissingSlideError, SlideError, UfcmilError, short_list
from ...base.files import size_if_present
from ...base.settings import UNKNOWN_ENCODER, ImportedFeatures, Pipeline, Tiling, imported_tiling
from ...slide.tree import unplaced_level
from ..bag import Bag
from ..encoders.catalogue import hub_id_of
from .feature_file import FeatureFile, read_feature_file
from .layout import files_by_id, level_folders
from .patch_tree import build_bag, patch_spacing

_log = logging.getLogger("ufcmil")
_SCALE_TOLERANCE = 0.1
_MAX_FILES_TRIED = 20


class ImportedBag(NamedTuple):
    """An imported bag, a digest of the model's input, and the file of its finest level."""

    bag: Bag
    fingerprint: str
    finest: FeatureFile


@dataclass(frozen=True)
class ExpectedFeatures:
    """The pipeline and the feature length that imported files must match.

    They come from a model's card, or from the files themselves if the cohort is `new`.
    """

    pipeline: Pipeline
    feature_dim: int
    new: bool = False

    @property
    def encoder_name(self) -> str:
        """The name that the features give their encoder, or an empty string."""
        return self.pipeline.imported.encoder if self.pipeline.imported else ""


class FeatureImporter:
    """Reads bags from the folders that `--features` names, which hold one or more levels."""

    def __init__(self, given: Sequence[Path]) -> None:
        self.folders = level_folders(given)
        self._files = [files_by_id(folder) for folder in self.folders]
        self.name = " and ".join(map(str, self.folders))

    @property
    def files(self) -> dict[str, Path]:
        """One file for each slide that has features at any level, by slide id."""
        return dict(sorted({k: v for files in self._files for k, v in files.items()}.items()))

    def infer_pipeline(
        self, mpps: tuple[float, ...] = (), patch_px: int | None = None
    ) -> ExpectedFeatures:
        """Infer a new cohort's pipeline from its largest readable file.

        `mpps` (each level's µm/px) and `patch_px` are the user's options, and override the file.
        """
        levels = self._largest_readable()
        finest, sides = levels[-1], [_side_base_px(level) or 1 for level in levels]
        if any(not _is_near_integer(a / b) or round(a / b) < 2 for a, b in pairwise(sides)):
            unit, size = ("µm", finest.base_mpp) if finest.base_mpp else ("base pixels", 1)
            raise UfcmilError(
                f"{self.name}: patches of {short_list([f'{side * size:g}' for side in sides])} "
                f"{unit} do not nest. Give --features one level, or levels whose sides are whole "
                "multiples."
            )
        stated = finest.mpp if all(each.patch_px == finest.patch_px for each in levels) else None
        spans = [round(side / sides[-1]) for side in sides]
        own = tuple((stated or Tiling.mpps[-1]) * span for span in spans)
        tiling = imported_tiling(mpps or own, patch_px or finest.patch_px or Tiling.patch_px)
        if [tiling.span(level) for level in range(len(tiling.mpps))] != spans:
            raise UfcmilError(
                f"{self.name}: holds {len(spans)} levels, in the ratio "
                f"{' : '.join(map(str, spans))}, and --mpps does not. Correct it, or leave it out."
            )
        if finest.corners is not None and not finest.side_base_px:
            _log.info(
                f"{self.name}: the files do not state their patch size, so each slide's is taken "
                "from the spacing of its patches."
            )
        imported = ImportedFeatures(
            finest.corners is not None, bool(mpps or stated), finest.encoder
        )
        # No encoder runs, so `weight_bits` has no effect. With 8, stored cohorts compare equal.
        pipeline = Pipeline(tiling, UNKNOWN_ENCODER, "fp32", imported, weight_bits=8)
        return ExpectedFeatures(pipeline, finest.features.shape[1], new=True)

    def bag(self, slide_id: str, expected: ExpectedFeatures) -> ImportedBag:
        """Read a slide's bag. Its levels' µm/px are 0 unless the pipeline is scaled."""
        levels, pipeline = self._read_levels(slide_id), expected.pipeline
        for level in levels:
            _require_same_encoder(level, expected)
        tiling, finest = pipeline.tiling, levels[-1]
        _require_scale(finest, pipeline)
        mpps = [tiling.mpp(n) * pipeline.scaled for n in range(len(levels))]
        if finest.corners is None:
            bag = Bag((unplaced_level(len(finest.features), mpps[0]),), (finest.features,))
        else:
            # Patch order affects the scores, and a model without coordinates used the files' order.
            bag = build_bag(levels, _checked_sides(levels, tiling), mpps, not pipeline.placed)
        digest = hashlib.sha256()
        for grid, features in zip(bag.tree, bag.features, strict=True):
            digest.update(features.data)
            digest.update(grid.places.tobytes() if pipeline.placed else b"")
        return ImportedBag(bag, digest.hexdigest(), finest)

    def require_levels(self, pipeline: Pipeline) -> None:
        if (wanted := len(pipeline.tiling.mpps)) != len(self.folders):
            raise UfcmilError(
                f"{self.name}: the model reads {wanted} levels, and these are {len(self.folders)}. "
                "Give --features once for each level that it was trained on."
            )

    def _read_levels(self, slide_id: str) -> list[FeatureFile]:
        """Read a slide's levels, coarse to fine."""
        levels = []
        for folder, files in zip(self.folders, self._files, strict=True):
            if slide_id not in files:
                raise MissingSlideError(f"{folder}: has no features of {slide_id}. Extract them.")
            levels.append(read_feature_file(files[slide_id]))
        if len(levels) == 1:
            return levels
        if paths := [level.path for level in levels if level.corners is None]:
            raise SlideError(
                f"{paths[0]}: has no coordinates, which several levels need. Give --features the "
                ".h5 files, or a single level."
            )
        if len({level.base_mpp for level in levels}) > 1:
            raise SlideError(
                f"{self.name}: some levels of {slide_id} are placed in µm and others in pixels. "
                "Give --features the levels of one tool."
            )
        # A level with a single patch has no spacing, and is coarser than any that has.
        return sorted(levels, key=lambda level: -(_side_base_px(level) or float("inf")))

    def _largest_readable(self) -> list[FeatureFile]:
        files, first = self.files, None
        largest_first = sorted(files, key=lambda name: -size_if_present(files[name]))
        for slide_id in largest_first[:_MAX_FILES_TRIED]:
            try:
                return self._read_levels(slide_id)
            except SlideError as error:
                first = first or error
        raise UfcmilError(str(first))


def _side_base_px(level: FeatureFile) -> int | None:
    return level.side_base_px or (None if level.corners is None else patch_spacing(level.corners))


def _is_near_integer(ratio: float) -> bool:
    return abs(ratio - round(ratio)) <= 0.01 * ratio


def _checked_sides(levels: Sequence[FeatureFile], tiling: Tiling) -> list[int]:
    finest = _side_base_px(levels[-1]) or tiling.patch_px
    sides = [level.side_base_px or finest * tiling.span(n) for n, level in enumerate(levels)]
    for n, side in enumerate(sides):
        if abs(side / finest / tiling.span(n) - 1) > 0.01:
            raise SlideError(
                f"{levels[n].path}: its patches are {side / finest:.3g} times as wide as the "
                f"finest, not {tiling.span(n)} times. Extract all slides with the same settings."
            )
    return sides


def _require_same_encoder(level: FeatureFile, expected: ExpectedFeatures) -> None:
    width = level.features.shape[1]
    if width != expected.feature_dim:
        cause = f"has {width} features for each patch, not {expected.feature_dim}"
    elif names_other_encoder(level, expected) and not _named_after_folder(level, expected):
        cause = f"was made by the encoder {level.encoder}, not {expected.encoder_name}"
    else:
        return
    raise SlideError(f"{level.path}: {cause}. Extract it with the encoder of the training slides.")


def names_other_encoder(level: FeatureFile, expected: ExpectedFeatures) -> bool:
    """Whether the file and the model both name an encoder, and the two differ."""
    names = (level.encoder, expected.encoder_name)
    return all(names) and len({hub_id_of(name) or name for name in names}) > 1


def _named_after_folder(level: FeatureFile, expected: ExpectedFeatures) -> bool:
    """Whether the model's encoder name may be that of the file's folder, not of the file.

    Models of earlier releases took the name from the folder, which the user may have renamed.
    """
    both_known = hub_id_of(level.encoder) and hub_id_of(expected.encoder_name)
    return level.folder_encoder == expected.encoder_name and not (expected.new or both_known)


def _require_scale(finest: FeatureFile, pipeline: Pipeline) -> None:
    mpp, patch_px = pipeline.tiling.mpps[-1], pipeline.tiling.patch_px
    same_mpp = abs((finest.mpp or mpp) / mpp - 1) <= _SCALE_TOLERANCE
    if pipeline.scaled and not (same_mpp and finest.patch_px in (None, patch_px)):
        raise SlideError(
            f"{finest.path}: has patches of {finest.patch_px} px at {finest.mpp or mpp:.3g} µm/px, "
            f"not {patch_px} px at {mpp:.3g}. Extract it with the settings of the training slides."
        )
