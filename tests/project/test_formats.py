"""Stored files. Those that releases wrote are in formats/, whose README lists them."""

import json
import shutil
from dataclasses import replace
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from support import review_of, ufcmil_train

import napari_ufcmil
from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.file_format import Format
from napari_ufcmil.base.files import atomic_path
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.base.settings import Tiling, Zoom
from napari_ufcmil.features.store import BAG_FORMAT, BagKey, FeatureStore, read_bag
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.model import load_model
from napari_ufcmil.networks.ufcmil.settings import UfcMilSettings
from napari_ufcmil.reports.wording.model_facts import model_facts
from napari_ufcmil.results import ruling
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.slide.alignment.storage import load_alignment
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.uncertainty.conformal import PatchRule
from napari_ufcmil.uncertainty.slide_rules import SlideRule
from napari_ufcmil.worklist.reviewed_folder import load_reviewed_folder
from ufcmil_train.cohort.cohort import COHORT_FORMAT
from ufcmil_train.cohort.lesion_grid import read_grid
from ufcmil_train.fitting.checkpoints import (
    CHECKPOINT_FORMAT,
    CheckpointFolder,
    StageState,
    TrainingStage,
)
from ufcmil_train.fitting.curve import CURVE_FORMAT
from ufcmil_train.settings_file import read_settings
from ufcmil_train.tuning.heads import TunedHeads
from ufcmil_train.tuning.tuner import TUNED_FORMAT

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests" / "formats"
FIRST, INCLUDED_10, SECOND, V14, V15 = (FORMATS / f"v{n}" for n in (6, 11, 13, 14, 15))
LOCAL_HEAD, GUIDED_5, BASELINES = (
    FORMATS / "9f86e5d" / name for name in ("local-head", "guided", "baselines")
)
FOCAL, OBSCURED, TUNED, TAUGHT = (
    FORMATS / "8f66b44" / name for name in ("focal", "obscured", "tuned", "taught")
)
BAG = LOCAL_HEAD / "bag.safetensors"

RELEASED_VERSIONS = {
    "model": {5, 10, 12},
    "result": {6, 13},
    "cohort": {5, 8},
    "feature": {3, 6},
    "annotation": {2},
    "tuned encoder": {1},
    "learning curve": {1},
}
# These versions differ only by arrays that may be absent, so their migrations change no header.
SAME_HEADER = {("annotation", (2, 3)), ("tuned encoder", (1, 2))}

FIRST_PIPELINE = {
    "pipeline.tiling.detection": 1,
    "pipeline.tiling.reading": 1,
    "pipeline.weight_bits": 8,
    "pipeline.encoder.tuned": False,
}
# What each file's header must hold once it is migrated, by the keys of the current format.
HEADER_VALUES = {
    "v6/model.ufcmil": FIRST_PIPELINE | {"network.kind": "local-head", "network.negative": 0},
    "9f86e5d/guided/model.ufcmil": {"calibration.sizes.estimated": True, "guided.shares": []},
    "9f86e5d/baselines/models/ufc-mil.ufcmil": {"network.kind": "paper"},
    "9f86e5d/baselines/models/abmil.ufcmil": {"network.finest_decides": False},
    "9f86e5d/baselines/models/graph.ufcmil": {"network.finest_decides": True},
    "v11/model.ufcmil": {"network.kind": "focal", "pipeline.weight_bits": 7, "taught": []}
    | {"lymph_nodes": False, "h_and_e": False},
    "v13/model.ufcmil": {"network.kind": "focal", "network.members": 4, "network.hidden": 32},
    "8f66b44/taught/model.ufcmil": {"network.kind": "blank", "lymph_nodes": False},
    "v6/result.safetensors": {f"card.{key}": value for key, value in FIRST_PIPELINE.items()}
    | {"card.network.kind": "local-head", "slide.correction": ""},
    "v13/result.safetensors": {"card.network.kind": "focal"},
    "v6/cohort.safetensors": FIRST_PIPELINE | {"old_readers": True},
    "v11/cohort.safetensors": {"old_readers": False, "pipeline.tiling.reading": 2},
    "9f86e5d/local-head/bag.safetensors": FIRST_PIPELINE | {"correction": ""},
    "v5/annotations/272edcc3d475a14c0c5c79b501b0c76c.safetensors": {},
    "v10/encoder.safetensors": {"spec.tuned": True},
    "v14/alignment.safetensors": {"fixed.name": "a.svs", "fixed.mpp": 1.0, "moving.mpp": None},
}


