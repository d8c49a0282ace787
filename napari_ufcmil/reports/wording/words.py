"""A pathologist's words for the technical terms, which the files and the commands keep."""

import re

from ...model.card import ModelCard
from .model_facts import model_facts
from .vocabulary import in_100

# Whole labels, which read otherwise within a sentence.
_LABELS = {
    "Uncertainty": "Model unsure",
    "Conformal sets": "Suspicious",
    "flagged": "suspicious",
    "not flagged": "lower score",
    "in doubt": "model unsure",
    "guided": "quick",
    "full": "thorough",
}
_CALIBRATE = "“Calibrate…”"
# The first that matches at a place wins.
_PHRASES = {
    "`ufcmil-train calibrate` sets its thresholds on your own labelled slides": (
        f"{_CALIBRATE} changes that, from your own diagnoses"
    ),
    "run `ufcmil-train calibrate` again": f"press {_CALIBRATE}",
    "with `ufcmil-train calibrate --model`": f"with {_CALIBRATE}",
    "for an α picked": "for a rate picked",
    "no α": "no error rate",
    "each patch's entropy": "how unsure the model is of each patch",
    "entropy": "unsure",
    "1 in doubt": "1 unsure",
    "not flagged, not ruled out": "cannot exclude",
    "not flagged · not ruled out": "cannot exclude",
    "not flagged · ruled out": "ruled out",
    "flagged · not ruled out": "suspicious",
    "flags and rules out nothing": "marks nothing as suspicious or as ruled out",
    "show any flag": "show any suspicious patch",
    "false flags": "false alarms",
    "flags and sets": "and the suspicious patches",
    "flagged area": "suspicious area",
    "flagged": "marked suspicious",
    "flags": "suspicious patches",
    "for guided zoom": "for the quick scan",
    "for full zoom": "for the thorough scan",
    "guided zoom": "the quick scan",
    "not zoomed": "passed over",
    "zoomed": "scanned",
}
_NUMBER = r"(0\.\d+)"
_TERMS = re.compile(
    rf"“[^”]*”|α was changed from {_NUMBER} to {_NUMBER}|α = {_NUMBER}|"
    + "|".join(rf"(?<!\w){re.escape(phrase)}(?!\w)" for phrase in _PHRASES),
    re.IGNORECASE,
)


def in_her_words(text: str) -> str:
    """Reword one of the product's own texts. Class names stand in quotes, and are left alone."""
    return _LABELS.get(text) or _TERMS.sub(_reworded, text)


def facts_in_her_words(card: ModelCard) -> list[tuple[str, str]]:
    """A model's facts. Only those of its calibration have technical terms, and none of a user's."""
    facts = model_facts(card)
    return [(name, in_her_words(text) if name == "Calibration" else text) for name, text in facts]


def _reworded(term: re.Match[str]) -> str:
    if term[1]:
        old, new = in_100(float(term[1])), in_100(float(term[2]))
        return f"The accepted error rate was changed from {old} to {new}"
    if term[3]:
        words = f"an accepted error rate of {in_100(float(term[3]))}"
        capital = not term.start() or term.string[: term.start()].endswith(". ")
    else:
        words, capital = _PHRASES.get(term[0].lower(), term[0]), term[0][0].isupper()
    return words[0].upper() + words[1:] if capital else words
