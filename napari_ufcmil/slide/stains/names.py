"""The names of stains. Wherever a name is given, an empty one says nothing."""

import re
from collections.abc import Iterable

HAEMATOXYLIN_EOSIN, OTHER_STAIN = "H&E", "Other stain"
STAINS = (HAEMATOXYLIN_EOSIN, "Cytokeratin", "Other immunostain", OTHER_STAIN)
# Such as HE, H+E, "H and E", "H&E level 2" and HES, and not HER2 or "Hep Par 1".
_H_AND_E = re.compile(r"(?i)(?<![a-z])h[\W_]*(and|und|et|x|y)?[\W_]*es?(?![a-z])|eo[sz]in|éosin")
# These may well be H&E, so the colours must decide.
_VAGUE = re.compile(
    r"(?i)\b(r[ou]+tin|standard|default|normal|regular|frozen|fresh|ffpe|paraffin|permanent|level"
    r"|recut|deeper|(yes|no|true|false)\b)|h(ae|[eäé])mato|^[\W\d]*$"
)


def stain_named(text: str) -> str:
    """Return the name of the stain that a user wrote. Any that is not known stays as written."""
    if _H_AND_E.search(text):
        return HAEMATOXYLIN_EOSIN
    if _VAGUE.search(text):
        return ""
    known = {each.casefold(): each for each in STAINS} | {"other": OTHER_STAIN}
    return known.get(text.strip().casefold(), text.strip())


def names_other_stain(name: str) -> bool:
    return name not in ("", HAEMATOXYLIN_EOSIN)


def mostly_h_and_e(names: Iterable[str]) -> bool:
    """Whether these are the stains of an H&E cohort, in which each H&E may have one other stain."""
    others = list(map(names_other_stain, names))
    return 2 * sum(others) <= len(others)
