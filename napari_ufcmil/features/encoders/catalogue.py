"""The encoders that are known by name. Each is fully described, so it can be built offline."""

from dataclasses import replace

from ...base.settings import SMALL_NET, EncoderSpec

DEFAULT_ENCODER = "lunit-dino"
DEFAULT_TO_TUNE = "resnet18"
SMALL_NET_SPEC = EncoderSpec(SMALL_NET, SMALL_NET, None, None, (0.65,) * 3, (0.25,) * 3)

# This key of `EncoderSpec.arguments` controls the loading of weights, and is not passed to timm.
ANTIALIAS_POSITIONS = "antialias_positions"

_HALVES = (0.5, 0.5, 0.5)


def _lunit(name: str, architecture: str) -> EncoderSpec:
    # The statistics published with Lunit's weights, rather than the hub copy's config.
    mean, std = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
    return EncoderSpec(name, architecture, f"1aurent/{architecture}.lunit_dino", 224, mean, std)


def _kaiko(size: str, architecture: str) -> EncoderSpec:
    repository = f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms"
    return EncoderSpec(f"kaiko-{size}", architecture, repository, 224, _HALVES, _HALVES)


def _dinov2(name: str, architecture: str, repository: str | None) -> EncoderSpec:
    """Describe an encoder that was trained at 224 px, on an architecture that defaults to 518."""
    return EncoderSpec(name, architecture, repository, 224, arguments={"img_size": 224})


_VIRCHOW2 = EncoderSpec(
    "virchow2",
    "vit_huge_patch14_224",
    "paige-ai/Virchow2",
    224,
    pooling="token+mean",
    swiglu=True,
    arguments={"init_values": 1e-5, "mlp_ratio": 5.3375, "reg_tokens": 4},
)
_H_OPTIMUS = replace(
    _dinov2("h-optimus-0", "vit_giant_patch14_reg4_dinov2", "bioptimus/H-optimus-0"),
    mean=(0.707223, 0.578729, 0.703617),
    std=(0.211883, 0.230117, 0.177517),
)
_MIDNIGHT = replace(
    _dinov2("midnight", "vit_giant_patch14_dinov2", "kaiko-ai/midnight"),
    mean=_HALVES,
    std=_HALVES,
    pooling="token+mean",
    arguments={"img_size": 224, ANTIALIAS_POSITIONS: False},  # as the Transformers library runs it
)

# If two encoders share a hub id, that id selects the first.
_SPECS = (
    EncoderSpec("resnet18", "resnet18", "timm/resnet18.a1_in1k", None, pooling="stages"),
    EncoderSpec("resnet50", "resnet50", "timm/resnet50.a1_in1k", None, pooling="stages"),
    _dinov2("dinov2-small", "vit_small_patch14_dinov2", "facebook/dinov2-small"),
    _lunit("lunit-dino", "vit_small_patch16_224"),
    _lunit("lunit-vits8", "vit_small_patch8_224"),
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
    replace(
        _VIRCHOW2,
        name="virchow",
        repository="paige-ai/Virchow",
        arguments={"init_values": 1e-5, "mlp_ratio": 5.3375},
    ),
    _VIRCHOW2,
    replace(_VIRCHOW2, name="virchow2-cls", pooling="default"),
    _H_OPTIMUS,
    replace(_H_OPTIMUS, name="h-optimus-1", repository="bioptimus/H-optimus-1"),
    replace(
        _H_OPTIMUS,
        name="h0-mini",
        architecture="vit_base_patch14_reg4_dinov2",
        repository="bioptimus/H0-mini",
        swiglu=True,
        arguments={"img_size": 224, "mlp_ratio": 5.33334},
    ),
    EncoderSpec(
        "prov-gigapath",
        "vit_giant_patch14_dinov2",
        "prov-gigapath/prov-gigapath",
        224,
        arguments={"img_size": 224, "patch_size": 16},
    ),
    _kaiko("vits16", "vit_small_patch16_224"),
    _kaiko("vits8", "vit_small_patch8_224"),
    _kaiko("vitb16", "vit_base_patch16_224"),
    _kaiko("vitb8", "vit_base_patch8_224"),
    replace(
        _kaiko("vitl14", "vit_large_patch14_reg4_224"),
        architecture="vit_large_patch14_reg4_dinov2",
        arguments={"img_size": 224},
    ),
    _MIDNIGHT,
    replace(_MIDNIGHT, name="midnight-cls", pooling="default"),
    _dinov2("openmidnight", "vit_giant_patch14_reg4_dinov2", "SophontAI/OpenMidnight"),
    EncoderSpec("phikon", "vit_base_patch16_224", "owkin/phikon", 224),
    EncoderSpec(
        "phikon-v2", "vit_large_patch16_224", "owkin/phikon-v2", 224, arguments={"init_values": 1.0}
    ),
    EncoderSpec(
        "hibou-l",
        "vit_large_patch14_reg4_dinov2",
        "histai/hibou-L",
        224,
        mean=(0.7068, 0.5755, 0.722),
        std=(0.195, 0.2316, 0.1816),
        swiglu=True,
        arguments={"img_size": 224, "mlp_ratio": 5.34375},
    ),
    _dinov2("gpfm", "vit_large_patch14_dinov2", "majiabo/GPFM"),
)

