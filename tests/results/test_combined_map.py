"""The map of suspicion and doubt: what each patch shows, and that its colours can be told apart."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from colorspacious import cspace_convert
from support import hand_made_result

from napari_ufcmil.reports.combined_map import INKS, Judged, combined_maps
from napari_ufcmil.reports.wording.maps import Band, describe_band
from napari_ufcmil.results import ruling
from napari_ufcmil.results.fine_scores import FineScores
from napari_ufcmil.results.taught import adopt_teaching
from napari_ufcmil.uncertainty.conformal import PatchRule

PATCH = 32


def logits(p):
    return np.log(np.stack([1 - p, p], 1))


def scored(patches, coarse=(0.01, 0.01), calibrated=False):
    """Patches score 0.01 unless `patches` says otherwise, and the two coarser levels `coarse`."""
    lesion = np.full((12, 16), 0.01)
    for cell, probability in patches.items():
        lesion[cell] = probability
    made = hand_made_result(lesion)
    above = [logits(np.full(len(e), p)) for e, p in zip(made.patch_logits, coarse, strict=False)]
    card = made.card if calibrated else made.card.without_calibration()
    return replace(made, card=card, patch_logits=(*above, made.patch_logits[-1]))


def bands(result, cell, *more):
    """The band at a patch's centre, from the lowest power to the highest."""
    x, y = (np.array(cell[::-1]) + 0.5) * PATCH
    return [each.band_at(x, y) for each in combined_maps(result, *more)]


def test_one_sure_patch_shows_at_every_power_though_the_coarse_levels_miss_it():
    result = scored({(5, 5): 0.99})
    assert bands(result, (5, 5)) == [Band.LESION] * 3
    assert bands(result, (5, 8)) == [None] * 3


def test_doubt_resolves_into_lesion_or_into_clean_tissue():
    result = scored({(5, 5): 0.6, (9, 9): 0.3}, coarse=(0.4, 0.01))
    assert bands(result, (5, 5)) == [Band.UNSURE, Band.UNSURE, Band.LESION]
    assert bands(result, (1, 14)) == [Band.UNSURE, None, None]
    assert bands(result, (9, 9)) == [Band.UNSURE] * 3
    said = describe_band(Band.UNSURE, result, None, 0, 14.5 * PATCH, 1.5 * PATCH)
    assert said == "Model unsure at 5x · 20x patch · tumour 0.01"


def test_a_sure_coarse_patch_with_no_lesion_beneath_is_doubt():
    result = scored({(1, 1): 0.99}, coarse=(0.99, 0.01))
    assert bands(result, (9, 9))[0] == Band.UNSURE


@pytest.mark.parametrize("seed", range(4))
def test_smoothing_keeps_each_patchs_band_and_never_rules_out_more(seed):
    lesion = np.random.default_rng(seed).choice(
        [0.01, 0.3, 0.6, 0.99], (12, 16), p=[0.7] + [0.1] * 3
    )
    result = hand_made_result(lesion)
    rule = PatchRule.CANNOT_RULE_OUT
    with pytest.MonkeyPatch.context() as patch:
        own = type(result.calibration).patch_threshold
        patch.setattr(
            type(result.calibration),
            "patch_threshold",
            lambda c, r: 0.2 if r == rule else own(c, r),
        )
        finest, possible = combined_maps(result)[-1], ruling.marks(result, rule)
    assert possible.sum() == (lesion > 0.2).sum()
    for (row, column), p in np.ndenumerate(lesion):
        x, y = (column + 0.5) * PATCH, (row + 0.5) * PATCH
        band = finest.band_at(x, y)
        assert (band == Band.FLAGGED, band == Band.LESION) == (p == 0.99, p == 0.6)
        if p > 0.2:
            corners = [(x + i, y + j) for i in (-15, 15) for j in (-15, 15)]
            assert all(finest.band_at(*corner) for corner in corners)


def test_a_slanted_edge_is_a_line_and_no_staircase():
    result = scored({(r, c): 0.99 for r in range(12) for c in range(16) if c > r})
    (outline,) = combined_maps(result)[-1].outlines[Band.LESION]
    x, y = outline.T
    edge = (x > 3 * PATCH) & (x < 9 * PATCH) & (y > 2 * PATCH)
    # The patches' own corners swing by a whole patch about the diagonal.
    assert np.ptp((x - y)[edge]) < 0.2 * PATCH


def test_a_clean_patch_under_a_smooth_band_is_said_to_lie_beside_the_lesion():
    result = scored({(2, 2): 0.99, (3, 3): 0.99})
    points = np.array([(2.5, 2.5), (3.05, 2.95)]) * PATCH
    assert [describe_band(Band.LESION, result, None, 2, *each) for each in points] == [
        "Looks like tumour · 20x patch · tumour 0.99",
        "Beside what looks like tumour · 20x patch · tumour 0.01",
    ]


