"""What 9f86e5d released, and wrote into formats/released, holds in every later release."""

import json
import shutil
from pathlib import Path

import pytest
import surface
from support import read_csv, ufcmil, ufcmil_train

import napari_ufcmil
from napari_ufcmil.model.card import MODEL_FORMAT

RELEASED = Path(__file__).parents[1] / "formats" / "released"
SURFACE = json.loads((RELEASED / "surface.json").read_text("utf-8"))
WEIGHTS = RELEASED / "encoder" / "model.safetensors"
# A new model is trained with today's best pooling, unless the released one is asked for.
CHANGED_DEFAULTS = {"ufcmil-train run --pooling": "focal", "ufcmil-train fit --pooling": "focal"}


def test_every_option_takes_what_it_took_and_no_new_one_is_required():
    now, then = surface.options(), SURFACE["options"]
    for name, option in then.items():
        assert set(now[name]["takes"]) >= set(option["takes"]), name
        assert now[name]["default"] == CHANGED_DEFAULTS.get(name, option["default"]), name
    commands = {name.rpartition(" ")[0] for name in then}
    for name, option in now.items():
        if option["required"] and name.rpartition(" ")[0] in commands:
            assert then[name]["required"], name


def test_every_python_name_takes_the_arguments_that_it_took():
    now = surface.python_names()
    for name, arguments in SURFACE["python"].items():
        assert now[name][: len(arguments)] == arguments, name
        assert all("=" in added for added in now[name][len(arguments) :]), name


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    return folder, surface.columns(folder)


@pytest.mark.parametrize(("output", "then"), SURFACE["columns"].items())
def test_every_column_keeps_its_place_and_every_key_stays(written, output, then):
    now = written[1][output]
    assert now[: len(then)] == then if output.endswith(".csv") else set(now) >= set(then)


def as_numbers(row):
    numeric = ("p_normal", "p_tumour", "confidence", "entropy")
    return {name: float(cell) if name in numeric else cell for name, cell in row.items()}


@pytest.mark.parametrize("zoom", ["full", "guided"])
def test_a_stored_model_gives_a_slide_the_answers_that_it_gave(tmp_path, zoom):
    model = ["--model", RELEASED / "model.ufcmil", "--encoder-weights", WEIGHTS, "--zoom", zoom]
    how = ["--mpp", 0.5, "--device", "cpu", "--store", tmp_path / "store", "--out", tmp_path]
    assert ufcmil("predict", RELEASED / "slide.png", *model, *how) == 0
    for table in ("predictions.csv", "slide/patches.csv"):
        rows = read_csv(tmp_path / table), read_csv(RELEASED / zoom / table)
        for now, then in zip(*rows, strict=True):
            kept = dict(list(now.items())[: len(then)])
            if then.get("flagged") == "True":  # corrected: a flagged patch is never ruled out
                then |= {"cannot_rule_out": "True", "prediction_set": "tumour"}
            assert list(kept) == list(then)
            assert as_numbers(kept) == pytest.approx(as_numbers(then), abs=2e-3)
    now, then = (
        json.loads((folder / "slide" / "regions.geojson").read_text())["features"]
        for folder in (tmp_path, RELEASED / zoom)
    )
    assert [each["geometry"] for each in now] == [each["geometry"] for each in then]
    assert now[0]["properties"]["measurements"] == pytest.approx(
        then[0]["properties"]["measurements"], abs=2e-3
    )


def test_a_program_gets_those_answers_too():
    model = napari_ufcmil.Model(RELEASED / "model.ufcmil", device="cpu", encoder_weights=WEIGHTS)
    with napari_ufcmil.open_slide(RELEASED / "slide.png", 0.5) as slide:
        result = model.analyse(slide)
    (then,) = read_csv(RELEASED / "full" / "predictions.csv")
    assert result.verdict == then["verdict"]
    assert result.probabilities["tumour"] == pytest.approx(float(then["p_tumour"]), abs=2e-3)


def test_a_fit_that_the_release_began_is_made_anew_from_its_features(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "interrupted", tmp_path / "run"))
    assert ufcmil_train("fit", "--epochs", 1, "--device", "cpu", "--out", ".") == 0
    now, then = (MODEL_FORMAT.read(Path(f"{n}.ufcmil"))[0] for n in ("model", "uninterrupted"))
    assert (now.network.kind, now.fitted_on) == ("ufc-mil", then.fitted_on)
