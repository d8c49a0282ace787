import json
import os
import shutil
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from support import CPU, TILING, TINY_ENCODER, slide_pixels, write_tiff

from napari_ufcmil.base.errors import EncoderError, ScaleError, SlideError, UfcmilError
from napari_ufcmil.base.settings import Pipeline
from napari_ufcmil.features import store as store_module
from napari_ufcmil.features.encoders.encoder import Encoder, load_encoder
from napari_ufcmil.features.encoders.resolve import resolve_encoder
from napari_ufcmil.features.extractor import FeatureExtractor
from napari_ufcmil.features.store import BagKey, FeatureStore
from napari_ufcmil.slide.slide import open_slide

PATCHES = slide_pixels("tumour")[:256, :256].reshape(4, 64, 256, 3)[:, :, 100:164].copy()


@pytest.fixture
def extract(tmp_path, tiny_encoder):
    """Returns a slide's bag, and whether it had to be encoded."""

    def run(path, mpp=None, progress=None, **changes):
        pipeline = replace(Pipeline(TILING, tiny_encoder), **changes)
        extractor, stages = FeatureExtractor(pipeline, CPU, FeatureStore(tmp_path / "store")), []
        with open_slide(path, mpp) as slide:
            report = progress or (lambda stage, *_: stages.append(stage))
            bag = extractor.bag(slide, extractor.key(slide), report)
        return bag, "Encoding patches" in stages

    return run


@pytest.fixture
def slide_file(tmp_path):
    return write_tiff(tmp_path / "a.tiff", slide_pixels("tumour"))


def test_each_feature_belongs_to_its_own_patch(extract, slide_file, tiny_encoder):
    bag, _ = extract(slide_file)
    assert [len(features) for features in bag.features] == [6, 24, 88]
    finest, pixels = bag.tree[-1], slide_pixels("tumour")
    crops = np.stack([pixels[t:b, x:r] for x, t, r, b in finest.boxes()[finest.tissue]])
    expected = load_encoder(tiny_encoder, CPU).encode(crops, "fp32")
    np.testing.assert_allclose(bag.features[-1], expected, rtol=2e-3, atol=1e-4)


def test_nothing_is_encoded_twice_even_under_another_name(extract, slide_file, tmp_path):
    first, encoded = extract(slide_file)
    second, encoded_again = extract(shutil.copy(slide_file, tmp_path / "b.tiff"))
    assert (encoded, encoded_again) == (True, False)
    np.testing.assert_equal(second.features, first.features)
    np.testing.assert_array_equal(second.tree[-1].boxes(), first.tree[-1].boxes())


def test_an_interrupted_slide_carries_on_where_it_stopped(extract, slide_file, tmp_path):
    seen = []

    def stop_once(stage, done, total):
        if stage == "Encoding patches":
            seen.append(done)
            if seen == [0, 6]:
                raise InterruptedError

    with pytest.raises(InterruptedError):
        extract(slide_file, progress=stop_once)
    bag, _ = extract(slide_file, progress=stop_once)
    assert seen == [0, 6, 6]
    shutil.rmtree(tmp_path / "store")
    np.testing.assert_equal(bag.features, extract(slide_file)[0].features)


def test_every_part_of_the_pipeline_is_in_the_key(tiny_encoder):
    base = Pipeline(TILING, tiny_encoder)
    tilings = [{"mpps": (1.0, 0.5)}, {"patch_px": 64}, {"min_tissue_share": 0.5}, {"min_stain": 5}]
    tilings += [{"faint_stain": None}, {"faint_stain": 3}, {"drop_ink": False}, {"reading": 1}]
    encoders = [
        *({"weights_sha256": "0"}, {"architecture": "x"}, {"input_px": 224}, {"swiglu": True}),
        *({"mean": (0, 0, 0)}, {"std": (1, 1, 1)}, {"pooling": "stages"}, {"arguments": {"a": 1}}),
    ]
    pipelines = [base, replace(base, precision="bf16")]
    pipelines += [replace(base, precision="int8", weight_bits=bits) for bits in (7, 8)]
    pipelines += [replace(base, tiling=replace(TILING, **change)) for change in tilings]
    pipelines += [replace(base, encoder=replace(tiny_encoder, **change)) for change in encoders]
    keys = [BagKey("f", 0.5, p) for p in pipelines] + [BagKey("g", 0.5, base), BagKey("f", 1, base)]
    assert len({FeatureStore().path(key) for key in keys}) == len(keys)


def test_a_slide_replaced_with_its_size_and_date_kept_is_encoded_again(
    extract, slide_file, monkeypatch
):
    monkeypatch.setattr(store_module, "_MIN_REMEMBERED_BYTES", 0)
    os.utime(slide_file, (0, 0))
    before, _ = extract(slide_file)
    write_tiff(slide_file, slide_pixels("normal"))
    os.utime(slide_file, (0, 0))
    after, encoded = extract(slide_file)
    assert encoded
    assert not np.array_equal(after.features[-1], before.features[-1])


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-900] + bytes(900)])
def test_a_damaged_feature_file_is_not_taken_as_done(extract, slide_file, tmp_path, damage):
    first, _ = extract(slide_file)
    (stored,) = (tmp_path / "store").rglob("*.safetensors")
    stored.write_bytes(damage(stored.read_bytes()))
    second, encoded = extract(slide_file)
    assert encoded
    np.testing.assert_equal(second.features, first.features)


