"""Folds, an external cohort, settings files, resuming and the report, through the commands."""

import base64
import json
import re
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from feature_files import QUICK, clam_cohort
from sklearn import metrics
from support import read_csv, ufcmil_train

from napari_ufcmil.networks.losses import soft_cross_entropy
from ufcmil_train.fitting import checkpoints, optimiser
from ufcmil_train.fitting.inputs import class_weights

HOSTILE = "=<script>$\\x$_癌"


def same(first, second, *names):
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in names)


@pytest.fixture(scope="module")
def crossed(private_cache, tmp_path_factory):
    folder, classes = tmp_path_factory.mktemp("crossed"), ("normal", HOSTILE)
    own = clam_cohort(folder / "own", 60, classes=classes, organ=["lung"] * 20 + [HOSTILE] * 40)
    _, table, _, features = clam_cohort(folder / "other", 10, 100, classes)
    external = ["--test-labels", table, "--test-features", features]
    weak = ["--epochs", 1, "--preset", "paper", "--folds", 3, "--device", "cpu", "--alpha", 0.25]
    assert ufcmil_train("run", *own, *external, *weak, "--out", folder / "run") == 0
    return folder / "run"


def test_cross_validated_figures_follow_from_the_listed_predictions(crossed):
    figures = json.loads((crossed / "metrics.json").read_text("utf-8"))
    for key, name, slides in (("cross_validation", "", 60), ("external", "-external", 10)):
        rows = read_csv(crossed / "tables" / f"predictions{name}.csv")
        truth, p = [r["label"] == "normal" for r in rows], [float(r["p_normal"]) for r in rows]
        assert len({row["slide_id"] for row in rows}) == figures[key]["slides"] == slides
        assert figures[key]["auc"] == pytest.approx(metrics.roc_auc_score(truth, p))
        assert figures[key]["brier"] == pytest.approx(metrics.brier_score_loss(truth, p))
    assert [row["Slides"] for row in read_csv(crossed / "tables" / "by-organ.csv")] == ["40", "20"]


def test_the_report_stands_alone_and_users_text_stays_text(crossed):
    page = (crossed / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    named = set(re.findall(r'data-file="([^"]+)"', page))
    assert named == {
        p.relative_to(crossed).as_posix() for p in crossed.glob("[ft]*/*.[sc][vs][gv]")
    }
    wanted = {"learning-curves", "roc", "confusion", "reliability"}
    wanted |= {"accuracy-against-share-reviewed", "promised-against-observed-coverage"}
    assert {f"figures/{name}.svg" for name in wanted} <= named
    svg = (crossed / "figures" / "roc.svg").read_bytes()
    assert base64.b64encode(svg).decode() in page
    assert HOSTILE in "".join(ElementTree.fromstring(svg).itertext())
    assert read_csv(crossed / "tables" / "by-organ.csv")[0]["Organ"] == f"'{HOSTILE}"


def test_the_written_settings_reproduce_the_run(crossed, tmp_path):
    config = ["--config", crossed / "settings.toml", "--device", "cpu"]
    assert ufcmil_train("run", *config, "--out", tmp_path) == 0
    assert same(
        crossed, tmp_path, "folds/3/model.ufcmil", "metrics.json", "report.html", "settings.toml"
    )
    assert ufcmil_train("fit", *config, "--folds", 1, "--out", tmp_path) == 0
    assert not [*tmp_path.glob("folds"), *tmp_path.glob("report.html"), *tmp_path.glob("figures/*")]


def test_settings_still_reproduce_a_run_that_was_calibrated_again(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert ufcmil_train("extract", *clam_cohort(tmp_path), "--out", first) == 0
    for step in (
        ["fit", *QUICK, "--alpha", 0.2],
        ["calibrate", "--alpha", 0.3, "--rule", "marginal"],
    ):
        assert ufcmil_train(*step, "--out", first) == 0
    assert ufcmil_train("run", "--config", first / "settings.toml", "--out", second) == 0
    assert same(first, second, "splits.csv", "model.ufcmil")


def test_paths_count_from_the_settings_file_and_flags_win(tmp_path):
    clam_cohort(tmp_path / "data")
    text = "labels = 'data/labels.csv'\nfeatures = 'data'\nnegative = 'tumour'\nsplit-column = 'x'"
    (tmp_path / "s.toml").write_text(text, "utf-8-sig")
    flags = ["--config", tmp_path / "s.toml", "--split-column", "none", "--out", tmp_path]
    assert ufcmil_train("extract", *flags) == 0
    written = tomllib.loads((tmp_path / "settings.toml").read_text("utf-8"))
    assert (written["negative"], written["split_column"]) == ("tumour", "none")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch = 3", "Is it epochs?"),
        ("epochs = 'many'", "epochs:"),
        ("epochs = 2.5", "epochs:"),
        ("epochs = 0", "epochs:"),
        ("rule = 'strict'", "rule:"),
        ("epochs = true", "epochs:"),
        ("epochs = [1, 2]", "one value"),
        ("alpha = 0,05", "not TOML"),
        ('labels = "C:\\new\\table.csv"', "single quotes"),
        ("[training]\nepochs = 3", "no setting “training”"),
        ("version = 5", "Upgrade"),
    ],
)
def test_a_fault_in_the_settings_is_named(text, cause, tmp_path, capsys):
    (tmp_path / "s.toml").write_text(text)
    assert ufcmil_train("run", "--config", tmp_path / "s.toml", "--out", tmp_path) == 2
    assert re.search(rf"s\.toml: .*{re.escape(cause)}", capsys.readouterr().err)


