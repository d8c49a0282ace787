"""The warnings that a result records, and the reasons for which a slide cannot be negative.

These are data. `reports.wording.warnings` puts them into words.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

from ..slide.slide import WholeSlide


class Reason(StrEnum):
    """A reason for which a slide needs review where its scores alone would call it negative."""

    # Not all of its tissue was read.
    DAMAGED = "damaged"
    OBSCURED = "obscured"
    UNREAD_IMAGES = "unread images"
    UNASSESSED = "unassessed"
    # The result may not be that of the current file.
    REPLACED = "replaced"
    GONE = "gone"
    # The guarantee does not apply.
    LARGER = "larger"
    SMALLER = "smaller"
    UNFAMILIAR = "unfamiliar"
    COARSER = "coarser"
    OTHER_PIPELINE = "other pipeline"
    KNOWN_SLIDE = "known slide"
    # Lesion was seen that the verdict does not include.
    FOUND_BY_HAND = "found by hand"


PARTLY_READ = (Reason.DAMAGED, Reason.OBSCURED, Reason.UNREAD_IMAGES, Reason.UNASSESSED)


class WarningKind(StrEnum):
    """What a warning is about. The values are stored in results."""

    OTHER = "other"
    DEMO_MODEL = "demo model"
    CALIBRATED_ON_IMPORTS = "calibrated on imports"
    PRECISION_UNAVAILABLE = "precision unavailable"
    PRECISION_OVERRIDDEN = "precision overridden"
    NO_COORDINATES = "no coordinates"
    OTHER_ENCODER = "other encoder"
    PATCH_SIZE_ASSUMED = "patch size assumed"
    ENLARGED = "enlarged"
    UNREAD_IMAGES = "unread images"
    UNASSESSED_AREA = "unassessed area"
    NO_OVERVIEW = "no overview"
    TINTED_GLASS = "tinted glass"
    INK_AS_TISSUE = "ink as tissue"
    TRAINING_SLIDE = "training slide"
    CALIBRATION_SLIDE = "calibration slide"
    UNFAMILIAR = "unfamiliar"
    UNUSUAL_COLOURS = "unusual colours"
    FILE_CHANGED = "file changed"
    FILE_MISSING = "file missing"


_VALUE_TYPES: dict[WarningKind, tuple[type, ...]] = {
    WarningKind.PRECISION_UNAVAILABLE: (str, str),  # the model's precision, and the one used
    WarningKind.PRECISION_OVERRIDDEN: (str, str),
    WarningKind.OTHER_ENCODER: (str, str),  # the features' encoder, and the model's
    WarningKind.PATCH_SIZE_ASSUMED: (float,),  # pixels
    WarningKind.ENLARGED: (float, float),  # µm/px of the slide, and of the model's finest level
    WarningKind.UNREAD_IMAGES: (float,),  # the number of images in the file
    WarningKind.UNASSESSED_AREA: (float,),  # mm²
    WarningKind.INK_AS_TISSUE: (float,),  # mm²
    WarningKind.FILE_MISSING: (str,),  # the recorded path
}
_REASONS = {
    WarningKind.CALIBRATED_ON_IMPORTS: Reason.OTHER_PIPELINE,
    WarningKind.PRECISION_UNAVAILABLE: Reason.OTHER_PIPELINE,
    WarningKind.PRECISION_OVERRIDDEN: Reason.OTHER_PIPELINE,
    WarningKind.NO_COORDINATES: Reason.OTHER_PIPELINE,
    WarningKind.OTHER_ENCODER: Reason.OTHER_PIPELINE,
    WarningKind.UNREAD_IMAGES: Reason.UNREAD_IMAGES,
    WarningKind.UNASSESSED_AREA: Reason.UNASSESSED,
    WarningKind.NO_OVERVIEW: Reason.UNASSESSED,
    WarningKind.TRAINING_SLIDE: Reason.KNOWN_SLIDE,
    WarningKind.CALIBRATION_SLIDE: Reason.KNOWN_SLIDE,
    WarningKind.UNUSUAL_COLOURS: Reason.UNFAMILIAR,
    WarningKind.FILE_CHANGED: Reason.REPLACED,
    WarningKind.FILE_MISSING: Reason.GONE,
}


@dataclass(frozen=True)
class ResultWarning:
    """A fact about an analysis that the user should be warned of, and that its scores do not show.

    `values` are those that `_VALUE_TYPES` lists for the kind. `text` takes their place in a warning
    that is already a sentence: one from a file's reader, or from a result of an earlier release.
    """

    kind: WarningKind
    values: tuple[str | int | float, ...] = ()
    text: str = ""

    def __post_init__(self) -> None:
        types = tuple(str if isinstance(value, str) else float for value in self.values)
        finite = all(isinstance(value, str) or math.isfinite(value) for value in self.values)
        if not (self.text or (finite and types == _VALUE_TYPES.get(self.kind, ()))):
            raise ValueError(f"wrong values for the warning {self.kind}")

    @property
    def reason(self) -> Reason | None:
        """The reason against a negative verdict that follows from this warning, if any."""
        return _REASONS.get(self.kind)


def slide_warnings(slide: WholeSlide) -> tuple[ResultWarning, ...]:
    """Return the warnings about a slide's file: its scale, and images in it that are not read."""
    warnings = []
    if slide.scale.mpp and slide.scale.note:
        warnings.append(ResultWarning(WarningKind.OTHER, text=slide.scale.note))
    if unread := slide.source.info.unread_images:
        warnings.append(ResultWarning(WarningKind.UNREAD_IMAGES, (unread + 1,)))
    return tuple(warnings)
