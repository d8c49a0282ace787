"""The terms in which text for a pathologist differs from that of the files and the commands."""

from dataclasses import dataclass


def in_100(alpha: float) -> str:
    """Write an error rate, such as 0.05, as "5 in 100"."""
    return f"{100 * alpha:g} in 100"


@dataclass(frozen=True)
class Vocabulary:
    """The terms for one audience. A sentence that serves both audiences uses none of them."""

    clinical: bool
    alpha: str
    # As in "No patch is flagged", "show any flag" and "nothing is promised of its flags".
    flagged: str
    flag: str
    flags: str
    guided_zoom: str
    full_zoom: str
    not_zoomed: str
    # What calibrates a model, and the instruction to do so again.
    calibrate: str
    calibrate_again: str

    def rate(self, alpha: float) -> str:
        """Write the value of α."""
        return in_100(alpha) if self.clinical else f"{alpha:g}"

    def alpha_of(self, alpha: float) -> str:
        """Write α with its value, as a phrase."""
        return f"an accepted error rate of {in_100(alpha)}" if self.clinical else f"α = {alpha:g}"


# For tables, the terminal and Python, with the terms of the manual's reference pages.
TECHNICAL = Vocabulary(
    clinical=False,
    alpha="α",
    flagged="flagged",
    flag="flag",
    flags="flags",
    guided_zoom="guided zoom",
    full_zoom="full zoom",
    not_zoomed="not zoomed",
    calibrate="`ufcmil-train calibrate`",
    calibrate_again="run `ufcmil-train calibrate` again",
)
# For the window, and for the reports of slides and cases.
CLINICAL = Vocabulary(
    clinical=True,
    alpha="the accepted error rate",
    flagged="marked suspicious",
    flag="suspicious patch",
    flags="suspicious patches",
    guided_zoom="the quick scan",
    full_zoom="the thorough scan",
    not_zoomed="passed over",
    calibrate="“Calibrate…”",
    calibrate_again="choose Model > Calibrate",
)


def capitalised(phrase: str) -> str:
    """Return a phrase as the start of a sentence. Only a Latin letter changes, so α stays α."""
    return phrase[0].upper() + phrase[1:] if phrase[0].isascii() else phrase


def percent(probability: float) -> str:
    """Write a probability, but never as 0% or 100%: no validation split supports certainty."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"
