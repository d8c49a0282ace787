"""How the saving of reviews stands. What could not be saved is tried again and again."""

from contextlib import suppress
from pathlib import Path

from qtpy.QtCore import QObject, Qt, QTimer, Signal

from ..reviews.storage.saver import Saver

_RETRY_MS = 3000
# What has not reached the slides' disk by then is in this computer's outbox.
_CLOSING_SECONDS = 5


class Saving(QObject):
    saved = Signal()  # an attempt has ended, well or badly
    troubled = Signal()  # the reviews that cannot be saved are others than before
    _attempted = Signal()

    def __init__(self, saver: Saver) -> None:
        super().__init__()
        self._saver = saver
        self._unsaved: list[Path] = []
        self._attempted.connect(self._follow, Qt.ConnectionType.QueuedConnection)
        saver.on_saved = self._tell
        QTimer(self, interval=_RETRY_MS, timeout=saver.retry).start()

    @property
    def unsaved(self) -> list[Path]:
        """The slides whose reviews no disk would take."""
        return sorted({log.slide for log in self._saver.logs if log.unsaved})

    def finish(self) -> bool:
        """Save all that can be saved now, and say whether that was all."""
        self._saver.retry()
        self._saver.flush(_CLOSING_SECONDS)
        return all(log.on_disk for log in self._saver.logs)

    def _tell(self) -> None:
        with suppress(RuntimeError):  # Qt has already destroyed this object at exit
            self._attempted.emit()

    def _follow(self) -> None:
        self.saved.emit()
        if (unsaved := self.unsaved) != self._unsaved:
            self._unsaved = unsaved
            self.troubled.emit()
