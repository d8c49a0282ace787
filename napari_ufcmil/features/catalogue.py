"""Encoders known by name. Each entry is complete, so a local weights file needs no network."""

from ..base.settings import EncoderSpec

DEFAULT_ENCODER = "lunit-dino"

_SPECS = (
    EncoderSpec("resnet18", "resnet18", "timm/resnet18.a1_in1k", None, pooling="stages"),
    EncoderSpec("resnet50", "resnet50", "timm/resnet50.a1_in1k", None, pooling="stages"),
    EncoderSpec(
        "dinov2-small",
        "vit_small_patch14_dinov2",
        "facebook/dinov2-small",
        224,
        arguments={"img_size": 224},
    ),
    EncoderSpec(
        "lunit-dino",
        "vit_small_patch16_224",
        "1aurent/vit_small_patch16_224.lunit_dino",
        224,
        # The statistics published with Lunit's weights, rather than the hub copy's config.
        mean=(0.70322989, 0.53606487, 0.66096631),
        std=(0.21716536, 0.26081574, 0.20723464),
    ),
    EncoderSpec(
        "uni", "vit_large_patch16_224", "MahmoodLab/UNI", 224, arguments={"init_values": 1e-5}
    ),
    EncoderSpec(
        "uni2-h",
        "vit_giant_patch14_224",
        "MahmoodLab/UNI2-h",
        224,
        swiglu=True,
        arguments={
            "init_values": 1e-5,
            "embed_dim": 1536,
            "depth": 24,
            "num_heads": 24,
            "mlp_ratio": 5.33334,
            "reg_tokens": 8,
            "no_embed_class": True,
        },
    ),
    EncoderSpec(
        "virchow2",
        "vit_huge_patch14_224",
        "paige-ai/Virchow2",
        224,
        pooling="token+mean",
        swiglu=True,
        arguments={"init_values": 1e-5, "mlp_ratio": 5.3375, "reg_tokens": 4},
    ),
    EncoderSpec(
        "h-optimus-0",
        "vit_giant_patch14_reg4_dinov2",
        "bioptimus/H-optimus-0",
        224,
        mean=(0.707223, 0.578729, 0.703617),
        std=(0.211883, 0.230117, 0.177517),
        arguments={"img_size": 224},
    ),
    EncoderSpec(
        "prov-gigapath",
        "vit_giant_patch14_dinov2",
        "prov-gigapath/prov-gigapath",
        224,
        arguments={"img_size": 224, "patch_size": 16},
    ),
)

ENCODERS = {spec.name: spec for spec in _SPECS}

# Those on which int8 was measured to keep the AUC and the guarantees (benchmarks/precision.py).
INT8_BY_DEFAULT = ("resnet18", "dinov2-small")

LICENCE_NOTES = {
    "lunit-dino": "Lunit's weights are licensed for non-commercial use only.",
}