def test_settings_that_are_not_utf_8_are_refused(tmp_path, capsys):
    (tmp_path / "s.toml").write_text("epochs = 3", "utf-16")
    assert ufcmil_train("run", "--config", tmp_path / "s.toml", "--out", tmp_path) == 2
    assert "Save it as UTF-8" in capsys.readouterr().err


def test_an_external_cohort_may_not_share_patients(tmp_path, capsys):
    own = clam_cohort(tmp_path / "own")
    _, table, _, features = clam_cohort(tmp_path / "other", 4, 38)
    external = ["--test-labels", table, "--test-features", features]
    assert ufcmil_train("run", *own, *external, "--out", tmp_path / "run") == 2
    assert "p-038, p-039" in capsys.readouterr().err


def interrupt_every(count, monkeypatch):
    steps, take = [], optimiser.Optimiser.step

    def interrupted(self, step, *rest):
        steps.append(step)
        if len(steps) % count == 0:
            raise KeyboardInterrupt
        return take(self, step, *rest)

    monkeypatch.setattr(checkpoints, "_SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(optimiser.Optimiser, "step", interrupted)


@pytest.mark.parametrize(("preset", "steps"), [("default", 100), ("paper", 50)])
def test_training_that_is_interrupted_ends_with_the_same_model(
    tmp_path, monkeypatch, capsys, preset, steps
):
    named, chosen = [*clam_cohort(tmp_path), *QUICK], ["--preset", preset]
    assert ufcmil_train("run", *named, *chosen, "--out", tmp_path / "whole") == 0
    interrupt_every(steps, monkeypatch)
    statuses = [ufcmil_train("run", *named, *chosen, "--out", tmp_path / "cut")]
    while statuses[-1] and len(statuses) < 9:
        statuses.append(ufcmil_train("run", *named, *chosen, "--out", tmp_path / "cut"))
    assert (statuses[0], statuses[-1]) == (130, 0)
    assert "Resuming" in capsys.readouterr().err
    files = ("model.ufcmil", "curve.safetensors", "settings.toml")
    assert same(tmp_path / "whole", tmp_path / "cut", *files)
    assert not (tmp_path / "cut" / "checkpoints").exists()


def test_weighting_a_rare_class_leaves_the_best_probability_at_its_true_share():
    labels = [0] * 38 + [1] * 2
    weights = class_weights(labels, 2, 5)
    assert 38 * weights[0] / (2 * weights[1]) == pytest.approx(5)
    assert class_weights(labels, 2, 19) is None
    logits = torch.tensor(np.log([0.95, 0.05]), requires_grad=True)
    sum(soft_cross_entropy(logits, label, 0, weights) for label in labels).backward()
    assert logits.grad.abs().max() < 1e-9


def test_help_needs_no_torch():
    script = (
        "import sys; from ufcmil_train.cli import main\n"
        "try: main(['compare', '--help'])\n"
        "except SystemExit as stop: sys.exit(stop.code or 'torch' in sys.modules)"
    )
    assert b"--studies" in subprocess.check_output([sys.executable, "-c", script])