def all_formats():
    """Every `Format` that the source declares, by kind, so that a new one cannot be overlooked."""
    formats = {}
    for folder, package in (("napari_ufcmil", "napari_ufcmil"), ("train", "ufcmil_train")):
        for path in (ROOT / folder).rglob("*.py"):
            if "= Format(" in path.read_text("utf-8"):
                parts = path.relative_to(ROOT / folder).with_suffix("").parts
                values = vars(import_module(".".join([package, *parts]))).values()
                formats |= {each.kind: each for each in values if isinstance(each, Format)}
    return formats


ALL_FORMATS = all_formats()
MIGRATIONS = [(kind, step) for kind, each in ALL_FORMATS.items() for step in each.migrations]


def stored_envelope(path):
    with safetensors.safe_open(path, "np") as file:
        return json.loads(file.metadata()["ufcmil"])


def check_header(name):
    """A file opens with its values, and a migration states each field that a model gained."""
    envelope = stored_envelope(FORMATS / name)
    kind = ALL_FORMATS[envelope["kind"]]
    header = TypeAdapter(kind.header_type).dump_python(kind.read(FORMATS / name)[0], mode="json")
    values = {key: reduce(dict.get, key.split("."), header) for key in HEADER_VALUES[name]}
    assert values == HEADER_VALUES[name]
    if kind.kind in ("model", "cohort"):  # or a later change of a default would change an old model
        for (old, _), migrate in sorted(kind.migrations.items()):
            if old >= envelope["version"]:
                migrate(envelope["content"])
        assert envelope["content"].keys() >= header.keys()


@pytest.mark.parametrize("name", HEADER_VALUES)
def test_a_released_header_keeps_its_own_settings_and_not_todays_defaults(name):
    check_header(name)


@pytest.mark.parametrize(("kind", "step"), [each for each in MIGRATIONS if each not in SAME_HEADER])
def test_emptying_a_migration_fails_the_check_of_a_released_file(kind, step, monkeypatch):
    names = [name for name in HEADER_VALUES if stored_envelope(FORMATS / name)["kind"] == kind]

    def check_all():
        for name in names:
            check_header(name)

    check_all()
    monkeypatch.setitem(ALL_FORMATS[kind].migrations, step, lambda content: None)
    with pytest.raises((AssertionError, UfcmilError)):
        check_all()


def test_the_released_included_model_is_known_to_be_of_lymph_nodes(tmp_path):
    # This example has the included encoder, and differs by having learned from slides.
    card = stored_envelope(FORMATS / "v11/model.ufcmil")["content"] | {"from_patches": True}
    replace(MODEL_FORMAT, version=10, header_type=dict).write(tmp_path / "model", card, {})
    migrated = MODEL_FORMAT.read(tmp_path / "model")[0]
    assert (migrated.lymph_nodes, migrated.h_and_e) == (True, True)


def test_every_released_version_has_an_example():
    paths = [*FORMATS.rglob("*.ufcmil"), *FORMATS.rglob("*.safetensors")]
    envelopes = [stored_envelope(path) for path in paths if path.parent.name != "encoder"]
    examples = {(each["kind"], each["version"]) for each in envelopes}
    assert examples >= {(kind, n) for kind, own in RELEASED_VERSIONS.items() for n in own}


