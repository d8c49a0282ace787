"""Tuning the encoder: on slides, on patches, after a kill, and never on held-out patients."""

import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import uniform_filter
from support import (
    CPU,
    LESION_BOX,
    PATCH_COLOURS,
    PINK,
    TILING,
    patch_pixels,
    read_csv,
    slide_pixels,
    train_arguments,
    ufcmil,
    ufcmil_train,
    write_patches,
    write_tiff,
)

import napari_ufcmil
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.features.encoders.catalogue import SMALL_NET_SPEC
from napari_ufcmil.features.encoders.small_net import SmallNet
from napari_ufcmil.features.store import FeatureStore
from napari_ufcmil.model.card import MODEL_FORMAT
from napari_ufcmil.model.included import LYMPH_NODE, model_path
from napari_ufcmil.model.model import load_model
from ufcmil_train.fitting import checkpoints
from ufcmil_train.fitting.checkpoints import CheckpointFolder
from ufcmil_train.pipeline import first_look
from ufcmil_train.pipeline import tune as tuned_runs
from ufcmil_train.tuning import labelled_patches
from ufcmil_train.tuning import tuner as tuning
from ufcmil_train.tuning.batches import ViewSampler
from ufcmil_train.tuning.labelled_patches import LabelledPatches
from ufcmil_train.tuning.patch_folder import PatchFolder
from ufcmil_train.tuning.tuner import EncoderTuner, layout_on
from ufcmil_train.tuning.views import views_of_patches

CLASSES = Classes(("normal", "tumour"), 0)


class Stop(BaseException):
    pass


def stop(*_):
    raise Stop


def two_colours(count=20):
    pixels = np.concatenate([patch_pixels(colour, count) for colour in PATCH_COLOURS.values()])
    patches = LabelledPatches(pixels, np.repeat([0, 1], count))
    return views_of_patches(patches, CLASSES, TILING, np.random.default_rng(0))


@pytest.fixture
def shown(monkeypatch):
    """The slides that tuning read, and the views that it took from them."""
    seen, original = {}, tuned_runs.views_of_slides

    def spy(slides, *rest):
        seen.update(slides=[slide.slide_id for slide in slides], views=original(slides, *rest))
        return seen["views"]

    monkeypatch.setattr(tuned_runs, "views_of_slides", spy)
    return seen


def is_dark(pixels):
    return pixels[..., 1].mean((1, 2)) < 100


def centres_and_labels(views, level):
    """Whether the middle of each view of a level is dark, and the view's label."""
    own = [view for view in views if view.level == level]
    middles = np.array([view.pixels[19:24, 19:24] for view in own])
    return is_dark(middles), np.array([view.label for view in own])


def test_slide_labels_alone_tune_an_encoder_that_travels_in_the_model(
    cohort, tiny_weights, tmp_path, shown, monkeypatch, capsys
):
    monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "cache"))  # it will note a file that goes
    weights, out = shutil.copy(tiny_weights, tmp_path / "start.safetensors"), tmp_path / "run"
    arguments = [*train_arguments(cohort, weights), "--tune", "--tune-steps", 8, "--out", out]
    arguments += ["--epochs", 4]
    assert ufcmil_train("run", *arguments) == 0
    splits = read_csv(out / "splits.csv")
    assert sorted(shown["slides"]) == [row["slide_id"] for row in splits if row["split"] == "train"]
    assert np.equal(*centres_and_labels(shown["views"], 2)).mean() > 0.97

    # No later fit moves a patient, since the encoder has seen the training split.
    assert ufcmil_train("fit", "--out", out, "--seed", 5, "--epochs", 3) == 0
    assert read_csv(out / "splits.csv") == splits
    assert ufcmil_train("fit", "--out", out, "--folds", 2) == 2
    assert "tuned for fixed splits" in capsys.readouterr().err

    model = shutil.copy(out / "model.ufcmil", tmp_path / "alone.ufcmil")
    shutil.rmtree(out)
    weights.unlink()
    monkeypatch.setenv("UFCMIL_CACHE", str(tmp_path / "empty"))
    slide = write_tiff(tmp_path / "new.tiff", slide_pixels("tumour", 99))
    assert napari_ufcmil.Model(model).analyse(slide).probabilities["tumour"] > 0.5

    card, arrays = MODEL_FORMAT.read(model)
    name = next(name for name in arrays if name.startswith("encoder."))
    MODEL_FORMAT.write(model, card, arrays | {name: arrays[name] + 1})
    with pytest.raises(UfcmilError, match="does not hold the model's tuned encoder"):
        load_model(model)


