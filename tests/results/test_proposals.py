"""The outline and the ruler that are proposed for a deposit."""

import math
from dataclasses import replace

import numpy as np
import pytest
import shapely
from support import hand_made_result

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.results.fine_scores import FineScores, around_corners
from napari_ufcmil.results.proposals import propose_deposit
from napari_ufcmil.results.regions import Region, ranked_regions
from napari_ufcmil.results.storage import load_result, write_result
from napari_ufcmil.slide.tissue.deposits import longest_chord, longest_focus
from napari_ufcmil.slide.tree import ImportedPositions, unplaced_level


def length(proposal):
    return math.dist(proposal.ruler[:2], proposal.ruler[2:])


def test_the_longest_chord_by_hand():
    assert longest_chord(shapely.Polygon([(0, 0), (9, 1), (4, 3)])) == (0, 0, 9, 1)
    assert longest_chord(shapely.Point(2, 3)) == (2, 3, 2, 3)


def test_a_row_of_patches_is_measured_along_it():
    lesion = np.full((8, 12), 0.01)
    lesion[3, 2:8] = 0.99
    result = hand_made_result(lesion)
    proposal = propose_deposit(result, ranked_regions(result, 1)[0])
    assert not proposal.fine
    assert proposal.outline.bounds == pytest.approx((64, 96, 256, 128), abs=4)
    assert length(proposal) == pytest.approx(192, abs=6)


def test_any_region_gets_an_outline():
    lesion = np.full((8, 8), 0.01)
    lesion[0, 0], lesion[7, 7] = 0.51, 0.2
    result = hand_made_result(lesion)
    drawn = [shapely.box(70, 70, 74, 74), shapely.box(64, 64, 160, 96), shapely.box(900, 0, 990, 9)]
    regions = [*ranked_regions(result, 9), *(Region(each, "decided earlier") for each in drawn)]
    assert [each.kind for each in regions[:2]] == ["place", "low score"]
    for region in regions:
        proposal = propose_deposit(result, region)
        assert proposal.outline.is_valid
        assert proposal.outline.contains(region.outline.centroid)
        assert length(proposal) > 0


def scored_finely(tumour, stroma=None, parts=8):
    """A result of 32 px patches, in which a patch is probable if a quarter of it is `tumour`."""
    rows, columns = np.indices((8, 16))
    cells = shapely.box(32 * columns, 32 * rows, 32 * columns + 32, 32 * rows + 32)
    probable = shapely.area(shapely.intersection(cells, tumour)) > 32**2 / 4
    corners = np.argwhere(np.ones((9, 17))).astype(np.int32)
    within = (np.indices((parts, parts)) + 0.5) / parts - 0.5
    y, x = np.moveaxis(32 * (corners[..., None, None] + within), 1, 0)
    clean = np.where(shapely.contains_xy(stroma, x, y), -2, -6)
    log_odds = np.where(shapely.contains_xy(tumour, x, y), 6, clean).astype(np.float16)
    fine = FineScores(corners, log_odds, around_corners(probable)[*corners.T])
    return replace(hand_made_result(np.where(probable, 0.99, 0.01)), fine=fine)


def first_proposal(result):
    return propose_deposit(result, ranked_regions(result, 1)[0])


@pytest.mark.parametrize("parts", [5, 6, 8])
def test_fine_scores_find_an_edge_within_a_patch(parts):
    disc = shapely.Point(150, 107).buffer(53)
    proposal = first_proposal(scored_finely(disc, parts=parts))
    assert proposal.fine
    assert proposal.outline.hausdorff_distance(disc) < 4
    assert length(proposal) == pytest.approx(106, abs=4)


