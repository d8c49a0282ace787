"""The cache's limit, and what it must leave alone."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import extract_arguments, make_cohort, slide_pixels, ufcmil, ufcmil_train, write_tiff

from napari_ufcmil.base import cache
from napari_ufcmil.features.encoders.weights import remember_weights


@pytest.fixture
def folder(model_file, tiny_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "cache"))
    remember_weights(tiny_weights)
    return tmp_path / "cache"


def stored(folder, days):
    """Files of 1 kB, last used on these days of 1970."""
    (folder / "features" / ("0" * 32)).mkdir(parents=True, exist_ok=True)
    paths = [folder / "features" / ("0" * 32) / f"{day:032}.safetensors" for day in days]
    for day, path in zip(days, paths, strict=True):
        path.write_bytes(bytes(1000))
        os.utime(path, (day * 86400,) * 2)
    return paths


def there(paths):
    return [path.exists() for path in paths]


def test_what_was_used_longest_ago_goes_first_and_other_files_never(folder, capsys):
    paths = stored(folder, [3, 1, 4, 2])
    paths.append(paths[0].with_name("mine.safetensors"))
    paths[-1].touch()
    cache.mark_used(paths[1])
    assert cache.trim(2500) == 2000
    assert there(paths) == [False, True, True, False, True]
    assert ufcmil("cache") == 0
    assert "with a limit of 20.0 GB" in capsys.readouterr().out
    assert ufcmil("cache", "--clear") == 0
    assert there(paths) == [False] * 4 + [True]
    assert list(folder.glob("encoders/*.txt"))


def test_work_in_progress_keeps_what_it_uses_until_it_is_killed(folder):
    paths = stored(folder, [1, 2])
    code = "from napari_ufcmil.base import cache\nwith cache.in_use(): print(flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        cache.mark_used(paths[0])
        assert "stay, for runs that are not finished" in cache.clear()
        assert there(paths) == [True, False]
        other.kill()
    cache.clear()
    assert there(paths) == [False, False]


def test_another_thread_does_not_trim_what_this_one_uses(folder):
    with cache.in_use(), ThreadPoolExecutor() as pool:
        (path,) = stored(folder, [1])
        cache.mark_used(path)
        assert pool.submit(cache.trim, 0).result() == 0


def test_the_limit_holds_but_an_unfinished_run_keeps_its_features(
    folder, model_file, tiny_weights, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("UFCMIL_CACHE_LIMIT", "0")
    arguments = extract_arguments(make_cohort(tmp_path, ["normal", "tumour"]), tiny_weights)
    assert ufcmil_train("extract", *arguments, "--out", tmp_path / "run") == 0
    slide = write_tiff(tmp_path / "new.tiff", slide_pixels(seed=100))
    assert ufcmil("predict", slide, "--model", model_file, "--out", tmp_path / "out") == 0
    assert len(list(folder.glob("features/*/*.safetensors"))) == 2
    assert str(tmp_path / "run") in cache.describe()
    shutil.rmtree(tmp_path / "run")
    cache.clear()
    assert not list(folder.glob("features/*/*.safetensors"))
    monkeypatch.setenv("UFCMIL_CACHE_LIMIT", "lots")
    assert ufcmil("cache") == 2
    assert "Set it to gigabytes" in capsys.readouterr().err


def test_a_finished_run_holds_nothing(trained):
    assert str(trained) not in cache.describe()
