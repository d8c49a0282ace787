"""The message or error that the user's last action produced."""

from collections.abc import Iterator
from contextlib import contextmanager

from psygnal import Signal

from ...base.errors import UfcmilError, from_os_error


class Messages:
    """The latest message and error. Each user action replaces those of the one before."""

    changed = Signal()

    def __init__(self) -> None:
        self.text = ""
        self.error: UfcmilError | None = None

    def show(self, text: str) -> None:
        self.text, self.error = text, None
        self.changed.emit()

    def show_error(self, error: UfcmilError) -> None:
        self.text, self.error = "", error.with_traceback(None)
        self.changed.emit()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Wrap a user action: clear the last messages, and show the error that it raises."""
        self.show("")
        try:
            yield
        except UfcmilError as error:
            self.show_error(error)
        except OSError as error:
            self.show_error(from_os_error(error))
