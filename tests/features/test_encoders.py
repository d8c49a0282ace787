"""Choosing an encoder: by name, by hub id or from a folder, and with weights that are its own."""

import json
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from support import CPU, slide_pixels

from napari_ufcmil.base.errors import EncoderError
from napari_ufcmil.features.encoders.catalogue import ENCODERS, LICENCES
from napari_ufcmil.features.encoders.encoder import Encoder, load_encoder
from napari_ufcmil.features.encoders.resolve import describe_encoder, resolve_encoder
from napari_ufcmil.features.encoders.weights import remember_weights

SMALL = {"depth": 1, "embed_dim": 24, "num_heads": 2}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
PATCH = slide_pixels("tumour")[None, :224, :224].copy()
IMAGES = torch.tensor(PATCH).permute(0, 3, 1, 2) / 127.5 - 1

# Feature widths and millions of parameters at 224 px, as they are published.
PUBLISHED = {
    "resnet18": (128 + 256 + 512, 11),
    "resnet50": (512 + 1024 + 2048, 24),
    "dinov2-small": (384, 22),
    "lunit-dino": (384, 22),
    "lunit-vits8": (384, 22),
    "uni": (1024, 303),
    "uni2-h": (1536, 681),
    "virchow": (2560, 631),
    "virchow2": (2560, 631),
    "virchow2-cls": (1280, 631),
    "h-optimus-0": (1536, 1135),
    "h-optimus-1": (1536, 1135),
    "h0-mini": (768, 86),
    "prov-gigapath": (1536, 1135),
    "kaiko-vits16": (384, 22),
    "kaiko-vits8": (384, 22),
    "kaiko-vitb16": (768, 86),
    "kaiko-vitb8": (768, 86),
    "kaiko-vitl14": (1024, 303),
    "midnight": (3072, 1135),
    "midnight-cls": (1536, 1135),
    "openmidnight": (1536, 1135),
    "phikon": (768, 86),
    "phikon-v2": (1024, 303),
    "hibou-l": (1024, 304),
    "gpfm": (1024, 303),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_every_named_encoder_builds_to_its_published_size(name):
    spec = ENCODERS[name]
    if spec.input_px:  # drawing no initial weights saves most of the time
        spec = replace(spec, arguments=spec.arguments | {"weight_init": "skip"})
    with torch.device("meta"):
        encoder = Encoder(spec)
    millions = round(sum(parameter.numel() for parameter in encoder.parameters()) / 1e6)
    if spec.input_px:  # and every block has one shape
        del encoder.backbone.blocks[1:]
    features = encoder(torch.empty(2, 256, 256, 3, dtype=torch.uint8, device="meta"))
    assert (features.shape[1], millions) == PUBLISHED[name]
    assert name in LICENCES


def saved(folder, architecture, input_px=224, file="model.safetensors", stated=None, **arguments):
    """A small random network in a folder, whose config.json holds only the `stated` arguments."""
    folder.mkdir(exist_ok=True)
    stated = SMALL | (stated or {})
    network = timm.create_model(architecture, num_classes=0, **stated | arguments).eval()
    save = safetensors.torch.save_file if file.endswith("safetensors") else torch.save
    save(network.state_dict(), folder / file)
    preprocessing = {"input_size": [3, input_px, input_px], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": architecture, "model_args": stated, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))
    return network


def encoded(name):
    return load_encoder(resolve_encoder(str(name)), CPU).encode(PATCH, "fp32")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"patch_size": 8}, "tokens of 8 px, and .* of 16 px"),
        ({"patch_size": 8, "img_size": 112}, "tokens of 8 px"),
        ({"img_size": 384}, "images of 384 px, and .* takes 224 px"),
    ],
)
def test_weights_are_resampled_only_for_a_model_that_was_trained_so(tmp_path, arguments, cause):
    weights = saved(tmp_path, "vit_small_patch16_224", **arguments).state_dict()
    torch.save({"model": weights}, tmp_path / "wrapped.pth")
    for choice in ([str(tmp_path)], ["lunit-dino", tmp_path / "wrapped.pth"]):
        with pytest.raises(EncoderError, match=cause):
            resolve_encoder(*choice)
    sha256 = remember_weights(tmp_path / "model.safetensors")
    stored = replace(describe_encoder(str(tmp_path))[0], weights_sha256=sha256)
    assert load_encoder(stored, CPU).encode(PATCH, "fp32").shape == (1, 24)


@pytest.mark.parametrize(
    ("folder", "stated", "input_px", "note"),
    [
        ("vit_small_patch14_reg4_224.ours", {}, 224, "the encoder's name says 224 px"),
        ("ours", {"img_size": 224}, 224, "the img_size in it says 224 px"),
        ("ours", {}, 518, "DINOv2's default"),
    ],
)
def test_a_configs_518_px_is_never_taken_silently(tmp_path, said, folder, stated, input_px, note):
    saved(tmp_path / folder, "vit_small_patch14_reg4_dinov2", 518, stated=stated, img_size=518)
    spec = resolve_encoder(str(tmp_path / folder))
    assert spec.input_px == input_px
    assert note in said[0]
    assert load_encoder(spec, CPU).encode(PATCH, "fp32").shape == (1, 24)