def test_stroma_joins_two_pieces_and_clean_tissue_parts_them():
    tumour = shapely.box(64, 64, 192, 128) | shapely.box(240, 64, 304, 128)
    apart = first_proposal(scored_finely(tumour))
    joined = first_proposal(scored_finely(tumour, shapely.box(192, 64, 240, 128)))
    assert len(apart.outline.geoms) == len(joined.outline.geoms) == 2
    assert length(apart) == pytest.approx(math.hypot(128, 64), abs=10)
    assert length(joined) == pytest.approx(math.hypot(240, 64), abs=10)


def test_an_outline_follows_its_tumour_beyond_the_place_but_not_into_the_next():
    strand = shapely.box(0, 100, 512, 124)
    ends = shapely.box(32, 96, 96, 128) | shapely.box(288, 96, 320, 128)
    result, dense = scored_finely(ends), scored_finely(ends | strand).fine
    result = replace(result, fine=result.fine._replace(log_odds=dense.log_odds))
    left, right = (propose_deposit(result, each).outline for each in ranked_regions(result, 2))
    assert left.bounds[2] > 170
    assert right.bounds[0] < 214
    assert (left & right).area < 32


def test_teaching_keeps_fine_scores_only_where_the_same_patches_are_probable():
    result = scored_finely(shapely.Point(100, 107).buffer(53))
    lesion = result.tree[-1].to_grid(result.patch_scores(-1), 0) * 0.9
    lesion[5, 12:14] = 0.9
    taught = replace(result, patch_logits=hand_made_result(lesion).patch_logits)
    old, new = (propose_deposit(taught, each) for each in ranked_regions(taught, 2))
    assert old == first_proposal(result)
    assert not new.fine
    assert new.outline.bounds == pytest.approx((384, 160, 448, 192), abs=4)


def test_imported_patches_get_an_outline_with_or_without_coordinates():
    lesion = np.full((8, 8), 0.01)
    lesion[2, 2] = 0.9
    result = hand_made_result(lesion)
    finest = result.tree[-1]
    on_finer_grid = replace(
        finest,
        size_base_px=8,
        grid_shape=(32, 32),
        cells=4 * finest.cells,
        placement=ImportedPositions(32 * finest.cells[:, ::-1], 32, 4),
    )
    placed = first_proposal(replace(result, tree=(*result.tree[:-1], on_finer_grid)))
    assert placed.outline.bounds == pytest.approx((64, 64, 96, 96), abs=5)
    unplaced = replace(result, tree=(unplaced_level(64),), patch_logits=result.patch_logits[-1:])
    assert propose_deposit(unplaced, Region(shapely.box(0, 0, 0, 0), "place")).outline.is_valid


def test_fine_scores_are_stored(tmp_path):
    result = scored_finely(shapely.Point(150, 107).buffer(53))
    write_result(tmp_path, result)
    assert first_proposal(load_result(tmp_path)) == first_proposal(result)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("corners", lambda corners: corners + 1),
        ("corners", lambda corners: corners.astype(np.float32)),
        ("log_odds", lambda scores: scores * np.float16(np.nan)),
        ("log_odds", lambda scores: scores[:, :, :0]),
        ("log_odds", lambda scores: np.tile(scores, (1, 2, 2))),
        ("probable", lambda probable: probable[1:]),
    ],
)
def test_fine_scores_that_do_not_fit_are_refused(tmp_path, name, spoil):
    result = scored_finely(shapely.Point(150, 107).buffer(53))
    fine = result.fine._replace(**{name: spoil(getattr(result.fine, name))})
    write_result(tmp_path, replace(result, fine=fine))
    with pytest.raises(UfcmilError, match="do not fit"):
        load_result(tmp_path)


@pytest.mark.parametrize(
    ("gap", "side", "right"), [(80, 900, 2980), (100, 900, 2000), (20, 100, 2000), (5, 100, 2105)]
)
def test_a_gap_joins_two_pieces_only_if_it_is_small_beside_both(gap, side, right):
    pieces = [shapely.box(0, 0, 2000, 1), shapely.box(2000 + gap, 0, 2000 + gap + side, 1)]
    assert longest_focus(pieces).bounds == (0, 0, right, 1)
