"""A model of imported features reads slides only once it is told how those features were made."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .card import ModelCard
from .errors import UfcmilError
from .settings import UNKNOWN_ENCODER, new_tiling

OTHER_TOOL = (
    "The model was calibrated on another tool's features, whose tissue masks and pixels differ "
    "from those used here, so its guarantees may not hold."
)


class FeatureOrigin(NamedTuple):
    encoder: str | None = None
    mpps: tuple[float, ...] | None = None
    patch_px: int | None = None


def for_slides(
    card: ModelCard, path: Path, origin: FeatureOrigin, weights: Path | None
) -> ModelCard:
    pipeline = card.pipeline
    if pipeline.imported is None:
        if any(origin):
            raise UfcmilError(
                f"{path}: this model knows its encoder and levels. Leave out --encoder, --mpps "
                "and --patch-size, which are for models of imported features."
            )
        return card
    needed = ["--encoder"] * (pipeline.encoder == UNKNOWN_ENCODER and not origin.encoder)
    needed += ["--mpps", "--patch-size"] * (not pipeline.scaled and not origin.mpps)
    if needed:
        raise UfcmilError(
            f"{path}: this model was trained on imported features, and cannot encode slides by "
            "itself. Run `ufcmil predict SLIDES --features DIR` and open the results; or say how "
            f"the features were made, with {', '.join(needed)}, when you train or predict."
        )
    own = pipeline.tiling
    tiling = new_tiling(origin.mpps or own.mpps, origin.patch_px or own.patch_px)
    if tiling.ratios != own.ratios:
        raise UfcmilError(
            f"{path}: --mpps does not match the model's {len(own.mpps)} levels and their ratios. "
            "Give the µm/px at which its features were made."
        )
    encoder = pipeline.encoder
    if origin.encoder:
        from .features.resolve import resolve_encoder  # timm takes seconds to import

        encoder = resolve_encoder(origin.encoder, weights)
    imported = replace(pipeline.imported, scaled=True)
    return replace(
        card, pipeline=replace(pipeline, tiling=tiling, encoder=encoder, imported=imported)
    )