def test_a_slide_that_changes_in_mid_run_stores_nothing(extract, slide_file, tmp_path):
    def rewrite(stage, done, total):
        if stage == "Encoding patches" and not done:
            with slide_file.open("ab") as file:
                file.write(b"more")

    with pytest.raises(SlideError, match="changed while it was read"):
        extract(slide_file, progress=rewrite)
    assert not list((tmp_path / "store").rglob("*.safetensors"))


def test_a_much_coarser_slide_is_refused_with_both_figures(extract, slide_file):
    with pytest.raises(ScaleError, match=r"at 2 µm/px.*0\.5 µm/px.*--mpps 8,4,2\.$"):
        extract(slide_file, mpp=2)


def test_the_default_encoder_runs_from_a_local_file_with_random_weights(tmp_path):
    network = timm.create_model("vit_small_patch16_224", num_classes=0).eval()
    torch.save(network.state_dict(), tmp_path / "lunit.torch")
    spec = resolve_encoder("lunit-dino", tmp_path / "lunit.torch")
    patches = slide_pixels("tumour")[None, :224, :224].copy()
    images = (torch.tensor(patches) / 255 - torch.tensor(spec.mean)) / torch.tensor(spec.std)
    expected = network(images.permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(load_encoder(spec, CPU).encode(patches, "fp32"), expected, atol=5e-3)


def downloaded(name):
    try:
        return resolve_encoder(name)
    except EncoderError as error:
        pytest.skip(str(error))


def test_real_resnet18_agrees_with_timms_own_loader():
    ours = load_encoder(downloaded("resnet18"), CPU).encode(PATCHES, "fp32")
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    config = reference.pretrained_cfg
    images = (torch.tensor(PATCHES) / 255 - torch.tensor(config["mean"])) / torch.tensor(
        config["std"]
    )
    stages = reference(images.permute(0, 3, 1, 2))[-3:]
    expected = torch.cat([stage.mean((2, 3)) for stage in stages], 1).detach()
    np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=1e-3)
    assert (
        downloaded("resnet18.a1_in1k")
        == downloaded("hf-hub:timm/resnet18.a1_in1k")
        == downloaded("resnet18")
    )


def test_real_dinov2_agrees_with_the_transformers_library():
    # At its native 518 px, where neither library resizes the position embedding.
    spec = replace(downloaded("dinov2-small"), input_px=518, arguments={})
    patch = np.pad(slide_pixels("tumour"), ((0, 134), (0, 6), (0, 0)))
    features = load_encoder(spec, CPU).encode(patch[None], "fp32")[0]
    from_dinov2_model = [-0.293, -0.021, -1.098, -4.715, -1.455, 2.085]
    assert features[:6].tolist() == pytest.approx(from_dinov2_model, abs=0.01)


def test_a_folder_saved_by_timm_is_an_encoder(tmp_path, tiny_weights, tiny_encoder):
    shutil.copy(tiny_weights, tmp_path / "model.safetensors")
    preprocessing = {"input_size": [3, 64, 64], "mean": tiny_encoder.mean, "std": tiny_encoder.std}
    config = {"architecture": TINY_ENCODER, "pretrained_cfg": preprocessing}
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = load_encoder(tiny_encoder, CPU).encode(PATCHES, "fp32")
    for name in (tmp_path, tmp_path / "model.safetensors"):
        encoder = load_encoder(resolve_encoder(str(name)), CPU)
        np.testing.assert_array_equal(encoder.encode(PATCHES, "fp32"), expected)


def test_a_failed_download_names_the_ways_out(monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *a, **k: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(EncoderError, match=r"MahmoodLab/UNI.*hf auth login.*--encoder-weights"):
        resolve_encoder("uni")


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet-eighteen", "Unknown encoder"), ("resnet18.x", "Unknown"), ("a.pth", "no such")],
)
def test_unknown_encoders(name, message):
    with pytest.raises(EncoderError, match=message):
        resolve_encoder(name)


def test_other_or_partial_weights_are_never_used(tmp_path, tiny_weights, tiny_encoder):
    weights = safetensors.torch.load_file(tiny_weights)
    del weights["conv1.0.weight"]
    safetensors.torch.save_file(weights, tmp_path / "partial.safetensors")
    with pytest.raises(EncoderError, match=r"not the .* weights that the model was trained with"):
        load_encoder(tiny_encoder, CPU, tmp_path / "partial.safetensors")
    with pytest.raises(EncoderError, match="do not fit"):
        load_encoder(resolve_encoder(TINY_ENCODER, tmp_path / "partial.safetensors"), CPU)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_gives_nearly_the_same_features(tiny_encoder, precision):
    encoder = load_encoder(tiny_encoder, CPU)
    exact, mixed = (encoder.encode(PATCHES, each) for each in ("fp32", precision))
    assert mixed.dtype == np.float16
    assert 0 < np.abs(mixed - exact).max() < 0.05 * np.abs(exact).max()


@pytest.mark.parametrize(
    ("failure", "message"), [(torch.OutOfMemoryError, "out of memory"), (RuntimeError, "64 px")]
)
def test_a_failing_encoder_is_a_clear_error(tiny_encoder, monkeypatch, failure, message):
    def fail(*_):
        raise failure

    monkeypatch.setattr(Encoder, "forward", fail)
    with pytest.raises(UfcmilError, match=message):
        load_encoder(tiny_encoder, CPU).encode(PATCHES, "fp32")


def test_code_in_a_weights_file_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "weights.pth")
    with pytest.raises(EncoderError, match="plain tensors"):
        load_encoder(resolve_encoder(TINY_ENCODER, tmp_path / "weights.pth"), CPU)
    assert not (tmp_path / "ran").exists()
