"""Errors for users: worded where the cause is known, shown without a traceback."""

from collections.abc import Sequence


class UfcmilError(Exception):
    """An error for users. Its message names the file or setting, the cause and the way out."""


class SlideError(UfcmilError):
    """One slide cannot be used. A batch goes on without it."""

    status = "unreadable"


class MissingSlideError(SlideError):
    status = "missing"


class ScaleError(SlideError):
    status = "bad_scale"


class NoTissueError(SlideError):
    status = "no_tissue"


class DecodeError(SlideError):
    """The file can be read, but part of its image is damaged."""


class CrashError(SlideError):
    status = "crashed"


class CancelledReadError(SlideError):
    @classmethod
    def of(cls, path: str) -> "CancelledReadError":
        return cls(
            f"{path}: you stopped waiting for it. Check the file and its disk, and then try again."
        )


class EncoderError(UfcmilError):
    """The encoder or its weights cannot be had."""


def unworded(error: OSError) -> UfcmilError:
    """Word a fault of the file system that no caller has put into words."""
    return UfcmilError(f"{error}. Check the path, its permissions and its disk.")


def some_of(items: Sequence[str], most: int = 12) -> str:
    """A list short enough for a message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def number_of(count: int, noun: str) -> str:
    """Such as "1 slide" or "2 slides"."""
    return f"{count} {noun}{'s' * (count != 1)}"
