"""Files that change under an open slide, or only seem to."""

import hashlib
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from slide_files import section, write_zarr
from support import (
    read_csv,
    slide_pixels,
    ufcmil,
    ufcmil_train,
    write_dzi,
    write_huge_tiff,
    write_tiff,
)

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.errors import SlideError
from napari_ufcmil.base.progress import ENCODING_STAGE
from napari_ufcmil.features import store as store_module
from napari_ufcmil.features.encoding import SlideEncoding
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.model.model import load_model
from napari_ufcmil.results import ruling
from napari_ufcmil.results.slide_lookup import verified_slide_of
from napari_ufcmil.results.storage import load_result, write_result
from napari_ufcmil.slide.discovery import files_of
from napari_ufcmil.slide.fingerprint import fingerprint_in
from napari_ufcmil.slide.overview import Overview
from napari_ufcmil.slide.slide import WholeSlide, open_slide
from napari_ufcmil.worklist.result_lookup import look_up
from napari_ufcmil.worklist.worklist import ChosenModel, Worklist


@pytest.fixture(autouse=True)
def every_fingerprint_is_remembered(monkeypatch):
    monkeypatch.setattr(store_module, "_MIN_REMEMBERED_BYTES", 0)
    monkeypatch.setattr("napari_ufcmil.slide.change_detection.SETTLED_SECONDS", 0)


@pytest.fixture
def analyser(model_file, tmp_path):
    return Analyser(model_file, device="cpu", store=tmp_path / "store")


def rewrite(path, data):
    """Change a file's content, and keep its inode, size and modification time."""
    before = path.stat()
    assert len(data) == before.st_size
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("stage", ["opened", "Finding tissue", ENCODING_STAGE])
@pytest.mark.parametrize("name", ["a.tiff", "a.zarr", "a.dzi"])
def test_a_new_mode_or_link_does_not_fail_an_analysis(analyser, tmp_path, stage, name):
    write = {"a.tiff": write_tiff, "a.zarr": write_zarr, "a.dzi": write_dzi}[name]
    path = write(tmp_path / name, slide_pixels("tumour", 100))

    def disturb(now, *_):
        if now == stage and not (tmp_path / "link").exists():
            os.link(files_of(path)[0], tmp_path / "link")
            for file in files_of(path):
                file.chmod(0o600)

    with open_slide(path, 0.5) as slide:
        disturb("opened")
        assert analyser.analyse(slide, disturb).prediction == 1
    assert (tmp_path / "link").exists()


@pytest.mark.parametrize("stage", ["opened", ENCODING_STAGE])
def test_a_rewrite_that_keeps_size_and_time_is_noticed(analyser, tmp_path, stage):
    path = write_tiff(tmp_path / "a.tiff", slide_pixels("normal", 100))
    new = write_tiff(tmp_path / "b.tiff", slide_pixels("tumour", 100)).read_bytes()

    def disturb(now, *_):
        if now == stage:
            rewrite(path, new)

    with open_slide(path) as slide:
        disturb("opened")
        with pytest.raises(SlideError, match="changed while"):
            analyser.analyse(slide, disturb)
    with open_slide(path) as slide:
        assert analyser.analyse(slide).prediction == 1


