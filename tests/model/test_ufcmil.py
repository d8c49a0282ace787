"""The default network, against dense references and hand-worked values."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, random_bag

from napari_ufcmil.legacy import focal
from napari_ufcmil.legacy.focal import ising_support
from napari_ufcmil.legacy.settings import FocalSettings
from napari_ufcmil.model.model import network_input
from napari_ufcmil.networks.layers.attention import WINDOW, WindowAttention, Windows
from napari_ufcmil.networks.layers.tnam import neighbour_mean
from napari_ufcmil.networks.ufcmil.network import Readout, UfcMil
from napari_ufcmil.networks.ufcmil.settings import UfcMilSettings
from napari_ufcmil.networks.ufcmil.stain_offset import StainOffset

SETTINGS = UfcMilSettings(8, 3, 2, negative=0)


def neighbours_on(rows, columns):
    """In row order."""
    padded = np.pad(np.arange(rows * columns).reshape(rows, columns), 1, constant_values=-1)
    blocks = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    return torch.tensor(blocks.reshape(-1, 9))


def test_windowed_attention_agrees_with_a_dense_masked_one():
    torch.manual_seed(0)
    cells = torch.randint(3 * WINDOW, (200, 2))
    block, (queries, context) = WindowAttention(6), torch.randn(2, 200, 6)
    together = (cells[:, None] // WINDOW == cells // WINDOW).all(2)
    scores = block.query(queries) @ block.key(context).T / math.sqrt(6)
    dense = queries + scores.masked_fill(~together, -torch.inf).softmax(1) @ block.value(context)
    torch.testing.assert_close(block(queries, context, Windows.on_grid(cells)), dense)


def test_an_untrained_context_leaves_each_patch_its_own_score():
    torch.manual_seed(0)
    network, levels = UfcMil(SETTINGS).eval(), network_input(random_bag(8, 12, 8), CPU)
    for n, output in enumerate(network(levels)):
        own = network.ensemble_at(n).logits(levels[n].features.float())
        torch.testing.assert_close(output.patch_logits.softmax(1), own.softmax(1))


def test_coarse_outputs_do_not_wait_for_fine_levels():
    torch.manual_seed(0)
    network, levels = UfcMil(SETTINGS).eval(), network_input(random_bag(8, 8, 8), CPU)
    for each in network.parameters():
        each.data.normal_(0, 0.3)
    torch.testing.assert_close(network(levels[:2]), network(levels)[:2], atol=0, rtol=0)


def test_the_peaks_and_the_subtypes_by_hand():
    readout = Readout(replace(SETTINGS, classes=3, negative=1), level=0)
    readout.floor.fill_(-2)
    scores = torch.tensor([[0.0, 6], [1, 1], [0, -9]])
    assert readout.pool(scores)[:, 1].tolist() == [8, 10 / 4, 10 / 16, 10 / 64]
    readout.slide_scaling.weights[:] = torch.tensor([math.log(3) / 8, 0, 0, 0])
    logits = torch.tensor([[math.log(2), 50, 0]] * 3)
    assert readout.slide_logits(scores, logits).softmax(0).tolist() == pytest.approx(
        [0.5, 0.25, 0.25]
    )
    assert readout.patch_logits(scores, logits).softmax(1)[1].tolist() == pytest.approx(
        [1 / 3, 1 / 2, 1 / 6]
    )


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 100), st.integers(1, 5000))
def test_no_added_patch_lowers_a_slides_score(seed, before, added):
    torch.manual_seed(seed)
    readout, scores = Readout(SETTINGS, level=0), 3 * torch.randn(before + added, 2)
    scores[before:, 0] += 5
    readout.slide_scaling.weights.uniform_()
    few, all_of_them = (readout.slide_logits(each, each) for each in (scores[:before], scores))
    assert all_of_them[1] >= few[1] - 1e-5


def test_a_stain_is_taken_off_only_as_far_as_negative_slides_showed_it():
    levelling, windows = StainOffset(), Windows.of(torch.arange(64) % 4)
    levelling.weight[:], levelling.clean[:] = 0.5, torch.tensor([-4.0, -3, -1])
    log_odds = torch.tensor([-2.0, 6, -9, -3]).repeat(16)
    log_odds[:4] = 50
    assert levelling(log_odds, windows).tolist() == [0.25, 0.5, -0.25, 0] * 16


def test_the_ring_mean_by_hand():
    values = torch.tensor([1.0, 2, 6])
    assert neighbour_mean(values, neighbours_on(1, 3)).tolist() == [2, 3.5, 2]
    assert neighbour_mean(values, torch.full((3, 9), -1)).tolist() == [1, 2, 6]


def test_in_a_released_model_a_sure_neighbour_lends_three_log_odds():
    evidence = torch.tensor([40.0, -40, -40, -40])
    lent = ising_support(evidence, neighbours_on(2, 2), -40.0)
    assert lent.tolist() == pytest.approx([0, 3, 3, 0.6 * 3], abs=1e-4)


def test_a_released_model_pools_its_peak_and_takes_off_a_stain():
    readout = focal.FocalReadout(FocalSettings(1, 1, 2, negative=0))
    readout.focality[:], readout.map_scale[:], readout.slide_weights[0] = 1, 1, 1
    output = readout(torch.tensor([[0.0, 4], [0, -1], [0, -1], [0, -1]]), neighbours_on(2, 2))
    peak = math.log((math.exp(12) + 3 * math.exp(-3)) / 4) / 3
    assert output.slide_logits.tolist() == pytest.approx([0, peak], abs=1e-5)
    readout.offset_weight[:], readout.clean[:] = 1, torch.tensor([-3.0, -4, -1])
    assert readout.without_offset(torch.tensor([-2.0, -2, 5])).tolist() == [-3, -3, 4]
    assert readout.without_offset(torch.tensor([6.0, 6, 6])).tolist() == [4, 4, 4]