@pytest.mark.parametrize("kind", RELEASED_VERSIONS)
def test_newer_and_never_released_versions_are_refused_clearly(kind, tmp_path):
    current, path = ALL_FORMATS[kind], tmp_path / "file"
    empty = replace(current, header_type=dict)
    for version in set(range(1, current.version)) - RELEASED_VERSIONS[kind]:
        replace(empty, version=version).write(path, {}, {})
        with pytest.raises(UfcmilError, match=f"version {version}, which this release does not"):
            current.read(path)
    replace(empty, version=current.version + 1).write(path, {}, {})
    with pytest.raises(UfcmilError, match=f"reads up to {current.version}. Upgrade"):
        current.read(path)


def test_a_format_5_model_with_a_local_head_gives_its_scores_sets_and_marks():
    expected, result = (
        json.loads((LOCAL_HEAD / "expected.json").read_text("utf-8")),
        load_result(LOCAL_HEAD),
    )
    bundle, bag = load_model(LOCAL_HEAD / "model.ufcmil"), read_bag(BAG)
    scores = bundle.score(bag)
    np.testing.assert_allclose(scores.level_logits, result.level_logits, atol=1e-4)
    np.testing.assert_allclose(scores.patch_logits[-1], result.patch_logits[-1], atol=1e-4)
    assert bundle.outlier_score(bag) == (pytest.approx(result.distance), None)
    assert result.probabilities == pytest.approx(expected["p"])
    assert (result.calibration.alpha, result.first_alpha) == (0.4, bundle.card.calibration.alpha)
    result = replace(result, card=bundle.card)
    assert (result.calibration.rule, ruling.unfamiliar(result)) == (
        "marginal",
        expected["unfamiliar"],
    )
    for rule in SlideRule:
        ruled = replace(result, card=bundle.card.at_alpha(None, rule))
        assert ruling.prediction_set(ruled).tolist() == expected["sets"][rule]
    for rule in PatchRule:
        assert np.flatnonzero(ruling.marks(result, rule)).tolist() == expected["marks"][rule]


def test_a_format_5_cohort_finds_its_annotations():
    cohort, _ = COHORT_FORMAT.read(LOCAL_HEAD / "cohort.safetensors")
    (member,) = cohort.members
    grid = replace(cohort, store=str(LOCAL_HEAD)).lesion_grid(member)
    assert (grid.lesion.sum(), grid.clean.sum(), member.exhaustive) == (4.5, 25.5, False)


def test_a_format_5_model_zooms_as_it_did_and_a_format_6_result_stays_explored():
    expected, result = (
        json.loads((GUIDED_5 / "expected.json").read_text("utf-8")),
        load_result(GUIDED_5),
    )
    bundle = load_model(GUIDED_5 / "model.ufcmil").at_zoom(Zoom.GUIDED)
    seen = bundle.encoded_part(read_bag(BAG))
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


def test_format_5_models_of_every_kind_score_imported_features_as_they_did():
    cohort, _ = COHORT_FORMAT.read(BASELINES / "cohort.safetensors")
    cohort, (member,) = replace(cohort, store=str(BASELINES)), cohort.members
    assert (member.groups, member.split) == ((("site", "A"),), "train")
    grid = replace(cohort, store=str(FORMATS / "v5")).lesion_grid(member)
    assert grid.outline.bounds == (0, 0, 64, 32)
    expected = json.loads((BASELINES / "expected.json").read_text("utf-8"))
    for name, then in expected.items():
        bundle = load_model(BASELINES / "models" / f"{name}.ufcmil")
        slide, patches = bundle.score(cohort.bag(member))
        now = [bundle.card.slide_probabilities(slide)[1], patches[1][5, 1]]
        assert now == pytest.approx(then, abs=1e-4), name
    result = load_result(BASELINES)
    assert result.probabilities[1] == pytest.approx(expected["graph"][0], abs=1e-4)
    assert result.tree[1].boxes()[-1].tolist() == [224, 96, 256, 128]


