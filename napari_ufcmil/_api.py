"""The public Python interface. Names and arguments may be added to it, but not removed."""

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from .analysis.encoding_options import EncodingOptions
from .base.errors import OtherStainError as OtherStainError
from .base.errors import UfcmilError
from .base.settings import Zoom
from .features.store import FeatureStore
from .model.included import model_path
from .reports.folder import write_result_folder
from .reports.wording.verdicts import in_one_line, verdict_promise
from .reports.wording.warnings import all_warnings
from .results import result as results
from .results import ruling, storage
from .results.slide_lookup import checked_against_slide, verified_slide_of
from .results.warnings import WarningKind
from .slide import slide as slides
from .slide.colour import for_display
from .slide.stains.names import stain_named

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AnyPath = str | PathLike[str]


class Slide:
    """An open slide, from `open_slide`. Positions are base pixels: those of its finest level."""

    def __init__(self, opened: slides.WholeSlide) -> None:
        self._slide = opened

    @property
    def path(self) -> Path:
        return self._slide.path

    @property
    def size(self) -> tuple[int, int]:
        """The slide's (width, height) in base pixels."""
        return self._slide.size

    @property
    def mpp(self) -> float | None:
        """The µm per base pixel, or None if that is unknown."""
        return self._slide.scale.mpp

    def read_region(self, x: float, y: float, mpp: float, size: tuple[int, int]) -> np.ndarray:
        """Read a region as `[height, width, 3]` uint8 sRGB, at `mpp` µm per pixel.

        Its `size` is (width, height). (x, y) is its top left corner in base pixels. What lies
        outside the slide is white.
        """
        if not (mpp > 0 and min(size) > 0):
            raise UfcmilError(f"{self.path}: a region needs a positive mpp and size.")
        return for_display(self._slide.read_region(x, y, mpp, size), self._slide.source.info)

    def close(self) -> None:
        self._slide.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        scale = f"{self.mpp:.4g} µm/px" if self.mpp else "scale unknown"
        return f"<Slide {self.path.name}: {self.size[0]} x {self.size[1]} px, {scale}>"


class Result:
    """What a model found on a slide, from `Model.analyse` or `load_result`."""

    def __init__(self, found: results.Result, folder: Path | None = None) -> None:
        self._result, self._folder = found, folder

    @property
    def verdict(self) -> str:
        """The verdict: a class name, "needs review", or "not calibrated" for such a model."""
        return ruling.verdict_name(self._result)

    @property
    def prediction_set(self) -> list[str]:
        """The classes that the conformal rule cannot exclude."""
        names = self._result.card.classes.names
        return [names[index] for index in np.flatnonzero(ruling.prediction_set(self._result))]

    @property
    def probabilities(self) -> dict[str, float]:
        """Each class's calibrated probability; without thresholds, a score that only ranks."""
        names = self._result.card.classes.names
        return dict(zip(names, self._result.probabilities.tolist(), strict=True))

    @property
    def places(self) -> int | None:
        """How many places there are to check; None with thresholds, or without a negative class."""
        return self._result.evidence.places if self._result.evidence else None

    @property
    def promise(self) -> str:
        """The verdict's guarantee, in words."""
        return verdict_promise(self._result)

    @property
    def warnings(self) -> list[str]:
        """Reasons to trust this result less. Show them wherever you show the verdict."""
        return all_warnings(self._result)

    def map(
        self,
        kind: Literal["entropy", "probability", "flagged", "obscured", "unfamiliar"] = "entropy",
        level: int = -1,
    ) -> tuple[np.ndarray, float]:
        """Return a map as a `[rows, columns]` grid, and the side of its cells in base pixels.

        The grid starts at the slide's corner. Values are 0 to 1, and NaN where nothing was
        assessed. Level 0 is the coarsest, and -1 the finest, which alone has flags. Probabilities
        of patches carry no guarantee. "obscured" is 1 for tissue that is under ink, out of focus or
        folded, and is always of the finest level. So is "unfamiliar", which is 1 for patches
        unlike those that the model learned from.
        """
        found, levels = self._result, len(self._result.tree)
        if level not in range(-levels, levels):
            raise UfcmilError(f"The model has the levels 0 to {levels - 1}, and not {level}.")
        if kind == "obscured":
            finest = found.tree[-1]
            grid = np.where(finest.assessed, np.float32(0), np.nan)
            if finest.obscured is not None:
                grid[finest.obscured > 0] = 1
            return grid, finest.size_base_px
        if kind == "unfamiliar":
            values, level = found.unfamiliar, -1
            if values is None:
                raise UfcmilError("This model cannot tell unfamiliar patches. Train it again.")
        elif kind == "flagged":
            values = ruling.flagged(found) if level % levels == levels - 1 else None
            if values is None:
                raise UfcmilError(
                    "Flags need the finest level, and a calibrated model with a negative class."
                )
        elif kind in ("entropy", "probability"):
            values = found.patch_entropy(level) if kind == "entropy" else found.patch_scores(level)
        else:
            raise UfcmilError(
                f"There is no map “{kind}”. Use entropy, probability, flagged, obscured or "
                "unfamiliar."
            )
        patches = found.tree[level]
        return patches.to_grid(values.astype(np.float32), np.nan), patches.size_base_px

    def plot(self) -> "Figure":
        """Draw every map over the slide, with the verdict, as a Matplotlib figure."""
        from .reports.figure import draw_maps

        with self._open_slide() as slide:
            return draw_maps(slide, self._result)

    def save(self, folder: AnyPath) -> None:
        """Write the folder that `ufcmil predict` writes for a slide. It opens in the viewer."""
        with self._open_slide() as slide:
            write_result_folder(_path(folder), slide, self._result)

    def _open_slide(self) -> slides.WholeSlide:
        record = self._result.slide
        path = verified_slide_of(self._folder or Path(record.path), self._result)
        return slides.open_slide(path, record.mpp)

    def __repr__(self) -> str:
        warnings = (f"Warning: {each}" for each in self.warnings)
        return "\n".join([in_one_line(self._result), self.promise, *warnings])


