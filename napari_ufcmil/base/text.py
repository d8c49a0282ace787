"""Reading users' files, decoding their text, and comparing names."""

import logging
import math
import re
import unicodedata
from pathlib import Path

import charset_normalizer

from .errors import UfcmilError
from .files import require_size

OTHER_ENCODING = (
    "Its encoding may be one that is not read, such as CP949, Shift-JIS, GBK or Windows-1251. "
    "Save it as UTF-8."
)


def normalise_name(text: str) -> str:
    """Normalise a name for comparison, so that case, spacing and Unicode form do not matter."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def split_camel_case(name: str) -> str:
    """Put a space between the words of a name such as "InvasiveTumor"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def decode_text(path: Path, data: bytes) -> str:
    """Decode UTF-8, UTF-16 with its byte-order mark, or Windows-1252. Errors name `path`."""
    # A few words are too little to tell other code pages apart, so none of them is tried.
    # Judged by how the text looks, valid UTF-8 can lose to Windows-1252, and ids pass for noise.
    # With a sample of one byte, only validity decides.
    match = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match)[:2]:
        raise UfcmilError(f"{path}: cannot be read as text. {OTHER_ENCODING}")
    if match.encoding == "cp1252":  # almost any bytes are valid in it
        logging.getLogger("ufcmil").warning(
            f"{path}: is not UTF-8, and is read as Windows-1252. If names come out misspelled, "
            "save it as UTF-8."
        )
    return str(match)


def read_bytes(path: Path, most_bytes: int) -> bytes:
    """Read a user's file whole, unless it is larger than `most_bytes`."""
    try:
        require_size(path, most_bytes, "Check the path, or save only what is needed.")
        return path.read_bytes()
    except OSError as error:
        raise UfcmilError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
