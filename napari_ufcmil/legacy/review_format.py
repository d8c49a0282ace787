"""The review and patient files of earlier releases, as plain data in the current format.

Review versions 1 and 3 are single JSON files that hold a whole review. They are never rewritten.
"""

from collections.abc import Iterable
from typing import Any

from ..base.files import text_digest
from ..base.text import normalise_name
from ..slide.discovery import slide_id

LEGACY_VERSIONS = (1, 3)


def review_as_event(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate a legacy review file to version 4, where it is the first event of a log."""
    review = dict(content["review"])
    if content["version"] == 1:  # its viewer hid nothing, so none of its reads is blind
        review["sighted"] = True
    review["sign_outs"] = list(filter(None, [review.pop("signed", None)]))
    saved = review.get("saved", "")
    return {
        "writer": text_digest(saved or content)[:12],
        "number": 1,
        "at": saved,
        "by": review.get("reader", ""),
        "sighted": review.get("sighted", False),
        "added": review,
        "released": True,
    }


def sign_out_digest(patient: str, slides: Iterable[tuple[str, str, str, list[float]]]) -> str:
    """The digest that a sign-out of version 3 kept in place of the report's content.

    Each of `slides` is a scan's digest, its answer, its note, and its rulers' lengths in pixels.
    """
    signed = ((f"{normalise_name(patient)} {digest}", tuple(said)) for digest, *said in slides)
    return text_digest(sorted(signed))


def patients_with_sizes(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate a list of patients from version 1, where only slides that were found had endings."""
    names = (name for slides in content["patients"].values() for name in slides)
    return content | {"sizes": dict.fromkeys(name for name in names if slide_id(name) != name)}
