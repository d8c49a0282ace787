"""Places keep their numbers and come up once, whatever the reader and teaching do."""

from dataclasses import replace

import numpy as np
import shapely
from support import hand_made_result

from napari_ufcmil.results.regions import Region, place_regions
from napari_ufcmil.reviews.marks.strokes import Stroke, StrokeKind
from napari_ufcmil.reviews.review import Review
from napari_ufcmil.worklist.checklist import PlaceState, deciding, make_checklist

OPEN, CLEARED = PlaceState.OPEN, PlaceState.CLEARED
LARGE = {(1, 1): 0.65, (1, 2): 0.65, (1, 5): 0.65}  # with a gap of two patches
SMALL = {(9, 9): 0.65}


def places(patches, calibrated=False):
    lesion = np.full((12, 16), 0.01)
    for cell, probability in patches.items():
        lesion[cell] = probability
    made = hand_made_result(lesion)
    return place_regions(
        made if calibrated else replace(made, card=made.card.without_calibration())
    )


def summary(checklist):
    return [(each.number, each.state) for each in checklist]


def drawn(kind, *box):
    return Review(strokes=(Stroke.around(kind, shapely.box(*box)),))


def test_pieces_of_one_deposit_are_one_place_and_a_wider_gap_parts_them():
    assert [each.outline.area / 32**2 for each in places(LARGE | SMALL)] == [3, 1]
    assert len(places({(1, 1): 0.9, (1, 5): 0.9})) == 2


def test_a_confirmed_deposit_does_not_come_up_again_when_teaching_enlarges_it():
    own = places(LARGE | SMALL)
    review = deciding(Review(), own[0], True)
    taught = places(LARGE | SMALL | {(2, 2): 0.9, (4, 1): 0.9})
    assert summary(make_checklist(own, review, taught)) == [(1, PlaceState.CONFIRMED), (2, OPEN)]


def test_teaching_clears_a_place_but_never_a_flagged_one_or_another_models():
    own = places({(1, 1): 0.99} | SMALL, calibrated=True)
    assert summary(make_checklist(own, Review(), [])) == [(1, OPEN), (2, CLEARED)]
    assert summary(make_checklist(own, Review(), [], may_clear=False)) == [(1, OPEN), (2, OPEN)]
    assert summary(make_checklist(own, Review(), None)) == [(1, OPEN), (2, OPEN)]


def test_a_place_that_teaching_finds_keeps_its_number_through_its_decision():
    own, first = places(SMALL), {(1, 14): 0.8}
    before = make_checklist(own, Review(), places(SMALL | first | {(5, 1): 0.55}))
    assert [(each.number, each.taught) for each in before] == [(1, False), (2, True)]
    review = deciding(Review(), before[1].region, False)
    after = make_checklist(own, review, places(SMALL | {(5, 1): 0.99}), earlier=before)
    assert summary(after) == [(1, OPEN), (2, PlaceState.REJECTED), (3, OPEN)]
    assert after[1].region.outline.equals(before[1].region.outline)


def test_a_place_that_teaching_found_stays_when_later_teaching_loses_it():
    own = places(SMALL)
    before = make_checklist(own, Review(), places(SMALL | {(1, 14): 0.8}))
    after = make_checklist(own, Review(), places(SMALL), earlier=before, kept=[before[1].region])
    assert after == before


def test_a_rejected_place_does_not_come_up_again_because_teaching_had_enlarged_it():
    own = places(LARGE)
    larger = places(dict.fromkeys([*LARGE, (2, 1), (2, 2), (2, 3), (2, 4)], 0.9))
    found = make_checklist(own, deciding(Review(), own[0], False), larger)
    assert summary(found) == [(1, PlaceState.REJECTED)]


def test_the_edge_of_a_rejected_place_is_no_new_place_whoever_had_found_it():
    own, edge = places(LARGE), places({(2, 1): 0.9, (2, 2): 0.9, (3, 2): 0.9})
    review = deciding(Review(), own[0], False)
    for listed in (own, []):
        assert summary(make_checklist(listed, review, edge)) == [(1, PlaceState.REJECTED)]


def test_a_deposit_that_teaching_finds_beside_a_rejected_place_is_a_place():
    own = places({(1, 1): 0.6})
    deposit = {(row, column): 0.99 for row in range(3, 8) for column in range(1, 6)}
    found = make_checklist(own, deciding(Review(), own[0], False), places(deposit))
    assert summary(found) == [(1, PlaceState.REJECTED), (2, OPEN)]


def test_an_earlier_decision_on_a_piece_rejects_no_more_than_that_piece():
    (place,) = places(LARGE)
    piece = Region(shapely.box(32, 32, 96, 64), "place")
    for confirmed, state in ((False, OPEN), (True, PlaceState.CONFIRMED)):
        review = Review(regions={piece.wkt: confirmed})
        assert summary(make_checklist([place], review)) == [(1, state)]
    assert deciding(review, place, False).regions == {place.wkt: False}


def test_outlines_settle_the_places_that_they_cover():
    own = places(LARGE)
    states = {
        PlaceState.REDRAWN: drawn(StrokeKind.LESION, 40, 40, 50, 50),
        PlaceState.REJECTED: drawn(StrokeKind.NOT_LESION, 0, 0, 200, 100),
        OPEN: drawn(StrokeKind.NOT_LESION, 0, 0, 100, 100),
    }
    for state, review in states.items():
        assert summary(make_checklist(own, review)) == [(1, state)]


def test_an_example_or_a_carried_outline_leaves_a_larger_place_to_be_measured():
    def state(kind, width, carried="", review=None):
        stroke = Stroke(StrokeKind.LESION, shapely.box(0, 0, width, 10).wkt, carried=carried)
        return make_checklist([Region(outline, kind)], (review or Review()).drawing([stroke]))[
            0
        ].state

    outline, redrawn = shapely.box(0, 0, 100, 10), PlaceState.REDRAWN
    assert (state("place", 10), state("place", 100, carried="a cluster")) == (redrawn, OPEN)
    assert (state("stained", 10), state("stained", 90)) == (OPEN, OPEN)
    rejected = deciding(Review(), Region(outline, "stained"), False)
    assert state("stained", 10, review=rejected) == redrawn