def test_annotations_label_the_patches_and_need_no_first_model(
    cohort, tmp_path, shown, monkeypatch, capsys
):
    mask = np.zeros((384, 512), np.uint8)
    mask[LESION_BOX[1] : LESION_BOX[3], LESION_BOX[0] : LESION_BOX[2]] = 1
    for index in range(1, 32, 2):
        Image.fromarray(mask).save(tmp_path / f"{index:03}.png")
    monkeypatch.setattr(EncoderTuner, "tune", stop)
    sources = [
        "--labels",
        cohort / "labels.csv",
        "--slides",
        cohort / "slides",
        "--masks",
        tmp_path,
    ]
    how = ["--patch-size", 32, "--encoder", "small-net", "--tune", "--out", tmp_path / "run"]
    with pytest.raises(Stop):
        ufcmil_train("run", *sources, *how)
    for level in range(3):
        dark, labels = centres_and_labels(shown["views"], level)
        assert (dark == labels).all()
        assert set(labels) == {0, 1}
    assert labels.sum() == 16 * sum(int(name) % 2 for name in shown["slides"])
    # A clean view at low power shows no lesion anywhere in its patch.
    clean = [view.pixels[6:-6, 6:-6] for view in shown["views"] if view[1:3] == (0, 0)]
    assert uniform_filter(np.array(clean)[..., 1], (1, 5, 5)).min() > 100
    assert "A first model" not in capsys.readouterr().err


