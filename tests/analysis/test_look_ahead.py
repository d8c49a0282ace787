"""Work that runs ahead of an analysis, and reads that are spread over processes."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage
from support import read_csv, slide_pixels, ufcmil, write_tiff

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.errors import SlideError
from napari_ufcmil.base.progress import Background, no_progress
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features import extractor, tissue
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.results.storage import load_result
from napari_ufcmil.slide.process import pool, server
from napari_ufcmil.slide.process.remote import RemoteDecoder
from napari_ufcmil.slide.resampling import GREEN
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.filters import local_maximum, local_range


def test_a_batch_finds_each_slides_tissue_once_and_ahead(model_file, tmp_path, monkeypatch):
    found, find = [], tissue.find_tree

    def noted(slide, *more):
        found.append((slide.path.stem, threading.current_thread() is threading.main_thread()))
        return find(slide, *more)

    monkeypatch.setattr(tissue, "find_tree", noted)
    (slides := tmp_path / "slides").mkdir()
    write_tiff(slides / "a.tiff", slide_pixels("tumour", 100))
    (slides / "b.tiff").write_text("no slide")
    write_tiff(slides / "c.tiff", slide_pixels("normal", 101))
    options = ("--model", model_file, "--out", tmp_path / "out", "--store", tmp_path / "store")
    for _ in range(2):  # stored features hold their tissue
        ufcmil("predict", slides, *options)
        assert found == [("a", False), ("c", False)]
    rows = read_csv(tmp_path / "out" / "predictions.csv")
    assert [row["status"] == "ok" for row in rows] == [True, False, True]
    for name in "ac":
        with open_slide(slides / f"{name}.tiff") as slide:
            direct = Analyser(model_file, store=tmp_path / "other").analyse(slide)
        ahead = load_result(tmp_path / "out" / name)
        np.testing.assert_equal(ahead.patch_logits, direct.patch_logits)


@pytest.mark.parametrize("previews", [False, True])
def test_a_slides_features_are_freed_without_waiting_for_a_collection(
    model_file, tmp_path, monkeypatch, previews
):
    features, blank = [], Bag.blank

    def noted(*arguments):
        features.append(weakref.ref((bag := blank(*arguments)).features[-1]))
        return bag

    monkeypatch.setattr(Bag, "blank", noted)
    monkeypatch.setattr(extractor, "_MIN_CELLS_FOR_PREVIEW", 0)
    analyser = Analyser(model_file, store=tmp_path / "store")
    with open_slide(write_tiff(tmp_path / "a.tiff", slide_pixels("tumour", 100))) as slide:
        gc.disable()
        try:
            list(analyser.stream(slide)) if previews else analyser.analyse(slide)
            assert [each() is None for each in features] == [True] * (1 + previews)
        finally:
            gc.enable()


def test_a_closed_slides_decoder_is_freed(tmp_path):
    path = write_tiff(tmp_path / "a.tiff", slide_pixels("tumour", 100))
    server._work(print, -1, path, ())
    decoder = weakref.ref(server._decoders[-1][0])
    server._work(print, -1, None, ())
    assert decoder() is None


def test_work_in_the_background_passes_on_its_progress_and_its_error():
    heard = threading.Event()

    def work(progress):
        progress("Reading", 1, 2)
        raise SlideError(f"heard: {heard.wait(60)}")

    with Background(work) as running, pytest.raises(SlideError, match="heard: True"):
        running.result(lambda *step: step == ("Reading", 1, 2) and heard.set())


def test_work_that_nobody_waits_for_stops():
    def endless(progress):
        while True:
            progress("", 0, 0)
            time.sleep(0.001)

    with Background(endless) as running:
        pass
    with pytest.raises(BaseException, match=r"^$"):
        running.result(no_progress)


@pytest.mark.parametrize(("cores", "readers", "processes"), [(16, 4, 1), (16, 6, 2), (4, 6, 1)])
def test_only_many_readers_on_many_cores_get_more_decoders(
    tmp_path, monkeypatch, cores, readers, processes
):
    monkeypatch.setattr(pool, "allowed_cores", lambda: cores)
    pixels, used, apply = slide_pixels("tumour", 100), set(), RemoteDecoder.apply
    together = threading.Barrier(readers, timeout=60)

    def at_once(decoder, *request):
        together.wait()
        used.add(decoder._process._process.pid)
        return apply(decoder, *request)

    monkeypatch.setattr(RemoteDecoder, "apply", at_once)
    path = write_tiff(tmp_path / "a.tiff", pixels)
    with open_slide(path) as slide, ThreadPoolExecutor(readers) as threads:
        read = list(threads.map(lambda n: slide.read_level(0, 9 * n, 5, 40, 30), range(readers)))
    np.testing.assert_equal(read, [pixels[5:35, 9 * n : 9 * n + 40] for n in range(readers)])
    assert len(used - {os.getpid()}) == processes


@pytest.mark.parametrize("reading", [1, 2])
def test_green_alone_is_the_green_of_all_three_channels(tmp_path, reading):
    places = [(0, 0, 0.5), (13.3, 20.7, 0.77), (300, 200, 2.1), (-9, -9, 1.0)]
    with open_slide(write_tiff(tmp_path / "a.tiff", slide_pixels("tumour", 100))) as slide:
        reader = slide.as_read_for(Tiling(reading=reading))
        green, colour = (reader.read_patches(places, (50, 40), *c) for c in ([GREEN], []))
    np.testing.assert_array_equal(green, colour[..., 1])


@pytest.mark.parametrize("side", [3, 5])
@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (31, 18)])
def test_the_quick_filters_are_scipys(shape, side):
    picture = np.random.default_rng(side).integers(256, size=shape, dtype=np.uint8)
    expected = ndimage.morphological_gradient(picture, side)
    np.testing.assert_array_equal(local_range(picture, side), expected)
    mask = picture > 230
    np.testing.assert_array_equal(local_maximum(mask, side), ndimage.maximum_filter(mask, side))
