"""Stored files. Those in formats/ were written by earlier releases and must open for good."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, review_of, ufcmil_train

import napari_ufcmil
from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import atomic_path
from napari_ufcmil.base.progress import silent
from napari_ufcmil.base.settings import Tiling, Zoom
from napari_ufcmil.features.encoders.int8 import GRAPH_FORMAT
from napari_ufcmil.features.store import BAG_FORMAT, PART_FORMAT, BagKey, FeatureStore, read_bag
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.model import load_bundle
from napari_ufcmil.networks.settings import UfcMilSettings
from napari_ufcmil.reports.wording.model_facts import model_facts
from napari_ufcmil.reports.wording.promises import all_promises
from napari_ufcmil.results import ruling
from napari_ufcmil.results.storage import RESULT_FORMAT, load_result
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.uncertainty.conformal import PatchRule
from napari_ufcmil.uncertainty.slide_rules import SlideRule
from napari_ufcmil.worklist.gathering import gathered
from ufcmil_train.cohort.annotations.grid import GRID_FORMAT, read_grid
from ufcmil_train.cohort.cohort import COHORT_FORMAT
from ufcmil_train.compare.trials import TRIAL_FORMAT
from ufcmil_train.fitting.checkpoints import CHECKPOINT_FORMAT, Journal, Stage, Standing
from ufcmil_train.fitting.curve import CURVE_FORMAT
from ufcmil_train.settings_file import read_settings
from ufcmil_train.tuning.tuner import TUNED_FORMAT, read_heads

V1 = Path(__file__).parents[1] / "formats" / "v1"
V2, V3, V4, V5, V6, V7, V8, V9, V10, V11, V12, V13 = (V1.with_name(f"v{n}") for n in range(2, 14))
V14, V15 = V1.with_name("v14"), V1.with_name("v15")
EXPECTED = json.loads((V1 / "expected.json").read_text())


def test_a_version_1_model_scores_version_1_features_as_it_did():
    bundle = load_bundle(V1 / "model.ufcmil", CPU)
    scores = bundle.score(read_bag(V1 / "bag.safetensors"))
    assert bundle.card.slide_probabilities(scores.level_logits) == pytest.approx(
        EXPECTED["p"], abs=1e-5
    )
    for now, then in zip(scores.patch_logits, load_result(V1).patch_logits, strict=True):
        np.testing.assert_allclose(now, then, atol=1e-4)


def test_a_version_1_result_has_the_verdict_and_flags_it_had():
    result = load_result(V1)
    assert result.probabilities == pytest.approx(EXPECTED["p"])
    assert ruling.prediction_set(result).tolist() == EXPECTED["set"]
    assert np.flatnonzero(ruling.flagged(result)).tolist() == EXPECTED["flagged"]


def test_a_version_1_cohort_still_finds_its_features():
    cohort, _ = COHORT_FORMAT.read(V1 / "cohort.safetensors")
    key, _ = BAG_FORMAT.read(V1 / "bag.safetensors")
    assert (cohort.members[0].fingerprint, cohort.pipeline) == (key.fingerprint, key.pipeline)
    assert FeatureStore(Path("store")).path(key).as_posix() == EXPECTED["store_path"]


def test_a_version_1_model_says_which_rules_it_predates():
    result = load_result(V1)
    assert (ruling.unfamiliar(result), ruling.marks(result, PatchRule.CANNOT_RULE_OUT).all()) == (
        None,
        True,
    )
    _, flagged, *newer, familiarity = all_promises(result.calibration, result.card.classes)
    assert "show any flag" in flagged
    assert ["predates this rule" in promise for promise in newer] == [True] * 3
    assert "not checked" in familiarity


def test_a_version_2_model_and_result_give_what_they_gave():
    expected, result = json.loads((V2 / "expected.json").read_text()), load_result(V2)
    bundle, bag = load_bundle(V2 / "model.ufcmil", CPU), read_bag(V1 / "bag.safetensors")
    scores = bundle.score(bag)
    np.testing.assert_allclose(scores.level_logits, result.level_logits, atol=1e-4)
    np.testing.assert_allclose(scores.patch_logits[-1], result.patch_logits[-1], atol=1e-4)
    assert bundle.strangeness(bag) == (pytest.approx(result.distance), None)
    assert result.probabilities == pytest.approx(expected["p"])
    assert (result.calibration.rule, ruling.unfamiliar(result)) == (
        "marginal",
        expected["unfamiliar"],
    )
    for rule in SlideRule:
        ruled = replace(result, card=bundle.card.at_alpha(None, rule))
        assert ruling.prediction_set(ruled).tolist() == expected["sets"][rule]
    for rule in PatchRule:
        assert np.flatnonzero(ruling.marks(result, rule)).tolist() == expected["marks"][rule]


def test_a_version_2_cohort_still_finds_its_annotations():
    cohort, _ = COHORT_FORMAT.read(V2 / "cohort.safetensors")
    (member,) = cohort.members
    grid = replace(cohort, store=str(V2)).lesion_grid(member)
    assert (grid.lesion.sum(), grid.clean.sum(), member.exhaustive) == (4.5, 25.5, False)


def test_a_version_3_result_keeps_its_changed_alpha():
    result, before = load_result(V3), load_result(V2)
    assert (result.calibration.alpha, result.first_alpha) == (0.4, before.calibration.alpha)
    assert before.first_alpha is None
    assert result.probabilities == pytest.approx(before.probabilities)


def test_a_version_3_model_zooms_as_it_did_and_a_version_4_result_stays_explored():
    expected, result = json.loads((V4 / "expected.json").read_text()), load_result(V4)
    bundle = load_bundle(V4 / "model.ufcmil", CPU).at_zoom(Zoom.GUIDED)
    seen = bundle.seen(read_bag(V1 / "bag.safetensors"))
    assert [np.flatnonzero(mask).tolist() for mask in seen.encoded] == expected["zoomed"]
    fresh = bundle.card.slide_probabilities(bundle.score(seen).level_logits)
    for card, probabilities in ((bundle.card, fresh), (result.card, result.probabilities)):
        assert (card.zoom, card.pipeline.precision) == ("guided", "int8")
        assert card.calibration.alpha == 0.3
        assert probabilities == pytest.approx(expected["p"], abs=1e-5)
    assert result.calibration.prediction_sets(result.probabilities).tolist() == expected["set"]
    assert ruling.verdict(result) is None
    assert np.flatnonzero(ruling.flagged(result)).tolist() == expected["flagged"]
    assert result.exploration.patches == expected["explored"]
    assert result.patches_encoded == sum(map(len, expected["zoomed"])) + expected["explored"]


def test_a_version_3_cohort_still_finds_its_partial_features(tmp_path):
    expected = json.loads((V4 / "expected.json").read_text())
    (tmp_path / expected["part_path"]).parent.mkdir()
    shutil.copy(V4 / "part.safetensors", tmp_path / expected["part_path"])
    cohort, _ = COHORT_FORMAT.read(V4 / "cohort.safetensors")
    member = cohort.members[0]
    part = FeatureStore(tmp_path).find_part(
        BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline)
    )
    whole = read_bag(V1 / "bag.safetensors").features
    for rows, all_rows, zoomed in zip(
        part.pruned().features, whole, expected["zoomed"], strict=True
    ):
        np.testing.assert_array_equal(rows, all_rows[zoomed])


def test_version_4_models_of_every_kind_score_imported_features_as_they_did():
    cohort, _ = COHORT_FORMAT.read(V5 / "cohort.safetensors")
    cohort, (member,) = replace(cohort, store=str(V5)), cohort.members
    assert (member.groups, member.split) == ((("site", "A"),), "train")
    assert cohort.lesion_grid(member).outline.bounds == (0, 0, 64, 32)
    expected = json.loads((V5 / "expected.json").read_text())
    for name, then in expected.items():
        bundle = load_bundle(V5 / "models" / f"{name}.ufcmil", CPU)
        slide, patches = bundle.score(cohort.bag(member))
        now = [bundle.card.slide_probabilities(slide)[1], patches[1][5, 1]]
        assert now == pytest.approx(then, abs=1e-4), name
    result = load_result(V5)
    assert result.probabilities[1] == pytest.approx(expected["graph"][0], abs=1e-4)
    assert result.tree[1].boxes()[-1].tolist() == [224, 96, 256, 128]


def test_version_3_features_and_a_version_6_result_keep_what_could_not_be_decoded():
    expected = json.loads((V6 / "expected.json").read_text())
    cohort, _ = COHORT_FORMAT.read(V6 / "cohort.safetensors")
    (member,), result = cohort.members, load_result(V6)
    bundle, bag = load_bundle(V6 / "model.ufcmil", CPU), replace(cohort, store=str(V6)).bag(member)
    key = BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline)
    assert bundle.card.pipeline.tiling.drop_ink
    assert bag.lost == result.lost == FeatureStore(V6).find_part(key).lost == ((0, 0, 32, 32),)
    assert list(map(len, bag.features)) == expected["patches"]
    fresh = bundle.card.slide_probabilities(bundle.score(bag).level_logits)
    assert [*fresh, *result.probabilities] == pytest.approx(expected["p"] * 2, abs=1e-5)
    assert ruling.prediction_set(result).tolist() == expected["set"]


def test_a_version_6_model_and_a_version_7_result_keep_their_maps_foci_and_sizes():
    expected, result = json.loads((V7 / "expected.json").read_text()), load_result(V7)
    cohort = replace(COHORT_FORMAT.read(V6 / "cohort.safetensors")[0], store=str(V6))
    bundle = load_bundle(V7 / "model.ufcmil", CPU)
    scores = bundle.score(cohort.bag(cohort.members[0]))
    for now, then in zip(scores.patch_logits, result.patch_logits, strict=True):
        np.testing.assert_allclose(now, then, atol=1e-4)
    fresh = bundle.card.slide_probabilities(scores.level_logits)
    assert [*fresh, *result.probabilities] == pytest.approx(expected["p"] * 2, abs=1e-5)
    for rule in PatchRule:
        assert np.flatnonzero(ruling.marks(result, rule)).tolist() == expected["marks"][rule]
    for calibration in (bundle.card.calibration, result.calibration):
        assert (calibration.counts_foci, calibration.sizes.most) == (True, 29)
        assert calibration.patch_threshold(PatchRule.CANNOT_RULE_OUT) == expected["cannot_rule_out"]


def test_a_version_7_model_and_a_version_8_result_say_which_level_decides():
    result, bundle = load_result(V8), load_bundle(V8 / "model.ufcmil", CPU)
    assert bundle.card == load_bundle(V5 / "models" / "graph.ufcmil", CPU).card
    assert bundle.card.network.level_votes(2) == result.card.network.level_votes(2) == (0, 1)
    assert result.probabilities == pytest.approx(load_result(V5).probabilities)


def test_version_4_features_and_a_version_9_result_keep_what_is_obscured_or_was_corrected():
    cohort, result = COHORT_FORMAT.read(V9 / "cohort.safetensors")[0], load_result(V9)
    (member,), bundle = cohort.members, load_bundle(V9 / "model.ufcmil", CPU)
    bag = replace(cohort, store=str(V9)).bag(member)
    key = BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline, "ycbcr")
    for tree in (bag.tree, result.tree, FeatureStore(V9).find_part(key).tree):
        assert tree[-1].obscured_patches == (1, 2, 3)
    assert (bundle.card.pipeline.tiling.detection, result.slide.correction) == (2, "ycbcr")
    np.testing.assert_allclose(bundle.score(bag).level_logits, result.level_logits, atol=1e-4)
    earlier, _ = COHORT_FORMAT.read(V6 / "cohort.safetensors")
    assert (cohort.old_readers, earlier.old_readers) == (False, True)
    assert earlier.pipeline.tiling.detection == load_result(V8).card.pipeline.tiling.detection == 1


def test_a_version_9_model_keeps_its_tuned_encoder_and_its_unfamiliar_patches():
    cohort, then = COHORT_FORMAT.read(V10 / "cohort.safetensors")[0], load_result(V10)
    (member,), encoder = cohort.members, TUNED_FORMAT.read(V10 / "encoder.safetensors")[0].spec
    assert (cohort.tuned_on_train, cohort.pipeline.encoder) == (True, encoder)
    assert (encoder.tuned, then.card.credit, then.unfamiliar_patches) == (True, "Generated", 20)
    key = BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline)
    assert FeatureStore(V10).find(key).complete
    assert not FeatureStore(V10).find_part(key).complete
    with napari_ufcmil.open_slide(V10 / "slide.png", 0.5) as slide:
        now = napari_ufcmil.Model(V10 / "model.ufcmil", device="cpu").analyse(slide)
    for kind in ("probability", "unfamiliar"):
        grids = (each.map(kind)[0] for each in (now, napari_ufcmil.load_result(V10)))
        np.testing.assert_allclose(*grids, atol=2e-3)
    assert not load_bundle(V9 / "model.ufcmil", CPU).card.pipeline.encoder.tuned
    assert load_result(V9).unfamiliar is None


def test_a_version_10_model_keeps_its_pixels_its_7_bits_and_its_zoom(tmp_path):
    cohort, then = COHORT_FORMAT.read(V11 / "cohort.safetensors")[0], load_result(V11)
    (member,), pipeline = cohort.members, cohort.pipeline
    assert (pipeline.tiling.reading, pipeline.precision, pipeline.weight_bits) == (2, "int8", 7)
    key = BagKey(member.fingerprint, member.slide_mpp, pipeline)
    assert FeatureStore(V11).find(key).complete
    assert not FeatureStore(V11).find_part(key).complete
    with open_slide(V11 / "slide.svs") as slide:
        now = Analyser(V11 / "model.ufcmil", "cpu", zoom=Zoom.GUIDED, store=tmp_path).analyse(slide)
    np.testing.assert_equal(now.encoded, then.encoded)
    np.testing.assert_allclose(now.patch_scores(-1), then.patch_scores(-1), atol=0.01)
    earlier = load_result(V10).card.pipeline
    assert (earlier.tiling.reading, earlier.weight_bits) == (1, 8)


def test_a_version_11_model_keeps_what_it_was_taught(tmp_path):
    then, analyser = load_result(V12), Analyser(V12 / "model.ufcmil", "cpu", store=tmp_path)
    with open_slide(V12 / "slide.png", 0.5) as slide:
        now = analyser.analyse(slide)
    np.testing.assert_allclose(now.patch_scores(-1), then.patch_scores(-1), atol=2e-3)
    np.testing.assert_allclose(now.probabilities, then.probabilities, atol=2e-3)
    assert [each.slides for each in then.card.taught] == [1, 1]
    assert analyser.card.learned_from("another slide", "007")
    assert load_result(V11).card.taught == ()


def test_a_version_2_review_keeps_its_reader_its_outlines_and_its_blind_answer():
    review = review_of(V12 / "slide.png", "A reader").review
    assert [(each.kind, each.name, each.shape.area) for each in review.strokes] == [
        ("lesion", "Tumor", 1023),
        ("not lesion", "", 1024),
    ]
    assert (review.verdict, review.blind_answer, review.blind) == ("lesion", "normal", False)
    assert (review.reader, review.exhaustive) == ("A reader", True)


def test_a_version_12_model_keeps_its_cases_and_what_it_was_calibrated_on():
    card = load_bundle(V13 / "model.ufcmil", CPU).card
    assert card.calibration == load_result(V13).calibration
    assert card.calibration.for_case_of(2).patients == (4, 4)
    assert dict(model_facts(card))["Calibrated on"] == (
        "16 slides of 4 “normal” and 4 “tumour” patients, scanned at 0.5 µm/px, "
        "0.023 mm² of tissue each, site “A”"
    )
    assert load_result(V10).calibration.cases is None


def test_version_3_reviews_keep_their_case_sign_out_history_and_consensus():
    (case,) = gathered(V13, None, None, None, "A reader", silent).worklist.cases()
    assert (case.patient, case.absent, case.consensus.answers) == ("007", ("absent",), ("normal",))
    assert (case.own.signed.comment, case.own.largest_focus_um) == ("One focus", 50)
    (review,) = case.own.reviews
    assert review.pictures == ((0, 0, 128, 128),)
    assert [e.after for e in review.history if e.what == "diagnosis"] == ["normal", "tumour"]


def test_a_version_13_model_keeps_what_it_learned_of_unfamiliar_tissue():
    with napari_ufcmil.open_slide(V14 / "slide.png", 0.5) as slide:
        now = napari_ufcmil.Model(V14 / "model.ufcmil", device="cpu").analyse(slide)
    for kind, then in json.loads((V14 / "expected.json").read_text()).items():
        np.testing.assert_allclose(np.nan_to_num(now.map(kind)[0]), then, atol=2e-3)
    known, earlier = (load_bundle(each / "model.ufcmil", CPU).known for each in (V14, V10))
    np.testing.assert_array_equal(known.probes, read_heads(V14 / "encoder.safetensors").probes)
    assert (known.needs_eosin, earlier.needs_eosin, earlier.probes) == (True, False, None)
    assert read_heads(V10 / "encoder.safetensors") == (None, None, None)
    assert read_grid(V14, "other").unfamiliar.sum() == 16


def test_a_version_4_review_keeps_its_amended_report_and_a_version_14_result_its_reasons():
    (case,) = gathered(V15, None, None, None, "A reader", silent).worklist.cases()
    first, amended = case.own.sign_outs
    assert (case.patient, case.absent, case.own.standing) == ("007", ("absent",), "amended")
    assert (first.findings.diagnosis, amended.findings.diagnosis) == ("", "tumour")
    assert (amended.slides[0].measured, amended.opinion.headline) == ("50 µm", "Needs review")
    assert load_result(V15 / "slide").reasons == ("unread images",)


def test_taking_over_a_version_1_review_keeps_all_of_it_and_its_file(tmp_path):
    folder = shutil.copytree(V1 / "reviewed", tmp_path / "slides")
    (old,) = folder.glob("*/*.json")
    before, file = old.read_bytes(), review_of(folder / "slide.png")
    earlier = file.nameless
    file.update(lambda review: review.taking_over(earlier))
    own = review_of(folder / "slide.png")
    unmarked = {"reader": "", "saved": earlier.saved, "taken_over": False, "history": ()}
    assert replace(own.review, **unmarked) == earlier
    assert (own.nameless, own.review.blind, old.read_bytes()) == (None, False, before)


@pytest.mark.parametrize(
    "kind",
    [
        MODEL_FORMAT,
        RESULT_FORMAT,
        COHORT_FORMAT,
        BAG_FORMAT,
        PART_FORMAT,
        GRID_FORMAT,
        TRIAL_FORMAT,
        CURVE_FORMAT,
        CHECKPOINT_FORMAT,
        GRAPH_FORMAT,
        TUNED_FORMAT,
    ],
    ids=lambda kind: kind.kind,
)
def test_each_version_has_its_migration(kind):
    assert list(kind.migrations) == list(range(2, kind.version + 1))


def test_old_files_keep_their_own_settings_and_not_todays_defaults():
    card, _ = MODEL_FORMAT.read(V1 / "model.ufcmil")
    network, tiling = card.network, card.pipeline.tiling
    assert (network.pooling, network.activation, network.smoothing) == ("conjunctive", "elu", 0)
    assert (network.local_vote, network.rescaled_maps) == ("all", False)
    assert (tiling.faint_stain, tiling.drop_ink) == (None, False)
    assert load_result(V1).card.network == network


def test_a_new_model_gets_the_defaults_that_the_settings_state(model_file):
    card, _ = MODEL_FORMAT.read(model_file)
    assert card.pipeline.tiling == Tiling(patch_px=32)
    assert card.network == UfcMilSettings(card.network.feature_dim, 3, 2, negative=0)


def test_a_model_that_this_release_lacks_is_refused_by_name(tmp_path):
    card, weights = MODEL_FORMAT.read(V8 / "model.ufcmil")
    other = replace(card, network=replace(card.network, architecture="..os"))
    MODEL_FORMAT.write(tmp_path / "m.ufcmil", other, weights)
    with pytest.raises(UfcmilError, match=r"m.ufcmil: this release has no model “..os”. Upgrade"):
        load_bundle(tmp_path / "m.ufcmil", CPU)


def test_a_newer_checkpoint_is_refused_and_not_overwritten(tmp_path):
    journal = Journal(tmp_path)
    replace(CHECKPOINT_FORMAT, version=99).write(journal.path("main", ()), Standing(), {})
    with pytest.raises(UfcmilError, match="format version 99"):
        Stage(journal, "main", (), None, np.random.default_rng(0))


@pytest.mark.parametrize("folder", [V5, V7])
def test_curves_trials_and_settings_still_open(folder, tmp_path, capsys):
    assert len(CURVE_FORMAT.read(V5 / "curve.safetensors")[0].epochs) == 3
    assert TRIAL_FORMAT.read(folder / "trial.safetensors")[0].temperature == 1.5
    assert ufcmil_train("run", "--config", folder / "settings.toml", "--out", tmp_path) == 2
    assert f"{folder / 'labels.csv'}: cannot be read" in capsys.readouterr().err


def test_version_4_settings_can_ask_for_a_first_look():
    assert read_settings(V14 / "settings.toml")["first_look"] is True


def test_a_version_1_review_is_still_found_beside_its_slide():
    review = review_of(V1 / "reviewed" / "slide.png").nameless
    assert (review.verdict, review.classes.negative, review.unsure) == ("tumour", 0, False)
    assert (review.note, review.patient, review.mpp) == ("0.3 mm – µ\nsecond line", "007", 0.5)
    assert [(each.outline.area, review.decision(each)) for each in review.decided_regions()] == [
        (32, "confirmed"),
        (4, "rejected"),
    ]
    assert review.visited == (review.decided_regions()[0].key,)
    assert review.rulers == ((0, 0, 3, 4),)


def test_a_newer_version_is_refused_and_not_overwritten(tmp_path):
    key, arrays = BAG_FORMAT.read(V1 / "bag.safetensors")
    store = FeatureStore(tmp_path)
    replace(BAG_FORMAT, version=99).write(store.path(key), key, arrays)
    with pytest.raises(UfcmilError, match=r"format version 99.*Upgrade"):
        store.find(key)


def test_another_kind_of_file_is_named_as_such():
    with pytest.raises(UfcmilError, match="it is a result file"):
        load_bundle(V1 / "result.safetensors", CPU)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.floats(0, 0.999), st.integers(0, 255))
def test_any_damage_to_a_model_is_a_clear_error_or_harmless(tmp_path_factory, place, flip):
    data = bytearray((V1 / "model.ufcmil").read_bytes())
    at = int(place * len(data))
    if flip:
        data[at] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.ufcmil"
    path.write_bytes(data if flip else data[:at])
    message, loaded = None, None
    try:
        loaded = load_bundle(path, CPU)
    except UfcmilError as error:
        message = str(error)
    if loaded:
        original = load_bundle(V1 / "model.ufcmil", CPU)
        assert loaded.card == original.card
        torch.testing.assert_close(loaded.network.state_dict(), original.network.state_dict())
    else:
        assert message.startswith(str(path))


def test_weights_that_do_not_fit_or_are_not_finite_are_refused(tmp_path):
    card, weights = MODEL_FORMAT.read(V1 / "model.ufcmil")
    huge = replace(card, network=replace(card.network, width=2**20))
    broken = weights | {"feature_std": weights["feature_std"] * np.nan}
    for content, cause in (((huge, weights), "do not fit"), ((card, broken), "finite")):
        MODEL_FORMAT.write(tmp_path / "m.ufcmil", *content)
        with pytest.raises(UfcmilError, match=cause):
            load_bundle(tmp_path / "m.ufcmil", CPU)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "kept.txt"
    target.write_text("old")

    def write_until_the_disk_is_full():
        with atomic_path(target) as partial:
            partial.write_text("ne")
            raise OSError(28, "No space left on device")

    with pytest.raises(UfcmilError, match=r"kept\.txt: cannot be written \(No space"):
        write_until_the_disk_is_full()
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "old")


def test_stored_files_can_be_shared_like_any_other(tmp_path):
    BAG_FORMAT.write(tmp_path / "bag", *BAG_FORMAT.read(V1 / "bag.safetensors"))
    (tmp_path / "plain").touch()
    assert (tmp_path / "bag").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_disk_that_takes_no_more_is_a_clear_error(tmp_path):
    resource, content = pytest.importorskip("resource"), BAG_FORMAT.read(V1 / "bag.safetensors")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UfcmilError, match=r"bag: cannot be written \(File too large"):
            BAG_FORMAT.write(tmp_path / "bag", *content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
