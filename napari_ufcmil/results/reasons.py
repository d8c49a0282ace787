"""The reasons for which a slide needs review where its scores alone would call it negative."""

from collections.abc import Iterable
from enum import StrEnum


class Reason(StrEnum):
    """One reason against a negative verdict. The values are stored in results."""

    # Not all of its tissue was read.
    DAMAGED = "damaged"
    OBSCURED = "obscured"
    UNREAD_IMAGES = "unread images"
    UNASSESSED = "unassessed"
    # The result is not known to be of the file as it now is.
    REPLACED = "replaced"
    GONE = "gone"
    # The promise does not apply.
    LARGER = "larger"
    SMALLER = "smaller"
    UNFAMILIAR = "unfamiliar"
    COARSER = "coarser"
    OTHER_PIPELINE = "other pipeline"
    KNOWN_SLIDE = "known slide"
    # Lesion was seen that the verdict does not take in.
    FOUND_BY_HAND = "found by hand"


PARTLY_READ = (Reason.DAMAGED, Reason.OBSCURED, Reason.UNREAD_IMAGES, Reason.UNASSESSED)
_WORDS = {
    Reason.DAMAGED: "part of the slide could not be read",
    Reason.OBSCURED: "part of the tissue is obscured",
    Reason.UNREAD_IMAGES: "the file holds further images, which were not read",
    Reason.UNASSESSED: "an area that may be tissue was not assessed",
    Reason.REPLACED: "the file has changed since it was analysed",
    Reason.GONE: "the file is no longer where it was analysed",
    Reason.LARGER: "the slide is much larger than the calibration slides",
    Reason.SMALLER: "the slide is much smaller than the calibration slides",
    Reason.UNFAMILIAR: "the tissue is unlike what the model learned from",
    Reason.COARSER: "the scan is coarser than the model needs",
    Reason.OTHER_PIPELINE: "the slide was not processed as the calibration slides were",
    Reason.KNOWN_SLIDE: "the model was fitted or calibrated on this very slide",
    Reason.FOUND_BY_HAND: "a region that was analysed by hand looks like lesion",
}


def describe_reasons(reasons: Iterable[Reason]) -> str:
    """The reasons as clauses that can follow "because"."""
    return ", and ".join(_WORDS[reason] for reason in reasons)