def test_format_3_features_and_a_format_6_result_keep_what_could_not_be_decoded():
    expected = json.loads((FIRST / "expected.json").read_text("utf-8"))
    cohort, _ = COHORT_FORMAT.read(FIRST / "cohort.safetensors")
    (member,), result = cohort.members, load_result(FIRST)
    bundle, bag = (
        load_model(FIRST / "model.ufcmil"),
        replace(cohort, store=str(FIRST)).bag(member),
    )
    key = BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline)
    assert bundle.card.pipeline.tiling.drop_ink
    assert bag.lost == result.lost == FeatureStore(FIRST).find(key).lost == ((0, 0, 32, 32),)
    assert list(map(len, bag.features)) == expected["patches"]
    fresh = bundle.card.slide_probabilities(bundle.score(bag).level_logits)
    assert [*fresh, *result.probabilities] == pytest.approx(expected["p"] * 2, abs=1e-5)
    assert ruling.prediction_set(result).tolist() == expected["set"]


def test_a_format_12_focal_model_and_its_result_keep_their_maps_foci_and_sizes():
    expected, result = json.loads((FOCAL / "expected.json").read_text("utf-8")), load_result(FOCAL)
    cohort = replace(COHORT_FORMAT.read(FIRST / "cohort.safetensors")[0], store=str(FIRST))
    bundle = load_model(FOCAL / "model.ufcmil")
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


def test_format_6_features_and_a_format_13_result_keep_what_is_obscured_or_was_corrected():
    cohort, result = COHORT_FORMAT.read(OBSCURED / "cohort.safetensors")[0], load_result(OBSCURED)
    (member,), bundle = cohort.members, load_model(OBSCURED / "model.ufcmil")
    bag = replace(cohort, store=str(OBSCURED)).bag(member)
    key = BagKey(member.fingerprint, member.slide_mpp, cohort.pipeline, "ycbcr")
    for tree in (bag.tree, result.tree, FeatureStore(OBSCURED).find_part(key).tree):
        assert tree[-1].obscured_patches == (1, 2, 3)
    assert (bundle.card.pipeline.tiling.detection, result.slide.correction) == (2, "ycbcr")
    np.testing.assert_allclose(bundle.score(bag).level_logits, result.level_logits, atol=1e-4)


def test_a_format_12_model_keeps_its_tuned_encoder_and_its_unfamiliar_patches():
    cohort, then = COHORT_FORMAT.read(TUNED / "cohort.safetensors")[0], load_result(TUNED)
    encoder = TUNED_FORMAT.read(FORMATS / "v10/encoder.safetensors")[0].spec
    assert (cohort.tuned_on_train, cohort.pipeline.encoder) == (True, encoder)
    assert (encoder.tuned, then.card.credit, then.unfamiliar_patches) == (True, "Generated", 20)
    with napari_ufcmil.open_slide(TUNED / "slide.png", 0.5) as slide:
        now = napari_ufcmil.Model(TUNED / "model.ufcmil", device="cpu").analyse(slide)
    for kind in ("probability", "unfamiliar"):
        grids = (each.map(kind)[0] for each in (now, napari_ufcmil.load_result(TUNED)))
        np.testing.assert_allclose(*grids, atol=2e-3)
    assert not load_model(OBSCURED / "model.ufcmil").card.pipeline.encoder.tuned
    assert load_result(OBSCURED).unfamiliar is None


