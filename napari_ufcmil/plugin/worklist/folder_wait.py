"""Waiting, off the main thread, for the last folder, whose drive may be slow or away."""

from collections.abc import Callable
from pathlib import Path

from ...base.errors import UfcmilError
from ...base.files import is_folder_away
from ..common.messages import Messages
from ..common.tasks import TaskManager

_RETRY_MS = 2000


class FolderWait:
    """Calls `on_reached` once the folder answers. Until then, an error says that it does not."""

    def __init__(
        self, folder: Path, on_reached: Callable[[], object], messages: Messages, tasks: TaskManager
    ) -> None:
        self._folder, self._on_reached, self._messages = folder, on_reached, messages
        self._runner, self._retry = tasks.runner(), tasks.timer(self._try_again, _RETRY_MS)
        self._error = UfcmilError(
            f"{folder}: your last folder cannot be reached. Its drive may be slow or disconnected. "
            "It opens as soon as it is back, unless you open another."
        )
        self._has_said = False
        self._try()

    def cancel(self) -> None:
        self._runner.cancel()
        self._retry.cancel()
        if self._messages.error is self._error:
            self._messages.show("")

    def _try(self) -> None:
        if not self._runner.busy:
            self._runner.start(lambda _: [is_folder_away(self._folder)], self._on_answer)
        self._retry.start()

    def _try_again(self) -> None:
        self._say_so()
        self._try()

    def _on_answer(self, is_away: bool) -> None:
        if is_away:
            self._say_so()
        else:
            self.cancel()
            self._on_reached()

    def _say_so(self) -> None:
        if not self._has_said:  # or the reader could not close it
            self._has_said = True
            self._messages.show_error(self._error)
