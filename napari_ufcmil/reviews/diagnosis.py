"""The words for a reader's diagnosis, which are the same on its button and in the report."""

from ..base.settings import Classes
from ..base.text import normalise_name
from ..results.outlines import LESION_NAMES


def lesion_name(classes: Classes) -> str:
    """Return the one class that is not negative, if it is a word for lesion; or else "lesion"."""
    others = [name for n, name in enumerate(classes.names) if n != classes.negative]
    is_usual = len(others) == 1 and normalise_name(others[0]) in LESION_NAMES
    return others[0].lower() if is_usual else "lesion"


def diagnosis_label(name: str, classes: Classes, of_nodes: bool) -> str:
    """Return the words for a class, such as "Negative for tumour" for "normal".

    Under a model `of_nodes`, the tumour that is sought is carcinoma.
    """
    lesion = lesion_name(classes)
    plain = (
        classes.negative_name == "normal" and classes.names[1 - (classes.negative or 0)] == lesion
    )
    if not (plain and len(classes.names) == 2 and name in classes.names):
        return name
    sought = "carcinoma" if of_nodes and lesion in ("tumour", "tumor") else lesion
    return f"{'Positive' if name == lesion else 'Negative'} for {sought}"