def test_a_format_10_model_keeps_its_pixels_its_7_bits_and_its_zoom(tmp_path):
    cohort, _ = COHORT_FORMAT.read(INCLUDED_10 / "cohort.safetensors")
    then = load_result(FORMATS / "8f66b44/guided")
    (member,), pipeline = cohort.members, cohort.pipeline
    assert (pipeline.tiling.reading, pipeline.precision, pipeline.weight_bits) == (2, "int8", 7)
    key = BagKey(member.fingerprint, member.slide_mpp, pipeline)
    assert FeatureStore(INCLUDED_10).find(key).complete
    assert not FeatureStore(INCLUDED_10).find_part(key).complete
    with open_slide(INCLUDED_10 / "slide.svs") as slide:
        now = Analyser(
            INCLUDED_10 / "model.ufcmil", "cpu", zoom=Zoom.GUIDED, store=tmp_path
        ).analyse(slide)
    np.testing.assert_equal(now.encoded, then.encoded)
    np.testing.assert_allclose(now.patch_scores(-1), then.patch_scores(-1), atol=0.01)


def test_a_format_12_model_keeps_what_it_was_taught(tmp_path):
    then, analyser = load_result(TAUGHT), Analyser(TAUGHT / "model.ufcmil", "cpu", store=tmp_path)
    with open_slide(TAUGHT / "slide.png", 0.5) as slide:
        now = analyser.analyse(slide)
    np.testing.assert_allclose(now.patch_scores(-1), then.patch_scores(-1), atol=2e-3)
    np.testing.assert_allclose(now.probabilities, then.probabilities, atol=2e-3)
    assert [each.slides for each in then.card.taught] == [1, 1]
    assert analyser.card.learned_from("another slide", "007")


def test_a_format_12_model_keeps_its_cases_and_what_it_was_calibrated_on():
    card = load_model(SECOND / "model.ufcmil").card
    assert card.calibration == load_result(SECOND).calibration
    assert card.calibration.for_case_of(2).patients == (4, 4)
    assert dict(model_facts(card))["Calibrated on"] == (
        "16 slides of 4 “normal” and 4 “tumour” patients, scanned at 0.5 µm/px, "
        "0.023 mm² of tissue each, site “A”"
    )
    assert load_result(TUNED).calibration.cases is None


def read_heads(path):
    return TunedHeads.from_arrays(TUNED_FORMAT.read(path)[1])


def test_a_format_13_model_keeps_what_it_learned_of_unfamiliar_tissue():
    with napari_ufcmil.open_slide(V14 / "slide.png", 0.5) as slide:
        now = napari_ufcmil.Model(V14 / "model.ufcmil", device="cpu").analyse(slide)
    for kind, then in json.loads((V14 / "expected.json").read_text("utf-8")).items():
        np.testing.assert_allclose(np.nan_to_num(now.map(kind)[0]), then, atol=2e-3)
    known, earlier = (load_model(each / "model.ufcmil").outlier_detector for each in (V14, TUNED))
    np.testing.assert_array_equal(known.probes, read_heads(V14 / "encoder.safetensors").probes)
    assert earlier.probes is None
    assert [MODEL_FORMAT.read(e / "model.ufcmil")[0].h_and_e for e in (V14, TUNED)] == [True, False]
    assert read_heads(FORMATS / "v10/encoder.safetensors") == (None, None)
    assert read_grid(V14, "other").unfamiliar.sum() == 16


def test_a_format_1_alignment_keeps_its_pieces_its_bend_and_its_matches():
    alignment = load_alignment(V14 / "alignment.safetensors").alignment
    points = np.array([(500, 500), (1100, 0), (2500, 0)])
    np.testing.assert_allclose(alignment.to_moving(points), [(1540, 500), (130, 0), (2500, 0)])
    assert alignment.covers(points).tolist() == [True, True, False]


def test_a_version_1_review_is_still_found_beside_its_slide():
    review = review_of(FORMATS / "v1/reviewed" / "slide.png").unnamed_review
    assert (review.verdict, review.classes.negative, review.unsure) == ("tumour", 0, False)
    assert (review.note, review.patient, review.mpp) == ("0.3 mm – µ\nsecond line", "007", 0.5)
    assert [(each.outline.area, review.decision(each)) for each in review.decided_regions()] == [
        (32, "confirmed"),
        (4, "rejected"),
    ]
    assert review.visited == (review.decided_regions()[0].key,)
    assert review.rulers == ((0, 0, 3, 4),)


