"""The default model: its parts against hand-worked values, and what it learns of small lesions."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import CPU, TILING, random_bag

from napari_ufcmil.base.settings import UNKNOWN_ENCODER, Classes, NetworkSettings, Pipeline
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.model.context import ring_mean, support
from napari_ufcmil.model.focal import Readout
from napari_ufcmil.uncertainty.probability import softmax
from ufcmil_train.calibration.patients import score_slides
from ufcmil_train.cohort.annotations.grid import PatchShares
from ufcmil_train.cohort.cohort import Member
from ufcmil_train.cohort.in_memory import InMemory
from ufcmil_train.evaluation.patch_metrics import evaluate_maps
from ufcmil_train.fitting.fit import fit_model
from ufcmil_train.fitting.focal.learner import _completed
from ufcmil_train.fitting.focal.readout import fit_linear
from ufcmil_train.fitting.focal.slides import NO_FOLD, Judged, Slide, folds_of
from ufcmil_train.fitting.focal.two_groups import excess
from ufcmil_train.fitting.learner import Fit
from ufcmil_train.fitting.recipe import Recipe

CLASSES = Classes(("normal", "tumour"), 0)
SIDE, WIDTH = 16, 24
TREE = random_bag(SIDE, SIDE, 1).tree


def neighbours_on(rows, columns):
    """In row order."""
    padded = np.pad(np.arange(rows * columns).reshape(rows, columns), 1, constant_values=-1)
    blocks = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    return torch.tensor(blocks.reshape(-1, 9))


def test_the_ring_mean_by_hand():
    values = torch.tensor([1.0, 2, 6])
    assert ring_mean(values, neighbours_on(1, 3)).tolist() == [2, 3.5, 2]
    assert ring_mean(values, torch.full((3, 9), -1)).tolist() == [1, 2, 6]


def test_a_sure_neighbour_lends_three_log_odds_and_clean_ones_take_nothing():
    evidence = torch.tensor([40.0, -40, -40, -40])
    lent = support(evidence, neighbours_on(2, 2), -40.0)
    assert lent.tolist() == pytest.approx([0, 3, 3, 0.6 * 3], abs=1e-4)


def readout_of(focality):
    readout = Readout(NetworkSettings(1, 1, 2, pooling="focal", negative=0))
    readout.focality[:], readout.map_scale[:], readout.slide_weights[0] = focality, 1, 1
    return readout


def test_the_peak_decides_a_slide_whose_lesions_are_focal():
    logits = torch.tensor([[0.0, 4], [0, -1], [0, -1], [0, -1]])
    output = readout_of(1)(logits, neighbours_on(2, 2))
    peak = math.log((math.exp(12) + 3 * math.exp(-3)) / 4) / 3
    assert output.slide_logits.tolist() == pytest.approx([0, peak], abs=1e-5)
    torch.testing.assert_close(output.patch_logits, logits)


def test_a_stain_is_taken_off_only_as_far_as_negative_slides_showed_it():
    readout = readout_of(1)
    readout.offset_weight[:], readout.clean[:] = 1, torch.tensor([-3.0, -4, -1])
    assert readout.levelled(torch.tensor([-2.0, -2, 5])).tolist() == [-3, -3, 4]
    assert readout.levelled(torch.tensor([6.0, 6, 6])).tolist() == [4, 4, 4]


@pytest.mark.parametrize("share", [0.005, 0.05, 0.6])
def test_the_share_of_lesion_is_found_and_not_assumed(share):
    random, count = np.random.default_rng(0), 100_000
    lesion = random.random(count) < share
    scores = random.standard_normal(count) + 3 * lesion
    found = excess(random.standard_normal(count), scores).on_positive_slide(scores)
    # Bayes' rule for two unit Gaussians that lie 3 apart.
    exact = 1 / (1 + (1 - share) / share * np.exp(4.5 - 3 * scores))
    assert found.mean() == pytest.approx(share, rel=0.2)
    assert np.abs(found - exact)[lesion].mean() < 0.04


def test_the_readouts_fit_is_a_logistic_regression():
    random = np.random.default_rng(0)
    scores = random.standard_normal((4000, 2))
    labels = random.random(4000) < 1 / (1 + np.exp(1 - scores @ [2, 0.5]))
    weights, shift, _ = fit_linear(scores[..., None] * [0, 1], np.eye(2)[labels.astype(int)])
    reference = LogisticRegression(C=1e6).fit(scores, labels)
    expected = [*reference.coef_[0], *reference.intercept_]
    assert [*weights, shift[1] - shift[0]] == pytest.approx(expected, abs=0.01)


def test_a_patient_is_in_one_fold_and_a_rare_class_in_none():
    members = [Member(f"{n}", f"p{n // 2}", n // 16, f"{n}", 1) for n in range(36)]
    folds = np.reshape(folds_of(members, 4, 0), (18, 2))
    assert (folds[:, 0] == folds[:, 1]).all()
    assert sorted(folds[:8, 0]) == sorted(folds[8:16, 0]) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert folds[16:, 0].tolist() == [NO_FOLD] * 2


def noisy_bag(seed, lesion):
    """A slide of noise, which differs from others more by stain than by lesion."""
    random = np.random.default_rng(seed)
    rows = random.standard_normal((SIDE**2, WIDTH))
    rows[:, :8] += 2 * random.standard_normal(8)
    rows[lesion[tuple(TREE[-1].cells.T)], 6:14] += 1.5
    levels = (rows.reshape(len(level.cells), -1, WIDTH).mean(1) for level in TREE)
    return Bag(TREE, tuple(level.astype(np.float16) for level in levels))


def drawn(lesion_side, count=120):
    random, held = np.random.default_rng(0), {}
    for n in range(count):
        row, column = random.integers(SIDE - lesion_side, size=2)
        lesion = np.zeros((SIDE, SIDE), bool)
        lesion[row : row + lesion_side, column : column + lesion_side] = n % 2
        held[str(n)] = (noisy_bag(n, lesion), lesion)
    members = tuple(Member(n, n, int(n) % 2, n, 0.5, annotation=n * (int(n) % 2)) for n in held)
    return InMemory(CLASSES, Pipeline(TILING, UNKNOWN_ENCODER), "", members, held=held)


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("lesion_side", [2, 12])
def test_the_defaults_find_a_small_or_a_large_lesion_and_paint_it(lesion_side, masks):
    cohort = drawn(lesion_side)
    train, validation, test = cohort.members[:48], cohort.members[48:60], cohort.members[60:]
    recipe = Recipe(train_on_masks=masks, guided_epochs=0)  # the guide changes no score here
    bundle = fit_model(Fit(cohort, train, validation, recipe, CPU))
    slides = score_slides(bundle, cohort, test)
    maps = evaluate_maps(slides, CLASSES)
    assert roc_auc_score([s.label for s in slides], [s.probabilities[1] for s in slides]) > 0.97
    assert maps["auc"] > 0.98
    assert maps["lesion_over_half"] > 0.7
    assert maps["negative_over_half"] < 0.005
    assert maps["ece"] < 0.03


def test_a_coarse_level_foretells_a_lone_deposit_after_learning_from_extensive_lesions():
    random = np.random.default_rng(0)

    def unclear_at_low_power(bag):
        coarsest = bag.features[0] + 1.5 * random.standard_normal(bag.features[0].shape)
        return replace(bag, features=(coarsest.astype(np.float16), *bag.features[1:]))

    cohort = drawn(12, 60)
    cohort.held.update({n: (unclear_at_low_power(bag), at) for n, (bag, at) in cohort.held.items()})
    fit = Fit(cohort, cohort.members[:48], cohort.members[48:], Recipe(guided_epochs=0), CPU)
    bundle, deposit = fit_model(fit), np.zeros((SIDE, SIDE), bool)
    deposit[4:8, 8:12] = True
    scores = [bundle.score(noisy_bag(seed, deposit)).patch_logits[0] for seed in range(100, 120)]
    lesion = np.array([TREE[0].to_grid(softmax(each)[:, 1], 0) for each in scores])
    under = deposit[::4, ::4]
    assert np.mean(lesion[:, under] > 0.5) >= 0.9
    assert np.mean(lesion[:, ~under] > 0.5) <= 0.1


def test_the_finest_map_teaches_coarse_patches_only_where_an_annotation_is_silent():
    tree = random_bag(4, 12, 1).tree
    third = tree[-1].cells[:, 1] // 4  # outlined as clean, not outlined, and outlined as lesion
    outlined = [PatchShares(1.0 * (third == 2), 1.0 * (third == 0))]
    logits = torch.tensor([[0, math.log(3)]]).repeat(len(third), 1)
    slide = Slide(None, NO_FOLD, tree, (), outlined)
    judged = Judged(slide, logits, torch.from_numpy(tree[-1].neighbours()))
    coarsest = _completed(readout_of(1), judged, outlined)[0]
    assert coarsest.lesion == pytest.approx([0, 0.75, 1])
    assert coarsest.clean == pytest.approx([1, 0.25, 0])


def test_patch_figures_by_hand():
    cohort = drawn(2, 4)
    members = [*cohort.members[:3], replace(cohort.members[3], annotation="")]
    bundle = fit_model(
        Fit(cohort, members[:2], members[2:], Recipe(epochs=1, guided_epochs=0), CPU)
    )
    slides = score_slides(bundle, cohort, members)
    lesion = slides[1].truth.finest.lesion
    scores = (np.full(256, 0.05), np.where(lesion, 0.75, 0.05), np.repeat([0.05, 0.95], [255, 1]))
    slides[:3] = (replace(s, lesion=p) for s, p in zip(slides, scores, strict=False))
    maps = evaluate_maps(slides, CLASSES)
    assert (maps["lesion_over_half"], maps["negative_over_half"]) == (1, 1 / 512)
    # The annotated slide counts twice, as it stands for both positive ones.
    clean = 256 + 2 * 252 + 255
    assert maps["reliability"][7] == pytest.approx([8, 6, 8])
    assert maps["ece"] == pytest.approx((0.05 * clean + 2 + 0.95) / 1024)
