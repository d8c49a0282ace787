"""Settings that training, the commands and the viewer must share. They live in the model file."""

import math
import re
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise
from typing import Any, Literal

from .errors import EncoderError, UfcmilError

Precision = Literal["fp32", "bf16", "fp16", "int8"]
PrecisionChoice = Literal["auto", Precision]
Pooling = Literal["default", "stages", "token+mean"]
Rgb = tuple[float, float, float]

# Above this entropy, the model's mask passes a patch on to the next level (Eq. 8).
IN_DOUBT = 0.5
# The encoder that is tuned from scratch, and the features of each of its stages.
SMALL_NET, SMALL_NET_STAGES = "small-net", (32, 64, 128)


class Zoom(StrEnum):
    """What is encoded: every tissue patch, or only those below doubtful or suspicious ones."""

    FULL = "full"
    GUIDED = "guided"


@dataclass(frozen=True)
class Tiling:
    """How a slide is cut into patches.

    Attributes:
        mpps: Each level's µm/px, coarsest first.
        patch_px: The side of a patch, in its level's pixels.
        min_tissue_share: The share of a finest patch that must be tissue.
        min_stain: How far a tissue pixel's green must lie below its red or blue, in 8-bit values.
        faint_stain: A lower threshold, for areas that touch tissue of `min_stain`.
        drop_ink: Whether marker ink is left out.
        detection: The version of tissue detection. 1 is in `legacy/tissue.py`; 2 also corrects for
            tinted glass, and sets obscured tissue apart.
        reading: The version of patch reading. 1 resamples a pyramid level, and 2 first shrinks it
            by a power of two.
    """

    mpps: tuple[float, ...] = (2.0, 1.0, 0.5)
    patch_px: int = 256
    min_tissue_share: float = 0.05
    min_stain: float = 8.0
    faint_stain: float | None = 4.0
    drop_ink: bool = True
    detection: Literal[1, 2] = 2
    reading: Literal[1, 2] = 2

    def __post_init__(self) -> None:
        if not self.mpps or not all(0.05 <= mpp <= 100 for mpp in self.mpps):
            raise UfcmilError("Levels need µm/px from 0.05 to 100, as in --mpps 2,1,0.5.")
        for coarse, fine in pairwise(self.mpps):
            ratio = coarse / fine
            if not 2 <= round(ratio) <= 64 or abs(ratio / round(ratio) - 1) > 0.01:
                raise UfcmilError(
                    f"Levels {coarse:g} and {fine:g} µm/px do not nest. List them coarse to fine, "
                    "each a whole number of times (2 to 64) finer, as in --mpps 2,1,0.5."
                )
        if not 16 <= self.patch_px <= 2048:
            raise UfcmilError(f"A patch size of {self.patch_px} px is outside 16 to 2048.")
        if not (
            0 < self.min_tissue_share <= 1 and 0 <= (self.faint_stain or 0) <= self.min_stain < 255
        ):
            raise UfcmilError("The thresholds of tissue detection are out of range.")

    @property
    def patch_um(self) -> float:
        """The side of a finest patch, in µm."""
        return self.patch_px * self.mpps[-1]

    @property
    def patch_mm2(self) -> float:
        return (self.patch_um / 1000) ** 2

    @property
    def ratios(self) -> tuple[int, ...]:
        """For each level but the finest, the number of children along one side of a patch."""
        return tuple(round(coarse / fine) for coarse, fine in pairwise(self.mpps))

    def span(self, level: int) -> int:
        """The number of finest patches along one side of a patch of this level."""
        return math.prod(self.ratios[level:])

    def mpp(self, level: int) -> float:
        """A level's µm/px, derived from the finest so that levels nest even if typed rounded."""
        return self.mpps[-1] * self.span(level)


def imported_tiling(mpps: tuple[float, ...], patch_px: int) -> Tiling:
    """The tiling of imported features, to which the settings of tissue detection do not apply."""
    return Tiling(mpps, patch_px, faint_stain=None, drop_ink=False, detection=1, reading=1)


@dataclass(frozen=True)
class EncoderSpec:
    """All that is needed to rebuild a patch encoder.

    `architecture` and `arguments` go to timm, and `repository` and `revision` name its weights on
    the Hugging Face hub. Patches are resized to `input_px`, unless that is None. A `tuned` encoder
    has its weights in the model file, and `weights_sha256` is then the digest of its tensors.
    """

    name: str
    architecture: str
    repository: str | None
    input_px: int | None
    mean: Rgb = (0.485, 0.456, 0.406)
    std: Rgb = (0.229, 0.224, 0.225)
    pooling: Pooling = "default"
    arguments: dict[str, bool | int | float | str | list[int]] = field(default_factory=dict)
    swiglu: bool = False
    revision: str | None = None
    weights_sha256: str | None = None
    tuned: bool = False

    def __post_init__(self) -> None:
        # A model file from anyone names these, and they reach timm, the hub and its cache.
        names = [*(self.repository or "x").split("/", 1), self.revision or "x"]
        values = [v for each in self.arguments.values() for v in _as_list(each)]
        harmless = (
            all(re.fullmatch(r"\w[\w.-]*", name) for name in names)
            and not any(re.match("pretrained|checkpoint|cache|device", k) for k in self.arguments)
            and all(isinstance(value, str) or abs(value) <= 2**16 for value in values)
            and 0 < (self.input_px or 1) <= 2048
            and all(map(math.isfinite, self.mean))
            and all(0 < each < math.inf for each in self.std)
        )
        if not harmless:
            raise EncoderError(
                f"The encoder {self.name} has a hub id or settings that are not accepted. "
                "Check its name and its config.json."
            )

    @property
    def identity(self) -> tuple[object, object]:
        """The settings that determine the features. The name and the origin are not among them."""
        return (
            (self.weights_sha256, self.architecture, sorted(self.arguments.items())),
            (self.swiglu, self.pooling, self.input_px, self.mean, self.std),
        )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class ImportedFeatures:
    """What is known about features that another tool extracted.

    Attributes:
        placed: Whether the patches came with coordinates.
        scaled: Whether their µm/px and patch size are known. If not, the pipeline's tiling gives
            only the number of levels and their ratios.
        encoder: The other tool's name for the encoder, if it gave one.
    """

    placed: bool
    scaled: bool
    encoder: str = ""


# The placeholder for the encoder of imported features that name none.
UNKNOWN_ENCODER = EncoderSpec("unknown", "", None, None)


@dataclass(frozen=True)
class Pipeline:
    """The settings that turn a slide's pixels into features. Thresholds hold for one pipeline.

    At int8, weights have `weight_bits`. With 7, their sums overflow on no processor.
    """

    tiling: Tiling
    encoder: EncoderSpec
    precision: Precision = "fp32"
    imported: ImportedFeatures | None = None
    weight_bits: Literal[7, 8] = 7

    @property
    def scaled(self) -> bool:
        return self.imported is None or self.imported.scaled

    @property
    def placed(self) -> bool:
        return self.imported is None or self.imported.placed


@dataclass(frozen=True)
class Classes:
    """Class names in model order. `negative` is the index of the class that holds no lesion."""

    names: tuple[str, ...]
    negative: int | None = None

    def __post_init__(self) -> None:
        count = len(self.names)
        if len(set(self.names)) < max(2, count) or self.negative not in (None, *range(count)):
            raise UfcmilError("A model needs two or more classes, the negative one among them.")

    @property
    def negative_name(self) -> str | None:
        return None if self.negative is None else self.names[self.negative]
