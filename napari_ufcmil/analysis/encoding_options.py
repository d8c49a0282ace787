"""The command-line options for how `ufcmil predict` encodes slides."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..base.errors import UfcmilError
from ..base.settings import UNKNOWN_ENCODER, PrecisionChoice, Tiling
from ..terminal.options import EncoderWeightsOption, option

if TYPE_CHECKING:  # the command line reads these options, and its help is instant
    from ..model.card import ModelCard


@dataclass(frozen=True)
class EncodingOptions:
    """The encoder's options. A model of imported features needs the last three to read slides."""

    encoder_weights: EncoderWeightsOption = None
    precision: Annotated[
        PrecisionChoice,
        option("The encoder's precision. auto is the one that the model was calibrated at."),
    ] = "auto"
    encoder: Annotated[
        str | None,
        option("To read slides with a model of imported features: the encoder that made them."),
    ] = None
    mpps: Annotated[
        tuple[float, ...], option("Each level's µm/px in the imported features, joined by commas.")
    ] = ()
    patch_size: Annotated[int | None, option("Patch size of the imported features, in pixels.")] = (
        None
    )

    def applied_to(self, card: "ModelCard", path: Path) -> "ModelCard":
        """Return the card of the model file at `path`, with a pipeline that can encode slides."""
        pipeline = card.pipeline
        if pipeline.imported is None:
            if self.encoder or self.mpps or self.patch_size:
                raise UfcmilError(
                    f"{path}: this model knows its encoder and levels. Leave out --encoder, "
                    "--mpps and --patch-size, which are for models of imported features."
                )
            return card
        needed = ["--encoder"] if pipeline.encoder == UNKNOWN_ENCODER and not self.encoder else []
        if not (pipeline.scaled or self.mpps):
            needed += ["--mpps", "--patch-size"]
        if needed:
            raise UfcmilError(
                f"{path}: this model was trained on imported features, and cannot encode slides by "
                "itself. Run `ufcmil predict SLIDES --features DIR` and open the results; or say "
                f"how the features were made, with {', '.join(needed)}, when you train or predict."
            )
        own = pipeline.tiling
        tiling = Tiling(self.mpps or own.mpps, self.patch_size or own.patch_px, reading=own.reading)
        if tiling.ratios != own.ratios:
            raise UfcmilError(
                f"{path}: --mpps does not match the model's {len(own.mpps)} levels and their "
                "ratios. Give the µm/px at which its features were made."
            )
        encoder = pipeline.encoder
        if self.encoder:
            from ..features.encoders.resolve import resolve_encoder

            encoder = resolve_encoder(self.encoder, self.encoder_weights, pipeline.imported.encoder)
        imported = replace(pipeline.imported, scaled=True)
        return replace(
            card, pipeline=replace(pipeline, tiling=tiling, encoder=encoder, imported=imported)
        )
