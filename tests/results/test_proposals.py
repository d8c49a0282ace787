"""The outline and the ruler that are proposed for a deposit."""

import math

import numpy as np
import pytest
import shapely
from support import hand_made_result

from napari_ufcmil.results.deposits import longest_chord
from napari_ufcmil.results.proposals import propose_deposit
from napari_ufcmil.results.regions import Region, ranked_regions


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
