"""Each guarantee in one plain sentence, for the viewer, the exports and the commands."""

from ..settings import Classes
from .conformal import Calibration, patients_needed, smallest_alpha

NO_PATCH_GUARANTEE = "no patch-level guarantee"
NOT_CALIBRATED = (
    "This model is not calibrated, so it gives no verdict. Run `ufcmil-train calibrate` on it."
)
NO_NEGATIVE_CLASS = "The model has no negative class: its maps carry no guarantee."


def slide_promise(calibration: Calibration, classes: Classes) -> str:
    if calibration.abstains:
        return _abstention(calibration, classes)
    rate = _in_100(calibration.alpha)
    if len(classes.names) == 2 and classes.negative is not None:
        negative, positive = classes.names[classes.negative], classes.names[1 - classes.negative]
        promise = (
            f"Of truly “{positive}” cases like those it was calibrated on, on average at most "
            f"{rate} are called “{negative}”; likewise the other way round."
        )
    else:
        promise = (
            "Of cases of any one class, like those it was calibrated on, on average at most "
            f"{rate} are called another class."
        )
    return f"{promise} This is not the chance that this verdict is right."


def flag_promise(calibration: Calibration, classes: Classes) -> str:
    if classes.negative is None:
        return NO_NEGATIVE_CLASS
    negative = classes.names[classes.negative]
    if not calibration.can_flag:
        return (
            f"No patch can be flagged: α = {calibration.alpha:g} needs "
            f"{patients_needed(calibration.alpha)} “{negative}” calibration patients, and there "
            f"are {len(calibration.negative_maxima)}."
        )
    return (
        f"Of truly “{negative}” slides like those it was calibrated on, on average at most "
        f"{_in_100(calibration.alpha)} show any flag. Nothing bounds false flags on other slides, "
        "and unflagged tissue is not ruled out."
    )


def shortfall(patients: tuple[int, ...], alpha: float, classes: Classes) -> str:
    """How many more calibration patients α needs, and which α the present ones support."""
    needed = patients_needed(alpha)
    missing = ", ".join(
        f"{needed - count} more “{name}”"
        for name, count in zip(classes.names, patients, strict=True)
        if count < needed
    )
    supported = smallest_alpha(min(patients))
    support = f"α = {supported:g} or more" if supported else "no α"
    return (
        f"α = {alpha:g} needs {needed} calibration patients per class: {missing}. "
        f"The present ones support {support}."
    )


def _abstention(calibration: Calibration, classes: Classes) -> str:
    reason = shortfall(calibration.patients, calibration.alpha, classes)
    return f"The model abstains on every slide. {reason}"


def _in_100(alpha: float) -> str:
    return f"{100 * alpha:g} in 100"
