"""The exceptions that users see as a message, without a traceback."""

from collections.abc import Sequence


class UfcmilError(Exception):
    """An error for users. Its message names the file or setting, the cause and what to do."""


class SlideError(UfcmilError):
    """One slide cannot be used. A batch goes on, and lists the slide with this `status`."""

    status = "unreadable"


class MissingSlideError(SlideError):
    """There is no such slide file."""

    status = "missing"


class ScaleError(SlideError):
    """The slide's µm/px is unknown or unusable."""

    status = "bad_scale"


class NoTissueError(SlideError):
    """No tissue was found on the slide."""

    status = "no_tissue"


class OtherStainError(SlideError):
    """The slide is not H&E, so a model that learned from H&E leaves it out. That is no failure."""

    status = "other_stain"


class DecodeError(SlideError):
    """The file can be read, but part of its image is damaged."""


class CrashError(SlideError):
    """The process that worked on the slide died or hung."""

    status = "crashed"


class CancelledReadError(SlideError):
    """The user cancelled a read that had stalled."""

    @classmethod
    def of(cls, path: str) -> "CancelledReadError":
        return cls(
            f"{path}: you stopped waiting for it. Check the file and its disk, and then try again."
        )


class EncoderError(UfcmilError):
    """The encoder or its weights cannot be loaded."""


def from_os_error(error: OSError) -> UfcmilError:
    """Turn a file system error that no caller has handled into an error for users."""
    return UfcmilError(f"{error}. Check the path, its permissions and its disk.")


def short_list(items: Sequence[str], most: int = 12) -> str:
    """Join the first `most` items for a message, and count the rest."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def count_with_noun(count: int, noun: str) -> str:
    """A count with its noun, such as "1 slide" or "2 slides"."""
    return f"{count} {noun}{'s' * (count != 1)}"
