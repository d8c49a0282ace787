"""The manual builds, and its commands run as written, with tiny settings added at their end."""

import argparse
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from feature_files import write_trident
from markdown.extensions.toc import slugify
from support import (
    TINY_ENCODER,
    slide_pixels,
    tissue_piece,
    ufcmil,
    ufcmil_train,
    write_dzi,
    write_patches,
    write_tiff,
)
from test_datasets import camelyon, outline  # noqa: F401 (a fixture)

from napari_ufcmil import cli
from napari_ufcmil.model.included import model_path
from napari_ufcmil.reports.wording.warnings import _SHORT_REASONS
from napari_ufcmil.worklist.worklist import ChosenModel, entries_in
from ufcmil_train import demo
from ufcmil_train.pipeline import first_look

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
SLIDES = 12
BENCHMARK, GPU_SCRIPT = "python -m benchmarks ", "python benchmarks/gpu.py"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page, *starts):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(starts)]


@pytest.fixture
def lab(tmp_path, monkeypatch, model_file, camelyon):  # noqa: F811
    """A folder with every file that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    camelyon.rename("CAMELYON16")
    for folder in ("slides", "ours", "new-slides", "annotations", "run"):
        Path(folder).mkdir()
    rows = ["slide_id,patient_id,label"]
    for n, label in enumerate(["normal", "tumour"] * (SLIDES // 2)):
        for folder in ("slides", "ours"):
            write_tiff(Path(folder, f"{n}.tiff"), slide_pixels(label, 200 + n)[64:192, :256])
        write_trident(Path("features"), str(n), n, n % 2)
        rows.append(f"{n},{n},{label}")
    for table in ("labels.csv", "ours.csv"):
        Path(table).write_text("\n".join(rows))
    shutil.copytree("slides", "ATLAS/slides")
    Path("annotations/1.xml").write_text(outline((128, 0, 256, 128)))
    write_tiff(Path("new-slides/case-1.tiff"), slide_pixels("tumour", 300))
    for name, is_stain in (("he", False), ("ck", True)):
        write_tiff(Path(f"{name}.tiff"), tissue_piece(0, is_stain), 16)
    Path("points.csv").write_text("x,y\n100,100")
    write_patches(Path("patches"))
    write_dzi(Path("venous-invasion/HE.dzi"), slide_pixels())  # in place of its clone
    write_trident(Path("new-features"), "case-1", 99)
    Path("cases.csv").write_text("slide_id,patient_id\ncase-1,1")
    shutil.copytree(ROOT / "tests/formats/v1/reviewed", "reviewed-slides")
    for copy in ("theirs.ufcmil", "run/model.ufcmil"):
        shutil.copy(model_file, copy)


def tiny_settings(words, weights):
    if words[1] not in ("check", "run", "compare") or "--config" in words:
        return []
    settings = ["--epochs", 1, "--alpha", 0.4, *["--tune-steps", 1] * ("--tune" in words)]
    if "--patches" in words:
        return [*settings, "--encoder", "small-net"]
    if "--features" not in words:
        settings += ["--encoder", TINY_ENCODER, "--encoder-weights", weights, "--patch-size", 32]
        settings += ["--mpps", "4,2" if "--dataset" in words else "1,0.5"]
    if words[1] == "compare":
        settings += ["--studies", "models", "--models", "mean", "--repeats", 1]
        settings += [] if "--dataset" in words else ["--folds", 2]
    return settings


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if commands(page, "ufcmil")])
def test_the_commands_of_a_page_run_in_their_order(page, lab, tiny_weights, monkeypatch):
    def look(path, model, *_):
        """tests/viewer opens real windows, and test_commands.py builds the demo."""
        assert path.is_file() or entries_in(path)[0]
        assert model is None or ChosenModel.read(model_path(model))

    monkeypatch.setattr(cli, "_launch", look)
    monkeypatch.setattr(demo.Demo, "build", lambda *_: sys.exit(0))
    monkeypatch.setattr(first_look, "_MOSAICS_PER_CLASS", 4)
    monkeypatch.setattr(first_look, "_MOSAICS_BESIDE_SLIDES", 2)
    for words in commands(page, "ufcmil"):
        if words[0] == "ufcmil":
            assert ufcmil(*words[1:]) == 0, words
        else:
            assert ufcmil_train(*words[1:], *tiny_settings(words, tiny_weights)) == 0, words


def test_the_settings_file_and_the_notebook_run(lab, tiny_weights):
    Path("lab.toml").write_text(*blocks("training.md", "toml"))
    assert (
        ufcmil_train("check", "--config", "lab.toml", "--folds", 2, "--encoder", TINY_ENCODER) == 0
    )
    names = {}
    exec("".join(blocks("python.md", "python")), names)
    assert names["most_in_doubt"].shape == (256, 256, 3)
    assert Path("maps.png").is_file()


class Parsed(Exception):
    """Stops a benchmark once it has accepted its arguments."""


def test_the_benchmarks_take_the_options_that_the_manual_gives(monkeypatch):
    def parse(parser, parse_args=argparse.ArgumentParser.parse_args):
        raise Parsed(parse_args(parser))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse)
    monkeypatch.syspath_prepend(ROOT)
    listed = benchmark_commands()
    assert len(listed) > 10
    for arguments in listed:
        monkeypatch.setattr(sys, "argv", ["benchmarks", *(each.strip("[]") for each in arguments)])
        with pytest.raises(Parsed):
            runpy.run_module("benchmarks", run_name="__main__")


def benchmark_commands():
    """The name and arguments of each benchmark that the manual runs."""
    named = [words[3:] for page in PAGES for words in commands(page, BENCHMARK)]
    gpu = [["gpu", *words[2:]] for page in PAGES for words in commands(page, GPU_SCRIPT)]
    return named + gpu


def test_no_command_of_the_manual_is_of_a_kind_that_is_not_run():
    known = ("ufcmil", BENCHMARK, GPU_SCRIPT, "python bootstrap.py", "git clone")
    assert all(commands(page, "") == commands(page, *known) for page in PAGES)


def test_the_manual_builds_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_to_a_file_and_a_heading(name):
    text = (ROOT / name).read_text("utf-8")
    for file, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", text):
        assert (ROOT / file).exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", PAGES[Path(file).name], re.MULTILINE)
            assert anchor in [slugify(heading, "-") for heading in headings], (file, anchor)


def test_every_picture_is_on_a_page():
    text = "".join(PAGES.values())
    pictures = [path for path in ROOT.glob("docs/*") if path.suffix in (".jpg", ".png", ".svg")]
    assert [path.name for path in pictures if f"({path.name})" not in text] == []


def test_the_tests_that_the_manual_names_exist():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    for name in re.findall(r"`(test_\w+)`", PAGES["contributing.md"]):
        assert f"def {name}(" in tests, name


def test_the_viewers_page_explains_every_short_warning():
    assert [each for each in _SHORT_REASONS.values() if each not in PAGES["viewer.md"]] == []
