"""Scores a slide's places more finely than its patches, for the outlines of its deposits.

An encoder with feature maps scores all the parts of a tile in one pass. Any other encodes a whole
patch around each quarter of the tile.
"""

from contextlib import suppress
from itertools import product

import numpy as np

from ..base.cache import in_use, mark_used
from ..base.errors import EncoderError, UfcmilError
from ..base.file_format import Format, checksum, read_if_valid
from ..base.progress import Progress
from ..features.bag import Bag
from ..features.encoders.feature_maps import has_feature_maps
from ..features.extractor import FeatureExtractor
from ..model.model import TrainedModel
from ..model.part_scorer import part_scorer
from ..results.fine_scores import FineScores, around_corners
from ..results.places import PLACE_THRESHOLD
from ..results.result import Result
from ..slide.slide import WholeSlide
from ..slide.tree import z_codes
from .fine_tiles import tiles_by_priority

# The budget, as a share of the patches that the slide's analysis encodes. It is a count, so that
# outlines do not depend on the computer's speed.
_SHARE_ENCODED = 0.06
# That share of a small image would outline nothing, so any slide may encode this many pixels.
_LEAST_PIXELS = 96 * 128**2
# From a tile's centre to the top left corner of each patch that is encoded for it, in patches.
_WHOLE_TILE = np.array([(-0.5, -0.5)])
_QUARTERS = np.array([*product((-0.75, -0.25), repeat=2)])
_MOST_LOG_ODDS = 100

# The header is empty, since the file's name identifies the scores.
_CACHE_FORMAT = Format("fine scores", 1, dict, "Delete it.")


def score_finely(
    slide: WholeSlide,
    bag: Bag,
    result: Result,
    trained: TrainedModel,
    extractor: FeatureExtractor,
    progress: Progress,
) -> FineScores | None:
    """Return the fine scores of a complete result of `bag`; None if it has no place."""
    # Guided zoom may have stopped above the finest level.
    if result.card.classes.negative is None or not result.encoded_at(-1).any():
        return None
    finest, pipeline = result.tree[-1], extractor.pipeline
    offsets = _WHOLE_TILE if has_feature_maps(pipeline.encoder) else _QUARTERS
    least = _LEAST_PIXELS / pipeline.tiling.patch_px**2
    budget = int(max(_SHARE_ENCODED * result.patches_encoded, least))
    corners = tiles_by_priority(result)[: budget // len(offsets)]
    if not len(corners):
        return None
    corners = corners[np.argsort(z_codes(corners))]  # so that neighbours share decoded tiles
    scores = finest.to_grid(result.patch_scores(-1), 0)
    probable = around_corners(scores > PLACE_THRESHOLD)[*corners.T]
    # Its scores stand for the model, so that one which was only calibrated again shares the file.
    made_from = checksum(None, {"logits": result.patch_logits[-1], "corners": corners})
    path = extractor.cache_path(result.slide.fingerprint, slide, made_from)
    if stored := read_if_valid(_CACHE_FORMAT.read, path):
        mark_used(path)
        return FineScores(corners, stored[1]["log_odds"], probable)
    positions = (corners[:, None] + offsets).reshape(-1, 2)[:, ::-1] * finest.size_base_px
    scorer = part_scorer(trained, bag, result.patch_logits[-1])
    try:
        log_odds = extractor.score_parts(slide, positions, scorer, progress)
    except EncoderError:  # cached features give a result without the encoder's weights
        return None
    if offsets is _QUARTERS:
        log_odds = log_odds.reshape(-1, 2, 2)
    log_odds = np.nan_to_num(log_odds).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS).astype(np.float16)
    with suppress(UfcmilError), in_use():  # caching the scores is optional
        _CACHE_FORMAT.write(path, {}, {"log_odds": log_odds})
    return FineScores(corners, log_odds, probable)