ENCODERS = {spec.name: spec for spec in _SPECS}

# TRIDENT's names, and STAMP's, where they differ from ours.
_ALIASES = {
    "uni_v1": "uni",
    "uni_v2": "uni2-h",
    "uni2": "uni2-h",
    "gigapath": "prov-gigapath",
    "hoptimus0": "h-optimus-0",
    "hoptimus1": "h-optimus-1",
    "hibou_l": "hibou-l",
    "phikon_v2": "phikon-v2",
    "midnight12k": "midnight-cls",
    "virchow-full": "virchow",
}

# TRIDENT's encoders that only their authors' own code builds, with their hub ids.
NEEDING_OWN_CODE = {
    "conch_v1": "MahmoodLab/CONCH",
    "conch_v15": "MahmoodLab/conchv1_5",
    "ctranspath": "1aurent/swin_tiny_patch4_window7_224.CTransPath",
    "gemma4-26b": "google/gemma-4-26B-A4B",
    "gemma4-e4b": "google/gemma-4-E4B",
    "genbio-pathfm": "genbio-ai/genbio-pathfm",
    "keep": "Astaxanthin/KEEP",
    "musk": "xiangjx/musk",
}

# Repositories whose weights have none of the usual file names.
WEIGHTS_FILES = {"majiabo/GPFM": "GPFM.pth", "SophontAI/OpenMidnight": "teacher_checkpoint_load.pt"}

# The encoders that int8 speeds up on a CPU, and that are small enough to convert quickly.
INT8_BY_DEFAULT = ("resnet18", "resnet50", "dinov2-small", "lunit-dino", SMALL_NET)

_LICENSED_UNDER = {
    "Apache 2.0": (
        *("resnet18", "resnet50", "dinov2-small"),
        *("virchow", "h-optimus-0", "prov-gigapath", "openmidnight", "hibou-l"),
    ),
    "MIT": ("midnight", "midnight-cls"),
    "CC BY-NC-ND 4.0, non-commercial": (
        *("uni", "uni2-h", "virchow2", "virchow2-cls"),
        *("h-optimus-1", "h0-mini"),
    ),
    "Lunit's own, non-commercial": ("lunit-dino", "lunit-vits8"),
    "Kaiko's own, non-commercial": tuple(name for name in ENCODERS if name.startswith("kaiko-")),
    "Owkin's own, non-commercial": ("phikon", "phikon-v2"),
    "MIT or CC BY-NC-ND 4.0, as sources differ": ("gpfm",),
}
LICENCES = {name: licence for licence, names in _LICENSED_UNDER.items() for name in names}


def known_encoder(name: str) -> EncoderSpec | None:
    """Find an encoder by its name, another tool's name for it, or its hub id."""
    name = name.lower().removeprefix("timm/")  # timm's names are its hub ids without the owner
    by_id = {str(spec.repository).lower().removeprefix("timm/"): spec for spec in _SPECS[::-1]}
    return ENCODERS.get(_ALIASES.get(name, name)) or by_id.get(name)


def hub_id_of(name: str) -> str | None:
    """Return the hub id for an encoder's name, so that different tools' names can be compared."""
    spec = known_encoder(name)
    return spec.repository if spec else NEEDING_OWN_CODE.get(name.lower())


def licence_note(spec: EncoderSpec) -> str:
    source = f"huggingface.co/{spec.repository}" if spec.repository else "its weights' source"
    if licence := LICENCES.get(spec.name):
        return f"The licence of the encoder {spec.name}: {licence}. Its terms are at {source}."
    return f"The licence of the encoder {spec.name} is not known here. Look it up at {source}."