def test_a_rewrite_that_no_sample_shows_leaves_no_old_pixels(analyser, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_ufcmil.slide.change_detection.sample_digest", lambda path: "")
    path = write_tiff(tmp_path / "a.tiff", slide_pixels("normal", 100))
    new = write_tiff(tmp_path / "b.tiff", slide_pixels("tumour", 100)).read_bytes()
    with open_slide(path) as slide:
        assert analyser.analyse(slide).prediction == 0
        rewrite(path, new)
        path.chmod(0o600)
        result = analyser.analyse(slide)
    assert (result.prediction, result.slide.fingerprint) == (1, hashlib.sha256(new).hexdigest())


def test_a_rewritten_slide_gets_a_new_overview(tmp_path):
    path = write_huge_tiff(tmp_path / "a.tiff", (8192, 256), 0.5, {(0, 1)})
    new = write_huge_tiff(tmp_path / "b.tiff", (8192, 256), 0.5, {(0, 9)}).read_bytes()
    for column in (1, 9):
        with open_slide(path) as slide:
            overview = Overview(slide)
            overview.build()
        stained = np.flatnonzero(overview.read_level(0, 0, 32, 2048, 1)[0, :, 1] < 200)
        assert stained.mean() // 64 == column
        rewrite(path, new)


@pytest.mark.parametrize("kind", ["zarr", "dzi"])
def test_a_fingerprint_covers_every_tile(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("napari_ufcmil.slide.multifile.zarr_folder._SAMPLED_CHUNKS", 1)
    monkeypatch.setattr("napari_ufcmil.slide.multifile.dzi_tiles._SAMPLED_TILES", 1)
    (folder := tmp_path / "slides").mkdir()
    write = {"zarr": write_zarr, "dzi": write_dzi}[kind]
    path, store = write(folder / f"a.{kind}", section()), FeatureStore(tmp_path / "store")
    tile = folder / {"zarr": "a.zarr/0/1.2.6", "dzi": "a_files/10/6_2.png"}[kind]
    assert tile not in files_of(path)
    data, seen = tile.read_bytes(), [store.fingerprint(path)]
    assert store.has_quick_fingerprint(path)
    assert store.fingerprint(shutil.copytree(folder, tmp_path / "copy") / path.name) == seen[0]
    for change in (
        lambda: rewrite(tile, data[::-1]),
        lambda: tile.rename(tile.with_name(tile.name.replace("6", "66"))),
        lambda: tile.with_name(tile.name.replace("6", "66")).unlink(),
    ):
        change()
        assert store.fingerprint(path) not in seen
        seen.append(store.fingerprint(path))
    tile.write_bytes(data)
    assert store.fingerprint(path) == seen[0]


@pytest.mark.parametrize(("sampled", "absent"), [(512, False), (512, True), (2, False)])
def test_a_zarr_is_still_known_by_its_fingerprint_of_the_release(
    tmp_path, monkeypatch, sampled, absent
):
    monkeypatch.setattr("napari_ufcmil.slide.multifile.zarr_folder._SAMPLED_CHUNKS", sampled)
    path = write_zarr(tmp_path / "a.zarr")
    if absent:
        (path / "0" / "0.0.1").unlink()
    released = hashlib.sha256(b"".join(file.read_bytes() for file in files_of(path))).hexdigest()
    fingerprint = FeatureStore(tmp_path / "store").fingerprint(path)
    assert (fingerprint == released) == (sampled == 512 and not absent)
    assert fingerprint_in(fingerprint, {released})
    assert not fingerprint_in(fingerprint, {released + "-other", "other"})


@pytest.fixture
def large_zarr(tmp_path, monkeypatch):
    """A slide with more chunks than are sampled, and its fingerprint in the release."""
    monkeypatch.setattr("napari_ufcmil.slide.multifile.zarr_folder._SAMPLED_CHUNKS", 4)
    path = write_zarr(tmp_path / "slides" / "a.zarr", slide_pixels(seed=100))
    released = hashlib.sha256(b"".join(file.read_bytes() for file in files_of(path))).hexdigest()
    assert FeatureStore().fingerprint(path) != released
    return path, released


def test_a_released_model_still_knows_the_zarr_that_it_learned_from(
    large_zarr, model_file, tmp_path, capsys
):
    (path, released), bundle = large_zarr, load_model(model_file)
    card = replace(bundle.card, fitted_on=(released,))
    replace(bundle, card=card).save(model := tmp_path / "old.ufcmil")
    assert card.learned_from(FeatureStore().fingerprint(path), "")
    assert ufcmil("predict", path, "--model", model, "--out", tmp_path / "out") == 0
    assert "fitted on this very slide" in read_csv(tmp_path / "out/predictions.csv")[0]["note"]
    write_tiff(path.with_name("b.tiff"), slide_pixels("tumour", 101))
    (labels := tmp_path / "labels.csv").write_text("slide_id,label\na,normal\nb,tumour")
    given = ("--model", model, "--labels", labels, "--slides", path.parent)
    capsys.readouterr()
    assert ufcmil_train("calibrate", *given, "--out", tmp_path / "run") == 2
    assert "calibrated on 1 of these slides: a." in capsys.readouterr().err


def test_a_released_result_of_a_zarr_opens_and_is_not_negative(large_zarr, model_file, tmp_path):
    (path, released), folder = large_zarr, tmp_path / "out" / "a"
    call = ("--model", model_file, "--rule", "false-negative", "--out", folder.parent)
    assert ufcmil("predict", path, *call) == 0
    result = load_result(folder)
    assert ruling.verdict(result) == 0
    write_result(folder, old := replace(result, slide=replace(result.slide, fingerprint=released)))
    assert verified_slide_of(folder, old) == path
    worklist = Worklist()
    worklist.model, entry = ChosenModel.read(model_file), worklist.add(path)
    entry.apply_lookup(look_up(entry, worklist.model_sha256))
    np.testing.assert_equal(entry.result.load().patch_logits, result.patch_logits)
    assert (ruling.verdict(entry.scores), worklist.needs_analysis(entry)) == (None, True)


@pytest.mark.parametrize("changed", [False, True])
def test_a_preview_is_reused_only_if_no_tile_has_changed(analyser, tmp_path, monkeypatch, changed):
    monkeypatch.setattr("napari_ufcmil.features.extractor._MIN_CELLS_FOR_PREVIEW", 0)
    reused = []
    monkeypatch.setattr(SlideEncoding, "reuse_preview", lambda *given: reused.append(given))
    path = write_dzi(tmp_path / "a.dzi", slide_pixels("tumour", 100))
    tile = max(tmp_path.glob("a_files/*/1_1.*"), key=lambda each: int(each.parent.name))
    with open_slide(path, 0.5) as slide:
        results = analyser.stream(slide)
        next(results)
        if changed:
            monkeypatch.setattr(WholeSlide, "require_unchanged", lambda _: None)  # as if unsampled
            rewrite(tile, tile.read_bytes())
        assert list(results)[-1].complete
    assert len(reused) == (not changed)