def test_taking_over_a_version_1_review_keeps_all_of_it_and_its_file(tmp_path):
    folder = shutil.copytree(FORMATS / "v1/reviewed", tmp_path / "slides")
    (old,) = folder.glob("*/*.json")
    before, file = old.read_bytes(), review_of(folder / "slide.png")
    earlier = file.unnamed_review
    file.update(lambda review: review.taking_over(earlier))
    own = review_of(folder / "slide.png")
    unmarked = {"reader": "", "saved": earlier.saved, "taken_over": False, "history": ()}
    assert replace(own.review, **unmarked) == earlier
    assert (own.unnamed_review, own.review.blind, old.read_bytes()) == (None, False, before)


def test_version_3_reviews_keep_their_case_sign_out_history_and_consensus(tmp_path):
    folder = shutil.copytree(SECOND, tmp_path / "slides")  # so that no earlier reading is reused
    (case,) = load_reviewed_folder(
        folder, None, None, None, "A reader", no_progress
    ).worklist.cases()
    assert (case.patient, case.absent, case.consensus.answers) == ("007", ("absent",), ("normal",))
    assert (case.own.signed.comment, case.own.signed.slides[0].measured) == ("One focus", "50 µm")
    assert case.own.count.largest is None  # a plain ruler is no deposit
    (review,) = case.own.reviews
    assert review.pictures == ((0, 0, 128, 128),)
    assert [e.after for e in review.history if e.what == "diagnosis"] == ["normal", "tumour"]


@pytest.mark.parametrize(
    "migration",
    [
        "napari_ufcmil.reviews.storage.log_format.review_as_event",
        "napari_ufcmil.reviews.patients.patients_with_sizes",
    ],
)
def test_emptying_a_migration_of_reviews_fails_the_check_of_a_released_case(
    migration, monkeypatch, tmp_path
):
    monkeypatch.setattr(migration, lambda content: content)
    with pytest.raises((AssertionError, AttributeError, ValueError, UfcmilError)):
        test_version_3_reviews_keep_their_case_sign_out_history_and_consensus(tmp_path)


def test_a_version_4_review_keeps_its_amended_report():
    (case,) = load_reviewed_folder(V15, None, None, None, "A reader", no_progress).worklist.cases()
    first, amended = case.own.sign_outs
    assert (case.patient, case.absent, case.own.sign_out_state) == ("007", ("absent",), "amended")
    assert (first.findings.diagnosis, amended.findings.diagnosis) == ("", "tumour")
    assert (amended.slides[0].measured, amended.slides[0].block) == ("50 µm", "A1")
    assert amended.opinion.said == "The model gave no verdict."
    assert amended.findings.count == case.own.count
    assert amended.findings.counts == (
        *("1 of 1 lymph node positive", "largest deposit 0.22 mm (micrometastasis)"),
        *("extranodal extension present", "1 slide missing"),
    )


def test_the_first_releases_curve_and_settings_open(tmp_path, capsys):
    folder = FORMATS / "v5"
    assert len(CURVE_FORMAT.read(folder / "curve.safetensors")[0].epochs) == 3
    assert ufcmil_train("run", "--config", folder / "settings.toml", "--out", tmp_path) == 2
    assert f"{folder / 'labels.csv'}: cannot be read" in capsys.readouterr().err
    assert read_settings(folder / "settings.toml")["learning_rate"] == 0.003


def test_version_4_settings_can_ask_for_a_first_look():
    assert read_settings(V14 / "settings.toml")["first_look"] is True


def test_a_new_model_gets_the_defaults_that_the_settings_state(model_file):
    card, _ = MODEL_FORMAT.read(model_file)
    assert card.pipeline.tiling == Tiling(patch_px=32)
    assert card.network == UfcMilSettings(card.network.feature_dim, 3, 2, negative=0)