class Model:
    """A `model.ufcmil` file, or "lymph-node" for the included one, ready for any number of slides.

    The arguments are the options of `ufcmil predict`. `alpha` None keeps the model's own.
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        device: str = "auto",
        alpha: float | None = None,
        zoom: Literal["full", "guided"] = "full",
        encoder_weights: AnyPath | None = None,
    ) -> None:
        from .analysis.analyser import Analyser  # torch takes seconds to import

        if zoom not in list(Zoom):
            raise UfcmilError(f"There is no zoom “{zoom}”. Use full or guided.")
        encoding = EncodingOptions(_path(encoder_weights) if encoder_weights else None)
        self._analyser = Analyser(
            model_path(_path(path)), device, alpha=alpha, zoom=Zoom(zoom), encoding=encoding
        )
        if note := self._analyser.speed_note:
            logging.getLogger("ufcmil").warning(note)

    @property
    def classes(self) -> list[str]:
        return list(self._analyser.card.classes.names)

    def analyse(self, slide: Slide | AnyPath, stain: str | None = None) -> Result:
        """Analyse a slide, as `ufcmil predict` and the viewer do. Its features are cached.

        A model that learned from H&E raises `OtherStainError` for a slide of another stain. That
        is told from the colours, unless `stain` names it, as in "H&E" or "CK7".
        """
        if isinstance(slide, Slide):
            return Result(self._analyser.analyse(slide._slide, stain=stain_named(stain or "")))
        with open_slide(slide) as opened:
            return self.analyse(opened, stain)


def open_slide(path: AnyPath, mpp: float | None = None) -> Slide:
    """Open a slide without decoding it. `mpp` overrides the µm per pixel that its file states."""
    return Slide(slides.open_slide(_path(path), mpp))


def load_result(folder: AnyPath) -> Result:
    """Load one slide's result, from the folder that `ufcmil predict` or `Result.save` wrote for it.

    If another file has taken the slide's place, the verdict is not negative.
    """
    stored = storage.load_result(path := _path(folder))
    checked = checked_against_slide(path, stored, FeatureStore())
    # A result is often handed on without its slide.
    return Result(stored if checked.has_warning(WarningKind.FILE_MISSING) else checked, path)


def _path(given: AnyPath) -> Path:
    return Path(given).expanduser()
