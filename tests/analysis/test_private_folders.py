"""No other account can read the cache or the data folder, and nothing else is closed to them."""

import os
import sys

import pytest
from support import slide_pixels, ufcmil, write_tiff

from napari_ufcmil.base.files import cache_dir, data_dir, write_text
from napari_ufcmil.base.locations import REVIEWS, folders_for
from napari_ufcmil.features.encoders.weights import remember_weights

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")


@pytest.fixture(autouse=True)
def open_umask(model_file, tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UFCMIL_DATA", str(tmp_path / "data"))
    before = os.umask(0)
    yield
    os.umask(before)


def readable(folder):
    """The files with content that another account can reach and read."""
    if not folder.stat().st_mode & 0o011:
        return set()
    files = {p for p in folder.iterdir() if p.is_file() and p.stat().st_mode & 0o044}
    below = (readable(each) for each in folder.iterdir() if each.is_dir())
    return {each for each in files if each.stat().st_size}.union(*below)


def left_open(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("old")


@pytest.mark.parametrize("own_files", [False, True])
def test_features_are_private_and_results_are_not(model_file, tiny_weights, tmp_path, own_files):
    left_open(cache := tmp_path / "cache", *["notes/mine.txt"] * own_files)
    remember_weights(tiny_weights)
    slide = write_tiff(tmp_path / "a.tiff", slide_pixels("tumour", 1))
    assert ufcmil("predict", slide, "--model", model_file, "--out", tmp_path / "out") == 0
    (features,) = cache.glob("features/*/*.safetensors")
    assert features.stat().st_mode & 0o777 == 0o600
    assert readable(cache) == {cache / "notes/mine.txt"} if own_files else not readable(cache)
    assert {"predictions.csv", "result.safetensors"} <= {p.name for p in readable(tmp_path / "out")}


def test_a_store_that_is_named_may_be_shared(model_file, tiny_weights, tmp_path):
    remember_weights(tiny_weights)
    slide, store = write_tiff(tmp_path / "a.tiff", slide_pixels("tumour", 1)), tmp_path / "store"
    given = ("--model", model_file, "--store", store, "--out", tmp_path / "out")
    assert ufcmil("predict", slide, *given) == 0
    assert len(readable(store)) == 2  # the features and the fine scores


def test_what_an_earlier_release_left_open_is_closed(tmp_path):
    ours = ("features/a/b", "overviews/a/0.tiff", "results/a", "tables/a", "holds/a.json")
    left_open(tmp_path / "cache", *ours, "recent.json", "viewer.log", "mine.txt")
    left_open(tmp_path / "data", "ufcmil-reviews/a/b", "ufcmil-results/a", "seen/a", "mine.txt")
    for folder in (cache_dir(), data_dir()):
        assert readable(folder) == {folder / "mine.txt"}
    write_text(cache_dir() / "recent.json", "new")
    assert readable(tmp_path / "cache") == {tmp_path / "cache/mine.txt"}


@pytest.mark.skipif(sys.platform != "linux", reason="the variables are those of Linux")
def test_the_default_folders_are_closed_whole(tmp_path, monkeypatch):
    for name in ("CACHE", "DATA"):
        monkeypatch.delenv(f"UFCMIL_{name}")
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / name))
    left_open(tmp_path / "CACHE", "napari-ufcmil/features/a", "another/a")
    assert cache_dir() == tmp_path / "CACHE/napari-ufcmil"
    assert readable(tmp_path / "CACHE") == {tmp_path / "CACHE/another/a"}
    beside, own = (each / "review" for each in folders_for(tmp_path / "slides/a.svs", REVIEWS))
    write_text(beside, "shared")
    write_text(own, "private")
    assert (readable(tmp_path / "slides"), readable(tmp_path / "DATA")) == ({beside}, set())