def test_a_model_that_this_release_lacks_is_refused_by_name(tmp_path):
    card, weights = MODEL_FORMAT.read(BASELINES / "models/graph.ufcmil")
    other = replace(card, network=replace(card.network, architecture="..os"))
    MODEL_FORMAT.write(tmp_path / "m.ufcmil", other, weights)
    with pytest.raises(UfcmilError, match=r"m.ufcmil: this release has no model “..os”. Upgrade"):
        load_model(tmp_path / "m.ufcmil")


def test_a_newer_checkpoint_is_refused_and_not_overwritten(tmp_path):
    journal = CheckpointFolder(tmp_path)
    replace(CHECKPOINT_FORMAT, version=99).write(journal.path("main", ()), StageState(), {})
    with pytest.raises(UfcmilError, match="format version 99"):
        TrainingStage(journal, "main", (), None, np.random.default_rng(0))


def test_a_newer_version_is_refused_and_not_overwritten(tmp_path):
    key, arrays = BAG_FORMAT.read(BAG)
    store = FeatureStore(tmp_path)
    replace(BAG_FORMAT, version=99).write(store.path(key), key, arrays)
    with pytest.raises(UfcmilError, match=r"format version 99.*Upgrade"):
        store.find(key)


def test_another_kind_of_file_is_named_as_such():
    with pytest.raises(UfcmilError, match="it is a result file"):
        load_model(LOCAL_HEAD / "result.safetensors")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.floats(0, 0.999), st.integers(0, 255))
def test_any_damage_to_a_model_is_a_clear_error_or_harmless(tmp_path_factory, place, flip):
    data = bytearray((LOCAL_HEAD / "model.ufcmil").read_bytes())
    at = int(place * len(data))
    if flip:
        data[at] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.ufcmil"
    path.write_bytes(data if flip else data[:at])
    message, loaded = None, None
    try:
        loaded = load_model(path)
    except UfcmilError as error:
        message = str(error)
    if loaded:
        original = load_model(LOCAL_HEAD / "model.ufcmil")
        assert loaded.card == original.card
        torch.testing.assert_close(loaded.network.state_dict(), original.network.state_dict())
    else:
        assert message.startswith(str(path))


def test_weights_that_do_not_fit_or_are_not_finite_are_refused(tmp_path):
    card, weights = MODEL_FORMAT.read(LOCAL_HEAD / "model.ufcmil")
    huge = replace(card, network=replace(card.network, width=2**20))
    broken = weights | {"feature_std": weights["feature_std"] * np.nan}
    for content, cause in (((huge, weights), "do not fit"), ((card, broken), "finite")):
        MODEL_FORMAT.write(tmp_path / "m.ufcmil", *content)
        with pytest.raises(UfcmilError, match=cause):
            load_model(tmp_path / "m.ufcmil")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "kept.txt"
    target.write_text("old")

    def write_until_the_disk_is_full():
        with atomic_path(target) as partial:
            partial.write_text("ne")
            raise OSError(28, "No space left on device")

    with pytest.raises(UfcmilError, match=r"kept\.txt: cannot be written \(No space"):
        write_until_the_disk_is_full()
    assert (list(tmp_path.iterdir()), target.read_text("utf-8")) == ([target], "old")


def test_stored_files_can_be_shared_like_any_other(tmp_path):
    BAG_FORMAT.write(tmp_path / "bag", *BAG_FORMAT.read(BAG))
    (tmp_path / "plain").touch()
    assert (tmp_path / "bag").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_disk_that_takes_no_more_is_a_clear_error(tmp_path):
    resource, content = pytest.importorskip("resource"), BAG_FORMAT.read(BAG)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UfcmilError, match=r"bag: cannot be written \(File too large"):
            BAG_FORMAT.write(tmp_path / "bag", *content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_the_current_example_of_a_result_keeps_its_reason_against_a_negative_verdict():
    result = load_result(V15 / "slide")
    assert (result.prediction, ruling.verdict_name(result)) == (0, "needs review")