def test_midnights_positions_are_resampled_as_its_authors_do(tmp_path):
    spec = ENCODERS["midnight"]
    stored = saved(tmp_path, spec.architecture, 518).pos_embed.detach()
    sha256 = remember_weights(tmp_path / "model.safetensors")
    spec = replace(spec, arguments=spec.arguments | SMALL, weights_sha256=sha256)
    grid = stored[:, 1:].reshape(1, 37, 37, -1).permute(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(grid, 16, mode="bicubic").flatten(2).mT
    torch.testing.assert_close(load_encoder(spec, CPU).backbone.pos_embed[:, 1:], expected)


def test_a_config_may_differ_from_its_architectures_size(tmp_path):
    saved(tmp_path, "vit_small_patch16_224", 64, img_size=64)
    assert encoded(tmp_path).shape == (1, 24)


@pytest.mark.parametrize(
    ("architecture", "joined"),
    [("vit_huge_patch14_224", True), ("vit_base_patch14_reg4_dinov2", False)],
)
def test_a_copy_of_virchow_or_h0_mini_gets_its_layers_and_pooling(
    tmp_path, said, architecture, joined
):
    stated = {"global_pool": "", "img_size": 224, "reg_tokens": 4}
    tokens = saved(tmp_path, architecture, stated=stated, init_values=0.5, **SWIGLU)(IMAGES)
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)][: 1 + joined], 1).detach()
    np.testing.assert_allclose(encoded(tmp_path), expected, atol=5e-3)
    assert "SwiGLU" in said[0]
    assert "class token" in said[-2]


def test_a_download_of_a_listed_encoder_is_known_by_its_folder(tmp_path):
    kaiko = ENCODERS["kaiko-vitl14"]
    cached = tmp_path / f"models--{kaiko.repository.replace('/', '--')}" / "snapshots" / "0a1b"
    cached.parent.mkdir(parents=True)
    saved(cached, kaiko.architecture, 518)
    assert describe_encoder(str(cached))[0] == describe_encoder(kaiko.repository)[0] == kaiko
    saved(tmp_path / "Virchow", "vit_small_patch16_224")
    assert describe_encoder(str(tmp_path / "Virchow"))[0].architecture == "vit_small_patch16_224"


def test_weights_of_any_name_are_found_but_never_chosen_between(tmp_path, monkeypatch):
    def download(repository, name, revision):
        if not (tmp_path / name).exists():
            raise RemoteEntryNotFoundError.__new__(RemoteEntryNotFoundError)
        return tmp_path / name

    def listed(repository, revision):
        return [each.name for each in tmp_path.iterdir()]

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *a, **k: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", listed)
    expected = saved(tmp_path, "vit_small_patch16_224", file="teacher.pth")(IMAGES).detach()
    for name in (tmp_path, "lab/ours"):
        np.testing.assert_allclose(encoded(name), expected, atol=5e-3)
    (tmp_path / "student.pt").touch()
    for name in (tmp_path, "lab/ours"):
        with pytest.raises(EncoderError, match=r"several .*student\.pt, teacher\.pth"):
            encoded(name)


def test_a_vit_of_the_transformers_library_loads_as_timms(tmp_path):
    network = saved(tmp_path, "vit_base_patch16_224")
    names = {
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "blocks.0.norm1": "encoder.layer.0.layernorm_before",
        "blocks.0.norm2": "encoder.layer.0.layernorm_after",
        "blocks.0.attn.proj": "encoder.layer.0.attention.output.dense",
        "blocks.0.mlp.fc1": "encoder.layer.0.intermediate.dense",
        "blocks.0.mlp.fc2": "encoder.layer.0.output.dense",
        "norm": "layernorm",
    }
    own = network.state_dict()
    theirs = {
        "embeddings.cls_token": own["cls_token"],
        "embeddings.position_embeddings": own["pos_embed"],
        "pooler.dense.bias": torch.zeros(24),
    }
    for kind in ("weight", "bias"):
        theirs |= {f"{name}.{kind}": own[f"{ours}.{kind}"] for ours, name in names.items()}
        thirds = own[f"blocks.0.attn.qkv.{kind}"].chunk(3)
        for part, third in zip(("query", "key", "value"), thirds, strict=True):
            theirs[f"encoder.layer.0.attention.attention.{part}.{kind}"] = third.clone()
    safetensors.torch.save_file(theirs, tmp_path / "model.safetensors")
    np.testing.assert_allclose(encoded(tmp_path), network(IMAGES).detach(), atol=5e-3)


def test_tridents_names_are_known_or_refused_with_the_way_out():
    names = {"uni_v2": "uni2-h", "hoptimus1": "h-optimus-1", "midnight12k": "midnight-cls"}
    assert {name: describe_encoder(name)[0].name for name in names} == names
    assert describe_encoder("hf-hub:paige-ai/Virchow2")[0].pooling == "token+mean"
    for name in ("conch_v15", "musk", "hf-hub:MahmoodLab/conch"):
        with pytest.raises(EncoderError, match=r"timm cannot build it.*--features"):
            describe_encoder(name)


def test_choosing_an_encoder_states_its_licence(tiny_weights, said):
    resolve_encoder("uni_v1", tiny_weights)
    resolve_encoder("test_resnet", tiny_weights)
    assert "uni: CC BY-NC-ND 4.0, non-commercial" in said[0]
    assert "not known here" in said[1]


def test_an_encoder_cannot_stand_in_for_the_one_that_features_name(tiny_weights):
    assert resolve_encoder("uni", tiny_weights, made_by="uni_v1").name == "uni"
    with pytest.raises(EncoderError, match="made by the encoder phikon_v2, not uni"):
        resolve_encoder("uni", tiny_weights, made_by="phikon_v2")