def test_the_dots_lie_inside_the_lesion_also_around_a_hole():
    ring = {
        (r, c): 0.99 for r in range(2, 9) for c in range(2, 9) if not (4 <= r <= 6 and 4 <= c <= 6)
    }
    finest = combined_maps(scored(ring))[-1]
    assert len(finest.inside_lesion) == 2
    assert {finest.band_at(*point) for line in finest.inside_lesion for point in line} == {
        Band.LESION
    }


def test_the_readers_marks_and_teaching_change_all_but_the_conformal_sets():
    own = scored({(2, 2): 0.99, (6, 6): 0.6, (9, 2): 0.3}, calibrated=True)
    taught = scored({(9, 12): 0.99})
    cells = ((2, 2), (6, 6), (9, 2), (9, 12))
    assert [bands(own, e)[-1] for e in cells] == [Band.FLAGGED, Band.LESION, Band.UNSURE, None]
    assert [bands(own, e, taught)[-1] for e in cells] == [Band.FLAGGED, None, None, Band.LESION]
    said = describe_band(Band.FLAGGED, own, taught, 2, 2.5 * PATCH, 2.5 * PATCH)
    assert said == "20x patch · tumour 0.99 · suspicious · with your marks 0.01"
    rejected = Judged(clean=shapely.box(0, 0, 512, 384))
    assert [bands(own, e, None, rejected)[-1] for e in cells] == [Band.FLAGGED, None, None, None]


@pytest.mark.parametrize(("marked", "middling"), [(True, 0.8), (False, 0.45)])
def test_teaching_lowers_any_score_but_raises_only_places_that_it_is_sure_of(marked, middling):
    own = scored({(1, 1): 0.9, (11, 1): 0.6})
    raised = {(1, 1): 0.2, (1, 8): 0.3, (5, 1): 0.6, (5, 8): 0.8, (9, 8): 0.95, (9, 9): 0.6}
    adopted = adopt_teaching(own, scored(raised | {(11, 1): 0.65}, coarse=(0.4, 0.005)), marked)
    grid = adopted.tree[-1].to_grid(adopted.patch_scores(-1), 0)
    expected = [0.2, 0.01, 0.45, middling, 0.95, 0.6, 0.6]
    assert [grid[cell] for cell in (*raised, (11, 1))] == pytest.approx(expected)
    assert [adopted.patch_scores(n).max() for n in (0, 1)] == pytest.approx([0.01, 0.005])


def test_teaching_keeps_the_fine_scores_of_outlines():
    fine = FineScores(np.ones((1, 2), int), np.zeros((1, 4, 4)), np.zeros((1, 2, 2), bool))
    own = replace(scored({(1, 1): 0.9}), fine=fine)
    assert adopt_teaching(own, scored({(1, 1): 0.8}), True).fine is fine


def test_unfamiliar_tissue_is_a_region_and_not_scattered_patches():
    result = scored({(1, 1): 0.99})
    grid = np.zeros((12, 16), bool)
    grid[:4, :4] = grid[9, 9] = True
    result = replace(result, unfamiliar=grid[*result.tree[-1].cells.T])
    found = [bands(result, cell)[-1] for cell in ((3, 3), (9, 9), (1, 1))]
    assert found == [Band.UNFAMILIAR, None, Band.LESION]


def test_a_score_that_a_patch_only_inherits_is_never_lesion():
    result = scored({(5, 5): 0.99})
    encoded = tuple(np.full(len(each), n < 2) for n, each in enumerate(result.patch_logits))
    assert bands(replace(result, encoded=encoded, provisional=True), (5, 5))[-1] == Band.UNSURE


@pytest.mark.parametrize("vision", ["normal", "deuteranomaly", "protanomaly", "tritanomaly"])
def test_the_colours_stand_apart_from_each_other_and_from_the_stain(vision):
    def seen(rgb):
        if vision != "normal":
            space = {"name": "sRGB1+CVD", "cvd_type": vision, "severity": 100}
            rgb = cspace_convert(rgb, space, "sRGB1").clip(0, 1)
        return cspace_convert(rgb, "sRGB1", "CAM02-UCS")

    # Lymphoid tissue, carcinoma and collagen on a real slide
    stain = np.array([(125, 85, 150), (160, 115, 170), (220, 150, 195)]) / 255
    lesion, doubt = (
        np.array(ink.rgb) / 255 * ink.opacity + stain * (1 - ink.opacity)
        for ink in (INKS[Band.LESION], INKS[Band.UNSURE])
    )
    for one, other in ((lesion, doubt), (lesion, stain), (doubt, stain)):
        # A difference of 1 can just be seen. Cyan over this stain has 3 without red cones.
        assert np.linalg.norm(seen(one)[:, None] - seen(other), axis=-1).min() > 10