def test_patches_alone_give_a_model_that_promises_nothing_until_it_is_calibrated(
    cohort, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(first_look, "_MOSAICS_PER_CLASS", 8)
    write_patches(tmp_path / "above" / "patches", 60)
    archive = shutil.make_archive(tmp_path / "train", "zip", tmp_path / "above")
    given = ["--patches", archive, "--test-patches", write_patches(tmp_path / "test", 5, 1)]
    how = ["--patch-mpp", 0.5, "--encoder", "small-net", "--tune-steps", 30, "--epochs", 4]
    out = tmp_path / "run"
    about = ["--credit", "Our lab", "--lymph-nodes"]
    assert ufcmil_train("run", "--tune", *given, *how, *about, "--out", out) == 0
    assert "lymph_nodes = true" in (out / "settings.toml").read_text("utf-8")
    assert "Patch AUC on 10 test patches: 1.000" in capsys.readouterr().err
    card, _ = MODEL_FORMAT.read(out / "model.ufcmil")
    assert (card.pipeline.tiling, card.credit, card.calibration) == (TILING, "Our lab", None)

    slide = write_tiff(tmp_path / "new.tiff", slide_pixels("tumour", 99))
    result = napari_ufcmil.Model(out / "model.ufcmil").analyse(slide)
    grid, _ = result.map("probability")
    assert (result.verdict, "never seen a whole slide" in result.promise) == (
        "not calibrated",
        True,
    )
    assert grid[2:6, 4:8].min() > 0.5 > np.nanmax(grid[:, :3])

    labelled = ["--labels", cohort / "labels.csv", "--slides", cohort / "slides"]
    model = ["--model", out / "model.ufcmil"]
    assert ufcmil_train("calibrate", *model, *labelled, "--out", tmp_path / "ours") == 0
    assert MODEL_FORMAT.read(tmp_path / "ours" / "model.ufcmil")[0].lymph_nodes
    assert ufcmil("predict", slide, "--model", tmp_path / "ours/model.ufcmil", "--out", out) == 0
    assert read_csv(out / "predictions.csv")[0]["alpha"] == "0.1"
    assert ufcmil_train("run", "--tune", *given, *how, "--out", tmp_path / "ours") == 2
    assert "holds work on slides" in capsys.readouterr().err


def test_a_killed_tuning_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SAVE_EVERY_SECONDS", 0)
    steps = []

    def killed(stage, done, total):
        steps.append(done)
        if steps == list(range(27)):
            raise KeyboardInterrupt

    def tune(name, progress):
        files = (tmp_path / f"{name}.safetensors", CheckpointFolder(tmp_path / name))
        return EncoderTuner(SMALL_NET_SPEC, None, 28, 0, CPU, *files, progress).tune(
            two_colours(), CLASSES, TILING
        )

    with pytest.raises(KeyboardInterrupt):
        tune("broken", killed)
    assert tune("broken", killed) == tune("broken", killed) == tune("whole", no_progress)
    assert steps[27:] == [25, 26, 27]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA")
def test_tuning_on_a_gpu_lowers_the_loss(tmp_path):
    folder, cuda = CheckpointFolder(), torch.device("cuda")
    tuner = EncoderTuner(
        SMALL_NET_SPEC, None, 75, 0, cuda, tmp_path / "encoder", folder, no_progress
    )
    tuner.tune(two_colours(), CLASSES, TILING)
    assert folder.curve[-1].loss < 0.5 * np.log(2)


@pytest.mark.parametrize("small", [True, False])
def test_batch_norm_gets_no_channels_last_in_the_layout_for_mps(
    tmp_path, monkeypatch, tiny_encoder, small
):
    def inputs_are_contiguous(kind):
        seen, layout = set(), layout_on(torch.device(kind))

        def look(module, inputs):
            if isinstance(module, torch.nn.BatchNorm2d) and module.training:
                seen.add(inputs[0].is_contiguous())

        monkeypatch.setattr(tuning, "layout_on", lambda _: layout)
        start, files = (
            SMALL_NET_SPEC if small else tiny_encoder,
            (tmp_path / kind, CheckpointFolder()),
        )
        with torch.nn.modules.module.register_module_forward_pre_hook(look):
            tuner = EncoderTuner(start, None, 1, 0, CPU, *files, no_progress)
            tuner.tune(two_colours(), CLASSES, TILING)
        return seen

    assert inputs_are_contiguous("mps") == {True}
    assert False in inputs_are_contiguous("cpu")


def test_decoding_ahead_changes_no_batch():
    def drawn(threads):
        torch.manual_seed(0)
        sampler = ViewSampler(views, CLASSES, TILING, np.random.default_rng(0), CPU)
        return list(sampler.draw([16, 24, 24, 32, 32], threads))

    views = two_colours()
    torch.testing.assert_close(drawn(3), drawn(0), rtol=0, atol=1e-3)


def test_fusing_the_small_net_keeps_its_features():
    torch.manual_seed(0)
    network, images = SmallNet(), torch.randn(8, 3, 40, 40)
    network(3 * images + 1)  # so that the normalisations are not their first, idle ones
    before = network.eval()(images)
    network.fuse()
    torch.testing.assert_close(network(images), before, atol=1e-4, rtol=1e-4)


def test_held_out_patches_are_of_every_class_and_of_whole_stains():
    stains = np.random.default_rng(0).integers(40, 200, (20, 3))
    pixels = np.repeat(stains, 10, 0)[:, None, None].astype(np.uint8)
    patches = LabelledPatches(pixels, np.arange(200) % 2)
    held_out = patches.held_out(0.15, 0)
    assert sorted(held_out.reshape(20, 10).sum(1)) == [0] * 17 + [10] * 3
    part = patches.only(held_out)
    np.testing.assert_array_equal(part.stains, LabelledPatches(part.pixels, part.labels).stains)


def test_more_patches_than_fit_in_memory_are_sampled_by_class(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_patches, "MOST_BYTES", 10 * 32 * 32 * 3)
    folder = PatchFolder(write_patches(tmp_path))
    found = folder.read_for_training(folder.classes(None), 0, no_progress)
    assert found.labels.tolist() == is_dark(found.pixels).tolist() == [0] * 5 + [1] * 5


def test_a_zip_of_splits_learns_its_classes_from_train_alone(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(first_look, "_MOSAICS_PER_CLASS", 2)
    learned, original = [], tuned_runs.views_of_patches
    monkeypatch.setattr(
        tuned_runs, "views_of_patches", lambda *given: learned.append(given[0]) or original(*given)
    )
    for seed, (split, count) in enumerate({"train": 21, "val": 4, "test": 3}.items()):
        write_patches(tmp_path / "set" / split, count, seed)
    given = ["--patches", shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")]
    how = ["--patch-mpp", 0.5, "--encoder", "small-net", "--tune-steps", 2, "--epochs", 1]
    assert ufcmil_train("run", "--tune", *given, *how, "--out", tmp_path / "run") == 0
    assert MODEL_FORMAT.read(tmp_path / "run" / "model.ufcmil")[0].classes == CLASSES
    assert learned[0].labels.tolist() == is_dark(learned[0].pixels).tolist() == [0] * 21 + [1] * 21
    said = capsys.readouterr().err
    assert "on 8 validation patches" in said
    assert "on 6 test patches" in said


def other_size(folder):
    Image.fromarray(patch_pixels(PINK, 1, side=48)[0]).save(folder / "tumour" / "z.png")


@pytest.mark.parametrize(
    ("spoil", "more", "said"),
    [
        (shutil.rmtree, [], "patches: cannot be read (No such file"),
        (lambda f: shutil.rmtree(f / "normal"), [], "has no two folders"),
        (lambda f: (f / "loose.png").touch(), [], "loose.png: lies in no class's folder"),
        (lambda f: (f / "tumour" / "3.png").write_text("x"), [], "3.png: cannot be read as an"),
        (lambda f: [p.unlink() for p in f.glob("tumour/1*")], [], "“tumour” has 13 patches"),
        (lambda f: Image.new("L", (32, 32)).save(f / "tumour" / "g.png"), [], "in mode L"),
        (other_size, [], "z.png: is 48 px wide, and others are 32"),
        (str, ["--patch-size", 64], "Leave out --mpps and --patch-size"),
        (str, ["--preset", "paper"], "give the default model in one fold"),
        (str, ["--no-tune"], "Add --tune"),
    ],
)
def test_unusable_patches_are_refused_before_any_tuning(
    tmp_path, capsys, monkeypatch, spoil, more, said
):
    spoil(write_patches(tmp_path / "patches"))
    given = [
        "--tune",
        "--patches",
        tmp_path / "patches",
        "--patch-mpp",
        1,
        "--encoder",
        "small-net",
    ]
    monkeypatch.setattr(EncoderTuner, "tune", lambda *_: pytest.fail("Tuning began."))
    assert ufcmil_train("run", *given, *more, "--out", tmp_path / "run") == 2
    assert said in capsys.readouterr().err
    assert not list(tmp_path.glob("run/*"))


def test_slides_that_the_starting_encoder_learned_from_never_calibrate_or_test(
    cohort, tmp_path, capsys, monkeypatch
):
    card, arrays = MODEL_FORMAT.read(model_path(Path(LYMPH_NODE)))
    seen = FeatureStore().fingerprint(cohort / "slides" / "000.tiff")
    MODEL_FORMAT.write(start := tmp_path / "start.ufcmil", replace(card, fitted_on=(seen,)), arrays)
    monkeypatch.setattr(tuned_runs.TunedRun, "tune", stop)

    def run_with_first_slide_in(split):
        others = ("train", "validation", "calibration", "test")
        rows = [
            f"{n:03},{n},{CLASSES.names[n % 2]},{others[n // 2 % 4] if n else split}"
            for n in range(32)
        ]
        table = tmp_path / "labels.csv"
        table.write_text("\n".join(["slide_id,patient_id,label,split", *rows]))
        given = ["--labels", table, "--slides", cohort / "slides", "--out", tmp_path / "run"]
        how = ["--tune", "--encoder", "small-net", "--encoder-weights", start, "--patch-size", 32]
        return ufcmil_train("run", *given, *how)

    for split in ("calibration", "test"):
        assert run_with_first_slide_in(split) == 2
        assert "or from their patients: 000." in capsys.readouterr().err
    with pytest.raises(Stop):
        run_with_first_slide_in("train")


def test_a_name_in_a_zip_file_is_never_a_path_to_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        for name in ("../a/1.png", "a/1.png", "b/1.png", "__MACOSX/c/._1.png"):
            archive.writestr(name, b"")
    assert PatchFolder(tmp_path / "p.zip").classes(None).names == ("a", "b")


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--tune", "--folds", 2], "cannot be cross-validated"),
        (["--encoder", "small-net"], "has no weights until it is tuned"),
    ],
)
def test_what_cannot_be_tuned_is_refused(cohort, tiny_weights, tmp_path, capsys, more, said):
    assert (
        ufcmil_train("run", *train_arguments(cohort, tiny_weights), *more, "--out", tmp_path) == 2
    )
    assert said in capsys.readouterr().err
