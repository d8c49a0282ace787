"""The contributor's page, followed to the letter in a copy of the source."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
from support import read_csv, slide_pixels

ROOT = Path(__file__).parents[2]
# A file's name, and then its whole text or a change to it.
EXAMPLE = re.compile(r"`(napari_ufcmil/[\w/]+\.py)`:\n\n```(python|diff)\n(.*?)^```", re.S | re.M)
COMMANDS = """
import sys, napari_ufcmil.cli, ufcmil_train.cli
for cli, line in ((ufcmil_train.cli, sys.argv[1]), (napari_ufcmil.cli, sys.argv[2])):
    try:
        cli.main(line.split())
    except SystemExit as stop:
        assert stop.code == 0
"""


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line[0] != "+")
        assert text.count(before) == 1, hunk
        text = text.replace(before, "".join(line[1:] for line in lines if line[0] != "-"))
    return text


def test_a_format_an_encoder_a_network_and_a_rule_are_added_as_the_page_says(tmp_path):
    shutil.copytree(ROOT / "napari_ufcmil", tmp_path / "napari_ufcmil")
    examples = EXAMPLE.findall((ROOT / "docs" / "contributing.md").read_text("utf-8"))
    assert len(examples) == 6
    for name, kind, code in examples:
        path = tmp_path / name
        path.write_text(
            code if kind == "python" else patched(path.read_text("utf-8"), code), "utf-8"
        )

    (tmp_path / "slides").mkdir()
    labels = ["normal", "tumour"] * 4
    for n, label in enumerate(labels):
        np.save(tmp_path / "slides" / f"{n}.npy", slide_pixels(label, n)[64:128, 64:256])
    rows = (f"{n},{n},{label}" for n, label in enumerate(labels))
    (tmp_path / "labels.csv").write_text("\n".join(["slide_id,patient_id,label", *rows]))
    weights = timm.create_model("mobilenetv3_small_050").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "random.safetensors")

    run = (
        "run --labels labels.csv --slides slides --mpp 0.5 --mpps 0.5 --patch-size 32 --epochs 1 "
        "--encoder mobilenet --encoder-weights random.safetensors --architecture top-k "
        "--rule cautious --alpha 0.5 --device cpu --out run"
    )
    predict = "predict slides/1.npy --mpp 0.5 --model run/model.ufcmil --device cpu --out results"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", COMMANDS, run, predict]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    (row,) = read_csv(tmp_path / "results" / "predictions.csv")
    assert (row["slide_id"], row["rule"], row["patches_encoded"]) == ("1", "cautious", "12")
    report = (tmp_path / "results" / "1" / "report.html").read_text("utf-8")
    assert all(text in report for text in ("top-k, a baseline", "mobilenet, fp32", "50 in 100"))
