"""The message or error that the user's last action produced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from psygnal import Signal

from ...base.errors import UfcmilError, from_os_error

# The label of a button beside a message, and what it does
Offer = tuple[str, Callable[[], object]]


class Messages:
    """The latest message and error. Each user action replaces those of the one before."""

    changed = Signal()

    def __init__(self) -> None:
        self.text = ""
        self.offers: tuple[Offer, ...] = ()
        self.passing = False
        self.error: UfcmilError | None = None

    def show(self, text: str, *offers: Offer) -> None:
        self._set(text, None, offers)

    def mention(self, text: str, *offers: Offer) -> None:
        """Show a message that goes away by itself. An error stays beside it."""
        self._set(text, self.error, offers, passing=True)

    def let_pass(self) -> None:
        if self.passing:
            self._set("", self.error)

    def show_error(self, error: UfcmilError) -> None:
        self._set("", error.with_traceback(None))

    def _set(
        self,
        text: str,
        error: UfcmilError | None,
        offers: tuple[Offer, ...] = (),
        passing: bool = False,
    ) -> None:
        self.text, self.error, self.offers, self.passing = text, error, offers, passing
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
